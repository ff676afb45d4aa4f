use std::sync::Arc;

use keelson_api::Object;
use keelson_api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use keelson_api::storage::v1::{StorageClass, VolumeAttachment};
use keelson_api::volumes::attachment_name;

use super::attachment::{self, Need, Told};
use super::{binding, local};
use crate::plan::Plan;
use crate::testing::{describe, object, pod};

fn claim(metadata: &str, spec: &str) -> Arc<PersistentVolumeClaim> {
    object(
        "c",
        metadata,
        &format!("spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 2Gi}}}}, {spec}}}"),
    )
}

fn volume(name: &str, metadata: &str, size: u8, spec: &str, phase: &str) -> Arc<PersistentVolume> {
    let modes = if spec.contains("accessModes") { "" } else { "accessModes: [ReadWriteOnce], " };
    object(
        name,
        metadata,
        &format!("spec: {{capacity: {{storage: {size}Gi}}, {modes}{spec}}}, status: {{phase: {phase}}}"),
    )
}

fn phase(written: &dyn Object) -> String {
    let of_volume = written.downcast_ref::<PersistentVolume>().map(|own| own.status.phase.to_string());
    of_volume
        .or(written.downcast_ref::<PersistentVolumeClaim>().map(|own| own.status.phase.to_string()))
        .unwrap_or_default()
}

#[test]
fn a_claim_takes_the_volume_that_suits_it_best() {
    let free = |name, size, spec| volume(name, "", size, spec, "Available");
    let volumes = [
        free("small", 1, ""),
        free("large", 9, ""),
        free("fitting", 3, ""),
        free("versatile", 2, "accessModes: [ReadWriteOnce, ReadWriteMany]"),
        free("raw", 2, "volumeMode: Block"),
        free("fast", 5, "storageClassName: fast"),
        free("late", 5, "storageClassName: late"),
        free("taken", 2, "claimRef: {name: other}"),
        volume("labelled", "labels: {a: b}", 8, "", "Available"),
    ];
    let classes = [
        object::<StorageClass>("late", "", "provisioner: a.test/b, volumeBindingMode: WaitForFirstConsumer"),
        object("made", "", "provisioner: a.test/b"),
    ];
    for (spec, expected) in [
        ("", "update fitting Available"),
        ("volumeMode: Block", "update raw Available"),
        ("storageClassName: fast", "update fast Available"),
        ("selector: {matchLabels: {a: b}}", "update labelled Available"),
        ("volumeName: large", "update large Available"),
        ("volumeName: small", "warn c VolumeMismatch"),
        ("volumeName: taken", "warn c FailedBinding"),
        ("volumeName: absent", ""),
        ("storageClassName: late", "tell c WaitForFirstConsumer"),
        ("storageClassName: made", "update c"),
        ("storageClassName: absent", "warn c ProvisioningFailed"),
    ] {
        assert_eq!(
            describe(&Plan::at_once(binding::plan_claim(&claim("", spec), &volumes, &classes)), phase),
            expected,
            "{spec}"
        );
    }
    let promised = [free("fitting", 3, ""), free("promised", 9, "claimRef: {name: c}, storageClassName: other")];
    assert_eq!(
        describe(&Plan::at_once(binding::plan_claim(&claim("", ""), &promised, &[])), phase),
        "update promised Available"
    );
    let bound = claim("annotations: {pv.kubernetes.io/bind-completed: 'yes'}", "volumeName: absent");
    assert_eq!(describe(&Plan::at_once(binding::plan_claim(&bound, &[], &[])), phase), "status c Lost");
}

#[test]
fn a_volume_is_released_only_once_its_claim_is_certainly_gone() {
    let made = "annotations: {pv.kubernetes.io/provisioned-by: a}";
    for (metadata, policy, before, claim, expected) in [
        ("", "Retain", "Bound", None, "confirm c; status v Released"),
        ("", "Retain", "Released", None, ""),
        ("", "Retain", "Bound", Some("volumeName: v"), ""),
        ("", "Retain", "Bound", Some("volumeName: other"), "update v Bound"),
        (made, "Delete", "Bound", Some("volumeName: other"), "status v Released"),
        (made, "Delete", "Released", None, ""),
        ("", "Delete", "Released", None, "status v Failed"),
        ("", "Recycle", "Released", None, "status v Failed"),
    ] {
        let volume = volume(
            "v",
            metadata,
            1,
            &format!("claimRef: {{name: c, uid: c}}, persistentVolumeReclaimPolicy: {policy}"),
            before,
        );
        let claim = claim.map(|spec| self::claim("", spec));
        assert_eq!(describe(&binding::plan_volume(&volume, claim.as_deref()), phase), expected, "{policy} {before}");
    }
}

#[test]
fn a_local_volume_follows_its_class_and_is_refused_with_a_cause() {
    let nodes = [object::<Node>("a", "", "status: {nodeInfo: {kubeletVersion: v1+keelson}}")];
    let make = |class: &str, spec: &str| {
        let claim = claim("annotations: {volume.kubernetes.io/selected-node: a}", spec);
        local::new_volume(&claim, &object("class", "", class), None, &nodes)
            .map(|own| own.spec.persistent_volume_reclaim_policy)
    };
    // The API makes Retain of a policy that is empty.
    assert_eq!([make("", ""), make("reclaimPolicy: ''", "")], [Ok("Delete".into()), Ok("".into())]);
    for (class, spec, cause) in [
        ("parameters: {fsType: fat}", "", "ext4 or xfs"),
        ("parameters: {speed: high}", "", "\"speed\""),
        ("allowedTopologies: [{matchLabelExpressions: [{key: a, values: [b]}]}]", "", "No node"),
        ("", "dataSource: {kind: VolumeSnapshot, name: s}", "dataSource"),
    ] {
        assert!(make(class, spec).unwrap_err().contains(cause), "{cause}");
    }
}

const SCSI: &str = "kubernetes.io/fc/[w]";
const CSI: &str = "kubernetes.io/csi/d^h";

/// Nodes are written as their name and what they say of the disk. `wanted` names nodes, with `*` for a pod that shares.
fn attach(disk: &str, wanted: &str, nodes: [&str; 2], attachments: &[(&str, bool)]) -> String {
    let need = |word: &str| {
        let pod = pod(&format!("p node={}", word.trim_end_matches('*')));
        Need { pod, disk: disk.into(), label: "v".into(), is_shareable: word.ends_with('*') }
    };
    let node = |line: &str| {
        let list = |word: &str, entry: String| if line.contains(word) { entry } else { String::new() };
        let (attached, used) = (list("attached", format!("{{name: '{disk}'}}")), list("used", format!("'{disk}'")));
        let taint = list("fenced", "{key: node.kubernetes.io/out-of-service}".into());
        let status =
            format!("nodeInfo: {{kubeletVersion: v+keelson}}, volumesAttached: [{attached}], volumesInUse: [{used}]");
        object::<Node>(&line[..1], "", &format!("spec: {{taints: [{taint}]}}, status: {{{status}}}"))
    };
    let attachment = |(node, is_done): &(&str, bool)| {
        let rest =
            format!("spec: {{nodeName: {node}, source: {{persistentVolumeName: v}}}}, status: {{attached: {is_done}}}");
        object::<VolumeAttachment>(&attachment_name(disk, node).unwrap(), "", &rest)
    };
    let (needs, attachments): (Vec<_>, Vec<_>) =
        (wanted.split_whitespace().map(need).collect(), attachments.iter().map(attachment).collect());
    let text = describe(&attachment::plan(&needs, &nodes.map(node), &attachments, &mut Told::new()), |written| {
        let count = written.downcast_ref::<Node>().map(|node| node.status.volumes_attached.len().to_string());
        count.unwrap_or_else(|| written.downcast_ref::<VolumeAttachment>().unwrap().spec.node_name.to_string())
    });
    ["a", "b"].iter().fold(text, |text, node| text.replace(&*attachment_name(CSI, node).unwrap(), node))
}

#[test]
fn a_disk_moves_only_after_its_node_has_let_go_or_is_out_of_service() {
    let refused = "warn p FailedAttachVolume";
    for (wanted, nodes, expected) in [
        ("a b", ["a", "b"], &*format!("{refused}, status a 1")),
        ("b", ["a attached used", "b"], refused),
        ("b", ["a used", "b"], refused),
        ("b", ["a attached", "b"], &format!("{refused}, status a 0")),
        ("b", ["a attached used fenced", "b"], &format!("{refused}, status a 0")),
        ("b", ["a used fenced", "b"], "status b 1"),
        ("a* b*", ["a attached used", "b"], "status b 1"),
        ("a b*", ["a attached used", "b"], refused),
        ("b*", ["a attached used", "b"], refused),
    ] {
        assert_eq!(attach(SCSI, wanted, nodes, &[]), expected, "{wanted} {nodes:?}");
    }
    for (wanted, nodes, attachments, expected) in [
        ("a a", ["a", "b"], &[][..], "create a"),
        ("a", ["a", "b"], &[("a", false)], ""),
        ("a", ["a", "b"], &[("a", true)], "status a 1"),
        ("", ["a attached used", "b"], &[("a", true)], ""),
        ("", ["a attached", "b"], &[("a", true)], "status a 0"),
        ("b", ["a", "b"], &[("a", true)], &*format!("{refused}, delete a")),
    ] {
        assert_eq!(attach(CSI, wanted, nodes, attachments), expected, "{wanted} {nodes:?}");
    }
}
