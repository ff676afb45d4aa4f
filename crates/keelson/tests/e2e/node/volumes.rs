//! Volumes.

use std::fs;

use super::*;

#[test]
fn content_from_the_api_is_awaited_read_only_and_kept_current() {
    in_host(|| {
        let node = Node::start();
        let volumes = "securityContext: {runAsUser: 1000, fsGroup: 2000}, volumes: [
            {name: map, configMap: {name: map}}, {name: secret, secret: {secretName: secret, defaultMode: 256}},
            {name: own, downwardAPI: {items: [{path: app, fieldRef: {fieldPath: \"metadata.labels['app']\"}}]}},
            {name: memory, emptyDir: {medium: Memory, sizeLimit: 1Mi}}, {name: disk, emptyDir: {}}]";
        let mounts = "volumeMounts: [{name: map, mountPath: /map}, {name: secret, mountPath: /secret},
            {name: own, mountPath: /own}, {name: map, mountPath: /etc/fixed, subPath: k},
            {name: memory, mountPath: /memory}, {name: disk, mountPath: /disk}]";
        let script = "touch /map/new /disk/new 2>&1; stat -Lc '%a %g' /secret/k /disk/new; stat -fc %T /secret
            dd if=/dev/zero of=/memory/big bs=2M count=1 2>/dev/null; stat -c %s /memory/big
            while sleep 0.1; do echo $(cat /map/k) $(cat /secret/k) $(cat /own/app) $(cat /etc/fixed); done";
        node.create("p", &[container("app", script, mounts)], volumes);
        assert!(node.event("p", "FailedMount").contains("not found"));

        node.kubectl(&["create", "configmap", "map", "--from-literal=k=one"]);
        node.kubectl(&["create", "secret", "generic", "secret", "--from-literal=k=hush"]);
        node.wait_for_log("p", "one hush p one");
        let log = node.logs("p", "");
        assert!(
            log.starts_with("touch: /map/new: Read-only file system\n440 2000\n644 2000\ntmpfs\n1048576\n"),
            "{log}"
        );

        node.kubectl(&["patch", "configmap", "map", "--patch", r#"{"data": {"k": "two"}}"#]);
        node.kubectl(&["patch", "secret", "secret", "--patch", r#"{"stringData": {"k": "quiet"}}"#]);
        node.kubectl(&["label", "pod", "p", "app=q", "--overwrite"]);
        node.wait_for_log("p", "two quiet q one");
    });
}

#[test]
fn a_sub_path_stays_inside_its_volume() {
    in_host(|| {
        let (node, outside) = (Node::start(), tempfile::tempdir().unwrap());
        let script =
            format!("mkdir /v/real; echo inside >/v/real/f; ln -s real /v/in; ln -s {:?} /v/out", outside.path());
        let init = container("init", &script, "volumeMounts: [{name: v, mountPath: /v}]");
        let spec = format!("initContainers: [{init}], volumes: [{{name: v, emptyDir: {{}}}}]");
        let reader = |part: &str| {
            let mount = "volumeMounts: [{name: v, mountPath: /v, subPathExpr: $(PART)}]";
            container("app", "cat /v/f", &format!("env: [{{name: PART, value: {part}}}], {mount}"))
        };
        assert_eq!(node.output("in", reader("in"), &spec), "inside\n");
        node.create("out", &[reader("out/new")], &spec);
        assert!(node.event("out", "Failed").contains("leads outside the volume"));
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    });
}

#[test]
fn removing_a_pod_deletes_nothing_through_its_mounts() {
    in_host(|| {
        let (node, kept) = (Node::start(), tempfile::tempdir().unwrap());
        let at = kept.path().display();
        shell(&format!("cd {at}; mkdir -p part/inner; mount -t tmpfs none part/inner; touch data part/inner/data"));
        let mounts = "securityContext: {privileged: true}, volumeMounts: [{name: host, mountPath: /host},
            {name: host, mountPath: /part, subPath: part}, {name: v, mountPath: /v, mountPropagation: Bidirectional}]";
        let script = format!("mkdir /v/m; mount --bind /host /v/m; echo mounted; {IDLE}");
        let volumes = format!("volumes: [{{name: v, emptyDir: {{}}}}, {{name: host, hostPath: {{path: '{at}'}}}}]");
        node.create("p", &[container("app", &script, mounts)], &volumes);
        node.wait_for_log("p", "mounted");
        shell("test -e /var/lib/kubelet/pods/*/volumes/*/v/m/data");

        node.kubectl(&["delete", "pod", "p"]);
        assert_eq!(shell("ls /var/lib/kubelet/pods; grep /var/lib/kubelet /proc/mounts; true"), "");
        shell(&format!("cd {at}; test -e data && test -e part/inner/data && umount part/inner"));
    });
}

#[test]
fn later_mounts_of_the_host_reach_only_those_who_ask() {
    with_node(&[], |node| {
        let mounts = "volumeMounts: [{name: v, mountPath: /private}, {name: v, mountPath: /follows, mountPropagation: HostToContainer}]";
        shell(
            "mkdir -p /run/shared/later /run/closed; mount -t tmpfs none /run/closed; mount --make-private /run/closed",
        );
        node.run("p", &idle(mounts), "volumes: [{name: v, hostPath: {path: /run/shared}}]");
        shell("mount -t tmpfs none /run/shared/later; touch /run/shared/later/new");
        assert_eq!(node.exec("p", "find /private /follows -name new"), "/follows/later/new\n");
        node.create("closed", &idle(mounts), "volumes: [{name: v, hostPath: {path: /run/closed}}]");
        assert!(node.event("closed", "Failed").contains("not a shared mount"));
    });
}

#[test]
fn read_only_reaches_inner_mounts_where_the_runtime_can() {
    with_node(&[], |node| {
        shell("mkdir -p /run/shared/inner; mount -t tmpfs none /run/shared/inner");
        let (volumes, can) = ("volumes: [{name: v, hostPath: {path: /run/shared}}]", node.1.is_none());
        let mounted = |mode: &str| {
            idle(&format!("volumeMounts: [{{name: v, mountPath: /v, readOnly: true, recursiveReadOnly: {mode}}}]"))
        };
        let pod = node.run("p", &mounted("IfPossible"), volumes);
        assert_eq!(app(&pod)["volumeMounts"][0]["recursiveReadOnly"], if can { "Enabled" } else { "Disabled" });
        assert_eq!(node.exec("p", "touch /v/inner/new 2>&1; true").contains("Read-only"), can);
        if !can {
            node.create("strict", &mounted("Enabled"), volumes);
            assert!(node.held_up("strict", "CreateContainerError").contains("recursive read-only"));
        }
    });
}
