//! A pod that names its node fits no other.

use keelson_api::Str;

use crate::{Candidate, Cluster, Filter, Plugin};

#[derive(Default)]
pub struct NodeName;

impl Plugin for NodeName {
    fn filter<'a>(&'a self, candidate: &'a Candidate, _: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        let name = &candidate.pod.spec.node_name;
        let reason = "node(s) didn't match the requested node name";
        Ok((!name.is_empty()).then(|| Filter::with_reason(reason, move |trial| trial.info.node.metadata.name == name)))
    }
}
