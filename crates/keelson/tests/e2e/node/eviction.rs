//! Pods that use too much disk, and nodes that run short.

use super::*;

const OFTEN: &str = "--housekeeping-interval=100ms";

#[test]
fn a_pod_that_passes_its_own_limits_on_disk_is_evicted() {
    with_node(&[OFTEN], |node| {
        let filling =
            |path: &str, more: &str| [container("app", &format!("head -c 3000000 /dev/zero >{path}; {IDLE}"), more)];
        let (mount, limit) =
            ("volumeMounts: [{name: v, mountPath: /v}]", "resources: {limits: {ephemeral-storage: 2Mi}}");
        node.create("volume", &filling("/v/f", mount), "volumes: [{name: v, emptyDir: {sizeLimit: 2Mi}}]");
        node.create("layer", &filling("/tmp/f", limit), "");
        node.create("within", &filling("/v/f", mount), "volumes: [{name: v, emptyDir: {sizeLimit: 4Mi}}]");
        for (name, words) in [("volume", "emptyDir"), ("layer", "container")] {
            let status = node.wait_for_end(name)["status"].take();
            assert!(
                status["reason"] == "Evicted"
                    && status["phase"] == "Failed"
                    && status["message"].as_str().unwrap().contains(words),
                "{status}"
            );
        }
        node.wait("within", is_ready);
        wait_until("the space to be freed", || {
            shell("find /var/lib $TMPDIR -name f -size +2M 2>/dev/null | wc -l") == "1\n"
        });
    });
}

#[test]
fn a_full_disk_evicts_the_pod_that_filled_it_and_taints_the_node_for_a_while() {
    in_host(|| {
        shell("mkdir /var/lib/kubelet; mount -t tmpfs -o size=20m none /var/lib/kubelet");
        let flags = [OFTEN, "--eviction-hard=nodefs.available<25%", "--eviction-pressure-transition-period=3s"];
        let node = Node::on(is_on_containerd(), &flags);
        for name in ["greedy", "modest"] {
            node.run(name, &idle("volumeMounts: [{name: v, mountPath: /v}]"), "volumes: [{name: v, emptyDir: {}}]");
        }
        let mut changes = node.api.watch("/api/v1/nodes?watch=1").map(|mut event| event["object"].take());
        shell(&format!(
            "cd /var/lib/kubelet/pods/{}/volumes/*/v; head -c 18000000 /dev/zero >f",
            node.pod("greedy")["metadata"]["uid"]
        ));
        assert!(changes.any(|own| own["spec"]["taints"][0]["key"] == "node.kubernetes.io/disk-pressure"));
        let evicted = node.wait_for_end("greedy");
        assert_eq!(
            [&evicted["status"]["reason"], &condition(&evicted, "DisruptionTarget")["reason"]],
            ["Evicted", "TerminationByKubelet"]
        );
        assert!(changes.any(|own| condition(&own, "DiskPressure")["status"] == "False"));
        assert!(is_ready(&node.pod("modest")));
    });
}

#[test]
fn under_memory_pressure_only_critical_pods_stay_and_best_effort_ones_are_turned_away() {
    with_node(&[OFTEN], |node| {
        node.run("ordinary", &idle(""), "");
        node.run("critical", &idle(""), "priorityClassName: system-node-critical");
        node.restart_with(&[
            "--eviction-soft=memory.available<100%",
            "--eviction-soft-grace-period=memory.available=1s",
        ]);
        assert!(
            node.wait_for_end("ordinary")["status"]["message"].as_str().unwrap().contains("low on resource: memory")
        );
        node.create("late", &idle(""), "nodeName: node-1");
        assert!(node.wait_for_end("late")["status"]["message"].as_str().unwrap().contains("MemoryPressure"));
        assert!(is_ready(&node.pod("critical")));
    });
}

#[test]
fn a_critical_pod_displaces_only_as_many_as_it_must() {
    with_node(&["--max-pods=2"], |node| {
        let critical = "nodeName: node-1, priorityClassName: system-node-critical";
        node.run("burstable", &idle("resources: {requests: {cpu: 10m}}"), "");
        node.run("best-effort", &idle(""), "");
        node.create("giant", &idle("resources: {requests: {cpu: 100000}}"), critical);
        assert_eq!(node.wait_for_end("giant")["status"]["reason"], "OutOfcpu");

        node.run("critical", &idle(""), critical);
        assert_eq!(node.wait_for_end("best-effort")["status"]["reason"], "Preempting");
        assert!(is_ready(&node.pod("burstable")));
    });
}
