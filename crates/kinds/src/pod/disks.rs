//! Validation of the storage that both a pod's volume and a PersistentVolume can name.

use keelson_api::core::v1::*;

use crate::prelude::*;

pub fn host_path(at: At<'_>, source: &HostPathVolumeSource) {
    const TYPES: &[&str] =
        &["", "BlockDevice", "CharDevice", "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket"];
    if at.present("path", &source.path) {
        at.syntax("path", &source.path, syntax::no_backsteps);
        at.one_of("type", &source.type_, TYPES);
    }
}

pub fn nfs(at: At<'_>, source: &NFSVolumeSource) {
    at.present("server", &source.server);
    at.present("path", &source.path);
    if !source.path.starts_with('/') {
        at.invalid("path", &source.path, "must be an absolute path");
    }
}

pub fn csi_driver(at: At<'_>, name: &str) {
    at.present("", name);
    at.syntax("", name, syntax::driver_name);
    at.max_bytes("", name.len(), 63);
}

pub fn gce(at: At<'_>, source: &GCEPersistentDiskVolumeSource) {
    at.present("pdName", &source.pd_name);
    at.within("partition", source.partition, 0..=255);
}

pub fn aws(at: At<'_>, source: &AWSElasticBlockStoreVolumeSource) {
    at.present("volumeID", &source.volume_id);
    at.within("partition", source.partition, 0..=255);
}

pub struct IscsiTarget<'a> {
    pub portal: &'a str,
    pub iqn: &'a str,
    pub lun: i32,
    pub initiator: &'a Option<Str>,
    pub lacks_secret: bool,
}

/// Reads either of the two iSCSI source types.
macro_rules! iscsi_target {
    ($source:expr) => {
        $crate::pod::disks::IscsiTarget {
            portal: &$source.target_portal,
            iqn: &$source.iqn,
            lun: $source.lun,
            initiator: &$source.initiator_name,
            lacks_secret: ($source.chap_auth_discovery || $source.chap_auth_session) && $source.secret_ref.is_none(),
        }
    };
}
pub(crate) use iscsi_target;

/// `too_long` is the place to blame if the volume's name and the portal together are.
pub fn iscsi(at: At<'_>, target: IscsiTarget<'_>, volume_name: &str, too_long: At<'_>) {
    at.present("targetPortal", target.portal);
    at.mandatory("iqn", target.iqn, iscsi_name);
    at.within("lun", target.lun, 0..=255);
    at.syntax("initiatorname", target.initiator, iscsi_name);
    if target.lacks_secret {
        at.required("secretRef", "CHAP authentication needs a secret");
    }
    if target.initiator.is_some() && volume_name.len() + 1 + target.portal.len() > 64 {
        too_long.invalid("", target.portal, "with initiatorName, VOLUME:PORTAL must fit in 64 characters");
    }
}

fn iscsi_name(text: &str) -> names::Verdict {
    let is_id = |id: &str, length: usize| id.len() == length && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let is_qualified = |rest: &str| {
        let (date, rest) = rest.split_once('.')?;
        let ((year, month), (authority, name)) = (date.split_once('-')?, rest.split_once(':')?);
        let dated = (year.len(), month.len()) == (4, 2) && syntax::is_digits(year) && syntax::is_digits(month);
        let plain =
            !name.is_empty() && !name.contains(|letter: char| ",;*&$|".contains(letter) || letter.is_whitespace());
        Some(dated && !authority.is_empty() && plain)
    };
    let sound = match text.split_once('.') {
        Some(("iqn", rest)) => is_qualified(rest) == Some(true),
        Some(("eui", id)) => is_id(id, 16),
        Some(("naa", id)) => is_id(id, 32),
        _ => false,
    };
    syntax::holds(sound, "must be an iqn, eui or naa name, such as iqn.2001-04.com.example:disk")
}

pub fn glusterfs(at: At<'_>, endpoints: &str, path: &str) {
    at.present("endpoints", endpoints);
    at.present("path", path);
}

pub fn flocker(at: At<'_>, source: &FlockerVolumeSource) {
    match (source.dataset_name.is_empty(), source.dataset_uuid.is_empty()) {
        (true, true) => at.required("", "must have datasetName or datasetUUID"),
        (false, false) => at.wrong("", "may have only one of datasetName and datasetUUID"),
        _ => {}
    }
    if source.dataset_name.contains('/') {
        at.invalid("datasetName", &source.dataset_name, "must not contain '/'");
    }
}

pub fn rbd(at: At<'_>, monitors: &[Str], image: &str) {
    at.not_empty("monitors", monitors);
    at.present("image", image);
}

pub fn quobyte(at: At<'_>, source: &QuobyteVolumeSource) {
    let has_port = |server: &str| {
        server
            .rsplit_once(':')
            .is_some_and(|(host, _)| !host.contains(':') || host.starts_with('[') && host.ends_with(']'))
    };
    if at.present("registry", &source.registry) {
        if source.tenant.len() > 64 {
            at.required("tenant", "must be a UUID of at most 64 characters");
        } else if !source.registry.split(',').all(has_port) {
            at.invalid("registry", &source.registry, "must be HOST:PORT pairs separated by commas");
        }
    }
    at.present("volume", &source.volume);
}

pub fn fibre_channel(at: At<'_>, source: &FCVolumeSource) {
    match (source.target_wwns.is_empty(), source.wwids.is_empty()) {
        (true, true) => at.required("targetWWNs", "must have targetWWNs or wwids"),
        (false, false) => at.invalid("targetWWNs", &source.target_wwns, "may not be set along with wwids"),
        _ => {}
    }
    if !source.target_wwns.is_empty() {
        at.within("lun", source.lun, 0..=255);
        if source.lun.is_none() {
            at.required("lun", "targetWWNs needs it");
        }
    }
}

pub fn flex(at: At<'_>, driver: &str, options: &Map<Str>) {
    at.present("driver", driver);
    for key in options.keys() {
        let domain = format!(".{}", key.split('/').next().unwrap_or_default().to_lowercase());
        if domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io") {
            at.key("options", key).invalid("", key, "the domains kubernetes.io and k8s.io are reserved");
        }
    }
}

pub fn azure_file(at: At<'_>, secret_name: &str, share_name: &str) {
    at.present("secretName", secret_name);
    at.present("shareName", share_name);
}

pub fn azure_disk(at: At<'_>, source: &AzureDiskVolumeSource) {
    at.present("diskName", &source.disk_name);
    at.present("diskURI", &source.disk_uri);
    at.one_of("cachingMode", &source.caching_mode, &["None", "ReadOnly", "ReadWrite"]);
    at.one_of("kind", &source.kind, &["Dedicated", "Managed", "Shared"]);
    let start = if source.kind.as_deref() == Some("Managed") { "/subscriptions/" } else { "https://" };
    if !source.disk_uri.starts_with(start) {
        at.unsupported("diskURI", &source.disk_uri, &[&format!("{start}...")]);
    }
}

pub fn vsphere(at: At<'_>, source: &VsphereVirtualDiskVolumeSource) {
    at.present("volumePath", &source.volume_path);
}

pub fn photon(at: At<'_>, source: &PhotonPersistentDiskVolumeSource) {
    at.present("pdID", &source.pd_id);
}

pub fn portworx(at: At<'_>, source: &PortworxVolumeSource) {
    at.present("volumeID", &source.volume_id);
}

pub fn scale_io(at: At<'_>, gateway: &str, system: &str, volume_name: &str) {
    at.present("gateway", gateway);
    at.present("system", system);
    at.present("volumeName", volume_name);
}

pub fn storageos(at: At<'_>, name: &str, namespace: &str) {
    at.mandatory("volumeName", name, names::dns_label);
    at.optional("volumeNamespace", namespace, names::dns_label);
}
