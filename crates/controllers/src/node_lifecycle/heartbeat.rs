//! Notices a node that has stopped reporting, and takes the pods of a node that is not ready out of service.
//!
//! Silence is measured by this process's clock, from when it last saw a sign of life. The node's own clock may be wrong.

use std::{collections::HashMap, sync::Arc, time::Duration};

use keelson_api::coordination::v1::Lease;
use keelson_api::core::v1::{Node, NodeCondition, Pod};
use keelson_api::{ApiResult, ObjectKey, Served, Str, Time};
use keelson_client::{Cache, Index, WorkQueue};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::readiness;
use crate::executor::{Executor, WORKERS};
use crate::plan::{Plan, Step};
use crate::pods;

const LEASES: &str = "kube-node-lease";
const REPORTED: [&str; 4] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"];
/// For a node that has never reported.
const LEAST_STARTUP_GRACE: Duration = Duration::from_secs(60);

struct Monitor {
    executor: Executor,
    grace: Duration,
    queue: WorkQueue<Str>,
    nodes: Cache<Node>,
    pods: Index<Pod>,
    last_heard: Mutex<HashMap<Str, Instant>>,
}

pub async fn run(executor: Executor, grace: Duration) {
    let (nodes, leases, pods) = (executor.caches.of::<Node>(), executor.caches.of::<Lease>(), executor.caches.of());
    tokio::join!(nodes.synced(), leases.synced(), pods.synced());
    let (queue, last_heard) = (WorkQueue::default(), Mutex::default());
    let this = Arc::new(Monitor { executor, grace, queue, nodes, pods: pods::by_node(&pods), last_heard });

    let monitor = this.clone();
    this.nodes.on_change(move |old, new| {
        let Some(new) = new else {
            if let Some(old) = old {
                monitor.last_heard.lock().remove(&old.metadata.name);
            }
            return;
        };
        if old.is_none_or(|old| heartbeat(old) != heartbeat(new) || readiness(old) != readiness(new)) {
            monitor.last_heard.lock().insert(new.metadata.name.clone(), Instant::now());
            monitor.queue.add(new.metadata.name.clone());
        }
    });
    // The node's timer finds the new time when it fires, so a renewal wakes nothing.
    let monitor = this.clone();
    leases.on_change(move |old, new| {
        let renewed = new.filter(|new| old.is_none_or(|old| old.spec.renew_time != new.spec.renew_time));
        if let Some(lease) = renewed.filter(|lease| lease.metadata.namespace == LEASES)
            && let Some(heard) = monitor.last_heard.lock().get_mut(&lease.metadata.name)
        {
            *heard = Instant::now();
        }
    });
    this.queue.run(this.executor.name, WORKERS, |name| this.clone().reconcile(name)).await;
}

fn heartbeat(node: &Node) -> Option<Time> {
    node.status.conditions.iter().find(|held| held.type_ == "Ready").map(|held| held.last_heartbeat_time)
}

impl Monitor {
    fn patience_left(&self, node: &Node) -> Duration {
        let grace = if readiness(node).is_some() { self.grace } else { self.grace.max(LEAST_STARTUP_GRACE) };
        grace.saturating_sub(self.last_heard.lock().get(&node.metadata.name).map_or(Duration::ZERO, Instant::elapsed))
    }

    async fn reconcile(self: Arc<Self>, name: Str) -> ApiResult<()> {
        let Some(node) = self.nodes.get(&ObjectKey::new("", &name)) else { return Ok(()) };
        if readiness(&node) != Some("Unknown") {
            if self.patience_left(&node).is_zero() {
                // The silence may be the cache's.
                self.executor.caches.catch_up(Lease::resource(), LEASES).await?;
            }
            match self.patience_left(&node) {
                Duration::ZERO => return self.executor.execute(plan_silent(&node, Time::now())).await,
                left => self.queue.add_after(name.clone(), left),
            }
        }
        let is_down = readiness(&node).is_some_and(|status| status != "True");
        let pods = if is_down { self.pods.get(&name) } else { Vec::new() };
        self.executor.execute(plan_pods(&pods, Time::now())).await
    }
}

fn plan_silent(node: &Node, now: Time) -> Plan {
    let mut silent = node.clone();
    for type_ in REPORTED {
        let held = node.status.conditions.iter().position(|held| held.type_ == type_);
        let (reason, message) = match held {
            Some(_) => ("NodeStatusUnknown", "The node has stopped reporting its status."),
            None => ("NodeStatusNeverUpdated", "The node has never reported this."),
        };
        let unknown = NodeCondition {
            type_: type_.into(),
            status: "Unknown".into(),
            reason: reason.into(),
            message: message.into(),
            last_heartbeat_time: held
                .map_or(node.metadata.creation_timestamp, |at| node.status.conditions[at].last_heartbeat_time),
            last_transition_time: now,
        };
        match held {
            Some(at) => silent.status.conditions[at] = unknown,
            None => silent.status.conditions.push(unknown),
        }
    }
    let message = format!("Node {} status is now: NodeNotReady", node.metadata.name);
    Plan::at_once([Step::update_status(silent).announced(node, "NodeNotReady", message)])
}

fn plan_pods(pods: &[Arc<Pod>], now: Time) -> Plan {
    let ready = pods.iter().filter(|pod| pod.is_ready());
    Plan::at_once(
        ready.clone().map(|pod| Step::update_status(pods::with_condition(pod, "Ready", "False", ("", ""), now))),
    )
    .then(ready.map(|pod| Step::warn(Pod::resource(), &pod.metadata, "NodeNotReady", "The pod's node is not ready")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{describe, now, object, outline, pods};

    #[test]
    fn a_silent_node_becomes_unknown_and_its_pods_unready() {
        let node =
            object("n", "", "status: {conditions: [{type: Own, status: 'True'}, {type: Ready, status: 'True'}]}");
        let text = describe(&plan_silent(&node, now()), |written| {
            let conditions = written.downcast_ref::<Node>().unwrap().status.conditions.iter().take(3);
            conditions
                .map(|held| format!("{}={}{} ", held.type_, held.status, held.reason.replace("NodeStatus", "/")))
                .collect()
        });
        assert_eq!(text, "status n Own=True Ready=Unknown/Unknown MemoryPressure=Unknown/NeverUpdated");
        assert_eq!(outline(&plan_pods(&pods(&["a up", "b"]), now())), "status a; warn a NodeNotReady");
    }
}
