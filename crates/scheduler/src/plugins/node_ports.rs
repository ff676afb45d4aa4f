//! No two pods on a node may have the same host port.

use keelson_api::Str;

use crate::{Candidate, Changes, Cluster, Filter, Plugin, Trial};

#[derive(Default)]
pub struct NodePorts;

impl Plugin for NodePorts {
    fn filter<'a>(&'a self, candidate: &'a Candidate, _: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        let wanted = &candidate.resident.demand.ports;
        let free = |trial: &Trial| !trial.used.ports.iter().any(|taken| wanted.iter().any(|port| port.collides(taken)));
        let reason = "node(s) didn't have free ports for the requested pod ports";
        Ok((!wanted.is_empty()).then(|| Filter::with_reason(reason, free).reusable()))
    }

    fn retry_on(&self, _: &Candidate) -> Changes {
        Changes::ROOM
    }
}
