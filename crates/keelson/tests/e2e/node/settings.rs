//! What a container finds around it, and what happens to settings that cannot work.

use keelson_testbed::{Host, in_host};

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
            ("apparmor", "securityContext: {appArmorProfile: {type: RuntimeDefault}}", "AppArmor"),
            (
                "claim",
                "nodeName: node-1, volumes: [{name: v, persistentVolumeClaim: {claimName: c}}]",
                "persistentVolumeClaim",
            ),
            ("root", "securityContext: {runAsNonRoot: true}", "will run as root"),
        ] {
            node.create(name, &[container("app", IDLE, "")], spec);
            let pod = node.wait(name, |pod| app(pod)["state"]["waiting"]["reason"] == "CreateContainerConfigError");
            assert!(app(&pod)["state"]["waiting"]["message"].as_str().unwrap().contains(words), "{pod}");
            assert_eq!(pod["status"]["phase"], "Pending");
        }
        assert!(node.event("apparmor", "Unsupported").starts_with("The pod cannot start"));
        node.kubectl(&["delete", "pod", "apparmor"]);

        node.create("port", &[container("app", IDLE, "ports: [{containerPort: 80, hostPort: 8080}]")], "");
        node.wait("port", is_ready);
        assert!(node.event("port", "Unsupported").contains("hostPort"));
        assert!(node.event("port", "MissingClusterDNS").contains("resolver"));
    });
}
