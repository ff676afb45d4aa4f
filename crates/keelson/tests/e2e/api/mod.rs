//! The API as its clients see it.

mod discovery;
mod events;
mod forms;
mod helm;
mod kinds;
mod kubectl;
mod limits;
mod lists;
mod namespaces;
mod policies;
mod quotas;
mod services;
mod watches;
mod writes;

use keelson_testbed::in_host;
use reqwest::blocking::Response;
use serde_json::{Value, json};

use crate::harness::{Api, Cluster};

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
const JSON: &str = "application/json";

fn with_cluster(roles: &str, flags: &[&str], test: impl FnOnce(&mut Cluster)) {
    in_host(|| test(&mut Cluster::start(roles, flags)));
}

fn with_api(test: impl FnOnce(&Api)) {
    with_cluster("api", &[], |cluster| test(&cluster.api));
}

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

fn labelled(name: &str, team: &str) -> Value {
    json!({"metadata": {"name": name, "labels": {"team": team}}})
}

fn workload(name: &str) -> Value {
    let template =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"app": name}}, "template": template}})
}

/// With one container, which has these fields too.
fn pod(name: &str, mut container: Value) -> Value {
    (container["name"], container["image"]) = (json!("a"), json!("a:1"));
    json!({"metadata": {"name": name}, "spec": {"containers": [container]}})
}

fn patch(api: &Api, path: &str, change: Value) -> Value {
    api.must("PATCH", path, Some(change))
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[track_caller]
fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("{list} is not a list"))
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn names(list: &Value) -> Vec<&str> {
    items(&list["items"]).iter().map(name).collect()
}

fn revision(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}

fn fetch(api: &Api, path: &str, accept: &str) -> Response {
    api.request("GET", path).header("accept", accept).send().unwrap()
}

fn send(api: &Api, method: &str, path: &str, content_type: &str, body: impl Into<Vec<u8>>) -> Response {
    api.request(method, path).header("content-type", content_type).body(body.into()).send().unwrap()
}

fn body(response: Response) -> Value {
    serde_json::from_slice(&response.bytes().unwrap()).unwrap()
}

fn warnings(response: &Response) -> Vec<String> {
    response.headers().get_all("warning").iter().map(|value| value.to_str().unwrap().to_owned()).collect()
}

/// Checks a Status for its code and a part of its message.
#[track_caller]
fn assert_refused(status: &Value, code: u16, words: &str) {
    let message = status["message"].as_str().unwrap_or_default();
    assert!(status["code"] == code && message.contains(words), "wanted {code} {words:?}: {:.2000}", status.to_string());
}
