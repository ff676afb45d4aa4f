//! A namespace that asks for a Pod Security level cannot have it checked yet, so it takes no pods rather than any.

use keelson_api::core::v1::{Namespace, Pod};
use keelson_api::{ApiResult, Object};

use super::Plugin;
use crate::Request;

const ENFORCE: &str = "pod-security.kubernetes.io/enforce";

pub(super) struct PodSecurity;

impl Plugin for PodSecurity {
    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        let namespace = request.created::<Pod>(object).and_then(|_| request.get::<Namespace>("", request.namespace));
        match namespace.as_ref().and_then(|namespace| namespace.metadata.labels.get(ENFORCE)) {
            Some(level) if level != "privileged" => Err(request.forbidden(format_args!(
                "the namespace asks for the Pod Security level {level:?}, which Keelson cannot check yet; remove its \
                 label {ENFORCE}, or start with --disable-admission-plugins PodSecurity"
            ))),
            _ => Ok(()),
        }
    }
}
