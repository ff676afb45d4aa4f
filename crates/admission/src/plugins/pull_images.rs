//! Every container pulls its image, so that a pod cannot use a private image that another left on the node.

use keelson_api::core::v1::Pod;
use keelson_api::{ApiResult, Object};

use super::{Plugin, pods};
use crate::Request;

const ALWAYS: &str = "Always";

pub(super) struct AlwaysPullImages;

impl Plugin for AlwaysPullImages {
    fn mutate(&self, request: &Request<'_>, object: &mut dyn Object) -> ApiResult<()> {
        let Some(Pod { spec, .. }) = request.written_mut(object, &["", "ephemeralcontainers"]) else { return Ok(()) };
        // A pull policy cannot change, so on an update only a container that is being added gets it.
        let known = request.old::<Pod>().map(|old| old.spec.ephemeral_containers.len());
        for added in spec.ephemeral_containers.iter_mut().skip(known.unwrap_or(0)) {
            added.ephemeral_container_common.image_pull_policy = ALWAYS.into();
        }
        if known.is_none() {
            let containers =
                spec.init_containers.iter_mut().chain(&mut spec.containers).map(|own| &mut own.image_pull_policy);
            let volumes =
                spec.volumes.iter_mut().flat_map(|own| &mut own.volume_source.image).map(|own| &mut own.pull_policy);
            containers.chain(volumes).for_each(|policy| *policy = ALWAYS.into());
        }
        Ok(())
    }

    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        let Some(Pod { spec, .. }) = request.written(object, &["", "ephemeralcontainers"]) else { return Ok(()) };
        let held: Vec<_> =
            request.old::<Pod>().into_iter().flat_map(|old| pods::containers(&old.spec)).map(|own| own.image).collect();
        let volumes = spec.volumes.iter().flat_map(|own| &own.volume_source.image).filter(|_| request.creates());
        let mut images = pods::containers(spec)
            .map(|own| (own.image, own.pull_policy))
            .chain(volumes.map(|own| (&own.reference, &own.pull_policy)));
        match images.find(|(image, policy)| *policy != ALWAYS && !held.contains(image)) {
            Some((image, _)) => Err(request.forbidden(format_args!("the pull policy for {image} must be Always"))),
            None => Ok(()),
        }
    }
}
