//! Follows a pod's volume to the disk behind it.

use std::collections::BTreeMap;
use std::{path::Path, sync::Arc};

use keelson_api::core::v1::{
    CSIPersistentVolumeSource, Node, PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec, Pod, Secret,
    SecretReference, Volume,
};
use keelson_api::storage::v1::CSIDriver;
use keelson_api::volumes::LOCAL_DRIVER;
use keelson_api::{Str, format_str, names};

use super::{Disk, Setback, Storage};
use crate::Error;

pub type Secrets = BTreeMap<String, String>;

pub struct Request<'a> {
    pub pod: &'a Pod,
    pub pod_folder: &'a Path,
    pub disk: Arc<Disk>,
    pub claim: Option<Arc<PersistentVolumeClaim>>,
    pub driver: Option<Arc<CSIDriver>>,
    pub is_read_only: bool,
}

impl Request<'_> {
    /// The volume is larger than the claim has been told.
    pub fn has_grown(&self) -> bool {
        let told = self.claim.as_ref().and_then(|claim| claim.status.capacity.get("storage"));
        told.is_some_and(|size| *size < self.disk.spec.size())
    }
}

fn inline_csi(pod: &Pod, volume: &Volume) -> Option<PersistentVolumeSpec> {
    let given = volume.volume_source.csi.as_deref()?.clone();
    let mut spec = PersistentVolumeSpec { access_modes: vec!["ReadWriteOnce".into()], ..Default::default() };
    spec.persistent_volume_source.csi = Some(Box::new(CSIPersistentVolumeSource {
        volume_handle: format_str!("csi-{}", names::digest(format!("{}{}", pod.metadata.uid, volume.name).as_bytes())),
        node_publish_secret_ref: given
            .node_publish_secret_ref
            .map(|own| SecretReference { name: own.name, ..Default::default() }.into()),
        driver: given.driver,
        read_only: given.read_only == Some(true),
        fs_type: given.fs_type.unwrap_or_default(),
        volume_attributes: given.volume_attributes,
        ..Default::default()
    }));
    Some(spec)
}

impl Storage {
    pub(super) async fn resolve<'a>(
        &self,
        pod: &'a Pod,
        volume: &Volume,
        pod_folder: &'a Path,
    ) -> Result<Request<'a>, Setback> {
        let (claim, label, spec) = match pod.claim_for(volume) {
            Some(name) => {
                let (claim, bound) = self.bound_volume(pod, volume, &name).await?;
                (Some(claim), bound.metadata.name.clone(), bound.spec.clone())
            }
            None => {
                let spec = inline_csi(pod, volume)
                    .or_else(|| PersistentVolumeSpec::of_inline(volume, &pod.metadata.namespace));
                (None, volume.name.clone(), spec.unwrap_or_default())
            }
        };
        let (is_inline, csi) = (claim.is_none(), spec.persistent_volume_source.csi.as_ref());
        let driver = match csi.filter(|csi| csi.driver != LOCAL_DRIVER) {
            Some(csi) => self
                .client
                .get::<CSIDriver>("", &csi.driver)
                .await
                .map(Some)
                .or_else(|error| if error.is_not_found() { Ok(None) } else { Err(error) })?,
            None => None,
        };
        let mode = if is_inline { "Ephemeral" } else { "Persistent" };
        let has_mode =
            driver.as_ref().map_or(!is_inline, |own| own.spec.volume_lifecycle_modes.iter().any(|own| own == mode));
        if let Some(csi) = csi.filter(|_| !has_mode) {
            return Err(Error(format!("no CSIDriver says that {} has the lifecycle mode {mode}", csi.driver)).into());
        }
        let owner = if is_inline { pod.metadata.uid.as_str() } else { "" };
        let name: Str = spec.disk_name().unwrap_or_else(|| format_str!("unattached/{owner}/{label}"));
        let needs_attaching = spec.needs_attaching(driver.as_deref()) && !(is_inline && csi.is_some());
        let is_read_only = spec.is_read_only()
            || volume.volume_source.persistent_volume_claim.as_ref().is_some_and(|own| own.read_only);
        let disk = Disk { name, label, needs_attaching, is_inline, spec }.into();
        Ok(Request { pod, pod_folder, disk, claim, driver, is_read_only })
    }

    async fn bound_volume(
        &self,
        pod: &Pod,
        volume: &Volume,
        name: &str,
    ) -> Result<(Arc<PersistentVolumeClaim>, Arc<PersistentVolume>), Setback> {
        let (unfit, is_new) = (
            |why: &str| Error(format!("the claim {name:?} {why}")),
            self.place(&pod.metadata.uid, &volume.name).is_none(),
        );
        let claim =
            self.client.get::<PersistentVolumeClaim>(&pod.metadata.namespace, name).await.map_err(Setback::waiting)?;
        if !claim.is_bound() {
            return Err(Setback::waiting(unfit(
                "is not bound yet; one that waits for a pod needs a pod that the scheduler places",
            )));
        } else if volume.volume_source.ephemeral.is_some() && !claim.is_owned_by(pod) {
            return Err(unfit("was not made for this pod").into());
        }
        let bound = self.client.get::<PersistentVolume>("", &claim.spec.volume_name).await?;
        if !bound.is_promised_to(&claim) {
            return Err(unfit("names a volume that belongs to another").into());
        } else if is_new
            && bound.spec.node_affinity.is_some()
            && !bound.allows(&*self.client.get::<Node>("", &self.node).await?)
        {
            return Err(unfit("has a volume whose node affinity excludes this node").into());
        }
        Ok((claim, bound))
    }

    /// A reference without a namespace is to the pod's.
    pub(super) async fn secrets(
        &self,
        request: &Request<'_>,
        named: Option<&SecretReference>,
    ) -> Result<Secrets, Error> {
        let Some(SecretReference { name, namespace }) = named else { return Ok(Secrets::new()) };
        let namespace = if namespace.is_empty() { &request.pod.metadata.namespace } else { namespace };
        let secret = self.client.get::<Secret>(namespace, name).await.map_err(Error::new)?;
        Ok(secret.data.iter().map(|(key, value)| (key.to_string(), String::from_utf8_lossy(&value.0).into())).collect())
    }
}
