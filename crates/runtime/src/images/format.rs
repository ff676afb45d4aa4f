//! The parts of the OCI and Docker image formats that are used here.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Digest;
use crate::error::Context;
use crate::{Error, Result};

/// The largest manifest or configuration that is read.
pub const MAX_DOCUMENT_BYTES: u64 = 8 << 20;
/// How many indexes may lead to a manifest.
pub const MAX_INDEX_DEPTH: usize = 4;
/// Overlayfs stacks 500, and one may be needed for implied folders.
const MAX_LAYERS: usize = 499;
pub const MANIFEST_TYPES: [&str; 4] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
/// Some tools give an image's `artifactType` as that of its configuration.
const CONFIG_TYPES: [&str; 2] =
    ["application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json"];

#[derive(Debug, Clone, Deserialize)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    pub platform: Option<Platform>,
    pub annotations: Option<HashMap<String, String>>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Platform {
    os: String,
    architecture: String,
    variant: String,
}

impl Platform {
    pub fn runs_here(&self) -> bool {
        matches!(&*self.os, "" | "linux") && (self.architecture.is_empty() || self.architecture == architecture())
    }

    /// Other variants need more of the processor.
    fn is_baseline(&self) -> bool {
        matches!((&*self.architecture, &*self.variant), (_, "") | ("amd64", "v1") | ("arm64", "v8"))
    }
}

fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        same => same,
    }
}

#[derive(Debug, Deserialize)]
pub struct Index {
    manifests: Vec<Value>,
}

impl Index {
    /// Leaves out signatures and other artifacts, and entries whose type or digest is unknown.
    pub fn images(&self) -> Vec<Descriptor> {
        let is_image = |entry: &&Value| {
            let is_unsaid_or = |key: &str, known: &[&str]| entry[key].as_str().is_none_or(|own| known.contains(&own));
            is_unsaid_or("mediaType", &MANIFEST_TYPES) && is_unsaid_or("artifactType", &CONFIG_TYPES)
        };
        self.manifests.iter().filter(is_image).filter_map(|entry| Descriptor::deserialize(entry).ok()).collect()
    }
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "an image manifest or index with SHA-256 digests")]
pub enum Manifest {
    Index(Index),
    Image { config: Descriptor, layers: Vec<Descriptor> },
}

/// The entry of an index that this machine runs.
pub fn for_this_platform(entries: &[Descriptor]) -> Result<&Descriptor> {
    let named = entries.iter().filter(|entry| entry.platform.as_ref().is_some_and(Platform::runs_here));
    named
        .min_by_key(|entry| !entry.platform.as_ref().is_some_and(Platform::is_baseline))
        .or_else(|| entries.iter().find(|entry| entry.platform.is_none()))
        .ok_or_else(|| Error::Invalid(format!("the image has no variant for linux/{}", architecture())))
}

/// How an image asks to be run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct RunSettings {
    pub user: Option<String>,
    pub env: Option<Vec<String>>,
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub working_dir: Option<String>,
    pub stop_signal: Option<String>,
}

pub struct ImageConfig {
    pub id: Digest,
    pub settings: RunSettings,
    /// Digests of the uncompressed layers, lowest first.
    pub layers: Vec<Digest>,
}

impl ImageConfig {
    /// Reads the configuration of an image whose manifest lists `layer_count` layers.
    pub fn parse(bytes: &[u8], layer_count: usize) -> Result<Self> {
        #[derive(Deserialize)]
        struct Document {
            #[serde(flatten)]
            platform: Platform,
            config: Option<RunSettings>,
            rootfs: RootFs,
        }
        #[derive(Deserialize)]
        struct RootFs {
            diff_ids: Option<Vec<Digest>>,
        }

        let Document { platform, config, rootfs } =
            serde_json::from_slice(bytes).context("read the image's configuration")?;
        let layers = rootfs.diff_ids.unwrap_or_default();
        let fault = if !platform.runs_here() {
            format!("is for {}/{}, and this machine is linux/{}", platform.os, platform.architecture, architecture())
        } else if layers.len() != layer_count {
            format!("has {layer_count} layers in its manifest but {} in its configuration", layers.len())
        } else if layer_count > MAX_LAYERS {
            format!("has {layer_count} layers, and the limit is {MAX_LAYERS}")
        } else {
            return Ok(Self { id: Digest::of(bytes), settings: config.unwrap_or_default(), layers });
        };
        Err(Error::Invalid(format!("the image {fault}")))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_index_may_hold_more_than_images() {
        let entry = |size: u64, key: &str, value: &str| {
            let mut entry = json!({"mediaType": MANIFEST_TYPES[1], "digest": Digest::of(b""), "size": size});
            entry[key] = value.into();
            entry
        };
        let manifests = [
            entry(1, "mediaType", "application/xml"),
            entry(2, "artifactType", "application/spdx+json"),
            entry(3, "digest", &format!("sha512:{}", "0".repeat(128))),
            entry(4, "artifactType", CONFIG_TYPES[0]),
            entry(5, "mediaType", MANIFEST_TYPES[3]),
        ];
        let Ok(Manifest::Index(index)) = serde_json::from_value(json!({"manifests": manifests})) else { panic!() };
        assert_eq!(Vec::from_iter(index.images().iter().map(|image| image.size)), [4, 5]);
    }
}
