//! The built-in plugins. Those that Kubernetes also has keep its names and weights.

mod balanced_allocation;
mod binder;
mod node_affinity;
mod node_name;
mod node_ports;
mod queueing;
mod resource_fit;
mod taints;
mod unenforced;

use crate::plugin::MAX_SCORE;
use crate::registry::Factory;

/// In the order of the default profile, with the weight of each score there.
pub const BUILT_IN: [(&str, u16, Factory); 11] = [
    ("PrioritySort", 0, || Box::new(queueing::PrioritySort)),
    ("SchedulingGates", 0, || Box::new(queueing::SchedulingGates)),
    ("UnenforcedConstraints", 0, || Box::new(unenforced::UnenforcedConstraints)),
    ("NodeUnschedulable", 0, || Box::new(taints::NodeUnschedulable)),
    ("NodeName", 0, || Box::new(node_name::NodeName)),
    ("TaintToleration", 3, || Box::new(taints::TaintToleration)),
    ("NodeAffinity", 2, || Box::new(node_affinity::NodeAffinity)),
    ("NodePorts", 0, || Box::new(node_ports::NodePorts)),
    ("NodeResourcesFit", 1, || Box::new(resource_fit::ResourceFit)),
    ("NodeResourcesBalancedAllocation", 1, || Box::new(balanced_allocation::BalancedAllocation)),
    ("DefaultBinder", 0, || Box::new(binder::DefaultBinder)),
];

/// Scales scores so that the highest is [`MAX_SCORE`], unless all are zero.
fn scale_to_highest(scores: &mut [i64]) {
    if let Some(highest) = scores.iter().copied().max().filter(|highest| *highest > 0) {
        scores.iter_mut().for_each(|score| *score = *score * MAX_SCORE / highest);
    }
}

/// The thousandths of `capacity` that would be taken, at most all. `None` if the node has none of the resource.
fn share(used: i64, added: i64, capacity: i64) -> Option<i64> {
    used.saturating_add(added).min(capacity).saturating_mul(1000).checked_div(capacity)
}
