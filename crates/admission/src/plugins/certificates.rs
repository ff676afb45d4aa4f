//! Who may approve and sign a CertificateSigningRequest, and what nobody may ask for.

use keelson_api::certificates::v1::CertificateSigningRequest;
use keelson_api::user::MASTERS;
use keelson_api::{ApiResult, Object};
use keelson_auth::{Access, SigningRequest, Subject};

use super::Plugin;
use crate::Request;

pub(super) struct Approval;
pub(super) struct Signing;
pub(super) struct SubjectRestriction;

impl Plugin for Approval {
    fn validate(&self, request: &Request<'_>, _: &dyn Object) -> ApiResult<()> {
        stored(request, "approval").map_or(Ok(()), |old| require(request, "approve", &old.spec.signer_name))
    }
}

impl Plugin for Signing {
    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        match stored(request, "status").zip(object.downcast_ref::<CertificateSigningRequest>()) {
            Some((old, new)) if old.status != new.status => require(request, "sign", &old.spec.signer_name),
            _ => Ok(()),
        }
    }
}

impl Plugin for SubjectRestriction {
    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        let spec = request.created::<CertificateSigningRequest>(object).map(|created| &created.spec);
        let Some(spec) = spec.filter(|spec| spec.signer_name == "kubernetes.io/kube-apiserver-client") else {
            return Ok(());
        };
        let asked = SigningRequest::from_pem(&spec.request.0).map_err(|why| request.forbidden(why))?;
        if asked.organizations.iter().any(|group| group == MASTERS) {
            return Err(request
                .forbidden(format_args!("use of {} signer with {MASTERS} group is not allowed", spec.signer_name)));
        }
        Ok(())
    }
}

fn stored<'a>(request: &Request<'a>, subresource: &str) -> Option<&'a CertificateSigningRequest> {
    request.old?.downcast_ref().filter(|_| request.subresource == subresource)
}

fn require(request: &Request<'_>, verb: &str, signer: &str) -> ApiResult<()> {
    let may = |name: &str| {
        let subject = Subject::Resource {
            group: "certificates.k8s.io",
            resource: "signers",
            subresource: "",
            namespace: "",
            name,
            node: "",
        };
        Access { user: request.user, verb, subject }.is_allowed(request.cluster)
    };
    if may(signer) || signer.split_once('/').is_some_and(|(domain, _)| may(&format!("{domain}/*"))) {
        return Ok(());
    }
    Err(request.forbidden(format_args!("user not permitted to {verb} requests with signerName {signer:?}")))
}
