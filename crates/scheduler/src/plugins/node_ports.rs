//! No two pods on a node may have the same host port.

use keelson_api::Str;

use crate::{Candidate, Changes, Cluster, Filter, NodeInfo, Plugin};

pub struct NodePorts;

impl Plugin for NodePorts {
    fn filter<'a>(&'a self, candidate: &'a Candidate, _: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        let wanted = &candidate.demand.ports;
        let free =
            |info: &NodeInfo| !info.load.total.ports.iter().any(|taken| wanted.iter().any(|port| port.collides(taken)));
        let reason = "node(s) didn't have free ports for the requested pod ports";
        Ok((!wanted.is_empty()).then(|| Filter::with_reason(reason, free)))
    }

    fn retry_on(&self) -> Changes {
        Changes::ROOM
    }
}
