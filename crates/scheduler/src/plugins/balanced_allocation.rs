//! Prefers the node whose resources would be used in equal shares, so that none is stranded.

use serde::Deserialize;

use super::arguments::{Arguments, Resources};
use super::share;
use crate::{Candidate, Cluster, MAX_SCORE, NodeInfo, Plugin};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BalancedAllocation {
    resources: Resources,
}

impl Arguments for BalancedAllocation {
    fn check(&self) -> Result<(), String> {
        self.resources.check(1)
    }
}

impl Plugin for BalancedAllocation {
    fn score(&self, candidate: &Candidate, _: &Cluster, nodes: &[&NodeInfo]) -> Option<Vec<i64>> {
        let requests = &candidate.resident.demand.requests;
        let wanted: Vec<_> =
            self.resources.relevant_to(requests).into_iter().map(|(name, _)| (name, requests.get(name))).collect();
        let score = |NodeInfo { allocatable, used, .. }: &NodeInfo| {
            let shares =
                wanted.iter().filter_map(|&(name, added)| share(used.requests.get(name), added, allocatable.get(name)));
            let (count, sum, squares) =
                shares.fold((0.0, 0.0, 0.0), |(n, sum, squares), one| (n + 1.0, sum + one, squares + one * one));
            let deviation = f64::max(squares / count - (sum / count) * (sum / count), 0.0).sqrt();
            ((1.0 - deviation) * MAX_SCORE as f64).round() as i64
        };
        // Pods that request nothing change no balance, and would all go to the same node.
        wanted.iter().any(|(_, added)| *added > 0).then(|| nodes.iter().map(|info| score(info)).collect())
    }
}
