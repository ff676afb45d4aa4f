//! Prefers the nodes that are large enough for the pod to reach its limits of CPU and memory.

use crate::{Amounts, Candidate, Cluster, NodeInfo, Plugin};

#[derive(Default)]
pub struct ResourceLimits;

impl Plugin for ResourceLimits {
    fn score(&self, candidate: &Candidate, _: &Cluster, nodes: &[&NodeInfo]) -> Option<Vec<i64>> {
        let limits = Amounts::of(&candidate.pod.spec.total_limits());
        let meets = |limit: i64, offered: i64| i64::from(limit > 0 && limit <= offered);
        let met = |offered: &Amounts| meets(limits.cpu, offered.cpu) + meets(limits.memory, offered.memory);
        super::highest_best(nodes.iter().map(|info| met(&info.allocatable)))
    }
}
