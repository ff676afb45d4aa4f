//! The two plugins that do not look at the request.

use keelson_api::{ApiResult, Object};

use super::Plugin;
use crate::Request;

pub(super) struct AlwaysAdmit;

impl Plugin for AlwaysAdmit {}

pub(super) struct AlwaysDeny;

impl Plugin for AlwaysDeny {
    fn validate(&self, request: &Request<'_>, _: &dyn Object) -> ApiResult<()> {
        Err(request.forbidden("the admission plugin AlwaysDeny refuses every change"))
    }
}
