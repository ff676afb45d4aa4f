//! A KubeSchedulerConfiguration, as its file gives it.

use std::{collections::BTreeMap, time::Duration};

use keelson_api::{Str, yaml};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
const KIND: &str = "KubeSchedulerConfiguration";
/// Settings of the process that Kubernetes runs its scheduler in.
const WITHOUT_EFFECT: [&str; 6] = [
    "clientConnection",
    "delayCacheUntilActive",
    "enableContentionProfiling",
    "enableProfiling",
    "leaderElection",
    "parallelism",
];

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(crate) String);

/// The default is one profile, `default-scheduler`, with the default plugins.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Configuration {
    #[serde(deserialize_with = "or_default")]
    pub(crate) profiles: Vec<Profile>,
    pub(crate) percentage_of_nodes_to_score: Option<u32>,
    pod_initial_backoff_seconds: Option<u32>,
    pod_max_backoff_seconds: Option<u32>,
    #[serde(deserialize_with = "or_default")]
    extenders: Vec<Value>,
    #[serde(skip)]
    pub(crate) warnings: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Profile {
    pub scheduler_name: Option<Str>,
    pub percentage_of_nodes_to_score: Option<u32>,
    /// By extension point.
    #[serde(deserialize_with = "or_default")]
    pub plugins: BTreeMap<String, Option<PluginSet>>,
    #[serde(deserialize_with = "or_default")]
    pub plugin_config: Vec<PluginConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PluginSet {
    #[serde(deserialize_with = "or_default")]
    pub enabled: Vec<Named>,
    #[serde(deserialize_with = "or_default")]
    pub disabled: Vec<Named>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Named {
    pub name: Str,
    pub weight: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PluginConfig {
    pub name: Str,
    #[serde(default, deserialize_with = "or_default")]
    pub args: Map<String, Value>,
}

/// The pause after a failed binding or preemption, which doubles with each.
#[derive(Clone, Copy)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

/// In YAML, a key with nothing after it is null.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(source: D) -> Result<T, D::Error> {
    Option::deserialize(source).map(Option::unwrap_or_default)
}

impl Configuration {
    pub fn parse(text: &[u8]) -> Result<Self, ConfigError> {
        let failed = |error: &dyn std::fmt::Display| ConfigError(error.to_string());
        let documents = yaml::documents(text).map_err(|error| failed(&error))?;
        let [document] = &documents[..] else {
            return Err(ConfigError(format!("it must hold one {KIND}, and has {} documents", documents.len())));
        };
        let mut fields: Map<String, Value> =
            serde_json::from_str(document).map_err(|_| failed(&"it must be a mapping"))?;
        for (field, wanted) in [("apiVersion", API_VERSION), ("kind", KIND)] {
            if fields.remove(field).is_none_or(|given| given != wanted) {
                return Err(ConfigError(format!("its {field} must be {wanted}")));
            }
        }
        let ignored = WITHOUT_EFFECT.iter().filter(|field| fields.remove(**field).is_some());
        let warnings = ignored.map(|field| format!("{field} has no effect")).collect();
        let parsed = Self::deserialize(Value::Object(fields)).map_err(|error| failed(&error))?;
        if !parsed.extenders.is_empty() {
            return Err(failed(
                &"extenders are not supported; run Kubernetes' scheduler beside this one for the pods that need them",
            ));
        }
        Ok(Self { warnings, ..parsed })
    }

    pub(crate) fn backoff(&self) -> Result<Backoff, ConfigError> {
        let seconds = |given: u32| Duration::from_secs(given.into());
        let first = self.pod_initial_backoff_seconds.map_or(Duration::from_millis(50), seconds);
        let longest = seconds(self.pod_max_backoff_seconds.unwrap_or(10));
        if first.is_zero() || longest < first {
            return Err(ConfigError("podInitialBackoffSeconds must be between 1 and podMaxBackoffSeconds".into()));
        }
        Ok(Backoff { first, longest })
    }
}
