//! One module for each plugin, under the name that it has in Kubernetes.

mod certificates;
mod default_classes;
mod in_use_protection;
mod namespace_lifecycle;
mod node_restriction;
mod pod_security;
mod priority;
mod runtime_class;
mod service_account;
mod taints;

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

/// In the order in which they run.
pub(crate) const PLUGINS: &[Row] = &[
    on("NamespaceLifecycle", || Box::new(namespace_lifecycle::NamespaceLifecycle)),
    on("ServiceAccount", || Box::new(service_account::ServiceAccounts)),
    on("NodeRestriction", || Box::new(node_restriction::NodeRestriction)),
    on("TaintNodesByCondition", || Box::new(taints::TaintNewNodes)),
    on("PodSecurity", || Box::new(pod_security::PodSecurity)),
    on("Priority", || Box::new(priority::Priority)),
    on("DefaultTolerationSeconds", || Box::new(taints::DefaultTolerations)),
    on("DefaultStorageClass", || Box::new(default_classes::DefaultStorageClass)),
    on("StorageObjectInUseProtection", || Box::new(in_use_protection::InUseProtection)),
    on("RuntimeClass", || Box::new(runtime_class::RuntimeClasses)),
    on("CertificateApproval", || Box::new(certificates::Approval)),
    on("CertificateSigning", || Box::new(certificates::Signing)),
    on("CertificateSubjectRestriction", || Box::new(certificates::SubjectRestriction)),
    on("DefaultIngressClass", || Box::new(default_classes::DefaultIngressClass)),
    on("ValidatingAdmissionWebhook", || Box::new(crate::webhooks::ValidatingWebhooks)),
];
