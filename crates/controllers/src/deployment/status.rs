//! What a Deployment reports: counts, conditions and its revision.

use std::fmt::Display;

use keelson_api::apps::v1::{Deployment, DeploymentCondition, DeploymentStatus, ReplicaSet};
use keelson_api::{ApiError, Served, Time, format_str};

use super::revisions::REVISION;
use super::sizing::Bounds;
use crate::plan::{Plan, Step};

const PROGRESSING: &str = "Progressing";
const REPLICA_FAILURE: &str = "ReplicaFailure";
const COMPLETE: &str = "NewReplicaSetAvailable";
const PAUSED: &str = "DeploymentPaused";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";

/// `sets` are as the plan leaves them. Also tells whether the rollout is complete.
pub fn report(deployment: &Deployment, sets: &[ReplicaSet], new: Option<usize>, now: Time) -> (Plan, bool) {
    let new = new.and_then(|at| sets.get(at));
    let mut status = counts(deployment, sets, new);
    let bounds = Bounds::of(deployment);
    let available = if i64::from(status.available_replicas) >= bounds.least_available {
        condition("Available", "True", "MinimumReplicasAvailable", "Enough replicas are available.", now)
    } else {
        condition("Available", "False", "MinimumReplicasUnavailable", "Too few replicas are available.", now)
    };
    set_if_different(&mut status, available);
    copy_failure(&mut status, new.into_iter().chain(sets), now);

    let counted = [status.replicas, status.updated_replicas, status.available_replicas];
    let complete = new.is_some() && counted.iter().all(|&count| i64::from(count) == bounds.replicas);
    let revision = new.and_then(|set| set.metadata.annotations.get(REVISION));
    let began = revision.is_some_and(|revision| deployment.metadata.annotations.get(REVISION) != Some(revision));
    let again_at = track_progress(deployment, &mut status, Rollout { new, began, complete }, now);

    let update = (began || status != deployment.status).then(|| {
        let mut updated = Deployment { status, ..deployment.clone() };
        // Through the status, this does not count as a new generation.
        updated.metadata.annotations.extend(revision.map(|revision| (REVISION, revision.clone())));
        Step::update_status(updated)
    });
    (Plan::at_once(update).again_at(again_at), complete)
}

pub fn creation_failed(deployment: &Deployment, error: &ApiError, now: Time) -> Plan {
    const REASON: &str = "ReplicaSetCreateError";
    let message = format!("Cannot create the new ReplicaSet: {error}");
    let mut failed = deployment.clone();
    set_if_different(&mut failed.status, condition(PROGRESSING, "False", REASON, &message, now));
    let update = (failed.status != deployment.status).then(|| Step::update_status(failed));
    Plan::at_once([Step::warn(Deployment::resource(), &deployment.metadata, REASON, message)]).then(update)
}

fn counts(deployment: &Deployment, sets: &[ReplicaSet], new: Option<&ReplicaSet>) -> DeploymentStatus {
    let sum = |count: fn(&ReplicaSet) -> i32| sets.iter().map(count).fold(0, i32::saturating_add);
    let available_replicas = sum(|set| set.status.available_replicas);
    DeploymentStatus {
        observed_generation: deployment.metadata.generation,
        replicas: sum(|set| set.status.replicas),
        updated_replicas: new.map_or(0, |set| set.status.replicas),
        ready_replicas: sum(|set| set.status.ready_replicas),
        available_replicas,
        unavailable_replicas: sum(|set| set.spec.replicas.unwrap_or(1)).saturating_sub(available_replicas).max(0),
        ..deployment.status.clone()
    }
}

fn copy_failure<'a>(status: &mut DeploymentStatus, sets: impl Iterator<Item = &'a ReplicaSet>, now: Time) {
    match sets.flat_map(|set| &set.status.conditions).find(|held| held.type_ == REPLICA_FAILURE) {
        Some(failure) => {
            let copy = condition(REPLICA_FAILURE, &failure.status, &failure.reason, &failure.message, now);
            set_if_different(status, copy);
        }
        None => status.conditions.retain(|held| held.type_ != REPLICA_FAILURE),
    }
}

struct Rollout<'a> {
    new: Option<&'a ReplicaSet>,
    /// Whether the Deployment has yet to report this revision.
    began: bool,
    complete: bool,
}

/// Keeps the Progressing condition, whose time of update is when the deadline starts. Gives the deadline, if one runs.
fn track_progress(deployment: &Deployment, status: &mut DeploymentStatus, rollout: Rollout, now: Time) -> Option<Time> {
    let Some(allowed) = deployment.spec.progress_deadline_seconds.filter(|&seconds| seconds != i32::MAX) else {
        status.conditions.retain(|held| held.type_ != PROGRESSING);
        return None;
    };
    let find = |status: &DeploymentStatus| status.conditions.iter().find(|held| held.type_ == PROGRESSING).cloned();
    let deadline = |held: &DeploymentCondition| held.last_update_time.plus_seconds(i64::from(allowed) + 1);
    let held = find(status);
    let reason = held.as_ref().map_or("", |held| &held.reason);
    let subject = rollout.new.map_or("The Deployment".into(), |set| format!("ReplicaSet {:?}", set.metadata.name));

    let change = if deployment.spec.paused {
        (reason != PAUSED && reason != TIMED_OUT).then_some(("Unknown", PAUSED, "is paused"))
    } else if rollout.new.is_some_and(|set| set.metadata.uid.is_empty()) {
        Some(("True", "NewReplicaSetCreated", "was created"))
    } else if rollout.complete {
        (reason != COMPLETE || rollout.began).then_some(("True", COMPLETE, "is rolled out"))
    } else if rollout.began || (held.is_none() && rollout.new.is_some()) {
        Some(("True", "FoundNewReplicaSet", "has the current template"))
    } else if reason == PAUSED {
        Some(("Unknown", "DeploymentResumed", "is resumed"))
    } else if reason == COMPLETE && status.replicas == status.updated_replicas {
        // Scaling, or the loss of a pod, is not a rollout.
        None
    } else if reason == COMPLETE || held.is_none() || has_advanced(&deployment.status, status) {
        Some(("True", "ReplicaSetUpdated", "is rolling out"))
    } else {
        let overdue = reason != TIMED_OUT && held.as_ref().is_some_and(|held| deadline(held) <= now);
        overdue.then_some(("False", TIMED_OUT, "has made no progress within the deadline"))
    };
    if let Some((truth, reason, predicate)) = change {
        set(status, condition(PROGRESSING, truth, reason, format_args!("{subject} {predicate}."), now));
    }
    find(status).filter(|held| ![COMPLETE, PAUSED, TIMED_OUT].contains(&held.reason.as_str())).as_ref().map(deadline)
}

fn has_advanced(before: &DeploymentStatus, after: &DeploymentStatus) -> bool {
    let outdated = |status: &DeploymentStatus| status.replicas.saturating_sub(status.updated_replicas);
    after.updated_replicas > before.updated_replicas
        || after.ready_replicas > before.ready_replicas
        || after.available_replicas > before.available_replicas
        || outdated(after) < outdated(before)
}

fn condition(type_: &str, status: &str, reason: &str, message: impl Display, now: Time) -> DeploymentCondition {
    let (type_, status, reason, message) = (type_.into(), status.into(), reason.into(), format_str!("{message}"));
    DeploymentCondition { type_, status, reason, message, last_update_time: now, last_transition_time: now }
}

fn set_if_different(status: &mut DeploymentStatus, new: DeploymentCondition) {
    let same = |held: &DeploymentCondition| {
        (&held.type_, &held.status, &held.reason) == (&new.type_, &new.status, &new.reason)
    };
    if !status.conditions.iter().any(same) {
        set(status, new);
    }
}

fn set(status: &mut DeploymentStatus, new: DeploymentCondition) {
    match status.conditions.iter_mut().find(|held| held.type_ == new.type_) {
        Some(held) if held.status == new.status => {
            *held = DeploymentCondition { last_transition_time: held.last_transition_time, ..new };
        }
        Some(held) => *held = new,
        None => status.conditions.push(new),
    }
}
