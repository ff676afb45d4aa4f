//! CSI drivers.

use super::driver::{ATTACHMENTS, Driver, NAME};
use super::*;

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} in {text}");
}

#[test]
fn a_volume_is_provisioned_attached_published_and_expanded_as_sidecars_expect() {
    with_fleet(2, &[], |fleet| {
        let driver =
            Driver::start(fleet, "podInfoOnMount: true, storageCapacity: true, tokenRequests: [{audience: vault}]");
        let listed = &fleet.api.get("/apis/storage.k8s.io/v1/csinodes/node-2")["spec"]["drivers"][0];
        assert_eq!(
            *listed,
            json!({"name": NAME, "nodeID": "id-2", "topologyKeys": ["folders.test/rack"], "allocatable": {"count": 2}})
        );
        fleet.api.create(
            CLASSES,
            object(
                "made",
                &format!("provisioner: {NAME}, volumeBindingMode: WaitForFirstConsumer, allowVolumeExpansion: true"),
            ),
        );
        fleet.api.create("/api/v1/namespaces/kube-system/secrets", object("key", "stringData: {key: hush}"));
        fleet.claim("data", "1Gi", "storageClassName: made, dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: monday}");
        fleet.schedule("app", using("data", "", "securityContext: {fsGroup: 77}"));
        fleet.wait_for_event("did not have enough free storage");
        let room = "storageClassName: made, capacity: 5Gi, nodeTopology: {matchLabels: {folders.test/rack: r2}}";
        fleet.api.create("/apis/storage.k8s.io/v1/namespaces/kube-system/csistoragecapacities", object("room", room));

        // What an external provisioner does.
        let (path, mark) = (format!("{CLAIMS}/data"), "volume.kubernetes.io/storage-provisioner");
        let claim = wait_for("the claim to be marked", || {
            Some(fleet.api.get(&path)).filter(|own| own["metadata"]["annotations"][mark] == NAME)
        });
        assert_eq!(
            [
                &claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"],
                &claim["spec"]["dataSourceRef"]["name"]
            ],
            ["node-2", "monday"]
        );
        let source = format!(
            "driver: {NAME}, volumeHandle: made, fsType: ext4, volumeAttributes: {{tier: gold}}, nodeStageSecretRef: {{namespace: kube-system, name: key}}"
        );
        let promise = format!("claimRef: {{namespace: default, name: data, uid: {}}}", claim["metadata"]["uid"]);
        fleet.volume("made", &format!("storageClassName: made, mountOptions: [noatime], persistentVolumeReclaimPolicy: Delete, csi: {{{source}}}, {promise}"));
        wait_until("the pod", || fleet.is_ready("app"));
        assert_eq!(fleet.exec("app", "echo hello >/data/word; stat -c %g /data/word"), "77\n");
        assert_eq!(std::fs::read_to_string(driver.root.join("made/word")).unwrap(), "hello\n");
        assert_has(
            &driver.call("NodeStage"),
            &[r#"{"at": "node-2"} {"key": "hush"}"#, r#"fs_type: "ext4", flags: ["noatime"]"#, "value: 1 "],
        );
        assert_has(
            &driver.call("NodePublish"),
            &[r#""tier": "gold""#, r#"/pod.name": "app""#, r#"/ephemeral": "false""#, r#"{\"vault\":{"#],
        );
        assert_eq!(
            fleet.api.get("/api/v1/nodes/node-2")["status"]["volumesInUse"],
            json!(["kubernetes.io/csi/folders.test^made"])
        );

        // What an external resizer does.
        fleet.grow("data", "2Gi");
        patch(&fleet.api, &format!("{VOLUMES}/made"), json!({"spec": {"capacity": {"storage": "2Gi"}}}));
        patch(
            &fleet.api,
            &format!("{path}/status"),
            json!({"status": {"allocatedResourceStatuses": {"storage": "NodeResizePending"}}}),
        );
        fleet.wait_for_size("data", "2Gi");
        assert_has(&driver.call("NodeExpand"), &["2147483648"]);

        let there = "nodeSelector: {kubernetes.io/hostname: node-2}";
        for (name, mode, container) in [("raw", "Block", AS_DEVICE), ("third", "Filesystem", "")] {
            fleet.volume(name, &format!("volumeMode: {mode}, csi: {{driver: {NAME}, volumeHandle: {name}}}"));
            fleet.claim(name, "1Gi", &format!("storageClassName: fixed, volumeMode: {mode}"));
            fleet.schedule(name, using(name, container, there));
            wait_until("the raw volume", || fleet.is_ready("raw"));
        }
        assert_eq!(fleet.exec("raw", "head -c 3 /dev/disk | wc -c"), "3\n");
        fleet.wait_for_event("exceed max volume count");
        fleet.remove(&format!("{PODS}/app"));
        wait_until("the third volume", || fleet.is_ready("third"));

        fleet.kubectl(&["delete", "pods,pvc", "--all"]);
        fleet.wait_until_nothing_is_held();
        wait_until("the attachments to go", || names(&fleet.api.get(ATTACHMENTS)).is_empty());
        assert_eq!(fleet.api.get(&format!("{VOLUMES}/made"))["status"]["phase"], "Released");
        assert_eq!(*driver.violations.lock().unwrap(), [""; 0]);
    });
}

#[test]
fn an_expansion_that_is_out_of_range_is_asked_for_once() {
    with_fleet(1, &[], |fleet| {
        // Republishing shows each time that the node looks at the volume.
        let driver = Driver::start(fleet, "attachRequired: false, requiresRepublish: true");
        let count = |word| driver.calls.lock().unwrap().iter().filter(|call| call.starts_with(word)).count();
        let resize = |size| {
            patch(&fleet.api, &format!("{VOLUMES}/plain"), json!({"spec": {"capacity": {"storage": size}}}));
        };
        fleet.volume("plain", &format!("csi: {{driver: {NAME}, volumeHandle: plain}}"));
        fleet.claim("plain", "1Gi", "storageClassName: fixed");
        fleet.place("plain", using("plain", "", ""));
        resize("5Gi");
        let pending = json!({"status": {"allocatedResourceStatuses": {"storage": "NodeResizePending"}}});
        patch(&fleet.api, &format!("{CLAIMS}/plain/status"), pending);
        fleet.wait_for_event("no volume is that large");
        let looks = count("NodePublish");
        wait_until("two more looks", || count("NodePublish") >= looks + 2);
        resize("2Gi");
        fleet.wait_for_size("plain", "2Gi");
        assert_eq!(count("Refused"), 1);
    });
}

#[test]
fn a_driver_may_skip_attaching_and_serve_inline_volumes_and_may_leave() {
    with_fleet(1, &[], |fleet| {
        fleet.api.create("/api/v1/namespaces/default/secrets", object("key", "stringData: {key: hush}"));
        let inline =
            format!("csi: {{driver: {NAME}, volumeAttributes: {{size: small}}, nodePublishSecretRef: {{name: key}}}}");
        fleet.schedule("inline", with_volume(&inline, "", "securityContext: {fsGroup: 77}"));
        fleet.wait_for_event("lifecycle mode Ephemeral");
        let driver = Driver::start(
            fleet,
            "attachRequired: false, fsGroupPolicy: None, volumeLifecycleModes: [Ephemeral, Persistent]",
        );
        wait_until("the pod", || fleet.is_ready("inline"));
        assert_eq!(fleet.exec("inline", "stat -c %g /data"), "0\n");
        assert_has(
            &driver.calls.lock().unwrap()[0],
            &["NodePublishVolume csi-", r#"{"key": "hush"} {"size": "small"}"#],
        );

        fleet.volume("plain", &format!("csi: {{driver: {NAME}, volumeHandle: plain}}"));
        fleet.claim("plain", "1Gi", "storageClassName: fixed");
        fleet.place("plain", using("plain", "", ""));
        assert_eq!(names(&fleet.api.get(ATTACHMENTS)), [""; 0]);
        fleet.kubectl(&["delete", "pods", "--all"]);
        fleet.wait_until_nothing_is_held();
        std::fs::remove_file(Driver::socket(&fleet.machines[0])).unwrap();
        wait_until("the driver to be forgotten", || {
            fleet.api.get("/apis/storage.k8s.io/v1/csinodes/node-1")["spec"]["drivers"][0].is_null()
        });
    });
}
