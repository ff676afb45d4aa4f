//! Storage objects get the finalizer that keeps them while they are in use. A controller lifts it.

use keelson_api::{ApiResult, Object};

use super::Plugin;
use crate::Request;

pub(super) struct InUseProtection;

impl Plugin for InUseProtection {
    fn mutate(&self, request: &Request<'_>, object: &mut dyn Object) -> ApiResult<()> {
        let finalizer = match (request.resource.group.as_str(), request.resource.plural.as_str()) {
            ("", "persistentvolumeclaims") => "kubernetes.io/pvc-protection",
            ("", "persistentvolumes") => "kubernetes.io/pv-protection",
            ("storage.k8s.io", "volumeattributesclasses") => "kubernetes.io/vac-protection",
            _ => return Ok(()),
        };
        if request.creates() && !object.meta().has_finalizer(finalizer) {
            object.meta_mut().finalizers.push(finalizer.into());
        }
        Ok(())
    }
}
