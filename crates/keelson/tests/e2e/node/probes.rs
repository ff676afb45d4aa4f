//! Probes and readiness gates.

use std::fs;

use super::*;

#[test]
fn readiness_follows_probes_and_gates() {
    in_host(|| {
        let (node, folder) = (Node::start(), tempfile::tempdir().unwrap());
        let probes = "ports: [{name: web, containerPort: 8080}], volumeMounts: [{name: v, mountPath: /v}],
            startupProbe: {tcpSocket: {port: web}, periodSeconds: 1, failureThreshold: 60},
            readinessProbe: {httpGet: {port: web, path: /ready}, periodSeconds: 1, failureThreshold: 1}";
        let spec = format!(
            "readinessGates: [{{conditionType: example.com/go}}], volumes: [{{name: v, hostPath: {{path: {:?}}}}}]",
            folder.path()
        );
        node.create("p", &[container("app", "exec httpd -f -p 8080 -h /v", probes)], &spec);
        node.wait("p", |pod| app(pod)["started"] == true && app(pod)["ready"] == false);
        let unhealthy = ["get", "events", "--field-selector=reason=Unhealthy", "-o=jsonpath={..message}"];
        wait_until("the complaint", || node.kubectl(&unhealthy).contains("HTTP probe failed with statuscode: 404"));

        // The server redirects `/ready` to `/ready/`.
        fs::create_dir(folder.path().join("ready")).unwrap();
        fs::write(folder.path().join("ready/index.html"), "").unwrap();
        assert!(!is_ready(&node.wait("p", |pod| app(pod)["ready"] == true)));
        let open = r#"{"status": {"conditions": [{"type": "example.com/go", "status": "True"}]}}"#;
        node.kubectl(&["patch", "pod", "p", "--subresource=status", "--patch", open]);
        node.wait("p", is_ready);

        fs::remove_file(folder.path().join("ready/index.html")).unwrap();
        assert_eq!(app(&node.wait("p", |pod| !is_ready(pod)))["restartCount"], 0);
    });
}

#[test]
fn failed_probes_and_hooks_restart_the_container() {
    in_host(|| {
        let node = Node::start();
        let soon = "periodSeconds: 1, failureThreshold: 1";
        let cases = [
            ("dead", format!("livenessProbe: {{exec: {{command: [cat, /absent]}}, {soon}}}"), "Unhealthy", "/absent"),
            ("hung", format!("livenessProbe: {{exec: {{command: [sleep, '99']}}, {soon}}}"), "Unhealthy", "timed out"),
            ("never-up", format!("startupProbe: {{tcpSocket: {{port: 81}}, {soon}}}"), "Unhealthy", "refused"),
            ("hooked", "lifecycle: {postStart: {exec: {command: ['false']}}}".into(), "FailedPostStartHook", "code 1"),
        ];
        for (name, fault, ..) in &cases {
            node.create(name, &[container("app", IDLE, fault)], "terminationGracePeriodSeconds: 1");
        }
        for (name, _, reason, words) in cases {
            node.wait(name, |pod| app(pod)["restartCount"].as_i64() >= Some(1));
            assert!(node.event(name, reason).contains(words), "{name}");
        }
    });
}

#[test]
fn a_grpc_probe_follows_the_health_service() {
    use std::sync::{Arc, atomic::AtomicI32, atomic::Ordering::Relaxed};

    static STATUS: AtomicI32 = AtomicI32::new(1);
    with_node(&[], |node| {
        // The pod is on the host's network, so this stands for its server. Each message is a wrapper of one value.
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind((keelson_testbed::Host::ADDRESS, 5000))).unwrap();
        let answer = |method: &str, service| match (method, keelson_grpc::decode::<String>(service)?.as_str()) {
            ("/grpc.health.v1.Health/Check", "shop") => Ok(keelson_grpc::reply(STATUS.load(Relaxed))),
            _ => Err(keelson_grpc::Status::not_found("no such service")),
        };
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(keelson_grpc::serve(socket, Arc::new(answer)));
            }
        });
        let probe = "{grpc: {port: 5000, service: shop}, periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 30}";
        let pod =
            node.run("p", &idle(&format!("readinessProbe: {probe}, livenessProbe: {probe}")), "hostNetwork: true");
        assert_eq!(app(&pod)["restartCount"], 0);
        STATUS.store(2, Relaxed);
        node.wait("p", |pod| app(pod)["restartCount"] != 0);
        assert!(node.event("p", "Unhealthy").contains("not serving"));
    });
}
