//! One volume as the node knows it, whichever pods use it.

use std::path::{Path, PathBuf};

use keelson_api::core::v1::{CSIPersistentVolumeSource, PersistentVolumeSpec};
use keelson_api::volumes::{CLONE_OF, LOCAL_DRIVER, csi_disk_name, parse_csi_disk_name};
use keelson_api::{Str, format_str, json, names};
use serde::{Deserialize, Serialize};

const PLUGINS: &str = "/var/lib/kubelet/plugins/kubernetes.io";

#[derive(Serialize, Deserialize)]
pub struct Disk {
    /// As in the node's status.
    pub name: Str,
    /// That of the PersistentVolume, or of the pod's own volume.
    pub label: Str,
    pub needs_attaching: bool,
    pub is_inline: bool,
    #[serde(with = "as_in_the_api")]
    pub spec: PersistentVolumeSpec,
}

mod as_in_the_api {
    use serde::{Deserializer, Serializer, de::Error};

    use super::*;

    pub fn serialize<S: Serializer>(spec: &PersistentVolumeSpec, out: S) -> Result<S::Ok, S::Error> {
        json::to_value(spec).serialize(out)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<PersistentVolumeSpec, D::Error> {
        json::parse(serde_json::Value::deserialize(from)?.to_string().as_bytes()).map_err(D::Error::custom)
    }
}

/// What names a disk's files.
pub fn id_of(name: &str) -> Str {
    names::digest(name.as_bytes()).into()
}

/// Where the disk is mounted for the whole node. It follows from the name alone, so it can be found without a record.
pub fn staging_path(name: &str) -> PathBuf {
    let folder = match parse_csi_disk_name(name).filter(|(driver, _)| !driver.contains('/')) {
        Some((driver, handle)) => format!("csi/{driver}/{}", id_of(handle)),
        None => format!("disks/{}", id_of(name)),
    };
    Path::new(PLUGINS).join(folder).join("globalmount")
}

/// Removes the folder of a disk that is not mounted, and those above it that are empty. It deletes no data.
pub fn remove_staging_path(name: &str) -> std::io::Result<()> {
    let path = staging_path(name);
    path.ancestors().take(2).try_for_each(|folder| crate::allow_missing(std::fs::remove_dir(folder)))?;
    let _ = path
        .ancestors()
        .skip(2)
        .take_while(|own| own.starts_with(Path::new(PLUGINS).with_file_name("")))
        .try_for_each(std::fs::remove_dir);
    Ok(())
}

impl Disk {
    pub fn id(&self) -> Str {
        id_of(&self.name)
    }

    /// Work on disks of one turn is never done at once. The LUNs of an iSCSI target share its sessions.
    pub fn turn(&self) -> Str {
        self.spec
            .persistent_volume_source
            .iscsi
            .as_ref()
            .map_or_else(|| self.id(), |own| format_str!("iscsi {}", own.iqn))
    }

    /// If a driver outside this process serves it.
    pub fn csi(&self) -> Option<&CSIPersistentVolumeSource> {
        self.spec.persistent_volume_source.csi.as_deref().filter(|own| own.driver != LOCAL_DRIVER)
    }

    pub fn image(&self) -> Option<&CSIPersistentVolumeSource> {
        self.spec.persistent_volume_source.csi.as_deref().filter(|own| own.driver == LOCAL_DRIVER)
    }

    /// The turn of the volume that this one starts as a copy of.
    pub fn clone_source(&self) -> Option<Str> {
        let source = self.image()?.volume_attributes.get(CLONE_OF)?;
        Some(id_of(&csi_disk_name(LOCAL_DRIVER, source))).filter(|source| *source != self.id())
    }

    /// Whether `fsGroup` applies, for a disk without a driver.
    pub fn takes_group(&self) -> bool {
        let source = &self.spec.persistent_volume_source;
        source.host_path.is_none() && source.nfs.is_none()
    }
}
