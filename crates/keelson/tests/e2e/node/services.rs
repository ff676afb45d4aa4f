//! Pods behind Services.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use keelson_testbed::{wait_for, wait_until};

use super::*;

fn fetch(address: &str) -> Option<String> {
    let patience = Duration::from_secs(1);
    let mut stream = TcpStream::connect_timeout(&format!("{address}:80").parse().unwrap(), patience).ok()?;
    stream.set_read_timeout(Some(patience)).unwrap();
    let mut answer = String::new();
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut answer)).ok()?;
    Some(answer.split_once("\r\n\r\n")?.1.trim().into())
}

#[test]
fn a_deployment_answers_through_its_service_heals_and_rolls() {
    in_host(|| {
        let node = Node::start();
        let script = format!("echo ${{WORD:-first}} >/tmp/index.html; httpd -p 8080 -h /tmp; {IDLE}");
        node.kubectl(&["create", "deployment", "web", "--image", BUSYBOX, "--replicas=2", "--", "sh", "-c", &script]);
        node.kubectl(&["expose", "deployment", "web", "--port=80", "--target-port=8080"]);
        node.kubectl(&["rollout", "status", "deployment/web", "--timeout=60s"]);
        let address = node.kubectl(&["get", "service", "web", "-o=jsonpath={.spec.clusterIP}"]);
        assert_eq!(wait_for("an answer", || fetch(&address)), "first");

        let ask = container("app", "until wget -qO- http://$WEB_SERVICE_HOST 2>/dev/null; do sleep 0.1; done", "");
        assert_eq!(node.output("client", ask, ""), "first\n");

        node.kubectl(&["delete", "pods", "--selector=app=web"]);
        assert_eq!(wait_for("an answer from new pods", || fetch(&address)), "first");
        node.kubectl(&["set", "env", "deployment/web", "WORD=second"]);
        wait_until("the new version", || fetch(&address).as_deref() == Some("second"));
    });
}

#[test]
fn a_pod_reaches_the_api_as_its_service_account() {
    in_host(|| {
        let node = Node::start();
        let kubectl = node.client("kubectl").get_program().to_str().unwrap().to_owned();
        // Some builds of kubectl need the host's loader.
        let mut shared =
            vec![("kubectl", &*kubectl, "/bin/kubectl"), ("lib", "/lib", "/lib"), ("lib64", "/lib64", "/lib64")];
        shared.retain(|(_, path, _)| std::fs::exists(path).unwrap());
        let (volumes, mounts): (Vec<_>, Vec<_>) = shared
            .into_iter()
            .map(|(name, path, at)| {
                (
                    json!({"name": name, "hostPath": {"path": path}}),
                    json!({"name": name, "mountPath": at, "readOnly": true}),
                )
            })
            .unzip();
        let (volume, mount) = (format!("volumes: {}", json!(volumes)), &format!("volumeMounts: {}", json!(mounts)));
        // The refusal shows whom the server took it for.
        let said =
            node.output("client", container("app", "! kubectl get secrets --namespace=kube-system", mount), &volume);
        assert!(said.contains("Forbidden") && said.contains("system:serviceaccount:default:default"), "{said}");
    });
}
