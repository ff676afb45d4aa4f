//! A claim grows only if it is bound and its class allows that.

use keelson_api::core::v1::PersistentVolumeClaim;
use keelson_api::storage::v1::StorageClass;
use keelson_api::{ApiResult, Object};

use super::Plugin;
use crate::Request;

pub(super) struct ClaimResize;

impl Plugin for ClaimResize {
    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        let size = |claim: &PersistentVolumeClaim| claim.spec.resources.requests.get("storage").copied();
        let both = request.written::<PersistentVolumeClaim>(object, &[""]).zip(request.old::<PersistentVolumeClaim>());
        let Some((_, old)) = both.filter(|(new, old)| size(new) > size(old)) else { return Ok(()) };
        if old.status.phase != "Bound" {
            Err(request.forbidden("only a bound claim can be expanded"))
        } else if request
            .get::<StorageClass>("", old.class())
            .is_none_or(|class| class.allow_volume_expansion != Some(true))
        {
            Err(request.forbidden("a claim can be expanded only if its StorageClass has allowVolumeExpansion: true"))
        } else {
            Ok(())
        }
    }
}
