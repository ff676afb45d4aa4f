use keelson_api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use keelson_api::storage::v1::StorageClass;

use super::*;

fn using(name: &str, claims: &[&str], more: &str) -> Input {
    let volumes: Vec<_> =
        claims.iter().map(|claim| format!("{{persistentVolumeClaim: {{claimName: {claim}}}}}")).collect();
    pod(name, &format!("volumes: [{}], {more}", volumes.join(", ")))
}

fn bound(name: &str, spec: &str) -> Input {
    let mark = "metadata: {annotations: {pv.kubernetes.io/bind-completed: 'yes'}}";
    related::<PersistentVolumeClaim>(name, &format!("{mark}, spec: {{volumeName: {name}, {spec}}}"))
}

#[test]
fn a_volume_that_is_chosen_for_one_claim_is_not_for_the_next() {
    let class = related::<StorageClass>(
        "late",
        "provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer",
    );
    let volume = |name: &str, node: &str| {
        let affinity = format!(
            "{{required: {{nodeSelectorTerms: [{{matchFields: [{{key: metadata.name, operator: In, values: [{node}]}}]}}]}}}}"
        );
        related::<PersistentVolume>(
            name,
            &format!("spec: {{storageClassName: late, nodeAffinity: {affinity}}}, status: {{phase: Available}}"),
        )
    };
    let mut world = vec![node("a", ""), node("b", ""), class, volume("v1", "a"), volume("v2", "b"), volume("v3", "b")];
    world.extend(
        ["c1", "c2", "c3", "c4"].map(|name| related::<PersistentVolumeClaim>(name, "spec: {storageClassName: late}")),
    );
    check([
        (world, ""),
        (vec![using("pair", &["c1", "c2"], "")], "pair on b"),
        (vec![using("sharer", &["c2"], "")], "sharer on b"),
        (vec![using("single", &["c3"], "")], "single on a"),
        (vec![using("last", &["c4"], "")], "last: 2 node(s) didn't find available persistent volumes to bind."),
        (vec![volume("v4", "a")], "last on a"),
    ]);
}

#[test]
fn a_volume_keeps_its_pods_in_its_zones_and_one_for_a_single_pod_can_be_preempted() {
    let in_zone = |zones: &str| format!("metadata: {{labels: {{topology.kubernetes.io/zone: {zones}}}}}");
    let nodes = [node("a", &in_zone("east")), node("b", &in_zone("west"))];
    let storage =
        [related::<PersistentVolume>("c", &in_zone("north__west")), bound("c", "accessModes: [ReadWriteOncePod]")];
    check([
        (nodes.into_iter().chain(storage).chain([using("first", &["c"], "")]).collect(), "first on b"),
        (vec![using("urgent", &["c"], "priority: 9")], "urgent preempts first on b"),
    ]);
}
