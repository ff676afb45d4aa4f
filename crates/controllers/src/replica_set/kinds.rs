//! ReplicaSets and their forerunners, ReplicationControllers, as one.

use keelson_api::Selector;
use keelson_api::apps::v1::{ReplicaSet, ReplicaSetCondition, ReplicaSetStatus};
use keelson_api::core::v1::{
    PodTemplateSpec, ReplicationController, ReplicationControllerCondition, ReplicationControllerStatus,
};

use crate::ownership::{Workload, parse_selector};

pub trait Replicated: Workload {
    fn replicas(&self) -> Option<i32>;
    fn template(&self) -> Option<&PodTemplateSpec>;
    fn min_ready_seconds(&self) -> i32;
    fn status(&self) -> ReplicaSetStatus;
    fn with_status(&self, status: ReplicaSetStatus) -> Self;
}

impl Workload for ReplicaSet {
    fn selector(&self) -> Option<Selector> {
        parse_selector(self.spec.selector.as_deref())
    }
}

impl Replicated for ReplicaSet {
    fn replicas(&self) -> Option<i32> {
        self.spec.replicas
    }

    fn template(&self) -> Option<&PodTemplateSpec> {
        Some(&self.spec.template)
    }

    fn min_ready_seconds(&self) -> i32 {
        self.spec.min_ready_seconds
    }

    fn status(&self) -> ReplicaSetStatus {
        self.status.clone()
    }

    fn with_status(&self, status: ReplicaSetStatus) -> Self {
        Self { status, ..self.clone() }
    }
}

impl Workload for ReplicationController {
    fn selector(&self) -> Option<Selector> {
        (!self.spec.selector.is_empty()).then(|| Selector::from_labels(&self.spec.selector))
    }
}

/// The two kinds' statuses have the same fields.
macro_rules! convert {
    ($from:expr => $status:ident, $condition:ident) => {{
        let (from, mut to) = ($from, $status::default());
        (to.replicas, to.fully_labeled_replicas) = (from.replicas, from.fully_labeled_replicas);
        (to.ready_replicas, to.available_replicas) = (from.ready_replicas, from.available_replicas);
        to.observed_generation = from.observed_generation;
        to.conditions.extend(from.conditions.into_iter().map(|held| $condition {
            type_: held.type_,
            status: held.status,
            last_transition_time: held.last_transition_time,
            reason: held.reason,
            message: held.message,
        }));
        to
    }};
}

impl Replicated for ReplicationController {
    fn replicas(&self) -> Option<i32> {
        self.spec.replicas
    }

    fn template(&self) -> Option<&PodTemplateSpec> {
        self.spec.template.as_deref()
    }

    fn min_ready_seconds(&self) -> i32 {
        self.spec.min_ready_seconds
    }

    fn status(&self) -> ReplicaSetStatus {
        convert!(self.status.clone() => ReplicaSetStatus, ReplicaSetCondition)
    }

    fn with_status(&self, status: ReplicaSetStatus) -> Self {
        Self { status: convert!(status => ReplicationControllerStatus, ReplicationControllerCondition), ..self.clone() }
    }
}
