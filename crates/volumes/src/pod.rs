//! All the volumes of one pod.

use std::path::{Path, PathBuf};
use std::{sync::Arc, time::SystemTime};

use keelson_api::core::v1::{Pod, Volume};
use keelson_api::pod::ResourceList;
use keelson_api::reflect::Struct;
use keelson_api::{Str, names};
use keelson_client::Client;

use crate::atomic::{self, Files};
use crate::persistent::{Place, Storage, is_persistent};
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
    if is_persistent(volume) {
        None
    } else if !TYPES.iter().any(|(name, _)| *name == type_) {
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
    /// Nothing is wrong unless it lasts.
    pub is_waiting: bool,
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
    uid: Str,
    storage: Arc<Storage>,
    tokens: Arc<tokio::sync::Mutex<Tokens>>,
}

impl PodVolumes {
    /// `folder` is the pod's own, which only root may enter.
    pub fn new(folder: &Path, uid: Str, storage: Arc<Storage>) -> Self {
        Self { folder: folder.into(), uid, storage, tokens: Arc::default() }
    }

    /// Sets up the volumes that some container mounts, or brings their content up to date.
    pub async fn update(&self, client: &Client, pod: &Arc<Pod>, allocatable: &ResourceList) -> Report {
        let mut tokens = self.tokens.lock().await;
        let (mut contents, mut faults, mut renew_at) = (Vec::new(), Vec::new(), None);
        for volume in pod.spec.volumes.iter().filter(|volume| is_persistent(volume) && is_used(pod, volume)) {
            match self.storage.provide(pod, volume, &self.folder, &mut tokens).await {
                Ok(due) => renew_at = renew_at.into_iter().chain(due).min(),
                Err(setback) => {
                    let (usable, is_waiting) = (self.place(volume).is_some(), setback.is_waiting);
                    faults.push(Fault { volume: volume.name.clone(), error: setback.error, usable, is_waiting });
                }
            }
        }
        for volume in mounted(pod) {
            contents.push(content(client, pod, volume, &mut tokens, allocatable).await);
        }
        let (this, pod, allocatable) = (self.clone(), pod.clone(), allocatable.clone());
        let written = tokio::task::spawn_blocking(move || {
            let fault = |(volume, content): (&Volume, Result<Files>)| {
                let error = content.and_then(|files| this.write(&pod, volume, &files, &allocatable)).err()?;
                let usable = must_be_read_only(volume) && this.path(volume).is_ok_and(|at| atomic::has_content(&at));
                Some(Fault { volume: volume.name.clone(), error, usable, is_waiting: false })
            };
            mounted(&pod).zip(contents).filter_map(fault).collect()
        });
        let interrupted =
            |error| vec![Fault { volume: Str::default(), error: Error::new(error), usable: false, is_waiting: false }];
        faults.extend(written.await.unwrap_or_else(interrupted));
        Report { faults, renew_at: renew_at.into_iter().chain(tokens.next_renewal()).min() }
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

    /// For a persistent volume that is ready.
    pub fn place(&self, volume: &Volume) -> Option<Place> {
        self.storage.place(&self.uid, &volume.name)
    }

    /// Where the volume is on the host.
    pub fn path(&self, volume: &Volume) -> Result<PathBuf> {
        if is_persistent(volume) {
            let place = self.place(volume).filter(|place| !place.is_block);
            return Ok(place
                .ok_or_else(|| Error(format!("the volume {:?} is not a mounted file system", volume.name)))?
                .path);
        }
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

    /// Unmounts them all, and deletes those that end with the pod.
    pub async fn remove(&self) -> Result<()> {
        let remove = async |name: &str| {
            let folder = self.folder.join(name);
            crate::blocking(move || remove_tree(&folder).map_err(Error::at("remove", &folder))).await
        };
        remove(SUB_PATHS).await?;
        self.storage.withdraw(&self.uid, &self.folder).await?;
        remove(VOLUMES).await
    }
}

fn is_used(pod: &Pod, volume: &Volume) -> bool {
    let debuggers = pod.spec.ephemeral_containers.iter().map(|own| &own.ephemeral_container_common);
    let mut uses = (pod.spec.all_containers().map(|own| (&own.volume_mounts, &own.volume_devices)))
        .chain(debuggers.map(|own| (&own.volume_mounts, &own.volume_devices)));
    uses.any(|(mounts, devices)| {
        mounts.iter().any(|own| own.name == volume.name) || devices.iter().any(|own| own.name == volume.name)
    })
}

/// Those that live in the pod's folder, and the host's. The runtime mounts images.
fn mounted(pod: &Pod) -> impl Iterator<Item = &Volume> {
    pod.spec
        .volumes
        .iter()
        .filter(|volume| volume.volume_source.image.is_none() && !is_persistent(volume) && is_used(pod, volume))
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
