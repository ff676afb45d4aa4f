//! What most tests of the API need.

pub use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
pub use keelson_testbed::{in_host, wait_for, wait_until};
pub use reqwest::blocking::Response;
pub use serde_json::{Value, json};

pub use super::{Api, CONTROL_PLANE, Cluster};

pub const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
pub const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
pub const JSON: &str = "application/json";

pub fn with_cluster(roles: &str, flags: &[&str], test: impl FnOnce(&mut Cluster)) {
    in_host(|| test(&mut Cluster::start(roles, flags)));
}

pub fn with_api(test: impl FnOnce(&Api)) {
    with_cluster("api", &[], |cluster| test(&cluster.api));
}

pub fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

pub fn labelled(name: &str, team: &str) -> Value {
    json!({"metadata": {"name": name, "labels": {"team": team}}})
}

pub fn workload(name: &str) -> Value {
    let template =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"app": name}}, "template": template}})
}

/// With one container, which has these fields too.
pub fn pod(name: &str, mut container: Value) -> Value {
    (container["name"], container["image"]) = (json!("a"), json!("a:1"));
    json!({"metadata": {"name": name}, "spec": {"containers": [container]}})
}

pub fn patch(api: &Api, path: &str, change: Value) -> Value {
    api.must("PATCH", path, Some(change))
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[track_caller]
pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("{list} is not a list"))
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn names(list: &Value) -> Vec<&str> {
    items(&list["items"]).iter().map(name).collect()
}

pub fn revision(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}

pub fn fetch(api: &Api, path: &str, accept: &str) -> Response {
    api.request("GET", path).header("accept", accept).send().unwrap()
}

pub fn send(api: &Api, method: &str, path: &str, content_type: &str, body: impl Into<Vec<u8>>) -> Response {
    api.request(method, path).header("content-type", content_type).body(body.into()).send().unwrap()
}

pub fn body(response: Response) -> Value {
    serde_json::from_slice(&response.bytes().unwrap()).unwrap()
}

pub fn warnings(response: &Response) -> Vec<String> {
    response.headers().get_all("warning").iter().map(|value| value.to_str().unwrap().to_owned()).collect()
}

/// Checks a Status for its code and a part of its message.
#[track_caller]
pub fn assert_refused(status: &Value, code: u16, words: &str) {
    let message = status["message"].as_str().unwrap_or_default();
    assert!(status["code"] == code && message.contains(words), "wanted {code} {words:?}: {:.2000}", status.to_string());
}

#[track_caller]
pub fn yaml(text: &str) -> Value {
    serde_json::from_str(&keelson_api::yaml::to_json(text.as_bytes()).unwrap()).unwrap()
}

/// The condition of that type, or null.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut all = object["status"]["conditions"].as_array().into_iter().flatten();
    all.find(|own| own["type"] == type_).unwrap_or(&Value::Null)
}

/// Takes an object through every verb of its collection, and of its status if `status` is not null.
pub fn exercise(api: &Api, collection: &str, mut object: Value, status: Value) {
    object["metadata"]["labels"] = json!({"exercise": "yes"});
    let (path, ours) = (format!("{collection}/{}", name(&object)), format!("{collection}?labelSelector=exercise"));
    let mut events = api.watch(&format!("{ours}&watch=1"));
    let created = api.create(collection, object.clone());
    assert_eq!(events.next().unwrap()["type"], "ADDED");
    assert_eq!(api.get(&path)["metadata"]["uid"], created["metadata"]["uid"]);
    assert_eq!(names(&api.get(&ours)), [name(&object)]);
    patch(api, &path, json!({"metadata": {"annotations": {"patched": "yes"}}}));
    let updated = wait_for("an update without a conflict", || {
        let mut held = api.get(&path);
        held["metadata"]["annotations"]["updated"] = json!("yes");
        Some(api.call("PUT", &path, Some(held))).filter(|(code, _)| *code != 409)
    });
    let annotations = &updated.1["metadata"]["annotations"];
    assert_eq!([&annotations["patched"], &annotations["updated"]], ["yes"; 2], "{updated:?}");
    for (field, value) in status.as_object().into_iter().flatten() {
        assert_eq!(&patch(api, &format!("{path}/status"), json!({"status": {field: value}}))["status"][field], value);
    }
    for target in [&path, &ours] {
        api.call("POST", collection, Some(object.clone()));
        api.must("DELETE", target, None);
        wait_until("the object to go", || api.call("GET", &path, None).0 == 404);
    }
    assert!(events.any(|event| event["type"] == "DELETED"));
}
