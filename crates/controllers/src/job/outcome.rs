//! Whether a Job has succeeded or failed. Once its status says either, that stands.

use std::sync::Arc;

use keelson_api::batch::v1::{Job, SuccessPolicyRule};
use keelson_api::core::v1::Pod;
use keelson_api::{Str, Time, format_str};

use super::indexes::Indexes;
use super::ledger::Ledger;
use super::{condition, pod};

pub const FAILING: &str = "FailureTarget";
pub const SUCCEEDING: &str = "SuccessCriteriaMet";

pub struct Outcome {
    pub succeeds: bool,
    pub reason: Str,
    pub message: Str,
}

fn failure(reason: &str, message: &str) -> Outcome {
    Outcome { succeeds: false, reason: reason.into(), message: message.into() }
}

fn success(reason: &str, message: &str) -> Outcome {
    Outcome { succeeds: true, ..failure(reason, message) }
}

/// `pods` are the active ones.
pub fn decide(job: &Job, ledger: &Ledger, pods: &[Arc<Pod>], deadline: Option<Time>, now: Time) -> Option<Outcome> {
    let recorded = condition(job, SUCCEEDING).or_else(|| condition(job, FAILING));
    if let Some(held) = recorded {
        return Some(Outcome { succeeds: held.type_ == SUCCEEDING, ..failure(&held.reason, &held.message) });
    }
    let overdue = || failure("DeadlineExceeded", "The Job was active for longer than its deadline");
    by_failure_policy(job, ledger)
        .or_else(|| by_backoff_limit(job, ledger, pods))
        .or_else(|| deadline.filter(|deadline| *deadline <= now).map(|_| overdue()))
        .or_else(|| by_failed_indexes(job, ledger))
        .or_else(|| by_success_policy(job, ledger))
        .or_else(|| {
            let reached = ledger.succeeded >= job.spec.completions.unwrap_or(1).into() && pods.is_empty();
            reached.then(|| success("CompletionsReached", "Enough pods have succeeded"))
        })
}

fn by_failure_policy(job: &Job, ledger: &Ledger) -> Option<Outcome> {
    ledger.unlisted.iter().filter(|pod| pod::has_failed(job, pod)).find_map(|pod| {
        let (at, _, evidence) = pod::matching_rule(job, pod).filter(|(_, action, _)| *action == "FailJob")?;
        let message = format_str!("Pod {} {evidence}, matching FailJob rule at index {at}", pod.metadata.key());
        Some(failure("PodFailurePolicy", &message))
    })
}

fn by_backoff_limit(job: &Job, ledger: &Ledger, pods: &[Arc<Pod>]) -> Option<Outcome> {
    let limit = i64::from(job.spec.backoff_limit.unwrap_or(i32::MAX));
    let restarts_in_place = job.spec.template.spec.restart_policy == "OnFailure";
    let restarted = restarts_in_place && pods.iter().map(|pod| pod::restarts(pod)).sum::<i64>() >= limit.max(1);
    (ledger.failed > limit || restarted)
        .then(|| failure("BackoffLimitExceeded", "Job has reached the specified backoff limit"))
}

fn by_failed_indexes(job: &Job, ledger: &Ledger) -> Option<Outcome> {
    let failed = ledger.failed_indexes.count();
    if job.spec.max_failed_indexes.is_some_and(|most| failed > most.into()) {
        return Some(failure("MaxFailedIndexesExceeded", "More indexes have failed than maxFailedIndexes allows"));
    }
    let all_ended = failed + ledger.succeeded >= job.spec.completions?.into();
    (failed > 0 && all_ended).then(|| failure("FailedIndexes", "Some indexes have failed"))
}

fn by_success_policy(job: &Job, ledger: &Ledger) -> Option<Outcome> {
    let limit = job.spec.completions?.into();
    let is_met = |rule: &SuccessPolicyRule| {
        let named = rule.succeeded_indexes.as_ref().map(|text| Indexes::parse(text, limit));
        let succeeded = named.as_ref().map_or(ledger.succeeded, |named| named.count_shared(&ledger.completed_indexes));
        let needed = rule.succeeded_count.map(i64::from).or(named.map(|named| named.count()));
        needed.is_some_and(|needed| succeeded >= needed.max(1))
    };
    let at = job.spec.success_policy.as_ref()?.rules.iter().position(is_met)?;
    Some(success("SuccessPolicy", &format!("Matched rules at index {at}")))
}
