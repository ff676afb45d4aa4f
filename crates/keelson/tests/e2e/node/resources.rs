//! Resizing, limits on processes, and CPUs of one's own.

use super::*;

/// Works on both versions of cgroups.
const LIMITS: &str = "cd /sys/fs/cgroup; echo $(cat memory.max cpu.max memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us 2>/dev/null)";

fn resize(node: &Node, pod: &str, resources: &str) {
    let change = json!({"spec": {"containers": [{"name": "app", "resources": yaml(resources)}]}});
    node.kubectl(&["patch", "pod", pod, "--subresource=resize", "--patch", &change.to_string()]);
}

#[test]
fn a_container_is_resized_in_place_or_by_a_restart_as_it_asks() {
    with_node(&[], |node| {
        let sized =
            |cpu: &str, memory: &str| format!("{{limits: &own {{cpu: {cpu}, memory: {memory}}}, requests: *own}}");
        let policy = "resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]";
        node.run("p", &idle(&format!("resources: {}", sized("200m", "64Mi"))), "");
        node.run("restarts", &idle(&format!("resources: {}, {policy}", sized("200m", "64Mi"))), "");
        for (pod, cpu, memory, limits, restarts) in [
            ("p", "400m", "128Mi", "134217728 40000 100000\n", 0),
            ("p", "100m", "32Mi", "33554432 10000 100000\n", 0),
            ("restarts", "300m", "64Mi", "67108864 30000 100000\n", 0),
            ("restarts", "300m", "96Mi", "100663296 30000 100000\n", 1),
        ] {
            resize(node, pod, &sized(cpu, memory));
            let done = node.wait(pod, |pod| is_ready(pod) && app(pod)["resources"] == yaml(&sized(cpu, memory)));
            assert_eq!((node.exec(pod, LIMITS).as_str(), &app(&done)["restartCount"]), (limits, &json!(restarts)));
            assert!(condition(&done, "PodResizeInProgress").is_null());
        }

        node.exec("p", "head -c 20000000 /dev/zero >/dev/shm/held");
        resize(node, "p", &sized("100m", "16Mi"));
        node.wait("p", |pod| condition(pod, "PodResizeInProgress")["reason"] == "Error");
        node.exec("p", "rm /dev/shm/held");
        assert_eq!(app(&node.wait("p", |pod| app(pod)["resources"]["limits"]["memory"] == "16Mi"))["restartCount"], 0);
    });
}

#[test]
fn a_resize_waits_for_room_or_is_called_infeasible() {
    with_node(&[], |node| {
        let all = node.api.get(NODE)["status"]["allocatable"]["cpu"].take();
        for name in ["p", "other"] {
            node.run(name, &idle("resources: {requests: {cpu: 100m}}"), "");
        }
        for (cpu, reason) in [(json!(10_000), "Infeasible"), (all.clone(), "Deferred")] {
            resize(node, "p", &format!("{{requests: {{cpu: {cpu}}}}}"));
            let pod = node.wait("p", |pod| condition(pod, "PodResizePending")["reason"] == reason);
            assert_eq!(app(&pod)["allocatedResources"]["cpu"], "100m");
        }
        node.kubectl(&["delete", "pod", "other"]);
        node.wait("p", |pod| {
            app(pod)["resources"]["requests"]["cpu"] == all && condition(pod, "PodResizePending").is_null()
        });
    });
}

#[test]
fn the_nodes_settings_reach_the_cgroups() {
    let flags = ["--pod-max-pids=20", "--feature-gates=CustomCPUCFSQuotaPeriod=true", "--cpu-cfs-quota-period=10ms"];
    with_node(&flags, |node| {
        node.run("p", &idle("resources: {limits: {cpu: 500m, memory: 64Mi}, requests: {cpu: 250m}}"), "");
        assert_eq!(node.exec("p", LIMITS), "67108864 5000 10000\n");
        let tier = shell(
            "cd /sys/fs/cgroup; cat cpu/kubepods/burstable/cpu.shares kubepods/burstable/cpu.weight 2>/dev/null; true",
        );
        assert!(matches!(tier.trim(), "256" | "10"), "{tier}");
        node.create("forks", &[container("app", "for i in $(seq 30); do sleep 99 & done", "")], "restartPolicy: Never");
        node.wait_for_log("forks", "can't fork");
    });
}

#[test]
fn whole_cpus_are_taken_from_the_others_and_given_back() {
    let usable = shell("grep Cpus_allowed_list /proc/self/status | cut -f2");
    let usable = keelson_node::parse_cpus(&usable).unwrap();
    assert!(usable.len() > 1, "this test needs two CPUs");
    with_node(&["--cpu-manager-policy=static", &format!("--reserved-cpus={}", usable.first().unwrap())], |node| {
        let cpus = |node: &Node, pod: &str| {
            keelson_node::parse_cpus(&node.exec(pod, "grep Cpus_allowed_list /proc/1/status | cut -f2")).unwrap()
        };
        node.run("shared", &idle(""), "");
        node.run("own", &idle("resources: {limits: {cpu: 1, memory: 64Mi}}"), "");
        let own = cpus(node, "own");
        assert!(own.len() == 1 && own.first() != usable.first());
        wait_until("the others to give way", || cpus(node, "shared") == &usable - &own);
        node.restart();
        node.run("later", &idle(""), "");
        assert_eq!(cpus(node, "later"), &usable - &own);
        node.kubectl(&["delete", "pod", "own"]);
        wait_until("the others to get it back", || cpus(node, "shared") == usable);
    });
}
