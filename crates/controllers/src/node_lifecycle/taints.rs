//! Mirrors a node's conditions as NoSchedule taints, so that the scheduler need only know taints.

use keelson_api::core::v1::{Node, Taint};
use keelson_api::{ObjectKey, Time};
use keelson_client::WorkQueue;

use super::{NOT_READY, UNREACHABLE};
use crate::executor::Executor;
use crate::plan::{Plan, Step};

const EFFECT: &str = "NoSchedule";
const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
/// Each taint, with the condition and status that call for it.
const BY_CONDITION: [(&str, &str, &str); 6] = [
    (NOT_READY, "Ready", "False"),
    (UNREACHABLE, "Ready", "Unknown"),
    ("node.kubernetes.io/memory-pressure", "MemoryPressure", "True"),
    ("node.kubernetes.io/disk-pressure", "DiskPressure", "True"),
    ("node.kubernetes.io/pid-pressure", "PIDPressure", "True"),
    ("node.kubernetes.io/network-unavailable", "NetworkUnavailable", "True"),
];

pub async fn run(executor: Executor) {
    let (nodes, queue) = (executor.caches.of::<Node>(), WorkQueue::default());
    let keys = queue.clone();
    nodes.on_change(move |_, new| new.into_iter().for_each(|node| keys.add(node.metadata.key())));
    let plan = move |key: &ObjectKey| nodes.get(key).map(|node| plan(&node, Time::now())).unwrap_or_default();
    executor.drive(&queue, plan).await;
}

fn plan(node: &Node, now: Time) -> Plan {
    let status =
        |type_| node.status.conditions.iter().find(|held| held.type_ == type_).map(|held| held.status.as_str());
    let by_condition = BY_CONDITION.iter().map(|&(key, type_, bad)| (key, status(type_) == Some(bad)));
    let mut taints = node.spec.taints.clone();
    for (key, wanted) in by_condition.chain([(UNSCHEDULABLE, node.spec.unschedulable)]) {
        let is_it = |taint: &Taint| taint.key == key && taint.effect == EFFECT;
        // A new node keeps the taint that admission gave it until it has reported.
        let awaits_report = key == NOT_READY && status("Ready").is_none();
        if wanted && !taints.iter().any(is_it) {
            taints.push(Taint { key: key.into(), effect: EFFECT.into(), time_added: Some(now), ..Taint::default() });
        } else if !wanted && !awaits_report {
            taints.retain(|taint| !is_it(taint));
        }
    }
    Plan::at_once((taints != node.spec.taints).then(|| {
        let mut node = node.clone();
        node.spec.taints = taints;
        Step::update(node)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{describe, now, object};

    #[test]
    fn taints_follow_conditions() {
        let check = |spec: &str, conditions: &str, expected: &str| {
            let node = object("node", "", &format!("spec: {{{spec}}}, status: {{conditions: [{conditions}]}}"));
            let text = describe(&plan(&node, now()), |written| {
                let taints = written.downcast_ref::<Node>().unwrap().spec.taints.iter();
                taints.map(|taint| taint.key.trim_start_matches("node.kubernetes.io/")).collect::<Vec<_>>().join(" ")
            });
            assert_eq!(text, expected);
        };
        let new = format!("taints: [{{key: {NOT_READY}, effect: NoSchedule}}, {{key: own, effect: NoSchedule}}]");
        check(&new, "", "");
        check(&new, "{type: Ready, status: 'False'}", "");
        check(&new, "{type: Ready, status: 'True'}", "update node own");
        check(&new, "{type: Ready, status: Unknown}", "update node own unreachable");
        check("unschedulable: true", "{type: DiskPressure, status: 'True'}", "update node disk-pressure unschedulable");
        check(&format!("taints: [{{key: {NOT_READY}, effect: NoExecute}}]"), "{type: Ready, status: 'True'}", "");
    }
}
