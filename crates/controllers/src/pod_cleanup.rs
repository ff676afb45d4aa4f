//! Removes the pods that no node will ever finish: those whose node has gone or is out of service, and those deleted
//! before they had one. It also bounds the number of finished pods.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{sync::Arc, time::Duration};

use keelson_api::core::v1::{Node, Pod, PodCondition};
use keelson_api::meta::v1::DeleteOptions;
use keelson_api::{ObjectKey, Served, Str, Time};
use keelson_client::WorkQueue;

use crate::executor::Executor;
use crate::plan::{Action, Plan, Step};
use crate::pods;

/// Time for a node to register, or to register again.
const NODE_GRACE: Duration = Duration::from_secs(40);
const MOST_FINISHED: usize = 12_500;
/// So that pods which finish close together go in one sweep.
const SWEEP_DELAY: Duration = Duration::from_secs(20);
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Work {
    MissingNode(Str),
    Abandoned(ObjectKey),
    Surplus,
}

pub async fn run(executor: Executor) {
    let (pods, nodes) = (executor.caches.of::<Pod>(), executor.caches.of::<Node>());
    nodes.synced().await;
    let queue = WorkQueue::default();
    let (work, by_node) = (queue.clone(), pods::by_node(&pods));
    nodes.on_change(move |old, new| match (old, new) {
        (Some(removed), None) => work.add_after(Work::MissingNode(removed.metadata.name.clone()), NODE_GRACE),
        (_, Some(node)) if is_out_of_service(node) => {
            work.add_all(by_node.get(&node.metadata.name).iter().map(|pod| Work::Abandoned(pod.metadata.key())));
        }
        _ => {}
    });
    let (work, finished) = (queue.clone(), AtomicUsize::new(0));
    pods.on_change(move |old, new| {
        let [was, is] = [old, new].map(|pod| pod.is_some_and(|pod| pod.is_finished()));
        if was && !is {
            finished.fetch_sub(1, Ordering::Relaxed);
        } else if is && !was && finished.fetch_add(1, Ordering::Relaxed) >= MOST_FINISHED {
            work.add_after(Work::Surplus, SWEEP_DELAY);
        }
    });
    let (work, known) = (queue.clone(), nodes.clone());
    pods.on_change(move |old, new| {
        let Some(pod) = new else { return };
        let node = &pod.spec.node_name;
        if pod.metadata.is_deleting() && is_abandoned(pod, known.get(&ObjectKey::new("", node)).as_deref()) {
            work.add(Work::Abandoned(pod.metadata.key()));
        } else if !node.is_empty()
            && old.is_none_or(|old| old.spec.node_name != node)
            && known.get(&ObjectKey::new("", node)).is_none()
        {
            work.add_after(Work::MissingNode(node.clone()), NODE_GRACE);
        }
    });
    let plan = move |work: &Work| match work {
        Work::MissingNode(name) if nodes.get(&ObjectKey::new("", name)).is_some() => Plan::default(),
        Work::MissingNode(name) => plan_missing_node(name, &pods.all(), Time::now()),
        Work::Abandoned(key) => {
            let plan =
                |pod: Arc<Pod>| plan_abandoned(&pod, nodes.get(&ObjectKey::new("", &pod.spec.node_name)).as_deref());
            pods.get(key).map(plan).unwrap_or_default()
        }
        Work::Surplus => plan_surplus(pods.all(), MOST_FINISHED),
    };
    executor.drive(&queue, plan).await;
}

/// An administrator's word that a node which is not ready is really off.
fn is_out_of_service(node: &Node) -> bool {
    node.spec.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE)
        && !node.status.conditions.iter().any(|held| held.type_ == "Ready" && held.status == "True")
}

fn is_abandoned(pod: &Pod, node: Option<&Node>) -> bool {
    pod.metadata.is_deleting() && (pod.spec.node_name.is_empty() || node.is_some_and(is_out_of_service))
}

fn plan_abandoned(pod: &Pod, node: Option<&Node>) -> Plan {
    if is_abandoned(pod, node) { Plan::at_once(fail(pod, None)).then(remove(pod)) } else { Plan::default() }
}

/// Evicted pods go first, and then the oldest.
fn plan_surplus(mut pods: Vec<Arc<Pod>>, most: usize) -> Plan {
    pods.retain(|pod| pod.is_finished());
    pods.sort_by_key(|pod| (pod.status.reason != "Evicted", pod.metadata.creation_timestamp));
    Plan::at_once(pods.iter().take(pods.len().saturating_sub(most)).filter_map(|pod| remove(pod)))
}

fn plan_missing_node(node: &str, pods: &[Arc<Pod>], now: Time) -> Plan {
    let stranded = pods.iter().filter(|pod| pod.spec.node_name == node);
    let cause = PodCondition {
        type_: "DisruptionTarget".into(),
        status: "True".into(),
        reason: "DeletionByPodGC".into(),
        message: "The pod's node no longer exists".into(),
        last_transition_time: now,
        ..PodCondition::default()
    };
    let confirm = Step::new(Node::resource(), ObjectKey::new("", node), Action::ConfirmAbsent);
    Plan::at_once(stranded.clone().next().map(|_| confirm))
        .then(stranded.clone().filter_map(|pod| fail(pod, Some(&cause))))
        .then(stranded.filter_map(|pod| remove(pod)))
}

/// Whoever holds a finalizer on the pod is waiting for it to end.
fn fail(pod: &Pod, cause: Option<&PodCondition>) -> Option<Step> {
    (!pod.is_finished()).then(|| {
        let mut failed = pod.clone();
        failed.status.phase = "Failed".into();
        failed.status.conditions.retain(|held| cause.is_none_or(|cause| held.type_ != cause.type_));
        failed.status.conditions.extend(cause.cloned());
        Step::update_status(failed)
    })
}

fn remove(pod: &Pod) -> Option<Step> {
    let at_once = DeleteOptions { grace_period_seconds: Some(0), ..DeleteOptions::default() };
    let only_finalizers_hold_it =
        pod.metadata.deletion_grace_period_seconds == Some(0) && !pod.metadata.finalizers.is_empty();
    (!only_finalizers_hold_it).then(|| Step::delete(Pod::resource(), &pod.metadata, at_once))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{DELETING, now, object, outline, pod};

    #[test]
    fn pods_of_a_missing_node_fail_and_go_after_a_live_read() {
        let pods = [
            object("a", "", "spec: {nodeName: gone}"),
            object("b", "", "spec: {nodeName: gone}, status: {phase: Succeeded}"),
            object("c", "", "spec: {nodeName: other}"),
        ];
        assert_eq!(outline(&plan_missing_node("gone", &pods, now())), "confirm gone; status a; delete a, delete b");
        assert_eq!(outline(&plan_missing_node("unused", &pods, now())), "");
    }

    #[test]
    fn a_node_that_is_out_of_service_loses_its_terminating_pods() {
        let node =
            |status| object::<Node>("n", "", &format!("spec: {{taints: [{{key: {OUT_OF_SERVICE}}}]}}, {status}"));
        let (off, ready) = (node(""), node("status: {conditions: [{type: Ready, status: 'True'}]}"));
        let cases = [("a node=n deleting", &off), ("a node=n", &off), ("a node=n deleting", &ready)];
        assert_eq!(
            cases.map(|(line, node)| outline(&plan_abandoned(&pod(line), Some(node)))),
            ["status a; delete a", "", ""]
        );
    }

    #[test]
    fn the_oldest_finished_pods_go_beyond_the_limit() {
        let pods = ["a born=3 exit=0", "b born=2 exit=1", "c born=1"].map(pod);
        assert_eq!(outline(&plan_surplus(pods.into(), 1)), "delete b");
    }

    #[test]
    fn a_pod_that_was_deleted_unscheduled_is_ended_once() {
        let check = |metadata, rest, expected| {
            assert_eq!(outline(&plan_abandoned(&object("a", metadata, rest), None)), expected)
        };
        let held = format!("{DELETING}, deletionGracePeriodSeconds: 0, finalizers: [x]");
        check(DELETING, "", "status a; delete a");
        check(DELETING, "spec: {nodeName: x}", "");
        check(&held, "", "status a");
        check(&held, "status: {phase: Failed}", "");
    }
}
