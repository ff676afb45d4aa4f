//! Chooses the plugins, and runs them in their fixed order.

use keelson_api::{ApiResult, Object};

use crate::plugins::{PLUGINS, Plugin, Row};
use crate::{Operation, Request, webhooks};

/// It runs the other plugins a second time, so the chain holds it apart from them.
const MUTATING_WEBHOOKS: &str = "MutatingAdmissionWebhook";

/// Plugins of Kubernetes that are not built here. Turning one off is true already; turning it on is refused.
const NOT_BUILT: &[&str] = &["ClusterTrustBundleAttest", "EventRateLimit", "ImagePolicyWebhook"];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PluginError {
    #[error("there is no admission plugin {0}; these exist: {names}", names = built().collect::<Vec<_>>().join(", "))]
    Unknown(String),
    #[error("the admission plugin {0} is not built yet, so it cannot be enabled")]
    NotBuilt(String),
    #[error("the admission plugin {0} is both enabled and disabled")]
    Contradicted(String),
}

fn built() -> impl Iterator<Item = &'static str> {
    PLUGINS.iter().map(|row| row.name).chain([MUTATING_WEBHOOKS])
}

pub struct Chain {
    plugins: Vec<Box<dyn Plugin>>,
    calls_mutating_webhooks: bool,
}

impl Chain {
    pub const EMPTY: Self = Self { plugins: Vec::new(), calls_mutating_webhooks: false };

    pub fn new(enabled: &[String], disabled: &[String]) -> Result<Self, PluginError> {
        for name in enabled.iter().chain(disabled) {
            let (built, known) = (built().any(|built| built == name), NOT_BUILT.contains(&name.as_str()));
            if !built && !known {
                return Err(PluginError::Unknown(name.clone()));
            } else if enabled.contains(name) && disabled.contains(name) {
                return Err(PluginError::Contradicted(name.clone()));
            } else if !built && enabled.contains(name) {
                return Err(PluginError::NotBuilt(name.clone()));
            }
        }
        let lists = |names: &[String], wanted: &str| names.iter().any(|name| name == wanted);
        let is_on = |row: &&Row| (row.is_default || lists(enabled, row.name)) && !lists(disabled, row.name);
        let plugins = PLUGINS.iter().filter(is_on).map(|row| (row.make)()).collect();
        Ok(Self { plugins, calls_mutating_webhooks: !lists(disabled, MUTATING_WEBHOOKS) })
    }

    /// Runs before the kind's own preparation and validation.
    pub async fn mutate(&self, request: &Request<'_>, object: &mut Box<dyn Object>) -> ApiResult<()> {
        let built_in =
            |object: &mut dyn Object| self.plugins.iter().try_for_each(|plugin| plugin.mutate(request, object));
        built_in(&mut **object)?;
        if self.calls_mutating_webhooks {
            webhooks::mutate(request, object, &built_in).await?;
        }
        Ok(())
    }

    /// Runs on the object as it would be stored, or on the one that would be deleted or connected to.
    pub async fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        // There is nothing for them to change in these, but they may refuse.
        if self.calls_mutating_webhooks && matches!(request.operation, Operation::Delete | Operation::Connect) {
            webhooks::mutate(request, &mut object.clone_object(), &|_| Ok(())).await?;
        }
        for plugin in &self.plugins {
            plugin.validate(request, object)?;
            if let Some(pending) = plugin.confirm(request, object) {
                pending.await?;
            }
        }
        Ok(())
    }
}
