//! What a pod can ask for that no plugin provides. It keeps the pod pending.

use keelson_api::Str;

use crate::{Candidate, Cluster, Filter, Plugin};

#[derive(Default)]
pub struct UnenforcedConstraints;

impl Plugin for UnenforcedConstraints {
    fn filter<'a>(&'a self, candidate: &'a Candidate, _: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        if candidate.pod.spec.resource_claims.is_empty() {
            return Ok(None);
        }
        Err("this scheduler does not support resource claims yet; do without, or set spec.nodeName".into())
    }
}
