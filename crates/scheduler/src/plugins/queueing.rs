//! Which pods are tried, and in what order.

use keelson_api::core::v1::Pod;

use crate::plugin::Plugin;

#[derive(Default)]
pub struct PrioritySort;

impl Plugin for PrioritySort {
    fn rank(&self, pod: &Pod) -> i64 {
        pod.spec.priority.unwrap_or(0).into()
    }
}

/// The API server gives a gated pod its condition.
#[derive(Default)]
pub struct SchedulingGates;

impl Plugin for SchedulingGates {
    fn holds_back(&self, pod: &Pod) -> bool {
        !pod.spec.scheduling_gates.is_empty()
    }
}
