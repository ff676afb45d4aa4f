//! Prefers the node whose CPU and memory would be used in equal shares, so that neither is stranded.

use super::share;
use crate::{Candidate, Cluster, MAX_SCORE, NodeInfo, Plugin, Scorer};

pub struct BalancedAllocation;

impl Plugin for BalancedAllocation {
    fn scorer<'a>(&'a self, candidate: &'a Candidate, _: &'a Cluster) -> Option<Scorer<'a>> {
        let wanted = &candidate.demand.requests;
        // Pods that request nothing change no balance, and would all go to the same node.
        if wanted.cpu == 0 && wanted.memory == 0 {
            return None;
        }
        Some(Box::new(|NodeInfo { allocatable, load, .. }| {
            let cpu = share(load.total.requests.cpu, wanted.cpu, allocatable.cpu);
            let memory = share(load.total.requests.memory, wanted.memory, allocatable.memory);
            let gap = cpu.zip(memory).map_or(0, |(cpu, memory)| (cpu - memory).abs());
            (2000 - gap) * MAX_SCORE / 2000
        }))
    }
}
