//! Deletes the pods that do not tolerate a NoExecute taint of their node, or no longer do.

use keelson_api::core::v1::{Node, Pod, Taint};
use keelson_api::meta::v1::DeleteOptions;
use keelson_api::{ObjectKey, Served, Time};
use keelson_client::WorkQueue;

use super::NO_EXECUTE;
use crate::executor::Executor;
use crate::memory::Memory;
use crate::plan::{Plan, Step};
use crate::pods::{self, DISRUPTION_TARGET};

const REASON: &str = "TaintManagerEviction";

fn expelling(node: &Node) -> impl Iterator<Item = &Taint> {
    node.spec.taints.iter().filter(|taint| taint.effect == NO_EXECUTE)
}

pub async fn run(executor: Executor) {
    let (nodes, pods, queue) = (executor.caches.of::<Node>(), executor.caches.of::<Pod>(), WorkQueue::default());
    tokio::join!(nodes.synced(), pods.synced());
    let (keys, by_node) = (queue.clone(), pods::by_node(&pods));
    nodes.on_change(move |old, new| {
        let taints = [old, new].map(|node| node.into_iter().flat_map(|node| expelling(node)).collect::<Vec<_>>());
        if let Some(node) = new.or(old).filter(|_| taints[0] != taints[1]) {
            keys.add_all(by_node.get(&node.metadata.name).iter().map(|pod| pod.metadata.key()));
        }
    });
    let (keys, known) = (queue.clone(), nodes.clone());
    pods.on_change(move |old, new| {
        let is_exposed = |pod: &Pod| {
            known.get(&ObjectKey::new("", &pod.spec.node_name)).is_some_and(|node| expelling(&node).count() > 0)
        };
        keys.add_all(new.or(old).filter(|pod| is_exposed(pod)).map(|pod| pod.metadata.key()));
    });

    let exposed_since = Memory::default();
    let plan = move |key: &ObjectKey| {
        let pod = pods.get(key).filter(|pod| !pod.metadata.is_deleting());
        let node = pod.as_ref().and_then(|pod| nodes.get(&ObjectKey::new("", &pod.spec.node_name)));
        let Some((pod, node)) = pod.zip(node) else {
            exposed_since.forget(key);
            return Plan::default();
        };
        exposed_since.with(&pod.metadata, |since| plan(&pod, &node, since, Time::now()))
    };
    executor.drive(&queue, plan).await;
}

/// For how many seconds the pod bears the node's taints. `None` is for ever.
fn endurance(pod: &Pod, node: &Node) -> Option<i64> {
    let bears = |taint| {
        let toleration = pod.spec.tolerations.iter().find(|toleration| toleration.tolerates(taint));
        toleration.map_or(Some(0), |toleration| toleration.toleration_seconds)
    };
    expelling(node).filter_map(bears).min()
}

/// `since` is when the pod was first seen to be at risk. Taints that users add carry no time.
fn plan(pod: &Pod, node: &Node, since: &mut Option<Time>, now: Time) -> Plan {
    let Some(seconds) = endurance(pod, node) else {
        let was_waiting = since.take().is_some();
        return Plan::at_once(
            was_waiting
                .then(|| Step::tell(pod, REASON, format_args!("Cancelling deletion of Pod {}", pod.metadata.key()))),
        );
    };
    // Times are whole seconds, and a pod must not go early.
    let due = since.get_or_insert(now).plus_seconds(seconds.saturating_add(1));
    if seconds > 0 && due > now {
        return Plan::default().again_at(Some(due));
    }
    let why = ("DeletionByTaintManager", "The pod does not tolerate a NoExecute taint of its node");
    let delete = Step::delete(Pod::resource(), &pod.metadata, DeleteOptions::default());
    Plan::at_once([Step::update_status(pods::with_condition(pod, DISRUPTION_TARGET, "True", why, now))])
        .then([delete.announced(pod, REASON, format_args!("Marking for deletion Pod {}", pod.metadata.key()))])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{now, object, outline};

    #[test]
    fn the_shortest_toleration_counts_from_when_the_taint_was_seen() {
        let check = |tolerations: &str, since: Option<i64>, expected: &str| {
            let node =
                object("n", "", "spec: {taints: [{key: a, effect: NoExecute}, {key: b, effect: NoExecute}, {key: c}]}");
            let pod = object("p", "", &format!("spec: {{tolerations: [{tolerations}]}}"));
            assert_eq!(outline(&plan(&pod, &node, &mut since.map(Time::from_unix), now())), expected);
        };
        let timed = "{key: a, tolerationSeconds: 60}, {key: b, tolerationSeconds: 30}";
        check("{key: a}", None, "status p; delete p");
        check("{key: a}, {key: b}", None, "");
        check(timed, None, "again at 10031");
        check(timed, Some(9969), "status p; delete p");
        check("{operator: Exists}", Some(9990), "tell p TaintManagerEviction");
    }
}
