//! History, rollback and the dashboard's server, and what each shows to whom. `node::why` has the explanations.

mod dashboard;
mod history;
mod rights;
mod rollback;

use keelson_testbed::run;

use crate::harness::refusal;
use crate::harness::shorthand::*;

/// The newest first.
#[track_caller]
fn changes(cluster: &Cluster, subject: &str) -> Vec<Value> {
    let history: Value = serde_json::from_str(&run(&mut cluster.ask(&["history", subject, "-o", "json"]))).unwrap();
    items(&history["changes"]).to_vec()
}

fn actions(changes: &[Value]) -> Vec<&str> {
    changes.iter().map(|change| text(&change["action"])).collect()
}

fn settings(colour: &str) -> Value {
    json!({"metadata": {"name": "settings"}, "data": {"colour": colour}})
}

const SETTINGS: &str = "/api/v1/namespaces/default/configmaps/settings";
