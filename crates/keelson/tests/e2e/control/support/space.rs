//! The namespace `default`, and what is in no namespace. An object is named as in `pods/web` or `pods/web/status`.

use std::process::Command;

use keelson_api::BUILT_INS;
use keelson_testbed::run;

use super::*;
use crate::harness::Api;

pub struct Space<'a> {
    pub api: &'a Api,
    plane: &'a Plane,
}

/// Equal to what has all of its fields.
#[derive(Debug)]
struct Part(Value);

impl PartialEq<Part> for Value {
    fn eq(&self, part: &Part) -> bool {
        includes(self, &part.0)
    }
}

pub fn path(what: &str) -> String {
    let plural = what.split(['/', '?']).next().unwrap();
    let resource = &BUILT_INS.iter().find(|row| row.resource.plural == plural).unwrap().resource;
    format!("{}{}/{what}", resource.path_prefix(), if resource.namespaced { "/namespaces/default" } else { "" })
}

impl<'a> Space<'a> {
    pub(super) fn new(plane: &'a Plane) -> Self {
        let space = Self { api: &plane.api, plane };
        wait_until("the default service account", || space.exists("serviceaccounts/default"));
        space
    }

    #[track_caller]
    pub fn create(&self, plural: &str, object: Value) -> Value {
        self.api.create(&path(plural), object)
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        self.api.get(&path(what))
    }

    pub fn exists(&self, what: &str) -> bool {
        self.api.call("GET", &path(what), None).0 == 200
    }

    #[track_caller]
    pub fn list(&self, plural: &str) -> Vec<Value> {
        items(&self.get(plural)["items"]).to_vec()
    }

    #[track_caller]
    pub fn names(&self, plural: &str) -> Vec<String> {
        self.list(plural).iter().map(|object| name(object).into()).collect()
    }

    #[track_caller]
    pub fn patch(&self, what: &str, change: Value) -> Value {
        self.api.must("PATCH", &path(what), Some(change))
    }

    #[track_caller]
    pub fn change_spec(&self, what: &str, spec: Value) {
        self.patch(what, json!({"spec": spec}));
    }

    /// Reads, changes and writes the object until no other writer comes between.
    #[track_caller]
    pub fn update(&self, what: &str, change: impl Fn(&mut Value)) -> Value {
        wait_for("an update without a conflict", || {
            let mut object = self.get(what);
            change(&mut object);
            let (code, answer) = self.api.call("PUT", &path(what), Some(object));
            assert!(matches!(code, 200 | 409), "PUT {what}: {answer}");
            (code == 200).then_some(answer)
        })
    }

    #[track_caller]
    pub fn delete(&self, what: &str, propagation: &str) {
        self.api.must("DELETE", &path(what), Some(json!({"propagationPolicy": propagation})));
    }

    /// The changes from now on.
    pub fn watch(&self, plural: &str) -> impl Iterator<Item = Value> + use<> {
        let revision = self.get(plural)["metadata"]["resourceVersion"].take();
        self.api.watch(&format!("{}?watch=1&resourceVersion={}", path(plural), text(&revision)))
    }

    pub fn kubectl_command(&self, words: &str) -> Command {
        let mut command = self.plane.kubectl();
        command.args(words.split(' '));
        command
    }

    #[track_caller]
    pub fn kubectl(&self, words: &str) -> String {
        run(&mut self.kubectl_command(words))
    }

    /// Returns once the node takes pods.
    pub fn add_node(&self, name: &str, more: Value) {
        self.create("nodes", merged(node(name), more));
        wait_until("the node to be ready", || {
            !self.get(&format!("nodes/{name}"))["spec"].to_string().contains("not-ready")
        });
    }

    /// Waits until the controller has seen the latest spec, and the status has these fields.
    #[track_caller]
    pub fn await_status(&self, what: &str, fields: Value) {
        let object = self.get(what);
        let is_observed = ["sets/", "deployments/", "controllers/", "budgets/"].iter().any(|end| what.contains(end));
        let seen =
            if is_observed { json!({"observedGeneration": object["metadata"]["generation"]}) } else { json!({}) };
        settles(|| self.get(what)["status"].take(), Part(merged(seen, fields)));
    }

    /// Gives the condition.
    #[track_caller]
    pub fn await_condition(&self, what: &str, type_: &str, reason: &str) -> Value {
        let mut held = Value::Null;
        let probe = || {
            held = condition(&self.get(what), type_).clone();
            held["reason"].clone()
        };
        settles(probe, reason);
        held
    }

    /// Gives its message.
    #[track_caller]
    pub fn await_event(&self, about: &str, reason: &str) -> String {
        let selected = format!("events?fieldSelector=involvedObject.name={about},reason={reason}");
        wait_for(&selected, || Some(text(&self.list(&selected).first()?["message"]).into()))
    }

    /// Those that are not being deleted.
    pub fn pods(&self) -> Vec<Value> {
        self.list("pods").into_iter().filter(|pod| !is_deleting(pod)).collect()
    }

    /// Waits until `describe` gives these words for the pods that are not being deleted, in any order.
    #[track_caller]
    pub fn await_pods(&self, describe: impl Fn(&Value) -> String, expected: &str) {
        let probe = || {
            let mut words: Vec<String> = self.pods().iter().map(&describe).collect();
            words.sort();
            words.join(" ")
        };
        settles(probe, expected);
    }

    #[track_caller]
    pub fn await_images(&self, expected: &str) {
        self.await_pods(|pod| image(pod).into(), expected);
    }

    /// Gives the node.
    #[track_caller]
    pub fn await_binding(&self, pod: &str) -> String {
        wait_for("a binding", || Some(self.get(&format!("pods/{pod}"))["spec"]["nodeName"].as_str()?.into()))
    }

    /// Gives the scheduler's reasons.
    #[track_caller]
    pub fn await_refusal(&self, pod: &str) -> String {
        text(&self.await_condition(&format!("pods/{pod}"), "PodScheduled", "Unschedulable")["message"]).into()
    }

    #[track_caller]
    pub fn set_ready(&self, pod: &str, is_ready: bool) {
        self.await_binding(pod);
        self.patch(&format!("pods/{pod}/status"), json!({"status": started(is_ready)}));
    }

    #[track_caller]
    pub fn end_pod(&self, pod: &str, exit_code: i32) {
        self.await_binding(pod);
        self.patch(&format!("pods/{pod}/status"), json!({"status": ended(exit_code)}));
    }

    /// Lets the pod's node finish its deletion.
    #[track_caller]
    pub fn let_go(&self, pod: &str) {
        self.patch(&format!("pods/{pod}"), json!({"metadata": {"annotations": {HELD: null}}}));
    }
}
