//! The ConfigMaps and Secrets that a pod names.

use std::collections::BTreeMap;
use std::{fmt, sync::Arc};

use keelson_api::Str;
use keelson_api::core::v1::{ConfigMap, Secret, Volume};
use keelson_client::Client;

use crate::{Error, Result, projection};

/// An object in the pod's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reference {
    ConfigMap(Str),
    Secret(Str),
    /// Never fetched with the others. It is only followed, for when it grows.
    Claim(Str),
}

impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ConfigMap(name) => write!(out, "configmap {name:?}"),
            Self::Secret(name) => write!(out, "secret {name:?}"),
            Self::Claim(name) => write!(out, "persistentvolumeclaim {name:?}"),
        }
    }
}

pub fn volume_references(volume: &Volume) -> Vec<Reference> {
    projection::parts(volume).into_iter().flatten().filter_map(|part| part.reference()).collect()
}

enum Source {
    ConfigMap(Arc<ConfigMap>),
    Secret(Arc<Secret>),
}

/// Objects as they were read at one moment.
#[derive(Default)]
pub struct Sources(BTreeMap<Reference, Source>);

impl Sources {
    /// Reads past the caches, so that a pod never sees less than what was written before it was made.
    pub async fn fetch(client: &Client, namespace: &str, references: Vec<Reference>) -> Result<Self> {
        let mut found = BTreeMap::new();
        for reference in references {
            let answer = match &reference {
                _ if found.contains_key(&reference) => continue,
                Reference::Claim(_) => continue,
                Reference::ConfigMap(name) => client.get(namespace, name).await.map(Source::ConfigMap),
                Reference::Secret(name) => client.get(namespace, name).await.map(Source::Secret),
            };
            match answer {
                Ok(source) => drop(found.insert(reference, source)),
                Err(error) if error.is_not_found() => {}
                Err(error) => return Err(Error(format!("cannot read {reference}: {error}"))),
            }
        }
        Ok(Self(found))
    }

    pub fn of(config_maps: Vec<ConfigMap>, secrets: Vec<Secret>) -> Self {
        let config_maps = config_maps
            .into_iter()
            .map(|found| (Reference::ConfigMap(found.metadata.name.clone()), Source::ConfigMap(found.into())));
        let secrets = secrets
            .into_iter()
            .map(|found| (Reference::Secret(found.metadata.name.clone()), Source::Secret(found.into())));
        Self(config_maps.chain(secrets).collect())
    }

    /// What may become variables: all but a ConfigMap's binary data. A missing optional object has no entries.
    pub fn text(&self, reference: &Reference, optional: bool) -> Result<BTreeMap<&str, &[u8]>> {
        Ok(match self.0.get(reference) {
            Some(Source::ConfigMap(found)) => found.data.iter().map(|(k, v)| (k.as_str(), v.as_bytes())).collect(),
            Some(Source::Secret(found)) => found.data.iter().map(|(k, v)| (k.as_str(), &v.0[..])).collect(),
            None if optional => BTreeMap::new(),
            None => return Err(Error(format!("{reference} not found"))),
        })
    }

    /// What may become files.
    pub(crate) fn entries(&self, reference: &Reference, optional: bool) -> Result<BTreeMap<&str, &[u8]>> {
        let mut entries = self.text(reference, optional)?;
        if let Some(Source::ConfigMap(found)) = self.0.get(reference) {
            entries.extend(found.binary_data.iter().map(|(key, value)| (key.as_str(), &value.0[..])));
        }
        Ok(entries)
    }
}
