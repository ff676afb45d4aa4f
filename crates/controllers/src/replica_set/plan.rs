//! Which pods a ReplicaSet gains or loses, and what it reports. The pods given are its active ones.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use keelson_api::apps::v1::{ReplicaSet, ReplicaSetCondition, ReplicaSetStatus};
use keelson_api::core::v1::Pod;
use keelson_api::meta::v1::{DeleteOptions, ObjectMeta, OwnerReference};
use keelson_api::{Served, Str, Time, format_str};

use crate::plan::{Plan, Step, count};

/// The most pods that one plan creates or deletes, so that a change of mind takes effect soon.
const BURST: usize = 511;
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const REPLICA_FAILURE: &str = "ReplicaFailure";

pub struct Failure {
    pub reason: &'static str,
    pub message: Str,
}

fn wanted(set: &ReplicaSet) -> usize {
    usize::try_from(set.spec.replicas.unwrap_or(1)).unwrap_or(0)
}

/// What to call a failure of the plan that [`scale`] makes.
pub fn failure_reason(set: &ReplicaSet, pods: &[Arc<Pod>]) -> &'static str {
    if pods.len() < wanted(set) { "FailedCreate" } else { "FailedDelete" }
}

pub fn scale(set: &ReplicaSet, pods: &[Arc<Pod>], sibling_pods: impl FnOnce() -> Vec<Arc<Pod>>) -> Plan {
    let difference = wanted(set).abs_diff(pods.len()).min(BURST);
    if set.metadata.is_deleting() || difference == 0 {
        Plan::default()
    } else if pods.len() < wanted(set) {
        create(set, difference)
    } else {
        Plan::at_once(most_expendable(pods, &sibling_pods(), difference).into_iter().map(|pod| {
            let message = format!("Deleted pod: {}", pod.metadata.name);
            let step = Step::delete(Pod::resource(), &pod.metadata, DeleteOptions::default());
            step.announced(set, "SuccessfulDelete", message)
        }))
    }
}

/// Batches double in size, so a template that the server refuses costs one request.
fn create(set: &ReplicaSet, mut missing: usize) -> Plan {
    let template = &set.spec.template;
    let metadata = ObjectMeta {
        namespace: set.metadata.namespace.clone(),
        generate_name: format_str!("{}-", set.metadata.name),
        labels: template.metadata.labels.clone(),
        annotations: template.metadata.annotations.clone(),
        finalizers: template.metadata.finalizers.clone(),
        owner_references: vec![OwnerReference::to_controller(set)],
        ..ObjectMeta::default()
    };
    let pod = Pod { metadata, spec: template.spec.clone(), ..Pod::default() };
    let (mut plan, mut batch) = (Plan::default(), 1);
    while missing > 0 {
        plan = plan
            .then((0..batch).map(|_| Step::create(pod.clone()).announced(set, "SuccessfulCreate", "Created pod: ")));
        missing -= batch;
        batch = missing.min(batch * 2);
    }
    plan
}

/// Takes the pods that are least far along first. Among equals it thins out the most crowded node.
fn most_expendable<'a>(pods: &'a [Arc<Pod>], siblings: &[Arc<Pod>], number: usize) -> Vec<&'a Pod> {
    let mut crowds: HashMap<&str, usize> = HashMap::new();
    siblings.iter().for_each(|pod| *crowds.entry(&pod.spec.node_name).or_default() += 1);
    let mut pods: Vec<&Pod> = pods.iter().map(|pod| &**pod).collect();
    pods.sort_by_cached_key(|pod| Reverse((standing(pod), seniority(pod))));
    // The best pod of a node is counted first, so each count says how crowded the node is when that pod's turn comes.
    let mut ranked: Vec<_> = (pods.into_iter())
        .map(|pod| {
            let crowd = crowds.entry(&pod.spec.node_name).or_default();
            *crowd += 1;
            ((standing(pod), Reverse(*crowd), seniority(pod)), pod)
        })
        .collect();
    ranked.sort_by_key(|(order, _)| *order);
    ranked.into_iter().take(number).map(|(_, pod)| pod).collect()
}

/// Lower goes first.
fn standing(pod: &Pod) -> (bool, u8, bool, i32) {
    let phase = match pod.status.phase.as_str() {
        "Running" => 2,
        "Unknown" => 1,
        _ => 0,
    };
    let cost = pod.metadata.annotations.text(DELETION_COST).parse().unwrap_or(0);
    (!pod.spec.node_name.is_empty(), phase, pod.is_ready(), cost)
}

/// Lower goes first: ready for less time, restarted more often, younger.
fn seniority(pod: &Pod) -> Reverse<(Option<Time>, Option<i32>, Time)> {
    let restarts = pod.status.container_statuses.iter().map(|container| container.restart_count).max();
    Reverse((ready_since(pod), restarts, pod.metadata.creation_timestamp))
}

pub fn ready_since(pod: &Pod) -> Option<Time> {
    pod.condition("Ready").filter(|ready| ready.status == "True").map(|ready| ready.last_transition_time)
}

/// `None` if the pod is not ready, or does not say since when.
fn available_from(pod: &Pod, min_ready_seconds: i32) -> Option<Time> {
    let since = ready_since(pod)?;
    if min_ready_seconds == 0 {
        Some(Time::default())
    } else {
        since.is_set().then(|| since.plus_seconds(min_ready_seconds.into()))
    }
}

pub fn report(set: &ReplicaSet, pods: &[Arc<Pod>], failure: Option<Failure>, now: Time) -> Plan {
    let available = pods.iter().filter_map(|pod| available_from(pod, set.spec.min_ready_seconds));
    let labels = &set.spec.template.metadata.labels;
    let status = ReplicaSetStatus {
        replicas: count(pods.iter()),
        fully_labeled_replicas: count(pods.iter().filter(|pod| pod.metadata.labels.includes(labels))),
        ready_replicas: count(pods.iter().filter(|pod| pod.is_ready())),
        available_replicas: count(available.clone().filter(|from| *from <= now)),
        terminating_replicas: None,
        observed_generation: set.metadata.generation,
        conditions: conditions(&set.status.conditions, failure, now),
    };
    let update = (status != set.status).then(|| Step::update_status(ReplicaSet { status, ..set.clone() }));
    Plan::at_once(update).again_at(available.filter(|from| *from > now).min())
}

fn conditions(current: &[ReplicaSetCondition], failure: Option<Failure>, now: Time) -> Vec<ReplicaSetCondition> {
    let mut conditions = current.to_vec();
    // The first message stands. Each names another generated pod, and to write it would set off the next attempt.
    let stands = |held: &ReplicaSetCondition| failure.as_ref().is_some_and(|failure| held.reason == failure.reason);
    conditions.retain(|held| held.type_ != REPLICA_FAILURE || stands(held));
    if let Some(Failure { reason, message }) = failure
        && !conditions.iter().any(|held| held.type_ == REPLICA_FAILURE)
    {
        let (type_, status, reason) = (REPLICA_FAILURE.into(), "True".into(), reason.into());
        conditions.push(ReplicaSetCondition { type_, status, last_transition_time: now, reason, message });
    }
    conditions
}
