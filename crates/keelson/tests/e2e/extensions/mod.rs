//! Custom resources, aggregated APIs, webhooks and admission policies.

mod aggregation;
mod definitions;
mod policies;
mod published;
mod versions;
mod webhooks;

use crate::harness::Peer;
use crate::harness::shorthand::*;

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const DEFINITION: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/things.a.test";
const THINGS: &str = "/apis/a.test/v1/namespaces/default/things";
const THING: &str = "/apis/a.test/v1/namespaces/default/things/a";
const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";
const ANYTHING: &str = "{type: object, x-kubernetes-preserve-unknown-fields: true}";

/// `spec` is the schema of the objects' spec, in YAML. Only v1 is stored.
fn version(name: &str, spec: &str) -> Value {
    let schema = json!({"type": "object", "description": "A thing.", "properties": {"spec": yaml(spec), "status": yaml(ANYTHING)}});
    json!({"name": name, "served": true, "storage": name == "v1", "schema": {"openAPIV3Schema": schema}})
}

fn definition(versions: &[Value]) -> Value {
    let names = json!({"plural": "things", "kind": "Thing", "shortNames": ["th"]});
    json!({"metadata": {"name": "things.a.test"}, "spec": {"group": "a.test", "scope": "Namespaced", "names": names, "versions": versions}})
}

fn establish(api: &Api, definition: Value) {
    let path = format!("{DEFINITIONS}/{}", name(&api.create(DEFINITIONS, definition)));
    wait_until("the definition", || condition(&api.get(&path), "Established")["status"] == "True");
}

fn thing(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "a.test/v1", "kind": "Thing", "metadata": {"name": name}, "spec": spec})
}

/// Gives the answer to a review its envelope.
fn reviewed(review: &Value, mut response: Value) -> Value {
    response["uid"] = review["request"]["uid"].clone();
    json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})
}

/// The field paths of a refusal's causes.
fn faulty_fields(status: &Value) -> Vec<&str> {
    let mut fields: Vec<_> =
        items(&status["details"]["causes"]).iter().filter_map(|cause| cause["field"].as_str()).collect();
    fields.sort_unstable();
    fields
}
