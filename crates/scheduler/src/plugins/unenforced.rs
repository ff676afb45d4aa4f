//! What a pod can ask for that no plugin provides. It keeps the pod pending.

use keelson_api::core::v1::PodSpec;
use keelson_api::{Str, format_str};

use crate::{Candidate, Cluster, Filter, Plugin};

#[derive(Default)]
pub struct UnenforcedConstraints;

type Feature = (&'static str, fn(&PodSpec) -> bool);

const REQUIREMENTS: [Feature; 3] = [
    ("persistent volume claims", |spec| {
        spec.volumes.iter().any(|volume| volume.volume_source.persistent_volume_claim.is_some())
    }),
    ("ephemeral volume claims", |spec| spec.volumes.iter().any(|volume| volume.volume_source.ephemeral.is_some())),
    ("resource claims", |spec| !spec.resource_claims.is_empty()),
];

impl Plugin for UnenforcedConstraints {
    fn filter<'a>(&'a self, candidate: &'a Candidate, _: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        let used = REQUIREMENTS.iter().filter(|(_, is_used)| is_used(&candidate.pod.spec));
        match used.map(|(name, _)| *name).collect::<Vec<_>>().join(" and ").as_str() {
            "" => Ok(None),
            names => Err(format_str!("this scheduler does not support {names} yet; do without, or set spec.nodeName")),
        }
    }
}
