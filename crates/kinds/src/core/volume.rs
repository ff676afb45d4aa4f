//! PersistentVolumes.

use keelson_api::core::v1::*;

use super::claim;
use crate::pod::{defaults, disks, placement};
use crate::prelude::*;

impl Strategy for PersistentVolume {
    const POLICY: Policy = RETURNS_DELETED;
    const STATUS: Option<Status<Self>> = status!();
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Capacity", "The volume's size.", |own| claim::storage(&own.spec.capacity).to_string()),
        text("Access Modes", "How it can be mounted.", |own| claim::short_modes(&own.spec.access_modes)),
        text("Reclaim Policy", "Its fate once released.", |own| own.spec.persistent_volume_reclaim_policy.to_string()),
        text("Status", "Its phase.", |own| claim::phase(&own.metadata, &own.status.phase)),
        text("Claim", "The claim bound to it.", |own| {
            own.spec.claim_ref.as_ref().map(|claim| format!("{}/{}", claim.namespace, claim.name)).unwrap_or_default()
        }),
        text("StorageClass", "Its class.", |own| claim::class(&own.metadata, Some(&own.spec.storage_class_name))),
        text("VolumeAttributesClass", "Its attributes class.", |own| {
            claim::or_unset(&own.spec.volume_attributes_class_name)
        }),
        text("Reason", "Why it failed, in a word.", |own| own.status.reason.to_string()),
        age(),
        wide(text("VolumeMode", "Filesystem or Block.", |own| claim::or_unset(&own.spec.volume_mode))),
    ];

    fn set_defaults(&mut self) {
        self.status.phase.default_to("Pending");
        self.spec.persistent_volume_reclaim_policy.default_to("Retain");
        self.spec.volume_mode.default_to("Filesystem");
        default_spec(&mut self.spec);
    }

    fn prepare(&mut self, old: Option<&Self>, context: &Context<'_>) {
        let status = &mut self.status;
        status.phase.default_to("Pending");
        let (given, before) =
            (status.last_phase_transition_time, old.and_then(|old| old.status.last_phase_transition_time));
        status.last_phase_transition_time = if old.is_some_and(|old| old.status.phase == status.phase) {
            given.or(before)
        } else {
            given.filter(|_| given != before).or(Some(context.now))
        };
    }

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        validate_spec(at, spec, &self.metadata.name);
        if spec.capacity.is_empty() {
            at.missing("capacity");
        }
        if spec.capacity.len() != 1 || !spec.capacity.contains_key("storage") {
            at.unsupported("capacity", &spec.capacity, &["storage"]);
        }
        spec.capacity.iter().for_each(|(name, amount)| resources::positive(at.key("capacity", name), amount));
        let policy = &spec.persistent_volume_reclaim_policy;
        at.one_of("persistentVolumeReclaimPolicy", policy, &["Delete", "Recycle", "Retain"]);
        at.optional("storageClassName", &spec.storage_class_name, names::dns_subdomain);
        at.one_of("volumeMode", &spec.volume_mode, &["Block", "Filesystem"]);
        match at.some("nodeAffinity", &spec.node_affinity) {
            Some((at, VolumeNodeAffinity { required: Some(own) })) => {
                placement::node_selector(at.field("required"), own)
            }
            Some((at, _)) => at.missing("required"),
            None if spec.persistent_volume_source.local.is_some() => {
                at.required("nodeAffinity", "a local volume needs it")
            }
            None => {}
        }
        let host_path = spec.persistent_volume_source.host_path.as_ref().map(|own| &own.path);
        if policy == "Recycle"
            && host_path
                .is_some_and(|path| path.starts_with('/') && path.split('/').all(|part| matches!(part, "" | ".")))
        {
            at.forbidden("persistentVolumeReclaimPolicy", "the host's root folder may not be recycled");
        }
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        let (spec, old) = (&self.spec, &old.spec);
        let mut source = spec.persistent_volume_source.clone();
        let could_expand =
            old.persistent_volume_source.csi.as_ref().is_some_and(|csi| csi.controller_expand_secret_ref.is_some());
        if let Some(csi) = source.csi.as_mut().filter(|_| !could_expand) {
            csi.controller_expand_secret_ref = None;
        }
        if source != old.persistent_volume_source {
            at.forbidden("spec.persistentvolumesource", "the volume's source is immutable after creation");
        }
        at.immutable("volumeMode", &spec.volume_mode, &old.volume_mode);
        if old.node_affinity.is_some() {
            at.immutable("nodeAffinity", &spec.node_affinity, &old.node_affinity);
        }
        if old.volume_attributes_class_name.is_some() && spec.volume_attributes_class_name.is_none() {
            at.forbidden("spec.volumeAttributesClassName", "may not be removed once it is set");
        }
    }

    fn warn(&self, _old: Option<&Self>, warnings: &mut Vec<String>) {
        if self.spec.persistent_volume_reclaim_policy == "Recycle" {
            warnings
                .push("spec.persistentVolumeReclaimPolicy: Recycle is deprecated; provision volumes on demand".into());
        }
    }
}

pub fn default_spec(spec: &mut PersistentVolumeSpec) {
    resources::round_up(&mut spec.capacity);
    defaults::shared_sources!(spec.persistent_volume_source);
}

/// What holds for a volume of its own and for one written into a VolumeAttachment.
fn validate_spec(at: At<'_>, spec: &PersistentVolumeSpec, name: &str) {
    let source = &spec.persistent_volume_source;
    claim::access_modes(at.field("accessModes"), &spec.access_modes);
    if spec.volume_attributes_class_name.is_some() {
        at.mandatory("volumeAttributesClassName", &spec.volume_attributes_class_name, names::dns_subdomain);
        if source.csi.is_none() {
            at.required("csi", "volumeAttributesClassName needs it");
        }
    }
    at.union()
        .member("hostPath", &source.host_path, disks::host_path)
        .renamed("gcePersistentDisk", "persistentDisk", &source.gce_persistent_disk, disks::gce)
        .member("awsElasticBlockStore", &source.aws_elastic_block_store, disks::aws)
        .member("glusterfs", &source.glusterfs, |at, own| {
            disks::glusterfs(at, &own.endpoints, &own.path);
            at.syntax("endpointsNamespace", &own.endpoints_namespace, names::dns_label);
        })
        .member("flocker", &source.flocker, disks::flocker)
        .member("nfs", &source.nfs, disks::nfs)
        .member("rbd", &source.rbd, |at, own| disks::rbd(at, &own.monitors, &own.image))
        .member("quobyte", &source.quobyte, disks::quobyte)
        .renamed("cephFS", "cephfs", &source.cephfs, |at, own| _ = at.not_empty("monitors", &own.monitors))
        .member("iscsi", &source.iscsi, |at, own| {
            disks::iscsi(at, disks::iscsi_target!(own), name, at.field("targetportal"));
            at.check_some("secretRef", &own.secret_ref, |at, secret| _ = at.present("name", &secret.name));
        })
        .member("cinder", &source.cinder, |at, own| {
            at.present("volumeID", &own.volume_id);
            at.check_some("secretRef", &own.secret_ref, |at, secret| located(at, &secret.namespace, &secret.name));
        })
        .member("fc", &source.fc, disks::fibre_channel)
        .member("flexVolume", &source.flex_volume, |at, own| disks::flex(at, &own.driver, &own.options))
        .member("azureFile", &source.azure_file, |at, own| {
            disks::azure_file(at, &own.secret_name, &own.share_name);
            at.present("secretNamespace", own.secret_namespace.as_deref().unwrap_or("default"));
        })
        .member("vsphereVolume", &source.vsphere_volume, disks::vsphere)
        .member("photonPersistentDisk", &source.photon_persistent_disk, disks::photon)
        .member("portworxVolume", &source.portworx_volume, disks::portworx)
        .member("azureDisk", &source.azure_disk, disks::azure_disk)
        .member("scaleIO", &source.scale_io, |at, own| disks::scale_io(at, &own.gateway, &own.system, &own.volume_name))
        .member("local", &source.local, |at, own| _ = at.mandatory("path", &own.path, syntax::no_backsteps))
        .member("storageos", &source.storageos, |at, own| {
            disks::storageos(at, &own.volume_name, &own.volume_namespace);
            at.check_some("secretRef", &own.secret_ref, |at, secret| located(at, &secret.namespace, &secret.name));
        })
        .member("csi", &source.csi, csi)
        .needs_one("a volume type");
}

fn located(at: At<'_>, namespace: &str, name: &str) {
    at.present("name", name);
    at.present("namespace", namespace);
}

fn csi(at: At<'_>, source: &CSIPersistentVolumeSource) {
    disks::csi_driver(at.field("driver"), &source.driver);
    at.present("volumeHandle", &source.volume_handle);
    for (field, secret) in [
        ("controllerPublishSecretRef", &source.controller_publish_secret_ref),
        ("controllerExpandSecretRef", &source.controller_expand_secret_ref),
        ("nodePublishSecretRef", &source.node_publish_secret_ref),
        ("nodeExpandSecretRef", &source.node_expand_secret_ref),
    ] {
        at.check_some(field, secret, |at, secret| {
            at.mandatory("name", &secret.name, names::dns_subdomain);
            at.mandatory("namespace", &secret.namespace, names::dns_label);
        });
    }
}

/// A volume written into a VolumeAttachment, which has no claim, class or size.
pub fn validate_inline(at: At<'_>, spec: &PersistentVolumeSpec) {
    validate_spec(at, spec, "");
    if spec.persistent_volume_source.csi.is_none() {
        at.required("csi", "an inline volume needs it");
    }
    for (field, set) in [
        ("claimRef", spec.claim_ref.is_some()),
        ("capacity", !spec.capacity.is_empty()),
        ("persistentVolumeReclaimPolicy", !matches!(spec.persistent_volume_reclaim_policy.as_str(), "" | "Retain")),
        ("nodeAffinity", spec.node_affinity.is_some()),
        ("storageClassName", !spec.storage_class_name.is_empty()),
        ("volumeMode", spec.volume_mode.as_ref().is_some_and(|mode| mode != "Filesystem")),
    ] {
        if set {
            at.forbidden(field, "may not be set in an inline volume");
        }
    }
}
