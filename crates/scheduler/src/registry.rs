//! Plugins by name, and the profiles that choose among them.

use std::collections::BTreeMap;

use keelson_api::Str;

use crate::framework::{Enabled, Framework};
use crate::plugin::Plugin;
use crate::plugins::BUILT_IN;

pub type Factory = fn() -> Box<dyn Plugin>;

pub struct Registry(BTreeMap<&'static str, Factory>);

pub struct Profile {
    /// The `schedulerName` of the pods that it serves.
    pub name: Str,
    /// The plugins in order, each with the weight of its score.
    pub plugins: Vec<(Str, u16)>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ProfileError {
    #[error("there is no scheduler plugin {name:?}; choose from {known}")]
    Unknown { name: Str, known: String },
    #[error("the profile names the plugin {0:?} twice; remove one")]
    Repeated(Str),
}

impl Default for Profile {
    fn default() -> Self {
        let plugins = BUILT_IN.iter().map(|&(name, weight, _)| (name.into(), weight)).collect();
        Self { name: "default-scheduler".into(), plugins }
    }
}

impl Registry {
    pub fn built_in() -> Self {
        Self(BUILT_IN.iter().map(|&(name, _, factory)| (name, factory)).collect())
    }

    pub fn register(&mut self, name: &'static str, factory: Factory) {
        self.0.insert(name, factory);
    }

    pub fn build(&self, profile: &Profile) -> Result<Framework, ProfileError> {
        let mut plugins: Vec<Enabled> = Vec::new();
        for (name, weight) in &profile.plugins {
            let known = || self.0.keys().copied().collect::<Vec<_>>().join(", ");
            let unknown = || ProfileError::Unknown { name: name.clone(), known: known() };
            let (&name, factory) = self.0.get_key_value(name.as_str()).ok_or_else(unknown)?;
            if plugins.iter().any(|enabled| enabled.name == name) {
                return Err(ProfileError::Repeated(name.into()));
            }
            plugins.push(Enabled { name, weight: i64::from(*weight), plugin: factory() });
        }
        Ok(Framework { name: profile.name.clone(), plugins })
    }
}
