//! Which pods a ReplicaSet gains or loses, and what it reports. The pods given are its active ones.

use std::sync::Arc;

use keelson_api::apps::v1::{ReplicaSetCondition, ReplicaSetStatus};
use keelson_api::core::v1::Pod;
use keelson_api::{Str, Time};

use super::kinds::Replicated;
use crate::plan::{Plan, Step, count};
use crate::pods::{self, BURST};

const REPLICA_FAILURE: &str = "ReplicaFailure";

pub struct Failure {
    pub reason: &'static str,
    pub message: Str,
}

fn wanted(set: &impl Replicated) -> usize {
    usize::try_from(set.replicas().unwrap_or(1)).unwrap_or(0)
}

/// What to call a failure of the plan that [`scale`] makes.
pub fn failure_reason(set: &impl Replicated, pods: &[Arc<Pod>]) -> &'static str {
    if pods.len() < wanted(set) { "FailedCreate" } else { "FailedDelete" }
}

pub fn scale(set: &impl Replicated, pods: &[Arc<Pod>], sibling_pods: impl FnOnce() -> Vec<Arc<Pod>>) -> Plan {
    // Each pass reads every pod, so a large set takes larger steps.
    let difference = wanted(set).abs_diff(pods.len()).min(BURST.max(pods.len() / 8));
    match set.template().filter(|_| difference > 0 && !set.meta().is_deleting()) {
        None => Plan::default(),
        Some(template) if pods.len() < wanted(set) => {
            let copies = std::iter::repeat_n(pods::from_template(set, template), difference);
            Plan::default().then_slowly(copies.map(|pod| pods::create(set, pod)))
        }
        Some(_) => {
            let doomed = pods::most_expendable(pods, &sibling_pods(), difference);
            Plan::at_once(doomed.into_iter().map(|pod| pods::delete(set, pod)))
        }
    }
}

pub fn report(set: &impl Replicated, pods: &[Arc<Pod>], failure: Option<Failure>, now: Time) -> Plan {
    let available = pods.iter().filter_map(|pod| pods::available_from(pod, set.min_ready_seconds()));
    let is_fully_labeled =
        |pod: &&Arc<Pod>| set.template().is_none_or(|template| pod.metadata.labels.includes(&template.metadata.labels));
    let held = set.status();
    let status = ReplicaSetStatus {
        replicas: count(pods.iter()),
        fully_labeled_replicas: count(pods.iter().filter(is_fully_labeled)),
        ready_replicas: count(pods.iter().filter(|pod| pod.is_ready())),
        available_replicas: count(available.clone().filter(|from| *from <= now)),
        terminating_replicas: None,
        observed_generation: set.meta().generation,
        conditions: conditions(&held.conditions, failure, now),
    };
    let update = (status != held).then(|| Step::update_status(set.with_status(status)));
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
