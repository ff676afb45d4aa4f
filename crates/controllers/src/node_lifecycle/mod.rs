//! What follows from a node's health: a silent node becomes unknown, an unhealthy one is tainted, and its pods are evicted.

mod eviction;
mod heartbeat;
mod outages;
mod taints;

use std::time::Duration;

use keelson_api::core::v1::Node;

use crate::executor::Executor;

const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const NO_EXECUTE: &str = "NoExecute";

pub async fn run(executor: Executor, grace: Duration) {
    tokio::join!(
        heartbeat::run(executor.clone(), grace),
        taints::run(executor.clone()),
        outages::run(executor.clone()),
        eviction::run(executor)
    );
}

/// The status of the Ready condition.
fn readiness(node: &Node) -> Option<&str> {
    node.status.conditions.iter().find(|held| held.type_ == "Ready").map(|held| held.status.as_str())
}
