//! kubectl's commands.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use keelson_testbed::run;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::*;
use crate::harness::{CONTROL_PLANE, refusal};

const WEB: &str = "/apis/apps/v1/namespaces/default/deployments/web";

/// The words are separated by spaces.
fn kubectl(cluster: &Cluster, words: &str) -> Command {
    let mut command = cluster.client("kubectl");
    command.args(words.split(' '));
    command
}

fn manifest(replicas: u32, containers: &str) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    let text = format!(
        "apiVersion: apps/v1
kind: Deployment
metadata: {{name: web}}
spec:
  replicas: {replicas}
  selector: {{matchLabels: {{app: web}}}}
  template:
    metadata: {{labels: {{app: web}}}}
    spec: {{containers: {containers}}}"
    );
    file.write_all(text.as_bytes()).unwrap();
    file
}

fn images(cluster: &Cluster) -> Vec<String> {
    let containers = &cluster.api.get(WEB)["spec"]["template"]["spec"]["containers"];
    let mut images: Vec<_> = items(containers).iter().map(|container| text(&container["image"]).to_owned()).collect();
    images.sort();
    images
}

#[test]
fn create_sends_protobuf() {
    with_cluster("api", &[], |cluster| {
        let output = kubectl(cluster, "create deployment web --image=nginx --port=80 -v=8").output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && log.contains("Content-Type: application/vnd.kubernetes.protobuf"), "{log}");
        let container = &cluster.api.get(WEB)["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(container["ports"], json!([{"containerPort": 80, "protocol": "TCP"}]));
        assert!(refusal(&mut kubectl(cluster, "create deployment web --image=nginx")).contains("already exists"));

        run(&mut kubectl(cluster, "create secret generic key --from-literal=a=b"));
        assert_eq!(cluster.api.get("/api/v1/namespaces/default/secrets/key")["data"], json!({"a": "Yg=="}));
    });
}

#[test]
fn client_side_apply_merges_lists_by_key() {
    with_cluster("api", &[], |cluster| {
        let apply = |containers| {
            let output = kubectl(cluster, "apply -f").arg(manifest(1, containers).path()).output().unwrap();
            // kubectl warns when it cannot use the OpenAPI document, and falls back on its own types.
            assert_eq!(String::from_utf8_lossy(&output.stderr), "");
            String::from_utf8(output.stdout).unwrap()
        };
        assert_eq!(apply("[{name: a, image: a1}, {name: b, image: b1}]"), "deployment.apps/web created\n");
        let injected = json!({"spec": {"template": {"spec": {"containers": [{"name": "c", "image": "c1"}]}}}});
        send(&cluster.api, "PATCH", WEB, "application/strategic-merge-patch+json", injected.to_string());

        assert_eq!(apply("[{name: a, image: a2}]"), "deployment.apps/web configured\n");
        assert_eq!(images(cluster), ["a2", "c1"]);
        let settled = revision(&cluster.api.get(WEB));
        apply("[{name: a, image: a2}]");
        assert_eq!(revision(&cluster.api.get(WEB)), settled);

        let misspelt = manifest(1, "[{name: a, image: a, comand: [x]}]");
        let said = refusal(kubectl(cluster, "apply -f").arg(misspelt.path()));
        assert!(said.contains("unknown field") && said.contains("].comand"), "{said}");
    });
}

#[test]
fn server_side_apply_tracks_owners() {
    with_cluster("api", &[], |cluster| {
        let (two, one) =
            (manifest(1, "[{name: a, image: a}, {name: b, image: b}]"), manifest(1, "[{name: a, image: a}]"));
        run(kubectl(cluster, "apply --server-side -f").arg(two.path()));
        run(kubectl(cluster, "apply --server-side -f").arg(one.path()));
        assert_eq!(images(cluster), ["a"]);

        let rival = manifest(3, "[{name: a, image: a}]");
        let said = refusal(kubectl(cluster, "apply --server-side --field-manager=rival -f").arg(rival.path()));
        assert!(said.contains(r#"conflict with "kubectl""#) && said.contains(".spec.replicas"), "{said}");
        run(kubectl(cluster, "apply --server-side --field-manager=rival --force-conflicts -f").arg(rival.path()));

        let web = cluster.api.get(WEB);
        let owns_replicas = |entry: &&Value| entry["fieldsV1"]["f:spec"]["f:replicas"].is_object();
        let owners = items(&web["metadata"]["managedFields"]).iter().filter(owns_replicas);
        assert_eq!(Vec::from_iter(owners.map(|entry| text(&entry["manager"]))), ["rival"]);
        assert_eq!(web["spec"]["replicas"], 3);
    });
}

#[test]
fn server_side_apply_takes_over_from_client_side_apply() {
    with_cluster("api", &[], |cluster| {
        run(kubectl(cluster, "apply -f").arg(manifest(1, "[{name: a, image: a}, {name: b, image: b}]").path()));
        run(kubectl(cluster, "apply --server-side -f").arg(manifest(2, "[{name: a, image: a2}]").path()));
        assert_eq!(images(cluster), ["a2"]);
    });
}

#[test]
fn diff_shows_a_change_and_makes_none() {
    with_cluster("api", &[], |cluster| {
        let (old, new) = (manifest(1, "[{name: a, image: a}]"), manifest(2, "[{name: a, image: a}]"));
        run(kubectl(cluster, "apply --server-side -f").arg(old.path()));
        let before = cluster.api.get(WEB);
        assert_eq!(run(kubectl(cluster, "diff --server-side -f").arg(old.path())), "");
        for words in ["diff -f", "diff --server-side -f"] {
            let output = kubectl(cluster, words).arg(new.path()).output().unwrap();
            assert_eq!(output.status.code(), Some(1));
            assert!(String::from_utf8_lossy(&output.stdout).contains("-  replicas: 1\n+  replicas: 2\n"));
        }
        assert_eq!(cluster.api.get(WEB), before);
    });
}

#[test]
fn edit_and_each_type_of_patch_change_an_object() {
    with_cluster("api", &[], |cluster| {
        run(kubectl(cluster, "create -f").arg(manifest(1, "[{name: a, image: first}]").path()));
        run(kubectl(cluster, "edit deployment web").env("KUBE_EDITOR", "sed -i s/first/edited/"));
        assert_eq!(images(cluster), ["edited"]);

        let containers = |list| json!({"spec": {"template": {"spec": {"containers": list}}}});
        let replace = json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "d"}]);
        for (kind, change, expected) in [
            ("strategic", containers(json!([{"name": "b", "image": "b"}])), &["b", "edited"][..]),
            ("strategic", containers(json!([{"name": "a", "$patch": "delete"}])), &["b"]),
            ("merge", containers(json!([{"name": "c", "image": "c"}])), &["c"]),
            ("json", replace, &["d"]),
        ] {
            run(&mut kubectl(cluster, &format!("patch deployment web --type={kind} -p {change}")));
            assert_eq!(images(cluster), expected, "{change}");
        }
    });
}

#[test]
fn explain_reads_both_versions_of_openapi() {
    with_cluster("api", &[], |cluster| {
        for (words, expected) in [
            ("pods.spec", "containers\t<[]Container> -required-"),
            ("deployments.spec.replicas", "Number of desired pods"),
            ("hpa.spec --api-version=autoscaling/v1", "targetCPUUtilizationPercentage"),
            ("cronjobs --recursive", "terminationGracePeriodSeconds\t<integer>"),
            ("crd --recursive", "openAPIV3Schema"),
            ("pods.spec --output=plaintext-openapiv2", "containers\t<[]Object> -required-"),
        ] {
            let said = run(&mut kubectl(cluster, &format!("explain {words}")));
            assert!(said.contains(expected), "{words}: {said}");
        }
    });
}

#[test]
fn scale_and_wait_follow_the_controllers() {
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        cluster.api.create(DEPLOYMENTS, workload("web"));
        let mut waiting = kubectl(cluster, "wait deployment/web --for=jsonpath={.status.replicas}=3").spawn().unwrap();
        let said = refusal(&mut kubectl(cluster, "scale deployment web --current-replicas=2 --replicas=3"));
        assert!(said.contains("Expected replicas to be 2, was 1"), "{said}");
        run(&mut kubectl(cluster, "scale deployment web --current-replicas=1 --replicas=2"));
        run(&mut kubectl(cluster, "scale deployment web --replicas=3"));
        assert!(waiting.wait().unwrap().success());

        run(&mut kubectl(cluster, "wait deployment/web --for=condition=Available=false"));
        run(&mut kubectl(cluster, "delete deployment web --cascade=foreground"));
        run(&mut kubectl(cluster, "wait pods --selector=app=web --for=delete"));
        assert!(names(&cluster.api.get("/api/v1/pods")).is_empty());
    });
}

#[test]
fn get_watch_prints_a_row_for_each_change() {
    with_cluster("api", &[], |cluster| {
        cluster.api.create(CONFIG_MAPS, named("a"));
        let mut process =
            kubectl(cluster, "get configmaps -w --output-watch-events").stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut next = || Vec::from_iter(lines.next().unwrap().unwrap().split_whitespace().take(3)).join(" ");
        assert_eq!([next(), next()], ["EVENT NAME DATA", "ADDED a 0"]);
        patch(&cluster.api, &format!("{CONFIG_MAPS}/a"), json!({"data": {"k": "v"}}));
        cluster.api.must("DELETE", &format!("{CONFIG_MAPS}/a"), None);
        assert_eq!([next(), next()], ["MODIFIED a 1", "DELETED a 1"]);
        process.kill().unwrap();
        process.wait().unwrap();
    });
}
