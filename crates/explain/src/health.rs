//! How an object is doing, in a few words, from that object alone.

use keelson_api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use keelson_api::batch::v1::{CronJob, Job};
use keelson_api::core::v1::{ContainerStatus, Node, PersistentVolumeClaim, Pod, ReplicationController};
use keelson_api::{Object, Str, json};
use serde::{Deserialize, Serialize};

/// Conditions that tell of trouble when they hold. Most others do so when they do not.
const ILL_OMENS: [&str; 5] = ["Failed", "Failure", "Degraded", "Pressure", "Unavailable"];
const GOOD_OMENS: [&str; 7] =
    ["Ready", "Available", "Established", "Accepted", "Programmed", "AbleToScale", "ScalingActive"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Healthy,
    /// Not there yet, and nothing is known to be wrong.
    Waiting,
    Failing,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Health {
    pub state: State,
    pub summary: String,
}

impl State {
    pub(crate) fn saying(self, summary: impl ToString) -> Health {
        Health { state: self, summary: summary.to_string() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    pub type_: Str,
    pub status: Str,
    pub reason: Str,
    pub message: Str,
}

impl Condition {
    pub(crate) fn all_of(object: &dyn Object) -> Vec<Self> {
        let mut whole = json::to_value_without(object, &["spec", "managedFields"]);
        whole
            .pointer_mut("/status/conditions")
            .and_then(|all| serde_json::from_value(all.take()).ok())
            .unwrap_or_default()
    }

    pub(crate) fn is_ill(&self) -> bool {
        match ILL_OMENS.iter().any(|word| self.type_.ends_with(word)) {
            true => self.status == "True",
            false => self.status != "True" && GOOD_OMENS.iter().any(|word| self.type_.ends_with(word)),
        }
    }
}

impl std::fmt::Display for Condition {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} is {}", self.type_, self.status)?;
        [&self.reason, &self.message].iter().filter(|own| !own.is_empty()).try_for_each(|own| write!(out, ": {own}"))
    }
}

/// A workload's pods.
pub(crate) struct Headcount {
    pub wanted: i32,
    pub existing: i32,
    ready: i32,
    updated: i32,
}

impl Headcount {
    pub(crate) fn of(object: &dyn Object) -> Option<Self> {
        let count = |wanted: Option<i32>, existing, ready, updated| {
            Some(Self { wanted: wanted.unwrap_or(1), existing, ready, updated })
        };
        if let Some(Deployment { spec, status, .. }) = object.downcast_ref() {
            count(spec.replicas, status.replicas, status.ready_replicas, status.updated_replicas)
        } else if let Some(ReplicaSet { spec, status, .. }) = object.downcast_ref() {
            count(spec.replicas, status.replicas, status.ready_replicas, status.replicas)
        } else if let Some(ReplicationController { spec, status, .. }) = object.downcast_ref() {
            count(spec.replicas, status.replicas, status.ready_replicas, status.replicas)
        } else if let Some(StatefulSet { spec, status, .. }) = object.downcast_ref() {
            count(spec.replicas, status.replicas, status.ready_replicas, status.replicas)
        } else {
            let DaemonSet { status, .. } = object.downcast_ref()?;
            let existing = status.current_number_scheduled;
            count(Some(status.desired_number_scheduled), existing, status.number_ready, existing)
        }
    }

    fn health(&self) -> Health {
        let Self { wanted, existing, ready, updated } = *self;
        match () {
            () if wanted == 0 && existing == 0 => State::Healthy.saying("wants no pods"),
            () if ready < wanted => State::Waiting.saying(format_args!("{ready} of {wanted} pods are ready")),
            () if updated < existing => {
                State::Waiting.saying(format_args!("{updated} of {existing} pods are up to date"))
            }
            () => State::Healthy.saying(format_args!("{ready} of {wanted} pods are ready")),
        }
    }
}

impl Health {
    pub fn of(object: &dyn Object) -> Self {
        if object.meta().is_deleting() {
            return State::Waiting.saying("is being deleted");
        } else if let Some(pod) = object.downcast_ref() {
            return of_pod(pod);
        } else if let Some(claim) = object.downcast_ref::<PersistentVolumeClaim>() {
            return match &*claim.status.phase {
                "Bound" => State::Healthy.saying("is bound"),
                "Lost" => State::Failing.saying("has lost its volume"),
                _ => State::Waiting.saying("is not bound to a volume"),
            };
        }
        let conditions = Condition::all_of(object);
        let holds = |type_: &str| conditions.iter().any(|own| own.type_ == type_ && own.status == "True");
        if let Some(count) = Headcount::of(object) {
            let is_stuck =
                holds("ReplicaFailure") || conditions.iter().any(|own| own.reason == "ProgressDeadlineExceeded");
            let health = count.health();
            return if is_stuck { Self { state: State::Failing, ..health } } else { health };
        } else if let Some(job) = object.downcast_ref::<Job>() {
            return match () {
                () if holds("Complete") => State::Healthy.saying("has completed"),
                () if holds("Failed") => State::Failing.saying("has failed"),
                () if job.spec.suspend == Some(true) => State::Waiting.saying("is suspended"),
                () if job.status.ready.unwrap_or(0) > 0 => State::Healthy.saying("is running"),
                () => State::Waiting.saying("has no running pod"),
            };
        } else if let Some(CronJob { spec, .. }) = object.downcast_ref() {
            let is_suspended = spec.suspend == Some(true);
            return State::Healthy.saying(if is_suspended {
                "is suspended".into()
            } else {
                format!("runs at {}", spec.schedule)
            });
        }
        match (conditions.iter().find(|own| own.is_ill()), object.downcast_ref::<Node>()) {
            (_, Some(node)) if !node.is_ready() => State::Failing.saying("is not ready"),
            (Some(ill), _) => State::Failing.saying(format_args!("{} is {}", ill.type_, ill.status)),
            (None, Some(node)) => {
                State::Healthy.saying(if node.spec.unschedulable { "is ready, and cordoned" } else { "is ready" })
            }
            (None, None) => State::Healthy.saying("shows no sign of trouble"),
        }
    }
}

pub(crate) fn statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses)
}

fn of_pod(pod: &Pod) -> Health {
    let trouble = |status: &ContainerStatus| match (
        status.state.waiting.as_ref().map(|own| &*own.reason),
        &status.state.terminated,
    ) {
        (Some("ContainerCreating" | "PodInitializing"), _) => None,
        (Some("CrashLoopBackOff"), _) => Some("keeps crashing"),
        (Some(reason), _) if reason.contains("Image") => Some("cannot get its image"),
        (Some(_), _) => Some("cannot start a container"),
        (None, Some(ended)) if ended.exit_code != 0 => Some("keeps crashing"),
        (None, _) => None,
    };
    let is_refused =
        pod.condition("PodScheduled").is_some_and(|own| own.status == "False" && own.reason != "SchedulingGated");
    match (&*pod.status.phase, statuses(pod).find_map(trouble)) {
        ("Succeeded", _) => State::Healthy.saying("has completed"),
        ("Failed", _) => State::Failing.saying("has failed"),
        _ if pod.is_ready() => State::Healthy.saying("is running and ready"),
        _ if is_refused => State::Failing.saying("fits on no node"),
        _ if pod.spec.node_name.is_empty() => State::Waiting.saying("waits for a node"),
        (_, Some(trouble)) => State::Failing.saying(trouble),
        ("Running", _) => State::Waiting.saying("is running, but is not ready"),
        _ => State::Waiting.saying("has not started"),
    }
}
