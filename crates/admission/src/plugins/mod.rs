//! One module for each plugin, under the name that it has in Kubernetes.

mod certificates;
mod claim_resize;
mod constant;
mod default_classes;
mod external_ips;
mod in_use_protection;
mod limit_ranger;
mod namespace_lifecycle;
mod node_restriction;
mod owner_references;
mod placement;
mod pod_security;
mod pods;
mod priority;
mod pull_images;
mod quota;
mod runtime_class;
mod security_policy;
mod service_account;
mod taints;
#[cfg(test)]
mod tests;
mod tolerations;

use futures_util::future::BoxFuture;
use keelson_api::{ApiResult, Object};

use crate::Request;

const MIRROR_POD: &str = "kubernetes.io/config.mirror";

/// A verdict that takes time. Most requests need none, and so allocate nothing.
pub(crate) type Pending<'a> = Option<BoxFuture<'a, ApiResult<()>>>;

pub(crate) trait Plugin: Send + Sync {
    fn mutate(&self, _: &Request<'_>, _: &mut dyn Object) -> ApiResult<()> {
        Ok(())
    }

    fn validate(&self, _: &Request<'_>, _: &dyn Object) -> ApiResult<()> {
        Ok(())
    }

    /// The part of validation that waits for a write or for another server.
    fn confirm<'a>(&'a self, _: &'a Request<'_>, _: &'a dyn Object) -> Pending<'a> {
        None
    }
}

pub(crate) struct Row {
    pub name: &'static str,
    /// On unless it is disabled.
    pub is_default: bool,
    pub make: fn() -> Box<dyn Plugin>,
}

const fn on(name: &'static str, make: fn() -> Box<dyn Plugin>) -> Row {
    Row { name, is_default: true, make }
}

const fn off(name: &'static str, make: fn() -> Box<dyn Plugin>) -> Row {
    Row { name, is_default: false, make }
}

/// In the order in which they run.
pub(crate) const PLUGINS: &[Row] = &[
    off("AlwaysAdmit", || Box::new(constant::AlwaysAdmit)),
    on("NamespaceLifecycle", || Box::new(namespace_lifecycle::NamespaceLifecycle)),
    off("LimitPodHardAntiAffinityTopology", || Box::new(placement::LimitHardAntiAffinity)),
    on("LimitRanger", || Box::new(limit_ranger::LimitRanger)),
    on("ServiceAccount", || Box::new(service_account::ServiceAccounts)),
    on("NodeRestriction", || Box::new(node_restriction::NodeRestriction)),
    on("TaintNodesByCondition", || Box::new(taints::TaintNewNodes)),
    off("AlwaysPullImages", || Box::new(pull_images::AlwaysPullImages)),
    off("PodSecurityPolicy", || Box::new(security_policy::SecurityPolicies)),
    on("PodSecurity", || Box::new(pod_security::PodSecurity)),
    off("PodNodeSelector", || Box::new(placement::PodNodeSelector)),
    on("Priority", || Box::new(priority::Priority)),
    on("DefaultTolerationSeconds", || Box::new(taints::DefaultTolerations)),
    off("PodTolerationRestriction", || Box::new(tolerations::PodTolerationRestriction)),
    off("ExtendedResourceToleration", || Box::new(tolerations::ExtendedResourceToleration)),
    on("DefaultStorageClass", || Box::new(default_classes::DefaultStorageClass)),
    on("StorageObjectInUseProtection", || Box::new(in_use_protection::InUseProtection)),
    off("OwnerReferencesPermissionEnforcement", || Box::new(owner_references::OwnerReferencePermissions)),
    on("PersistentVolumeClaimResize", || Box::new(claim_resize::ClaimResize)),
    on("RuntimeClass", || Box::new(runtime_class::RuntimeClasses)),
    on("CertificateApproval", || Box::new(certificates::Approval)),
    on("CertificateSigning", || Box::new(certificates::Signing)),
    on("CertificateSubjectRestriction", || Box::new(certificates::SubjectRestriction)),
    on("DefaultIngressClass", || Box::new(default_classes::DefaultIngressClass)),
    off("DenyServiceExternalIPs", || Box::new(external_ips::DenyExternalIps)),
    on("ValidatingAdmissionPolicy", || Box::new(crate::policies::Policies::default())),
    on("ValidatingAdmissionWebhook", || Box::new(crate::webhooks::ValidatingWebhooks)),
    off("AlwaysDeny", || Box::new(constant::AlwaysDeny)),
    // Last, so that nothing is claimed for a write that another plugin refuses.
    on("ResourceQuota", || Box::new(quota::Quotas::default())),
];
