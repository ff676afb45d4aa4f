//! Real workloads, broken in each way that `keelson why` knows.

use keelson_testbed::Registry;

use super::*;
use crate::harness::shorthand::{CONFIG_MAPS, patch};

impl Node {
    /// Waits for an explanation that has all these phrases, in this order.
    #[track_caller]
    fn explains(&self, subject: &str, phrases: &[&str]) {
        let mut last = String::new();
        wait_until(&format!("{phrases:?} about {subject}"), || {
            let said = run(&mut self.ask(&["why", subject]));
            if said != last {
                println!("{said}");
            }
            last = said;
            phrases.iter().try_fold(&*last, |rest, phrase| Some(rest.split_once(phrase)?.1)).is_some()
        });
    }
}

#[test]
fn a_pending_pod_is_told_what_each_node_lacks() {
    with_node(&[], |node| {
        let cores = node.api.get(NODE)["status"]["allocatable"]["cpu"].as_str().unwrap().parse::<u32>().unwrap();
        let needing = |cores: u32| container("app", IDLE, &format!("resources: {{requests: {{cpu: {cores}}}}}"));
        node.run("tenant", &[needing(cores - 1)], "");
        node.deploy("big", 3, needing(2), "");
        let chain =
            ["Deployment big: 0 of 3 pods are ready", "ReplicaSet big-", "(and 2 more like it): fits on no node"];
        node.explains(
            "deploy/big",
            &[&chain[..], &["node-1: needs 2 CPU, 1 free", "Fix: lower the pod's cpu request"]].concat(),
        );

        for index in 0..7 {
            let mut other = json!({"metadata": {"name": format!("spare-{index}")}, "spec": {"unschedulable": true}});
            other["status"] = json!({"conditions": [{"type": "Ready", "status": "True"}]});
            node.api.create("/api/v1/nodes", other);
        }
        node.deploy("picky", 1, container("app", IDLE, ""), "nodeSelector: {disk: fast}");
        let nodes = ["spare-0, spare-1, spare-2 and 4 more: is cordoned", "node-1: lacks label disk=fast"];
        node.explains("deployment/picky", &nodes);
        let answer: Value = serde_json::from_str(&run(&mut node.ask(&["why", "deploy/picky", "-o", "json"]))).unwrap();
        let pod = &answer["causes"][0]["causes"][0];
        assert_eq!((&answer["state"], pod["nodes"][0]["names"].as_array().unwrap().len()), (&json!("failing"), 7));
        assert_eq!(pod["nodes"][1], json!({"names": ["node-1"], "reason": "lacks label disk=fast"}));

        node.kubectl(&["label", "node", "node-1", "disk=fast"]);
        node.explains("deployment/picky", &["Deployment picky: 1 of 1 pods are ready"]);
    });
}

#[test]
fn a_crash_loop_shows_its_exit_code_and_last_lines_or_its_memory_limit() {
    with_node(&[], |node| {
        node.deploy("crash", 1, container("app", r"seq 100; printf 'no \033[2Jdatabase\n'; exit 3", ""), "");
        node.deploy(
            "hog",
            1,
            container(
                "app",
                "exec dd if=/dev/zero of=/dev/null bs=200M count=1",
                "resources: {limits: {memory: 32Mi}}",
            ),
            "",
        );
        node.deploy("typo", 1, container("app", "", "command: [serv]"), "");
        node.explains(
            "deploy/crash",
            &["keeps crashing", "app ended with exit code 3", "| 100", "| no \u{fffd}[2Jdatabase", "Fix: "],
        );
        node.explains(
            "deploy/hog",
            &["limit of 32Mi", "OOMKilled, exit code 137", "Fix: raise resources.limits.memory of app"],
        );
        node.explains("deploy/typo", &["cannot be started", "serv", "Fix: correct the command of app"]);
    });
}

#[test]
fn an_image_that_cannot_be_pulled_is_named_with_the_cause() {
    with_node(&[], |node| {
        let registry = Registry::start();
        let image = registry.push("app", "1", &TestImage::busybox()).replace("app:1", "app:2");
        node.deploy("lost", 1, container("app", IDLE, &format!("image: '{image}'")), "");
        node.deploy("never", 1, container("app", IDLE, "image: absent, imagePullPolicy: Never"), "");
        node.explains("deploy/lost", &["cannot get its image", &image, "Fix: correct the image's name or tag"]);
        node.explains("deploy/never", &["cannot get the image absent", "keelson image import"]);
    });
}

#[test]
fn a_failing_probe_is_named_with_its_answer_and_so_is_the_service_behind_it() {
    with_node(&[], |node| {
        let readiness = "readinessProbe: {httpGet: {path: /ready, port: 80}, periodSeconds: 1}";
        node.deploy("web", 1, container("app", "exec httpd -f -h /tmp", readiness), "");
        let liveness =
            "livenessProbe: {exec: {command: [sh, -c, 'echo deadlock; false']}, periodSeconds: 1, failureThreshold: 1}";
        node.deploy("stuck", 1, container("app", IDLE, liveness), "");
        node.explains("deploy/web", &["readinessProbe, GET /ready on port 80", "404", "Fix: "]);
        node.explains("deploy/stuck", &["was stopped because its livenessProbe", "deadlock", "Fix: "]);

        node.kubectl(&["expose", "deploy/web", "--port=80"]);
        node.explains("svc/web", &["Service web: has no ready endpoints", "Pod web-", "GET /ready on port 80"]);
        node.kubectl(&["expose", "deploy/web", "--port=80", "--name=astray", "--selector=app=wed"]);
        node.explains("svc/astray", &["has the labels app=wed", "The nearest is web-", "app=web", "Fix: "]);
    });
}

#[test]
fn a_missing_config_map_key_or_storage_class_is_the_root_cause() {
    with_node(&[], |node| {
        let variable = "env: [{name: A, valueFrom: {configMapKeyRef: {name: settings, key: colour}}}]";
        node.deploy("env", 1, container("app", IDLE, variable), "");
        let mounting = container("app", IDLE, "volumeMounts: [{name: v, mountPath: /v}]");
        node.deploy("files", 1, mounting.clone(), "volumes: [{name: v, configMap: {name: settings}}]");
        for subject in ["deploy/env", "deploy/files"] {
            node.explains(subject, &["ConfigMap settings: does not exist", "Fix: create the ConfigMap settings"]);
        }
        node.api.create(CONFIG_MAPS, yaml("{metadata: {name: settings}, data: {color: red}}"));
        node.explains("deploy/env", &["ConfigMap settings: has no key colour", "It has: color"]);

        node.deploy("db", 1, mounting, "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]");
        node.explains("deploy/db", &["PersistentVolumeClaim data: does not exist"]);
        let claim = "{storageClassName: fast, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
        node.apply(&format!(
            "{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: data}}, spec: {claim}}}"
        ));
        node.explains(
            "deploy/db",
            &["PersistentVolumeClaim data: is not bound", "StorageClass fast: does not exist", "one that exists"],
        );
    });
}

#[test]
fn a_refusal_by_quota_or_admission_is_told_of_the_workload() {
    with_node(&[], |node| {
        node.kubectl(&["create", "quota", "small", "--hard=pods=1"]);
        let quota = "/api/v1/namespaces/default/resourcequotas/small";
        wait_until("the quota to count", || node.api.get(quota)["status"]["used"].is_object());
        node.deploy("many", 2, container("app", IDLE, ""), "");
        node.explains(
            "deploy/many",
            &["exceeded quota: small", "stands at: pods 1 of 1", "Fix: ", "resourcequota/small"],
        );

        node.api.must("DELETE", quota, None);
        node.kubectl(&["label", "namespace", "default", "pod-security.kubernetes.io/enforce=baseline"]);
        node.deploy("bold", 1, container("app", IDLE, ""), "hostPID: true");
        node.explains(
            "deploy/bold",
            &["It cannot create pods", "violates PodSecurity", "hostPID", "Fix: change the template"],
        );
    });
}

#[test]
fn the_remedy_for_a_finalizer_frees_the_object_and_its_namespace() {
    with_node(&[], |node| {
        node.run("held", &idle(""), "");
        patch(&node.api, &format!("{PODS}/held"), yaml("metadata: {finalizers: [example.com/backup]}"));
        node.kubectl(&["delete", "pod/held", "--wait=false"]);
        node.explains("po/held", &["is being deleted", "held by the finalizer example.com/backup", "kubectl patch"]);

        node.kubectl(&["create", "namespace", "old"]);
        node.api
            .create("/api/v1/namespaces/old/configmaps", yaml("metadata: {name: c, finalizers: [example.com/sync]}"));
        node.kubectl(&["delete", "namespace/old", "--wait=false"]);
        node.explains("ns/old", &["Namespace old: is being deleted", "ConfigMap c", "example.com/sync"]);
        let said = run(&mut node.ask(&["why", "ns/old"]));
        let kubectl = node.client("kubectl");
        let remedy = format!("{} {}", kubectl.get_program().display(), said.split_once("with: kubectl ").unwrap().1);
        run(Command::new("sh").args(["-c", &remedy]).env("KUBECONFIG", node.data_dir().join("kubeconfig")));
        wait_until("the namespace to go", || node.api.call("GET", "/api/v1/namespaces/old", None).0 == 404);
    });
}

#[test]
fn logs_and_nodes_are_left_out_for_whoever_may_not_read_them() {
    with_node(&[], |node| {
        node.create("crash", &[container("app", "echo $((6*7))-private; exit 1", "")], "restartPolicy: Never");
        node.create("big", &[container("app", IDLE, "resources: {requests: {cpu: 1000}}")], "");
        node.explains("pod/crash", &["| 42-private"]);
        node.explains("pod/big", &["node-1: needs 1k CPU"]);
        let viewer = node.tenant("default", "viewer", "get,list", "pods");
        let [crash, big] = ["pod/crash", "pod/big"].map(|pod| run(node.ask(&["why", pod]).env("KUBECONFIG", &viewer)));
        assert!(crash.contains("exit code 1") && !crash.contains("private"), "{crash}");
        assert!(big.contains("Insufficient cpu") && !big.contains("node-1"), "{big}");
    });
}
