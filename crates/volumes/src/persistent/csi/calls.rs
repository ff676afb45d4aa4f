//! Asks a CSI driver to stage, publish and expand a volume, and to undo that.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, sync::Arc};

use keelson_api::core::v1::{CSIPersistentVolumeSource, ServiceAccountTokenProjection};
use keelson_api::storage::v1::VolumeAttachment;
use keelson_api::volumes::attachment_name;
use keelson_api::{Map, Str};
use keelson_grpc::Code;
use serde_json::json;

use super::Driver;
use super::messages::{self, AccessMode, Block, CapacityRange, Expand, Mount, Publish, Stage, Undo, VolumeCapability};
use crate::persistent::disk::{Disk, remove_staging_path, staging_path};
use crate::persistent::{Place, Request, Setback, Storage};
use crate::tmpfs::is_mount_point;
use crate::tokens::Tokens;
use crate::{Error, Result, allow_missing, projection};

const MOUNTS: &str = "volumes/kubernetes.io~csi";
/// Beside a mount, it holds the id of the disk.
const DISK_ID: &str = "disk-id";

type Texts = BTreeMap<String, String>;

fn texts(map: &Map<Str>) -> Texts {
    map.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into()
}

/// The driver makes the last part, and we make what leads there.
fn target_path(disk: &Disk, pod_folder: &Path) -> PathBuf {
    match pod_folder.file_name().filter(|_| disk.spec.is_block()) {
        Some(uid) => staging_path(&disk.name).with_file_name("publish").join(uid),
        None => pod_folder.join(MOUNTS).join(&*disk.label).join("mount"),
    }
}

/// Where the pod may have the disk. Several PersistentVolumes can name one, and its record has only the last one's name.
fn used_target_paths(disk: &Disk, pod_folder: &Path) -> BTreeSet<PathBuf> {
    let folders = fs::read_dir(pod_folder.join(MOUNTS)).into_iter().flatten().flatten().map(|entry| entry.path());
    let own = folders.filter(|folder| fs::read(folder.join(DISK_ID)).is_ok_and(|id| id == disk.id().as_bytes()));
    // Without its folder, the driver was never asked.
    let usual = Some(target_path(disk, pod_folder)).filter(|target| target.with_file_name("").exists());
    own.map(|folder| folder.join("mount")).chain(usual).collect()
}

impl Driver {
    /// Empty if the volume is not staged.
    fn staging(&self, disk: &Disk) -> String {
        if self.can(messages::STAGE_UNSTAGE) && !disk.is_inline {
            text(&staging_path(&disk.name))
        } else {
            String::new()
        }
    }

    fn capability(&self, request: &Request, source: &CSIPersistentVolumeSource) -> Option<VolumeCapability> {
        let (spec, tells_writers_apart) = (&request.disk.spec, self.can(messages::SINGLE_NODE_MULTI_WRITER));
        let mode = match spec.access_modes.first().map_or("", Str::as_str) {
            "ReadOnlyMany" => 3,
            "ReadWriteMany" => 5,
            "ReadWriteOncePod" if tells_writers_apart => 6,
            _ if tells_writers_apart => 7,
            _ => 1,
        };
        let group = projection::fs_group(request.pod).filter(|_| self.can(messages::MOUNT_GROUP));
        let mount = Mount {
            fs_type: source.fs_type.to_string(),
            mount_flags: spec.mount_options.iter().map(Str::to_string).collect(),
            volume_mount_group: group.map(|group| group.to_string()).unwrap_or_default(),
        };
        let (block, mount) = if spec.is_block() { (Some(Block {}), None) } else { (None, Some(mount)) };
        Some(VolumeCapability { block, mount, access_mode: Some(AccessMode { mode }) })
    }
}

impl Storage {
    fn driver<'a>(&self, disk: &'a Disk) -> Result<(Arc<Driver>, &'a CSIPersistentVolumeSource)> {
        let source = disk.csi().ok_or_else(|| Error::new("it has no CSI driver"))?;
        let driver = self.drivers.0.lock().get(&source.driver).cloned();
        Ok((
            driver.ok_or_else(|| Error(format!("the CSI driver {} has not registered on this node", source.driver)))?,
            source,
        ))
    }

    /// What the driver's controller said when it attached the volume.
    async fn publish_context(&self, disk: &Disk) -> Result<Texts, Setback> {
        let Some(name) = attachment_name(&disk.name, &self.node).filter(|_| disk.needs_attaching) else {
            return Ok(Texts::new());
        };
        let attachment = self.client.get::<VolumeAttachment>("", &name).await?;
        if !attachment.status.attached || attachment.metadata.is_deleting() {
            return Err(Setback::waiting("it is not attached to this node yet"));
        }
        Ok(texts(&attachment.status.attachment_metadata))
    }

    async fn volume_context(
        &self,
        request: &Request<'_>,
        source: &CSIPersistentVolumeSource,
        tokens: &mut Tokens,
    ) -> Result<Texts> {
        let (mut context, pod) = (texts(&source.volume_attributes), request.pod);
        let Some(wishes) = request.driver.as_ref().map(|driver| &driver.spec) else { return Ok(context) };
        let mut add = |key: &str, value: &str| context.insert(format!("csi.storage.k8s.io/{key}"), value.into());
        if wishes.pod_info_on_mount == Some(true) {
            let (meta, is_inline) = (&pod.metadata, request.disk.is_inline.to_string());
            let facts = [
                ("pod.name", &*meta.name),
                ("pod.namespace", &meta.namespace),
                ("pod.uid", &meta.uid),
                ("ephemeral", &is_inline),
            ];
            facts
                .into_iter()
                .chain([("serviceAccount.name", &*pod.spec.service_account_name)])
                .for_each(|(key, value)| _ = add(key, value));
        }
        let mut issued = serde_json::Map::new();
        for asked in &wishes.token_requests {
            let wanted = ServiceAccountTokenProjection {
                audience: asked.audience.clone(),
                expiration_seconds: asked.expiration_seconds,
                ..Default::default()
            };
            tokens.renew(&self.client, pod, &wanted).await?;
            let described = tokens
                .with_expiry(&wanted)
                .map(|(token, end)| json!({"token": token, "expirationTimestamp": end.to_string()}));
            issued.extend(described.map(|own| (asked.audience.to_string(), own)));
        }
        if !issued.is_empty() {
            add("serviceAccount.tokens", &json!(issued).to_string());
        }
        Ok(context)
    }

    pub(in crate::persistent) async fn stage(&self, request: &Request<'_>) -> Result<(), Setback> {
        let (driver, source) = self.driver(&request.disk).map_err(Setback::waiting)?;
        driver.refused_growth.lock().remove(&source.volume_handle);
        let staging_target_path = driver.staging(&request.disk);
        // A driver may refuse to stage again with another pod's group.
        if staging_target_path.is_empty() || self.ledger.is_ready(&request.disk.id()) {
            return Ok(());
        }
        // A dead mount cannot be looked into, and is the driver's to mend.
        if !is_mount_point(staging_target_path.as_ref()).unwrap_or(false) {
            fs::create_dir_all(&staging_target_path).map_err(Error::at("make", staging_target_path.as_ref()))?;
        }
        let question = Stage {
            volume_id: source.volume_handle.to_string(),
            publish_context: self.publish_context(&request.disk).await?,
            staging_target_path,
            volume_capability: driver.capability(request, source),
            secrets: self.secrets(request, source.node_stage_secret_ref.as_deref()).await?,
            volume_context: texts(&source.volume_attributes),
        };
        Ok(driver.call::<()>("NodeStageVolume", question).await?)
    }

    /// Gives the path, and whether the node must see to the pod's `fsGroup`.
    pub(in crate::persistent) async fn publish(
        &self,
        request: &Request<'_>,
        tokens: &mut Tokens,
    ) -> Result<(PathBuf, bool), Setback> {
        let (disk, target) = (&request.disk, target_path(&request.disk, request.pod_folder));
        let (driver, source) = self.driver(disk).map_err(Setback::waiting)?;
        fs::create_dir_all(target.with_file_name("")).map_err(Error::at("make room for", &target))?;
        if !disk.spec.is_block() && !target.with_file_name(DISK_ID).exists() {
            fs::write(target.with_file_name(DISK_ID), disk.id()).map_err(Error::at("make room for", &target))?;
        }
        let question = Publish {
            volume_id: source.volume_handle.to_string(),
            publish_context: self.publish_context(disk).await?,
            staging_target_path: driver.staging(disk),
            target_path: text(&target),
            volume_capability: driver.capability(request, source),
            readonly: request.is_read_only,
            secrets: self.secrets(request, source.node_publish_secret_ref.as_deref()).await?,
            volume_context: self.volume_context(request, source, tokens).await?,
        };
        driver.call::<()>("NodePublishVolume", question).await?;
        let takes_group = match request.driver.as_ref().and_then(|own| own.spec.fs_group_policy.as_deref()) {
            Some("File") => true,
            Some("None") => false,
            _ => {
                !source.fs_type.is_empty()
                    && (disk.spec.has_mode("ReadWriteOnce") || disk.spec.has_mode("ReadWriteOncePod"))
            }
        };
        Ok((target, takes_group && !driver.can(messages::MOUNT_GROUP)))
    }

    pub(in crate::persistent) async fn expand(&self, request: &Request<'_>, place: &Place) -> Result<()> {
        let (driver, source) = self.driver(&request.disk)?;
        if !driver.can(messages::EXPAND) {
            return Ok(());
        }
        let (handle, required_bytes) = (&source.volume_handle, request.disk.spec.size().units());
        if let Some((_, why)) = driver.refused_growth.lock().get(handle).filter(|(size, _)| *size == required_bytes) {
            return Err(why.clone());
        }
        let question = Expand {
            volume_id: source.volume_handle.to_string(),
            volume_path: text(&place.path),
            capacity_range: Some(CapacityRange { required_bytes }),
            staging_target_path: driver.staging(&request.disk),
            volume_capability: driver.capability(request, source),
            secrets: self.secrets(request, source.node_expand_secret_ref.as_deref()).await?,
        };
        driver.call_coded("NodeExpandVolume", question).await.map_err(|(code, why)| {
            // CSI forbids repeating a call that has got one of these.
            if matches!(code, Code::FailedPrecondition | Code::OutOfRange | Code::InvalidArgument | Code::Unimplemented)
            {
                driver.refused_growth.lock().insert(handle.clone(), (required_bytes, why.clone()));
            }
            why
        })
    }

    pub(in crate::persistent) async fn unpublish(&self, disk: &Disk, pod_folder: &Path) -> Result<()> {
        for target in used_target_paths(disk, pod_folder) {
            self.unpublish_at(disk, target).await?;
        }
        Ok(())
    }

    async fn unpublish_at(&self, disk: &Disk, target: PathBuf) -> Result<()> {
        let (driver, source) = self.driver(disk)?;
        driver
            .call::<()>(
                "NodeUnpublishVolume",
                Undo { volume_id: source.volume_handle.to_string(), path: text(&target) },
            )
            .await?;
        if is_mount_point(&target).map_err(Error::at("look at", &target))? {
            return Err(Error(format!("{} has left {} mounted", driver.name, target.display())));
        }
        if disk.spec.is_block() {
            allow_missing(fs::remove_file(&target)).map_err(Error::at("remove", &target))?;
        }
        Ok(())
    }

    /// The folder goes last, and cannot while it is mounted.
    pub(in crate::persistent) async fn unstage(&self, disk: &Disk) -> Result<()> {
        let staging = staging_path(&disk.name);
        if is_mount_point(&staging).map_err(Error::at("look at", &staging))? || staging.exists() {
            let (driver, source) = self.driver(disk)?;
            driver
                .call::<()>(
                    "NodeUnstageVolume",
                    Undo { volume_id: source.volume_handle.to_string(), path: text(&staging) },
                )
                .await?;
        }
        let removed = allow_missing(fs::remove_dir(staging.with_file_name("publish")))
            .and_then(|()| remove_staging_path(&disk.name));
        removed.map_err(Error::at("remove", &staging))
    }
}
