//! All the volumes of one pod.

use std::path::{Path, PathBuf};
use std::{io, sync::Arc, time::SystemTime};

use keelson_api::core::v1::{Pod, Volume};
use keelson_api::pod::ResourceList;
use keelson_api::reflect::Struct;
use keelson_api::{Str, names};
use keelson_client::Client;

use crate::atomic::{self, Files};
use crate::projection::{self, Part};
use crate::tokens::Tokens;
use crate::{Error, Result, Sources, empty_dir, host_path, remove_tree, sub_path, tmpfs, volume_references};

const VOLUMES: &str = "volumes";
const SUB_PATHS: &str = "volume-subpaths";

/// The types that work, with the folders that Kubernetes keeps them in.
const TYPES: [(&str, &str); 7] = [
    ("emptyDir", "kubernetes.io~empty-dir"),
    ("image", "kubernetes.io~image"),
    ("hostPath", "kubernetes.io~host-path"),
    ("configMap", "kubernetes.io~configmap"),
    ("secret", "kubernetes.io~secret"),
    ("downwardAPI", "kubernetes.io~downward-api"),
    ("projected", "kubernetes.io~projected"),
];

fn type_of(volume: &Volume) -> &'static str {
    let source = &volume.volume_source;
    let mut fields = source.info().fields.iter().enumerate();
    fields.find(|(index, _)| !source.field(*index).is_zero()).map_or("emptyDir", |(_, field)| field.name)
}

/// The part of a volume's definition that cannot be provided, if there is one.
pub fn missing_support(volume: &Volume) -> Option<&'static str> {
    let (source, type_) = (&volume.volume_source, type_of(volume));
    let mut projected = source.projected.iter().flat_map(|projected| &projected.sources);
    if !TYPES.iter().any(|(name, _)| *name == type_) {
        Some(type_)
    } else if source
        .empty_dir
        .as_ref()
        .is_some_and(|dir| !matches!(dir.medium.as_str(), "" | "Memory") && !empty_dir::is_huge(dir))
    {
        Some("emptyDir.medium")
    } else {
        projected.find_map(|one| {
            let bundle = one.cluster_trust_bundle.as_ref().map(|_| "projected.sources.clusterTrustBundle");
            bundle.or(one.pod_certificate.as_ref().map(|_| "projected.sources.podCertificate"))
        })
    }
}

/// Content that comes from the API is never writable, whatever the mount asks for.
pub fn must_be_read_only(volume: &Volume) -> bool {
    projection::parts(volume).is_some()
}

#[derive(Debug)]
pub struct Fault {
    pub volume: Str,
    pub error: Error,
    /// The volume still has the content of an earlier update.
    pub usable: bool,
}

#[derive(Debug)]
pub struct Report {
    pub faults: Vec<Fault>,
    /// When a token is next due.
    pub renew_at: Option<SystemTime>,
}

/// Clones share the tokens. All else is on disk, so a later run carries on where this one stopped.
#[derive(Clone)]
pub struct PodVolumes {
    folder: Arc<Path>,
    tokens: Arc<tokio::sync::Mutex<Tokens>>,
}

impl PodVolumes {
    /// `folder` is the pod's own, which only root may enter.
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), tokens: Arc::default() }
    }

    /// Sets up the volumes that some container mounts, or brings their content up to date.
    pub async fn update(&self, client: &Client, pod: &Arc<Pod>, allocatable: &ResourceList) -> Report {
        let mut tokens = self.tokens.lock().await;
        let mut contents = Vec::new();
        for volume in mounted(pod) {
            contents.push(content(client, pod, volume, &mut tokens, allocatable).await);
        }
        let (this, pod, allocatable) = (self.clone(), pod.clone(), allocatable.clone());
        let written = tokio::task::spawn_blocking(move || {
            let fault = |(volume, content): (&Volume, Result<Files>)| {
                let error = content.and_then(|files| this.write(&pod, volume, &files, &allocatable)).err()?;
                let usable = must_be_read_only(volume) && this.path(volume).is_ok_and(|at| atomic::has_content(&at));
                Some(Fault { volume: volume.name.clone(), error, usable })
            };
            mounted(&pod).zip(contents).filter_map(fault).collect()
        });
        let interrupted = |error| vec![Fault { volume: Str::default(), error: Error::new(error), usable: false }];
        Report { faults: written.await.unwrap_or_else(interrupted), renew_at: tokens.next_renewal() }
    }

    fn write(&self, pod: &Pod, volume: &Volume, files: &Files, allocatable: &ResourceList) -> Result<()> {
        let (path, source, group) = (self.path(volume)?, &volume.volume_source, projection::fs_group(pod));
        if let Some(host) = &source.host_path {
            return host_path::ensure(&path, host.type_.as_deref().unwrap_or_default());
        }
        let fill = |()| atomic::write(&path, files, group);
        if source.config_map.is_some() {
            empty_dir::ensure(&path, group).and_then(fill)
        } else if must_be_read_only(volume) {
            tmpfs::ensure(&path, None, group).and_then(fill)
        } else if let Some(dir) = source.empty_dir.as_ref().filter(|dir| dir.medium == "Memory") {
            tmpfs::ensure(&path, empty_dir::memory_size(dir, &pod.spec, allocatable), group)
        } else if let Some(dir) = source.empty_dir.as_ref().filter(|dir| empty_dir::is_huge(dir)) {
            tmpfs::ensure_huge(&path, empty_dir::page_size(dir, &pod.spec)?, group)
        } else {
            empty_dir::ensure(&path, group)
        }
        .map_err(Error::at("set up", &path))
    }

    /// Where the volume is on the host.
    pub fn path(&self, volume: &Volume) -> Result<PathBuf> {
        if let Some(host) = &volume.volume_source.host_path {
            return Ok(Path::new("/").join(&*host.path));
        }
        names::dns_label(&volume.name).map_err(|why| Error(format!("the volume name {:?} {why}", volume.name)))?;
        let type_ = type_of(volume);
        let known = TYPES.iter().find(|(name, _)| *name == type_);
        let (_, folder) = known.ok_or_else(|| Error(format!("{type_} volumes are not supported yet")))?;
        Ok(self.folder.join(VOLUMES).join(folder).join(&*volume.name))
    }

    /// Binds part of a volume for the `index`th mount of a container, and returns where. Blocks.
    pub fn bind_sub_path(&self, volume: &Volume, part: &str, container: &str, index: usize) -> Result<PathBuf> {
        let target = self.folder.join(SUB_PATHS).join(&*volume.name).join(container).join(index.to_string());
        sub_path::bind(&self.path(volume)?, Path::new(part), &target)
            .map_err(|error| Error(format!("cannot use subPath {part:?} of volume {:?}: {error}", volume.name)))?;
        Ok(target)
    }

    /// Unmounts and deletes them all. Blocks.
    pub fn remove(&self) -> io::Result<()> {
        [SUB_PATHS, VOLUMES].iter().try_for_each(|name| remove_tree(&self.folder.join(name)))
    }
}

fn mounted(pod: &Pod) -> impl Iterator<Item = &Volume> {
    let of_debuggers =
        || pod.spec.ephemeral_containers.iter().flat_map(|own| &own.ephemeral_container_common.volume_mounts);
    let mounts = move || pod.spec.all_containers().flat_map(|container| &container.volume_mounts).chain(of_debuggers());
    // The runtime mounts images.
    let ours = pod.spec.volumes.iter().filter(|volume| volume.volume_source.image.is_none());
    ours.filter(move |volume| mounts().any(|mount| mount.name == volume.name))
}

async fn content(
    client: &Client,
    pod: &Pod,
    volume: &Volume,
    tokens: &mut Tokens,
    node: &ResourceList,
) -> Result<Files> {
    let sources = Sources::fetch(client, &pod.metadata.namespace, volume_references(volume)).await?;
    for part in projection::parts(volume).unwrap_or_default() {
        if let Part::Token(wanted) = part {
            tokens.renew(client, pod, wanted).await?;
        }
    }
    projection::files(pod, volume, &sources, tokens, node)
}
