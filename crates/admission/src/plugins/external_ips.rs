//! No Service gains an external IP, by which it could take traffic that is meant for any address.

use keelson_api::core::v1::Service;
use keelson_api::{ApiResult, Object};

use super::Plugin;
use crate::Request;

pub(super) struct DenyExternalIps;

impl Plugin for DenyExternalIps {
    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        let Some(Service { spec, .. }) = request.written(object, &[""]) else { return Ok(()) };
        let held = request.old::<Service>().map_or(&[][..], |old| &old.spec.external_ips);
        match spec.external_ips.iter().find(|address| !held.contains(address)) {
            Some(address) => {
                Err(request.forbidden(format_args!("this cluster allows no new external IPs, such as {address}")))
            }
            None => Ok(()),
        }
    }
}
