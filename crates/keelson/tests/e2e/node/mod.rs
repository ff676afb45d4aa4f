//! Clusters that run real containers: on the embedded runtime, or on containerd if `TEST_RUNTIME` says so.

mod clock;
mod config_restart;
mod contents;
mod dashboard;
mod devices;
mod eviction;
mod full_disk;
mod host;
mod images;
mod kernel;
mod kubectl;
mod leaks;
mod lifecycle;
mod logs;
mod metrics;
mod operator;
mod probes;
mod proxies;
mod registries;
mod resources;
mod servers;
mod services;
mod settings;
mod static_pods;
mod streams;
mod upgrade;
mod volumes;
mod why;

use std::ops::{Deref, DerefMut};
use std::process::Command;

use keelson_testbed::{Containerd, TestImage, run, wait_for, wait_until};
use serde_json::{Value, json};

use crate::harness::shorthand::{DEPLOYMENTS, condition, workload, yaml};
use crate::harness::{Cluster, keelson, shell};

const EVERY_ROLE: &str = "api,controllers,scheduler,node";
const BUSYBOX: &str = "localhost/busybox:1";
const NODE: &str = "/api/v1/nodes/node-1";
const PODS: &str = "/api/v1/namespaces/default/pods";
/// Ends a script: waits, and exits cleanly on SIGTERM.
const IDLE: &str = "trap 'exit 0' TERM; sleep 9999 & wait";

/// `more` holds further fields, as the inside of a YAML flow mapping.
fn container(name: &str, script: &str, more: &str) -> Value {
    let base = json!({"name": name, "image": BUSYBOX, "command": ["sh", "-c", script]});
    with(base, more)
}

fn with(mut object: Value, more: &str) -> Value {
    object.as_object_mut().unwrap().extend(yaml(&format!("{{{more}}}")).as_object().unwrap().clone());
    object
}

fn app(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

fn is_ready(pod: &Value) -> bool {
    pod["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|it| it["type"] == "Ready" && it["status"] == "True")
}

fn is_on_containerd() -> bool {
    std::env::var("TEST_RUNTIME").is_ok_and(|name| name == "containerd")
}

fn in_host(test: impl FnOnce()) {
    if is_on_containerd() {
        Containerd::fetch();
    }
    keelson_testbed::in_host(test);
}

fn with_node(flags: &[&str], test: impl FnOnce(&mut Node)) {
    in_host(|| test(&mut Node::on(is_on_containerd(), flags)));
}

/// For what containerd lacks, or does by its own settings.
fn with_embedded(flags: &[&str], test: impl FnOnce(&mut Node)) {
    in_host(|| test(&mut Node::on(false, flags)));
}

fn idle(more: &str) -> [Value; 1] {
    [container("app", IDLE, more)]
}

/// A cluster with every role, whose node is ready and has BusyBox.
struct Node(Cluster, Option<Containerd>);

impl Deref for Node {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.0
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Ok(described) = self.client("kubectl").args(["describe", "pods"]).output()
        {
            println!("{}", String::from_utf8_lossy(&described.stdout));
        }
    }
}

impl Node {
    fn start() -> Self {
        Self::on(is_on_containerd(), &[])
    }

    fn on(containerd: bool, flags: &[&str]) -> Self {
        let containerd = containerd.then(Containerd::start);
        let for_it = ["--container-runtime-endpoint", Containerd::SOCKET, "--cni-conf-dir", Containerd::CNI_FOLDER];
        // However full this machine's disk is, no test should be evicted for it.
        let thresholds =
            (!flags.iter().any(|flag| flag.starts_with("--eviction-hard") || flag.starts_with("--config")))
                .then_some("--eviction-hard=memory.available<100Mi");
        let flags = [flags, thresholds.as_slice(), if containerd.is_some() { &for_it } else { &[] }].concat();
        let node = Self(Cluster::start(EVERY_ROLE, &flags), containerd);
        node.import(BUSYBOX, &TestImage::busybox());
        wait_until("a ready node", || is_ready(&node.api.call("GET", NODE, None).1));
        node
    }

    fn import(&self, name: &str, image: &TestImage) {
        if let Some(containerd) = &self.1 {
            return containerd.import(&image.docker_archive(name));
        }
        let archive = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&archive, image.docker_archive(name)).unwrap();
        run(self.image("import").arg(archive.path()));
    }

    /// Starts a pod and waits until it is ready.
    #[track_caller]
    fn run(&self, name: &str, containers: &[Value], more: &str) -> Value {
        self.create(name, containers, more);
        self.wait(name, is_ready)
    }

    #[track_caller]
    fn exec(&self, pod: &str, script: &str) -> String {
        self.kubectl(&["exec", pod, "--container=app", "--", "sh", "-c", script])
    }

    /// The message with which the pod's first container waits for this reason.
    #[track_caller]
    fn held_up(&self, name: &str, reason: &str) -> String {
        let pod = self.wait(name, |pod| app(pod)["state"]["waiting"]["reason"] == reason);
        app(&pod)["state"]["waiting"]["message"].as_str().unwrap().into()
    }

    fn image(&self, verb: &str) -> Command {
        let mut command = keelson();
        command.args(["image", verb, "--data-dir"]).arg(self.data_dir());
        command
    }

    /// `more` holds further fields of the spec.
    fn create(&self, name: &str, containers: &[Value], more: &str) -> Value {
        let spec = with(json!({"containers": containers}), more);
        self.api.create(PODS, json!({"metadata": {"name": name, "labels": {"app": name}}, "spec": spec}))
    }

    /// As `create`, in a Deployment.
    fn deploy(&self, name: &str, replicas: u32, container: Value, more: &str) {
        let mut deployment = workload(name);
        deployment["spec"]["replicas"] = replicas.into();
        deployment["spec"]["template"]["spec"] = with(json!({"containers": [container]}), more);
        self.api.create(DEPLOYMENTS, deployment);
    }

    fn pod(&self, name: &str) -> Value {
        self.api.get(&format!("{PODS}/{name}"))
    }

    #[track_caller]
    fn wait(&self, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("pod {name}"), || Some(self.pod(name)).filter(&holds))
    }

    #[track_caller]
    fn wait_for_end(&self, name: &str) -> Value {
        self.wait(name, |pod| pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed")
    }

    #[track_caller]
    fn wait_until_gone(&self, name: &str) {
        wait_until(&format!("pod {name} to go"), || self.api.call("GET", &format!("{PODS}/{name}"), None).0 == 404);
    }

    /// Runs one container, which must succeed, and gives its output.
    #[track_caller]
    fn output(&self, name: &str, container: Value, more: &str) -> String {
        self.create(name, &[container], &format!("restartPolicy: Never, {more}"));
        let ended = self.wait_for_end(name);
        let output = self.logs(name, "");
        assert_eq!(ended["status"]["phase"], "Succeeded", "{output}");
        output
    }

    fn logs(&self, name: &str, query: &str) -> String {
        self.api.request("GET", &format!("{PODS}/{name}/log?{query}")).send().unwrap().text().unwrap()
    }

    #[track_caller]
    fn wait_for_log(&self, name: &str, text: &str) {
        wait_until(&format!("{text:?} in the log of {name}"), || self.logs(name, "").contains(text));
    }

    /// The message of the pod's first event with this reason.
    #[track_caller]
    fn event(&self, name: &str, reason: &str) -> String {
        let path =
            format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={name},reason={reason}");
        wait_for(&format!("a {reason} event"), || self.api.get(&path)["items"][0]["message"].as_str().map(String::from))
    }
}
