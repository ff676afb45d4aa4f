//! Benchmarks of whole clusters.

mod load;
mod nodes;
mod services;
mod timings;

use clap::Parser;

/// Benchmarks of whole clusters.
#[derive(Parser)]
#[command(name = "keelson-bench")]
enum Command {
    /// Fill any cluster with simulated nodes and their pods, and measure it under steady change.
    Load(load::Settings),
    /// Measure a connection and a change of endpoints among ever more Services, on a throwaway host.
    Services(services::Settings),
}

fn main() -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    match Command::parse() {
        Command::Load(settings) => runtime.block_on(load::run(settings)),
        Command::Services(settings) => runtime.block_on(services::run(settings)),
    }
}
