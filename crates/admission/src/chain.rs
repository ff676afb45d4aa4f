//! Chooses the plugins, and runs them in their fixed order.

use keelson_api::{ApiResult, Object};

use crate::Request;
use crate::plugins::{PLUGINS, Plugin};

/// Plugins of Kubernetes that are not built here. Turning one off is true already; turning it on is refused.
const NOT_BUILT: [&str; 23] = [
    "AlwaysAdmit",
    "AlwaysDeny",
    "AlwaysPullImages",
    "CertificateApproval",
    "CertificateSigning",
    "CertificateSubjectRestriction",
    "ClusterTrustBundleAttest",
    "DenyServiceExternalIPs",
    "EventRateLimit",
    "ExtendedResourceToleration",
    "ImagePolicyWebhook",
    "LimitPodHardAntiAffinityTopology",
    "LimitRanger",
    "MutatingAdmissionWebhook",
    "NodeRestriction",
    "OwnerReferencesPermissionEnforcement",
    "PersistentVolumeClaimResize",
    "PodNodeSelector",
    "PodSecurityPolicy",
    "PodTolerationRestriction",
    "ResourceQuota",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionWebhook",
];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PluginError {
    #[error("there is no admission plugin {0}; these exist: {names}", names = PLUGINS.map(|row| row.0).join(", "))]
    Unknown(String),
    #[error("the admission plugin {0} is not built yet, so it cannot be enabled")]
    NotBuilt(String),
    #[error("the admission plugin {0} is both enabled and disabled")]
    Contradicted(String),
}

pub struct Chain(Vec<&'static dyn Plugin>);

impl Chain {
    /// Every plugin is on unless it is disabled.
    pub fn new(enabled: &[String], disabled: &[String]) -> Result<Self, PluginError> {
        for name in enabled.iter().chain(disabled) {
            let (built, known) = (PLUGINS.iter().any(|row| row.0 == name), NOT_BUILT.contains(&name.as_str()));
            if !built && !known {
                return Err(PluginError::Unknown(name.clone()));
            } else if enabled.contains(name) && disabled.contains(name) {
                return Err(PluginError::Contradicted(name.clone()));
            } else if !built && enabled.contains(name) {
                return Err(PluginError::NotBuilt(name.clone()));
            }
        }
        Ok(Self(PLUGINS.iter().filter(|row| !disabled.iter().any(|name| name == row.0)).map(|row| row.1).collect()))
    }

    /// Runs before the kind's own preparation and validation.
    pub fn mutate(&self, request: &Request<'_>, object: &mut dyn Object) -> ApiResult<()> {
        self.0.iter().try_for_each(|plugin| plugin.mutate(request, object))
    }

    /// Runs on the object as it would be stored, or on the one that would be deleted.
    pub fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        self.0.iter().try_for_each(|plugin| plugin.validate(request, object))
    }
}
