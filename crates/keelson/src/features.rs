//! `keelson features`

use std::io::Write;

use keelson_api::gates::{FeatureGates, GateRow};

pub fn print() -> anyhow::Result<()> {
    let rows = FeatureGates::default().describe();
    let width = rows.iter().map(|row| row.name.len()).max().unwrap_or(0);
    let mut out = std::io::stdout().lock();
    writeln!(out, "{:width$}  {:10}  {:9}  {:7}  CAPABILITY", "GATE", "STAGE", "STATE", "ENABLED")?;
    for GateRow { name, stage, state, enabled, capability } in rows {
        writeln!(out, "{name:width$}  {stage:10}  {state:9}  {enabled:7}  {capability}")?;
    }
    Ok(())
}
