//! Validation of a pod's volumes.

use keelson_api::core::v1::*;

use super::{disks, env};
use crate::core::claim;
use crate::prelude::*;

const MODES: std::ops::RangeInclusive<i64> = 0..=0o777;

/// The volumes that passed, which are those that a container may name.
pub struct Volumes<'a> {
    pub all: Seen<&'a Str>,
    /// Those that a claim backs, and that can therefore be raw devices.
    pub claimed: Seen<&'a Str>,
}

/// `pod_name` is empty in a template.
pub fn validate<'a>(at: At<'_>, volumes: &'a [Volume], pod_name: &str) -> Volumes<'a> {
    let mut known = Volumes { all: Seen::new(), claimed: Seen::new() };
    let ephemeral = volumes.iter().filter(|volume| volume.volume_source.ephemeral.is_some());
    let ephemeral: Seen<&str> = ephemeral.map(|volume| volume.name.as_str()).collect();
    for (at, Volume { name, volume_source: own }) in at.each("", volumes) {
        let sound = at.passes(|| {
            source(at, own, name, pod_name);
            at.mandatory("name", name, names::dns_label);
            if known.all.contains(name) {
                at.duplicate("name", name);
            }
            if own.ephemeral.is_some()
                && !pod_name.is_empty()
                && !name.is_empty()
                && let Err(rule) = names::dns_subdomain(&format!("{pod_name}-{name}"))
            {
                at.invalid("name", name, format_args!("joined to the pod's name it names a claim, which {rule}"));
            }
        });
        if sound {
            known.all.insert(name);
            if own.persistent_volume_claim.is_some() || own.ephemeral.is_some() {
                known.claimed.insert(name);
            }
        }
        if let Some(claim) = own.persistent_volume_claim.as_ref().map(|claim| &claim.claim_name)
            && let Some(suffix) = claim.strip_prefix(pod_name).and_then(|rest| rest.strip_prefix('-'))
            && ephemeral.contains(suffix)
        {
            at.invalid(
                "persistentVolumeClaim.claimName",
                claim,
                "names the claim of one of the pod's ephemeral volumes",
            );
        }
    }
    known
}

fn source(at: At<'_>, source: &VolumeSource, name: &str, pod_name: &str) {
    at.union()
        .member("emptyDir", &source.empty_dir, |at, own| {
            if own.size_limit.is_some_and(|limit| limit.is_negative()) {
                at.forbidden("sizeLimit", "may not be negative");
            }
        })
        .member("hostPath", &source.host_path, disks::host_path)
        .member("gitRepo", &source.git_repo, |at, own| {
            at.present("repository", &own.repository);
            at.syntax("directory", &own.directory, syntax::descending_path);
        })
        .renamed("gcePersistentDisk", "persistentDisk", &source.gce_persistent_disk, disks::gce)
        .member("awsElasticBlockStore", &source.aws_elastic_block_store, disks::aws)
        .member("secret", &source.secret, |at, own| {
            at.present("secretName", &own.secret_name);
            at.within("defaultMode", own.default_mode, MODES);
            at.check_each("items", &own.items, key_to_path);
        })
        .member("nfs", &source.nfs, disks::nfs)
        .member("iscsi", &source.iscsi, |iscsi, own| {
            disks::iscsi(iscsi, disks::iscsi_target!(own), name, at.field("name"))
        })
        .member("glusterfs", &source.glusterfs, |at, own| disks::glusterfs(at, &own.endpoints, &own.path))
        .member("flocker", &source.flocker, disks::flocker)
        .member("persistentVolumeClaim", &source.persistent_volume_claim, |at, own| {
            at.present("claimName", &own.claim_name);
        })
        .member("rbd", &source.rbd, |at, own| disks::rbd(at, &own.monitors, &own.image))
        .member("cinder", &source.cinder, |at, own| {
            at.present("volumeID", &own.volume_id);
            at.check_some("secretRef", &own.secret_ref, named);
        })
        .renamed("cephFS", "cephfs", &source.cephfs, |at, own| _ = at.not_empty("monitors", &own.monitors))
        .member("quobyte", &source.quobyte, disks::quobyte)
        .renamed("downwarAPI", "downwardAPI", &source.downward_api, |at, own| {
            at.within("defaultMode", own.default_mode, MODES);
            own.items.iter().for_each(|file| downward_file(at, file));
        })
        .member("fc", &source.fc, disks::fibre_channel)
        .member("flexVolume", &source.flex_volume, |at, own| disks::flex(at, &own.driver, &own.options))
        .member("configMap", &source.config_map, |at, own| {
            named(at, &own.local_object_reference);
            at.within("defaultMode", own.default_mode, MODES);
            at.check_each("items", &own.items, key_to_path);
        })
        .member("azureFile", &source.azure_file, |at, own| disks::azure_file(at, &own.secret_name, &own.share_name))
        .member("vsphereVolume", &source.vsphere_volume, disks::vsphere)
        .member("photonPersistentDisk", &source.photon_persistent_disk, disks::photon)
        .member("portworxVolume", &source.portworx_volume, disks::portworx)
        .member("azureDisk", &source.azure_disk, disks::azure_disk)
        .member("storageos", &source.storageos, |at, own| {
            disks::storageos(at, &own.volume_name, &own.volume_namespace);
            at.check_some("secretRef", &own.secret_ref, named);
        })
        .member("projected", &source.projected, projected)
        .member("scaleIO", &source.scale_io, |at, own| disks::scale_io(at, &own.gateway, &own.system, &own.volume_name))
        .member("csi", &source.csi, |at, own| {
            disks::csi_driver(at.field("driver"), &own.driver);
            if let Some(secret) = &own.node_publish_secret_ref {
                at.present("nodePublishSecretRef.name", &secret.name);
                at.optional("name", &secret.name, names::dns_subdomain);
            }
        })
        .member("ephemeral", &source.ephemeral, |at, own| {
            match at.some("volumeClaimTemplate", &own.volume_claim_template) {
                Some((at, template)) => {
                    metadata::template(at.field("metadata"), &template.metadata);
                    claim::validate_spec(at.field("spec"), &template.spec);
                }
                None => at.missing("volumeClaimTemplate"),
            }
        })
        .member("image", &source.image, |at, own| {
            if !pod_name.is_empty() {
                at.present("reference", &own.reference);
            }
            at.choice("pullPolicy", &own.pull_policy, super::PULL_POLICIES);
        })
        .needs_one("a volume type");
}

fn named(at: At<'_>, reference: &LocalObjectReference) {
    at.present("name", &reference.name);
}

fn key_to_path(at: At<'_>, item: &KeyToPath) {
    at.present("key", &item.key);
    at.mandatory("path", &item.path, syntax::projected_path);
    at.within("mode", item.mode, MODES);
}

fn downward_file(at: At<'_>, file: &DownwardAPIVolumeFile) {
    at.mandatory("path", &file.path, syntax::projected_path);
    at.within("mode", file.mode, MODES);
    match (&file.field_ref, &file.resource_field_ref) {
        (Some(field), resource) => {
            env::field_ref(at.field("fieldRef"), field, env::VOLUME_FIELDS);
            if resource.is_some() {
                at.wrong("", "may have only one of fieldRef and resourceFieldRef");
            }
        }
        (None, Some(resource)) => {
            let at = at.field("resourceFieldRef");
            if at.present("containerName", &resource.container_name) {
                env::resource_name(at, resource);
            }
            env::divisor(at, resource);
        }
        (None, None) => at.required("", "must have fieldRef or resourceFieldRef"),
    }
}

fn projected<'a>(volume: At<'_>, projected: &'a ProjectedVolumeSource) {
    volume.within("defaultMode", projected.default_mode, MODES);
    let mut paths = Seen::new();
    let mut take = |path: &'a Str| {
        if !path.is_empty() && !paths.insert(path) {
            volume.invalid("", path, "two sources write to this path");
        }
    };
    for (at, source) in volume.each("sources", &projected.sources) {
        let secret = source.secret.as_ref().map(|own| ("secret", &own.local_object_reference, &own.items));
        let config = source.config_map.as_ref().map(|own| ("configMap", &own.local_object_reference, &own.items));
        for (kind, reference, items) in secret.into_iter().chain(config) {
            let at = at.field(kind);
            named(at, reference);
            at.check_each("items", items, key_to_path);
            items.iter().for_each(|item| take(&item.path));
        }
        if let Some((at, downward)) = at.some("downwardAPI", &source.downward_api) {
            downward.items.iter().for_each(|file| downward_file(at, file));
            downward.items.iter().for_each(|file| take(&file.path));
        }
        if let Some((at, token)) = at.some("serviceAccountToken", &source.service_account_token) {
            at.within("expirationSeconds", token.expiration_seconds, 600..=1 << 32);
            volume.mandatory("path", &token.path, syntax::projected_path);
        }
        let set =
            [secret.is_some(), config.is_some(), source.downward_api.is_some(), source.service_account_token.is_some()];
        if set.into_iter().filter(|set| *set).count() > 1 {
            at.forbidden("", "each source may have only one type");
        }
    }
}
