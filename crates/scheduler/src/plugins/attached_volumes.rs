//! For a pod that has volumes to attach, prefers the nodes that have fewest.

use crate::{Candidate, Cluster, NodeInfo, Plugin};

#[derive(Default)]
pub struct AttachedVolumes;

impl Plugin for AttachedVolumes {
    fn score(&self, candidate: &Candidate, _: &Cluster, nodes: &[&NodeInfo]) -> Option<Vec<i64>> {
        (candidate.resident.demand.volumes > 0)
            .then(|| super::lowest_best(nodes.iter().map(|info| info.used.volumes)))?
    }
}
