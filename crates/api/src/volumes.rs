//! What the controllers, the scheduler and nodes must agree on about claims and persistent volumes.

use crate::core::v1::{
    ISCSIPersistentVolumeSource, Node, ObjectReference, PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec,
    Pod, SecretReference, Volume,
};
use crate::placement::NodeRule;
use crate::storage::v1::{CSIDriver, StorageClass};
use crate::{Quantity, Selector, Served, Str, format_str, names};

pub const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
pub const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
const OLD_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
const DEFAULT_MARKS: [&str; 2] = [DEFAULT_CLASS, "storageclass.beta.kubernetes.io/is-default-class"];
pub const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
pub const RESIZE_PENDING: &str = "FileSystemResizePending";

/// The built-in provisioner. Its volumes have it as their CSI driver, which every node has within.
pub const LOCAL_DRIVER: &str = "local.keelson.internal";
/// An attribute of such a volume: the handle of the one that it starts as a copy of.
pub const CLONE_OF: &str = "cloneOf";
/// With a volume's handle, an annotation of a node. A controller makes it [`DISCARD_DUE`], and the node answers.
pub const DISCARD: &str = "discard.keelson.internal/";
pub const DISCARD_DUE: &str = "due";
pub const DISCARD_DONE: &str = "done";

const CSI_PREFIX: &str = "kubernetes.io/csi/";
const ISCSI_PREFIX: &str = "kubernetes.io/iscsi/";

pub fn csi_disk_name(driver: &str, handle: &str) -> Str {
    format_str!("{CSI_PREFIX}{driver}^{handle}")
}

/// The driver and the handle.
pub fn parse_csi_disk_name(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix(CSI_PREFIX)?.split_once('^')
}

/// That of the VolumeAttachment, for a CSI volume.
pub fn attachment_name(disk: &str, node: &str) -> Option<Str> {
    let (driver, handle) = parse_csi_disk_name(disk)?;
    Some(format_str!("csi-{}", names::digest(format!("{handle}{driver}{node}").as_bytes())))
}

/// Equal for two names of one disk. An iSCSI name has a portal in it, and a target may have several.
pub fn disk_identity(name: &str) -> &str {
    let Some(rest) = name.strip_prefix(ISCSI_PREFIX) else { return name };
    [":iqn.", ":eui.", ":naa."].iter().filter_map(|start| rest.find(start)).min().map_or(name, |at| &rest[at..])
}

impl StorageClass {
    pub fn is_default(&self) -> bool {
        DEFAULT_MARKS.iter().any(|mark| self.metadata.annotations.text(mark) == "true")
    }

    pub fn waits_for_a_pod(&self) -> bool {
        self.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
    }

    pub fn allows(&self, node: &Node) -> bool {
        let mut terms = self.allowed_topologies.iter().map(|term| &term.match_label_expressions);
        self.allowed_topologies.is_empty()
            || terms.any(|all| {
                all.iter().all(|own| node.metadata.labels.get(&own.key).is_some_and(|value| own.values.contains(value)))
            })
    }
}

impl PersistentVolumeClaim {
    pub fn class(&self) -> &str {
        self.metadata.annotations.get(OLD_CLASS).or(self.spec.storage_class_name.as_ref()).map_or("", Str::as_str)
    }

    /// Unlike one that names the empty class, it takes the default.
    pub fn names_no_class(&self) -> bool {
        self.spec.storage_class_name.is_none() && !self.metadata.annotations.contains_key(OLD_CLASS)
    }

    pub fn size(&self) -> Quantity {
        self.spec.resources.requests.get("storage").copied().unwrap_or_default()
    }

    pub fn is_bound(&self) -> bool {
        !self.spec.volume_name.is_empty() && self.metadata.annotations.contains_key(BIND_COMPLETED)
    }

    /// The claim in its namespace that it starts as a copy of.
    pub fn clone_source(&self) -> Option<&str> {
        let source = self.spec.data_source.as_ref()?;
        (source.kind == "PersistentVolumeClaim" && source.api_group.as_deref().unwrap_or_default().is_empty())
            .then_some(&source.name)
    }

    pub fn is_owned_by(&self, pod: &Pod) -> bool {
        self.metadata.controller().is_some_and(|owner| owner.uid == pod.metadata.uid)
    }

    /// One that is promised to it, or else the smallest of the free ones with the fewest access modes.
    pub fn best_fit<'a>(&self, volumes: impl Iterator<Item = &'a PersistentVolume>) -> Option<&'a PersistentVolume> {
        let selector = self.spec.selector.as_deref().map(Selector::from_api).transpose().ok()?;
        let is_selected =
            |volume: &PersistentVolume| selector.as_ref().is_none_or(|own| own.matches(&volume.metadata.labels));
        let fitting = volumes.filter(|volume| match &volume.spec.claim_ref {
            Some(_) => volume.is_promised_to(self) && volume.has_room_for(self).is_ok(),
            None => volume.status.phase == "Available" && is_selected(volume) && volume.can_serve(self).is_ok(),
        });
        fitting.min_by_key(|own| (own.spec.claim_ref.is_none(), own.spec.access_modes.len(), own.spec.size()))
    }
}

impl PersistentVolume {
    pub fn class(&self) -> &str {
        self.metadata.annotations.get(OLD_CLASS).unwrap_or(&self.spec.storage_class_name)
    }

    pub fn is_promised_to(&self, claim: &PersistentVolumeClaim) -> bool {
        self.spec.claim_ref.as_ref().is_some_and(|to| {
            (&to.namespace, &to.name) == (&claim.metadata.namespace, &claim.metadata.name)
                && (to.uid.is_empty() || to.uid == claim.metadata.uid)
        })
    }

    pub fn promised_to(&self, claim: &PersistentVolumeClaim) -> Self {
        let mut promised = self.clone();
        if self.spec.claim_ref.is_none() {
            promised.metadata.annotations.insert(BOUND_BY_CONTROLLER, "yes");
        }
        promised.spec.claim_ref = Some(ObjectReference::to(PersistentVolumeClaim::resource(), &claim.metadata).into());
        promised
    }

    /// What must hold even if an administrator has paired the two.
    fn has_room_for(&self, claim: &PersistentVolumeClaim) -> Result<(), &'static str> {
        let (spec, wanted) = (&self.spec, &claim.spec);
        if self.metadata.is_deleting() {
            Err("it is being deleted")
        } else if spec.size() < claim.size() {
            Err("it is too small")
        } else if spec.is_block() != (wanted.volume_mode.as_deref() == Some("Block")) {
            Err("its volumeMode differs")
        } else if !wanted.access_modes.iter().all(|mode| spec.access_modes.contains(mode)) {
            Err("it lacks an access mode")
        } else {
            Ok(())
        }
    }

    pub fn can_serve(&self, claim: &PersistentVolumeClaim) -> Result<(), &'static str> {
        let [own, wanted] = [&self.spec.volume_attributes_class_name, &claim.spec.volume_attributes_class_name]
            .map(|name| name.as_deref().unwrap_or_default());
        if self.class() != claim.class() {
            return Err("its storageClassName differs");
        }
        self.has_room_for(claim).and(if own == wanted { Ok(()) } else { Err("its volumeAttributesClassName differs") })
    }

    pub fn allows(&self, node: &Node) -> bool {
        NodeRule::of_selector(self.spec.node_affinity.as_ref().and_then(|own| own.required.as_deref())).allows(node)
    }
}

impl PersistentVolumeSpec {
    /// For a pod's own NFS, iSCSI or Fibre Channel volume.
    pub fn of_inline(volume: &Volume, namespace: &str) -> Option<Self> {
        let (given, mut spec) = (&volume.volume_source, Self::default());
        let source = &mut spec.persistent_volume_source;
        (source.nfs, source.fc) = (given.nfs.clone(), given.fc.clone());
        source.iscsi = given.iscsi.as_deref().cloned().map(|own| {
            Box::new(ISCSIPersistentVolumeSource {
                secret_ref: own
                    .secret_ref
                    .map(|secret| SecretReference { name: secret.name, namespace: namespace.into() }.into()),
                target_portal: own.target_portal,
                iqn: own.iqn,
                lun: own.lun,
                iscsi_interface: own.iscsi_interface,
                fs_type: own.fs_type,
                read_only: own.read_only,
                portals: own.portals,
                chap_auth_discovery: own.chap_auth_discovery,
                chap_auth_session: own.chap_auth_session,
                initiator_name: own.initiator_name,
            })
        });
        (given.nfs.is_some() || given.fc.is_some() || given.iscsi.is_some()).then_some(spec)
    }

    pub fn size(&self) -> Quantity {
        self.capacity.get("storage").copied().unwrap_or_default()
    }

    pub fn is_block(&self) -> bool {
        self.volume_mode.as_deref() == Some("Block")
    }

    pub fn has_mode(&self, mode: &str) -> bool {
        self.access_modes.iter().any(|own| own == mode)
    }

    pub fn is_read_only(&self) -> bool {
        let source = &self.persistent_volume_source;
        let is_scsi = source.iscsi.is_some() || source.fc.is_some();
        (is_scsi && self.access_modes == ["ReadOnlyMany"])
            || source.iscsi.as_ref().is_some_and(|own| own.read_only)
            || source.fc.as_ref().is_some_and(|own| own.read_only)
            || source.nfs.as_ref().is_some_and(|own| own.read_only)
            || source.csi.as_ref().is_some_and(|own| own.read_only)
    }

    /// Whatever its access modes say, an ordinary file system that is being written cannot be on two machines.
    pub fn may_be_on_several_nodes(&self) -> bool {
        match self.persistent_volume_source.csi {
            Some(_) => self.has_mode("ReadWriteMany") || self.has_mode("ReadOnlyMany"),
            None => self.is_read_only() || (self.is_block() && self.has_mode("ReadWriteMany")),
        }
    }

    /// The name in a node's status, as Kubernetes spells it, of a kind of volume that can be attached.
    pub fn disk_name(&self) -> Option<Str> {
        let source = &self.persistent_volume_source;
        let iscsi =
            source.iscsi.as_ref().map(|own| format_str!("{ISCSI_PREFIX}{}:{}:{}", own.target_portal, own.iqn, own.lun));
        let fc = source.fc.as_ref().map(|own| match own.lun.filter(|_| !own.target_wwns.is_empty()) {
            Some(lun) => format_str!("kubernetes.io/fc/[{}]:{lun}", own.target_wwns.join(" ")),
            None => format_str!("kubernetes.io/fc/[{}]", own.wwids.join(" ")),
        });
        source.csi.as_ref().map(|own| csi_disk_name(&own.driver, &own.volume_handle)).or(iscsi).or(fc)
    }

    /// `driver` describes its CSI driver, if there is such an object.
    pub fn needs_attaching(&self, driver: Option<&CSIDriver>) -> bool {
        match &self.persistent_volume_source.csi {
            Some(csi) => csi.driver != LOCAL_DRIVER && driver.is_none_or(|own| own.spec.attach_required != Some(false)),
            None => self.disk_name().is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml::parse;

    #[test]
    fn a_disk_is_the_same_through_any_portal_and_shared_only_where_that_is_safe() {
        let spec = |text: &str| parse::<PersistentVolumeSpec>(&format!("{{{text}}}")).unwrap();
        let name = |portal: &str, lun: u8| {
            spec(&format!("iscsi: {{targetPortal: '{portal}', iqn: 'iqn.2000-01.a:b', lun: {lun}}}"))
                .disk_name()
                .unwrap()
        };
        assert_eq!(disk_identity(&name("a:3260", 1)), disk_identity(&name("[::1]", 1)));
        assert_ne!(disk_identity(&name("a", 1)), disk_identity(&name("a", 2)));
        for (text, is_shared) in [
            ("fc: {}, accessModes: [ReadWriteMany]", false),
            ("fc: {}, accessModes: [ReadWriteOnce, ReadOnlyMany]", false),
            ("fc: {}, accessModes: [ReadOnlyMany]", true),
            ("fc: {}, accessModes: [ReadWriteMany], volumeMode: Block", true),
            ("iscsi: {readOnly: true}", true),
            ("csi: {readOnly: true}, accessModes: [ReadWriteOnce]", false),
            ("csi: {}, accessModes: [ReadWriteMany]", true),
        ] {
            assert_eq!(spec(text).may_be_on_several_nodes(), is_shared, "{text}");
        }
    }
}
