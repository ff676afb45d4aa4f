//! One module for each plugin, under the name that it has in Kubernetes.

mod default_classes;
mod in_use_protection;
mod namespace_lifecycle;
mod pod_security;
mod priority;
mod runtime_class;
mod service_account;
mod taints;

use keelson_api::{ApiResult, Object};

use crate::Request;

pub(crate) trait Plugin: Send + Sync {
    fn mutate(&self, _: &Request<'_>, _: &mut dyn Object) -> ApiResult<()> {
        Ok(())
    }

    fn validate(&self, _: &Request<'_>, _: &dyn Object) -> ApiResult<()> {
        Ok(())
    }
}

/// In the order in which they run.
pub(crate) const PLUGINS: [(&str, &dyn Plugin); 10] = [
    ("NamespaceLifecycle", &namespace_lifecycle::NamespaceLifecycle),
    ("ServiceAccount", &service_account::ServiceAccounts),
    ("TaintNodesByCondition", &taints::TaintNewNodes),
    ("PodSecurity", &pod_security::PodSecurity),
    ("Priority", &priority::Priority),
    ("DefaultTolerationSeconds", &taints::DefaultTolerations),
    ("DefaultStorageClass", &default_classes::DefaultStorageClass),
    ("StorageObjectInUseProtection", &in_use_protection::InUseProtection),
    ("RuntimeClass", &runtime_class::RuntimeClasses),
    ("DefaultIngressClass", &default_classes::DefaultIngressClass),
];
