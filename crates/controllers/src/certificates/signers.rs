//! What each built-in signer agrees to sign.

use keelson_api::certificates::v1::CertificateSigningRequestSpec;
use keelson_api::user::{NODES, User};
use keelson_auth::SigningRequest;

pub const CLIENT: &str = "kubernetes.io/kube-apiserver-client";
pub const NODE_CLIENT: &str = "kubernetes.io/kube-apiserver-client-kubelet";
pub const NODE_SERVING: &str = "kubernetes.io/kubelet-serving";
pub const ALL: [&str; 3] = [CLIENT, NODE_CLIENT, NODE_SERVING];

/// The request, or why its signer refuses it.
pub fn examine(spec: &CertificateSigningRequestSpec) -> Result<SigningRequest, String> {
    let request =
        SigningRequest::from_pem(&spec.request.0).map_err(|why| format!("the request cannot be read: {why}"))?;
    let (signer, has) = (spec.signer_name.as_str(), |usage: &str| spec.usages.iter().any(|own| own == usage));
    let purpose = if signer == NODE_SERVING { "server auth" } else { "client auth" };
    let allowed = [purpose, "digital signature", "key encipherment"];
    let is_node =
        request.organizations == [NODES] && User::authenticated(&request.common_name, &[NODES]).as_node().is_some();
    let fault = if !request.is_signed_by_its_key {
        "is not signed by its own key, or uses an algorithm that cannot be checked".into()
    } else if !has(purpose) || spec.usages.iter().any(|usage| !allowed.contains(&usage.as_str())) {
        format!("needs the usage {purpose}, and may add only digital signature and key encipherment")
    } else if signer == CLIENT {
        return Ok(request);
    } else if !is_node || !has("digital signature") {
        format!("needs the subject O={NODES}, CN=system:node:NAME, and the usage digital signature")
    } else if request.names_others || request.names_hosts != (signer == NODE_SERVING) {
        if signer == NODE_SERVING {
            "needs host names or addresses, and no other names"
        } else {
            "may have no alternative names"
        }
        .into()
    } else {
        return Ok(request);
    };
    Err(format!("a request to {signer} {fault}"))
}
