//! kubectl's everyday commands, on workloads that really run.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::*;

#[test]
fn a_replication_controller_is_exposed_scaled_described_and_removed() {
    with_node(&[], |node| {
        let server = container(
            "app",
            "hostname >/tmp/index.html; exec httpd -f -h /tmp",
            "ports: [{containerPort: 80}], readinessProbe: {httpGet: {port: 80}}",
        );
        let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [server], "terminationGracePeriodSeconds": 0}});
        node.apply(&json!({"apiVersion": "v1", "kind": "ReplicationController", "metadata": {"name": "web"}, "spec": {"template": template}}).to_string());
        node.kubectl(&["expose", "rc", "web"]);
        node.kubectl(&["scale", "rc", "web", "--replicas=2"]);
        node.kubectl(&["wait", "rc/web", "--for=jsonpath={.status.readyReplicas}=2"]);
        for pod in node.kubectl(&["get", "pods", "--output=jsonpath={.items[*].metadata.name}"]).split(' ') {
            assert_eq!(node.kubectl(&["get", "--raw", &format!("{PODS}/{pod}/proxy/")]).trim(), pod);
            node.kubectl(&["label", "pod", pod, "tier=front"]);
            node.kubectl(&["patch", "pod", pod, "--patch", r#"{"metadata": {"annotations": {"note": "patched"}}}"#]);
        }
        for (kind, words) in [
            ("pods", &["tier=front", "note: patched", "ReplicationController/web", "Started container app"][..]),
            ("rc", &["2 current / 2 desired", "2 Running"]),
            ("service/web", &["Endpoints:", "10.42.0."]),
            ("nodes", &["KubeletReady", "Non-terminated Pods:", "(2 in total)"]),
        ] {
            wait_until(&format!("{words:?}"), || {
                words.iter().all(|word| node.kubectl(&["describe", kind]).contains(word))
            });
        }
        node.kubectl(&["delete", "rc,service", "web", "--cascade=foreground"]);
        assert_eq!(node.api.get(PODS)["items"], json!([]));
    });
}

#[test]
fn a_pod_is_run_and_replaced_and_the_cluster_is_reached_through_a_proxy() {
    with_node(&[], |node| {
        let image = format!("--image={BUSYBOX}");
        assert!(
            node.kubectl(&["run", "once", &image, "--restart=Never", "--attach", "--rm", "--", "echo", "words"])
                .starts_with("words")
        );
        node.import("localhost/other:1", &TestImage::busybox().setting("Env", json!(["OTHER=1"])));
        let mut pod = node.run("p", &idle(""), "");
        pod["spec"]["containers"][0]["image"] = json!("localhost/other:1");
        pod["metadata"]["resourceVersion"].take();
        std::fs::write("/run/pod.json", pod.to_string()).unwrap();
        node.kubectl(&["replace", "--filename=/run/pod.json", "--dry-run=server"]);
        assert_eq!(node.pod("p")["spec"]["containers"][0]["image"], BUSYBOX);
        node.kubectl(&["replace", "--filename=/run/pod.json"]);
        node.wait("p", |pod| is_ready(pod) && app(pod)["image"] == "localhost/other:1");

        for (command, words) in
            [("cluster-info", "control plane"), ("api-versions", "\nv1\n"), ("version", "Server Version: v1.34")]
        {
            assert!(node.kubectl(&[command]).contains(words));
        }
        for (flag, way) in
            [("--port=0", "http://{}/api"), ("--unix-socket=/run/proxy", "--unix-socket {} http://localhost/api")]
        {
            let mut proxy = node.client("kubectl").args(["proxy", flag]).stdout(Stdio::piped()).spawn().unwrap();
            let said = BufReader::new(proxy.stdout.take().unwrap()).lines().next().unwrap().unwrap();
            assert!(
                shell(&format!("curl -s {}", way.replace("{}", said.rsplit(' ').next().unwrap())))
                    .contains("APIVersions")
            );
            proxy.kill().and_then(|()| proxy.wait()).unwrap();
        }
    });
}
