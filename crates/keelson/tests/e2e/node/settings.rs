//! What a container finds around it, and what happens to settings that cannot work.

use keelson_testbed::Host;

use super::*;

#[test]
fn a_container_waits_for_its_variables_and_knows_its_names() {
    in_host(|| {
        let node = Node::start();
        let env = "env: [{name: A, valueFrom: {secretKeyRef: {name: late, key: k}}},
            {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}, {name: B, value: $(A)!}]";
        let script = "echo $B $(hostname -f) $KUBERNETES_SERVICE_PORT; grep -c $IP /etc/hosts; cat /etc/resolv.conf";
        let spec = "restartPolicy: Never, hostname: db, subdomain: all, dnsPolicy: None, dnsConfig: {nameservers: [127.0.0.9]}";
        node.create("p", &[container("app", script, env)], spec);
        let waiting = node.wait("p", |pod| app(pod)["state"]["waiting"]["reason"] == "CreateContainerConfigError");
        assert_eq!(app(&waiting)["state"]["waiting"]["message"], "secret \"late\" not found");

        node.kubectl(&["create", "secret", "generic", "late", "--from-literal=k=word"]);
        node.wait_for_end("p");
        assert_eq!(node.logs("p", ""), "word! db.all.default.svc.cluster.local 443\n1\nnameserver 127.0.0.9\n");

        let on_host =
            node.output("host", container("app", "hostname; grep -c keelson0 /proc/net/dev", ""), "hostNetwork: true");
        assert_eq!(on_host, format!("{}\n1\n", Host::NAME));
        assert_eq!(node.pod("host")["status"]["podIP"], Host::ADDRESS.to_string());
    });
}

#[test]
fn the_security_context_is_enforced_or_the_pod_does_not_start() {
    in_host(|| {
        let node = Node::start();
        let own = "securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}";
        let of_pod = "securityContext: {runAsUser: 1000, runAsGroup: 2000, fsGroup: 3000, seccompProfile: {type: RuntimeDefault}}";
        let script =
            "id -u; id -G; touch /tmp/x 2>&1; grep -E '^(CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2";
        assert_eq!(
            node.output("confined", container("app", script, own), of_pod),
            "1000\n2000 3000\ntouch: /tmp/x: Read-only file system\n0000000000000000\n1\n2\n"
        );

        for (name, spec, words) in [
            ("selinux", "securityContext: {seLinuxOptions: {level: s0}}", "SELinux"),
            ("cloud", "volumes: [{name: v, gcePersistentDisk: {pdName: d}}]", "gcePersistentDisk"),
            ("root", "securityContext: {runAsNonRoot: true}", "will run as root"),
        ] {
            node.create(name, &[container("app", IDLE, "")], spec);
            let pod = node.wait(name, |pod| app(pod)["state"]["waiting"]["reason"] == "CreateContainerConfigError");
            assert!(app(&pod)["state"]["waiting"]["message"].as_str().unwrap().contains(words), "{pod}");
            assert_eq!(pod["status"]["phase"], "Pending");
        }
        assert!(node.event("selinux", "Unsupported").starts_with("The pod cannot start"));
        node.kubectl(&["delete", "pod", "selinux"]);
        node.create(
            "apparmor",
            &idle(""),
            "securityContext: {appArmorProfile: {type: Localhost, localhostProfile: absent}}",
        );
        assert!(node.held_up("apparmor", "CreateContainerError").to_lowercase().contains("apparmor"));
    });
}

#[test]
fn only_safe_and_allowed_sysctls_are_set() {
    with_node(&["--allowed-unsafe-sysctls=net.core.soma*"], |node| {
        let with = |name: &str| {
            format!(
                "securityContext: {{sysctls: [{{name: kernel.shm_rmid_forced, value: '1'}}, {{name: {name}, value: '77'}}]}}"
            )
        };
        node.create("refused", &idle(""), &with("kernel.msgmax"));
        assert_eq!(node.wait_for_end("refused")["status"]["reason"], "SysctlForbidden");
        let reader = container("app", "sysctl -n kernel.shm_rmid_forced net.core.somaxconn", "");
        assert_eq!(node.output("allowed", reader, &with("net.core.somaxconn")), "1\n77\n");
    });
}

#[test]
fn privileges_are_the_nodes_only_when_asked_for() {
    with_node(&[], |node| {
        let script = "ip link set lo mtu 1400 2>/dev/null && echo link; touch /sys/fs/cgroup/x 2>/dev/null; grep -c ' /proc/sys ' /proc/mounts; true";
        assert_eq!(node.output("plain", container("app", script, "securityContext: {privileged: false}"), ""), "1\n");
        assert_eq!(
            node.output("able", container("app", script, "securityContext: {capabilities: {add: [NET_ADMIN]}}"), ""),
            "link\n1\n"
        );
        let unmasked =
            container("app", "grep -c ' /proc/sys ' /proc/mounts; true", "securityContext: {privileged: true}");
        assert_eq!(node.output("privileged", unmasked, ""), "0\n");
    });
}

#[test]
fn the_hosts_file_has_the_aliases_unless_the_container_brings_its_own() {
    with_node(&[], |node| {
        let spec = "hostAliases: [{ip: 192.0.2.7, hostnames: [one, two]}], volumes: [{name: v, downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}}]";
        assert!(node.output("managed", container("app", "cat /etc/hosts", ""), spec).contains("192.0.2.7\tone\ttwo"));
        let own = container("app", "cat /etc/hosts", "volumeMounts: [{name: v, mountPath: /etc/hosts, subPath: name}]");
        assert_eq!(node.output("own", own, spec), "own");
    });
}

#[test]
fn containers_see_each_other_only_in_a_shared_process_namespace() {
    with_node(&[], |node| {
        for (name, spec, expected) in [("apart", "", "0\n"), ("together", "shareProcessNamespace: true", "1\n")] {
            node.run(name, &[container("other", "exec sleep 7777", ""), container("app", IDLE, "")], spec);
            assert_eq!(node.exec(name, "ps | grep -c 'sleep 777[7]'; true"), expected);
        }
    });
}

#[test]
fn a_pod_with_its_own_users_is_root_only_inside() {
    with_embedded(&[], |node| {
        let spec = "hostUsers: false, volumes: [{name: v, emptyDir: {}}]";
        let own = idle("workingDir: /work, volumeMounts: [{name: v, mountPath: /v}]");
        let first_host_id =
            |name: &str| node.exec(name, "cat /proc/self/uid_map").split_whitespace().nth(1).unwrap().to_owned();
        node.run("one", &own, spec);
        node.run("two", &own, spec);
        assert!(first_host_id("one") != "0" && first_host_id("one") != first_host_id("two"));
        let script = "id -u; touch new /v/new; stat -c %u /bin/busybox new /v/new; wc -l </var/run/secrets/kubernetes.io/serviceaccount/ca.crt >/dev/null";
        assert_eq!(node.exec("one", script), "0\n0\n0\n0\n");
        assert_eq!(shell("stat -c %u /var/lib/kubelet/pods/*/volumes/*/v/new"), "0\n");
        let taken = [first_host_id("one"), first_host_id("two")];
        node.restart();
        node.run("three", &own, spec);
        assert!(!taken.iter().any(|id| node.exec("three", "cat /proc/self/uid_map").contains(id)));
    });
}

#[test]
fn a_runtime_class_names_a_handler_and_adds_its_overhead() {
    with_node(&[], |node| {
        for (name, handler) in [("usual", "runc"), ("exotic", "kata")] {
            node.apply(&format!("{{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {{name: {name}}}, handler: {handler}, overhead: {{podFixed: {{memory: 1Mi}}}}}}"));
            node.create(name, &idle("resources: {limits: {memory: 31Mi}}"), &format!("runtimeClassName: {name}"));
        }
        let uid = node.wait("usual", is_ready)["metadata"]["uid"].take();
        let limits = shell(&format!(
            "find /sys/fs/cgroup -path '*/pod{}/memory.*' -exec cat {{}} + 2>/dev/null; true",
            uid.as_str().unwrap()
        ));
        assert!(limits.lines().any(|line| line == (32 << 20).to_string()));
        assert!(node.event("exotic", "FailedCreatePodSandBox").contains("kata"));
        let unknown =
            json!({"metadata": {"name": "a"}, "spec": {"runtimeClassName": "absent", "containers": idle("")}});
        assert_eq!(node.api.call("POST", PODS, Some(unknown)).0, 403);
    });
}
