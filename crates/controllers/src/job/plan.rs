//! The next move of one Job. Its status is written first, since everything after counts on that.

use std::sync::Arc;

use keelson_api::batch::v1::{Job, JobCondition, JobStatus};
use keelson_api::core::v1::Pod;
use keelson_api::{Served, Time};

use super::ledger::Ledger;
use super::outcome::{self, FAILING, Outcome, SUCCEEDING};
use super::staffing::{self, Setbacks};
use super::{condition, pod};
use crate::plan::{Plan, Step, count};
use crate::pods::{self, BURST};

const SUSPENDED: &str = "Suspended";

pub fn plan(job: &Job, pods: &[Arc<Pod>], setbacks: &mut Setbacks, now: Time) -> Plan {
    let active: Vec<Arc<Pod>> = pods.iter().filter(|pod| pod.is_active()).cloned().collect();
    let (ledger, suspended) = (Ledger::new(job, pods), job.spec.suspend == Some(true));
    setbacks.note(job, pods);
    let mut status = JobStatus {
        active: count(active.iter()),
        ready: Some(count(active.iter().filter(|pod| pod.is_ready()))),
        terminating: Some(count(pods.iter().filter(|pod| pod::is_terminating(pod)))),
        ..job.status.clone()
    };
    let was_suspended = condition(job, SUSPENDED).is_some();
    let is_decided = condition(job, FAILING).or(condition(job, SUCCEEDING)).is_some();
    if !suspended && (status.start_time.is_none() || (was_suspended && !is_decided)) {
        status.start_time = Some(now);
    }
    let allowed = job.spec.active_deadline_seconds.filter(|_| !suspended);
    let deadline = status.start_time.zip(allowed).map(|(start, seconds)| start.plus_seconds(seconds));

    let mut events = Vec::new();
    let outcome = outcome::decide(job, &ledger, &active, deadline, now);
    if suspended != was_suspended && !is_decided {
        events.push(note_suspension(job, &mut status, suspended, now));
    }
    let released = ledger.record(&mut status, outcome.as_ref().map(|outcome| outcome.succeeds));
    let moves = if let Some(outcome) = &outcome {
        events.extend(conclude(job, &mut status, outcome, now));
        // A pod that the status has no room for yet must not end unseen.
        let is_recorded = released.len() == pods.iter().filter(|pod| pod::is_tracked(pod)).count();
        Plan::at_once(active.iter().filter(|_| is_recorded).take(BURST).map(|pod| pods::delete(job, pod)))
    } else if job.metadata.is_deleting() {
        Plan::default()
    } else if suspended {
        staffing::dismiss(job, &active.iter().map(|pod| &**pod).collect::<Vec<_>>())
    } else {
        staffing::plan(job, &ledger, pods, setbacks, now).again_at(deadline)
    };
    Plan::at_once((status != job.status).then(|| Step::update_status(Job { status, ..job.clone() })))
        .then(events)
        .then(released.into_iter().map(pod::untrack))
        .followed_by(moves)
}

fn note_suspension(job: &Job, status: &mut JobStatus, suspended: bool, now: Time) -> Step {
    let (truth, reason, event, message) = match suspended {
        true => ("True", "JobSuspended", "Suspended", "Job suspended"),
        false => ("False", "JobResumed", "Resumed", "Job resumed"),
    };
    set(status, SUSPENDED, truth, (reason, message), now);
    Step::tell(job, event, message)
}

/// The outcome is stated at once, and made final when every pod has ended and is counted.
fn conclude(job: &Job, status: &mut JobStatus, outcome: &Outcome, now: Time) -> Option<Step> {
    let why = (outcome.reason.as_str(), outcome.message.as_str());
    set(status, if outcome.succeeds { SUCCEEDING } else { FAILING }, "True", why, now);
    let is_counted = status.uncounted_terminated_pods.as_deref().is_none_or(|pods| *pods == Default::default());
    if !is_counted || status.active > 0 || status.terminating > Some(0) {
        return None;
    }
    set(status, if outcome.succeeds { "Complete" } else { "Failed" }, "True", why, now);
    let started = *status.start_time.get_or_insert(now);
    Some(if outcome.succeeds {
        status.completion_time = Some(now.max(started));
        Step::tell(job, "Completed", "Job completed")
    } else {
        Step::warn(Job::resource(), &job.metadata, &outcome.reason, &outcome.message)
    })
}

fn set(status: &mut JobStatus, type_: &str, truth: &str, (reason, message): (&str, &str), now: Time) {
    let new = JobCondition {
        type_: type_.into(),
        status: truth.into(),
        reason: reason.into(),
        message: message.into(),
        last_probe_time: now,
        last_transition_time: now,
    };
    match status.conditions.iter_mut().find(|held| held.type_ == type_) {
        Some(held) if held.status == truth => {}
        Some(held) => *held = new,
        None => status.conditions.push(new),
    }
}
