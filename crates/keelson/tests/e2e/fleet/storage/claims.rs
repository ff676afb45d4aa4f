//! Volumes that an administrator provides, and where their pods go.

use super::*;

fn on_node(number: u8) -> String {
    let term =
        format!("{{matchExpressions: [{{key: kubernetes.io/hostname, operator: In, values: [node-{number}]}}]}}");
    format!("nodeAffinity: {{required: {{nodeSelectorTerms: [{term}]}}}}")
}

#[test]
fn a_pod_goes_where_its_claims_can_be_met() {
    with_fleet(2, &[], |fleet| {
        fleet.api.create(
            CLASSES,
            object("late", "provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer"),
        );
        for (number, size) in [(1, "1Gi"), (2, "5Gi")] {
            fleet.machine(number).host.shell(&format!("mkdir /var/lib/disk; echo {number} >/var/lib/disk/word"));
            let more = format!(
                "storageClassName: late, local: {{path: /var/lib/disk}}, capacity: {{storage: {size}}}, {}",
                on_node(number)
            );
            fleet.volume(&format!("disk-{number}"), &more);
        }
        for (claim, size, node) in [("large", "2Gi", "2"), ("small", "1Gi", "1")] {
            fleet.claim(claim, size, "storageClassName: late");
            fleet.wait_for_event("WaitForFirstConsumer");
            assert_eq!(fleet.place(claim, using(claim, "", "")), format!("node-{node}"));
            assert_eq!(fleet.exec(claim, "cat /data/word").trim(), node);
        }
        fleet.claim("third", "1Gi", "storageClassName: late");
        fleet.schedule("third", using("third", "", ""));
        fleet.wait_for_event("didn't find available persistent volumes to bind");
        fleet.schedule("astray", using("large", "", "nodeSelector: {kubernetes.io/hostname: node-1}"));
        fleet.wait_for_event("didn't match PersistentVolume's node affinity");
        fleet.create("forced", 1, using("large", "", ""));
        fleet.wait_for_event("node affinity excludes this node");

        let alone = "accessModes: [ReadWriteOncePod], storageClassName: fixed";
        fleet.schedule("first", with_volume("persistentVolumeClaim: {claimName: alone, readOnly: true}", "", ""));
        fleet.wait_for_event("not found");
        fleet.claim("alone", "1Gi", alone);
        fleet.wait_for_event("unbound immediate PersistentVolumeClaims");
        fleet.volume("shared", &format!("{alone}, hostPath: {{path: /var/lib/shared}}"));
        wait_until("the first pod", || fleet.is_ready("first"));
        assert!(fleet.exec("first", "touch /data/a 2>&1").contains("Read-only"));
        fleet.schedule("second", using("alone", "", ""));
        fleet.wait_for_event("ReadWriteOncePod access mode already in-use");
        fleet.remove(&format!("{PODS}/first"));
        wait_until("the second pod", || fleet.is_ready("second"));

        fleet.kubectl(&["delete", "pods,pvc", "--all"]);
        wait_until("the volumes to be released", || fleet.kubectl(&["get", "pv"]).matches("Released").count() == 3);
        fleet.wait_until_nothing_is_held();
        assert_eq!(fleet.machines[1].host.shell("cat /var/lib/disk/word"), "2\n");
    });
}

#[test]
fn the_storage_kinds_take_every_verb() {
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        let (group, attachment) =
            ("/apis/storage.k8s.io/v1", "spec: {attacher: a.test, nodeName: a, source: {persistentVolumeName: v}}");
        for (collection, rest, status) in [
            (format!("{group}/csidrivers"), "spec: {volumeLifecycleModes: [Ephemeral]}", "null"),
            (format!("{group}/csinodes"), "spec: {drivers: []}", "null"),
            (format!("{group}/namespaces/default/csistoragecapacities"), "storageClassName: a", "null"),
            (format!("{group}/volumeattachments"), attachment, "{attached: true}"),
            (CLASSES.into(), "provisioner: a.test/b", "null"),
            (
                VOLUMES.into(),
                "spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: a.test, volumeHandle: h}}",
                "{reason: Tested}",
            ),
            (
                CLAIMS.into(),
                "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}",
                "{conditions: [{type: Tested, status: 'True', lastProbeTime: null, lastTransitionTime: null}]}",
            ),
        ] {
            exercise(&cluster.api, &collection, object("one", rest), yaml(&format!("[{status}]"))[0].clone());
        }
        assert_eq!(names(&cluster.api.get(CLASSES)), [""; 0], "a cluster without nodes has no built-in class");
    });
}
