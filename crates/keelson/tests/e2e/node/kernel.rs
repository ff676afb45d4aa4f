//! What needs cgroup v2, AppArmor, huge pages and every capability. `make test-vm` provides them.

use super::*;

#[test]
#[ignore = "needs the virtual machine: make test-vm"]
fn limits_hold_on_cgroup_v2() {
    with_embedded(&["--pod-max-pids=50"], |node| {
        assert_eq!(node.api.get(NODE)["status"]["capacity"]["hugepages-2Mi"], "16Mi");
        let more = "resources: {limits: {cpu: 500m, memory: 48Mi, hugepages-2Mi: 4Mi}}, volumeMounts: [{name: v, mountPath: /huge}]";
        node.run("p", &idle(more), "volumes: [{name: v, emptyDir: {medium: HugePages}}]");
        let script = "cd /sys/fs/cgroup; echo $(cat cpu.max memory.max hugetlb.2MB.max /proc/1/oom_score_adj) $(stat -fc %t /huge)
            fallocate -l 4M /huge/a && echo within; fallocate -l 2M /huge/b 2>/dev/null || echo beyond
            mknod /tmp/kmsg c 1 11; (: >/tmp/kmsg) 2>/dev/null || echo guarded";
        assert_eq!(node.exec("p", script), "50000 100000 50331648 4194304 -997 958458f6\nwithin\nbeyond\nguarded\n");
        assert_eq!(shell("cat /sys/fs/cgroup/kubepods/pod*/pids.max"), "50\n");

        let hog = container(
            "app",
            "sleep 999 & dd if=/dev/zero of=/dev/null bs=100M count=1; wait",
            "resources: {limits: {memory: 32Mi}}",
        );
        node.create("hog", &[hog], "restartPolicy: Never");
        let ended = app(&node.wait_for_end("hog"))["state"]["terminated"].clone();
        assert_eq!((&ended["reason"], &ended["exitCode"]), (&json!("OOMKilled"), &json!(137)));
    });
}

#[test]
#[ignore = "needs the virtual machine: make test-vm"]
fn apparmor_confines_containers_and_their_commands() {
    with_embedded(&[], |node| {
        shell("mount -t securityfs none /sys/kernel/security
               echo 'profile no-scratch flags=(attach_disconnected) { file, signal, capability, deny /tmp/** w, }' | apparmor_parser -K");
        let script = "cat /proc/1/attr/current /proc/self/attr/current; touch /tmp/a 2>/dev/null && echo wrote; mount -t tmpfs none /root 2>/dev/null && echo mounted; true";
        for (name, profile, expected) in [
            ("usual", "null", "keelson-default (enforce)\nkeelson-default (enforce)\nwrote\n"),
            ("own", "{type: Localhost, localhostProfile: no-scratch}", "no-scratch (enforce)\nno-scratch (enforce)\n"),
            ("free", "{type: Unconfined}", "unconfined\nunconfined\nwrote\nmounted\n"),
        ] {
            node.run(
                name,
                &idle(&format!("securityContext: {{appArmorProfile: {profile}, capabilities: {{add: [SYS_ADMIN]}}}}")),
                "",
            );
            assert_eq!(node.exec(name, script), expected);
        }
    });
}
