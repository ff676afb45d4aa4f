//! Removes the pods that no node will ever finish: those whose node has gone, and those deleted before they had one.

use std::{sync::Arc, time::Duration};

use keelson_api::core::v1::{Node, Pod, PodCondition};
use keelson_api::meta::v1::DeleteOptions;
use keelson_api::{ObjectKey, Served, Str, Time};
use keelson_client::WorkQueue;

use crate::executor::Executor;
use crate::plan::{Action, Plan, Step};

/// Time for a node to register, or to register again.
const NODE_GRACE: Duration = Duration::from_secs(40);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Work {
    MissingNode(Str),
    Unscheduled(ObjectKey),
}

pub async fn run(executor: Executor) {
    let (pods, nodes) = (executor.caches.of::<Pod>(), executor.caches.of::<Node>());
    nodes.synced().await;
    let queue = WorkQueue::default();
    let work = queue.clone();
    nodes.on_change(move |old, new| {
        if let (Some(removed), None) = (old, new) {
            work.add_after(Work::MissingNode(removed.metadata.name.clone()), NODE_GRACE);
        }
    });
    let (work, known) = (queue.clone(), nodes.clone());
    pods.on_change(move |old, new| {
        let Some(pod) = new else { return };
        let node = &pod.spec.node_name;
        if is_abandoned(pod) {
            work.add(Work::Unscheduled(pod.metadata.key()));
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
        Work::Unscheduled(key) => pods.get(key).map(|pod| plan_unscheduled(&pod)).unwrap_or_default(),
    };
    executor.drive(&queue, plan).await;
}

fn is_abandoned(pod: &Pod) -> bool {
    pod.spec.node_name.is_empty() && pod.metadata.is_deleting()
}

fn plan_unscheduled(pod: &Pod) -> Plan {
    if is_abandoned(pod) { Plan::at_once(fail(pod, None)).then(remove(pod)) } else { Plan::default() }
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
    use crate::testing::{DELETING, now, object, outline};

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
    fn a_pod_that_was_deleted_unscheduled_is_ended_once() {
        let check =
            |metadata, rest, expected| assert_eq!(outline(&plan_unscheduled(&object("a", metadata, rest))), expected);
        let held = format!("{DELETING}, deletionGracePeriodSeconds: 0, finalizers: [x]");
        check(DELETING, "", "status a; delete a");
        check(DELETING, "spec: {nodeName: x}", "");
        check(&held, "", "status a");
        check(&held, "status: {phase: Failed}", "");
    }
}
