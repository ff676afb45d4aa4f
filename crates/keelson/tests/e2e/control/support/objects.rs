//! Makes and reads objects as JSON.

use keelson_api::Time;
use serde_json::{Value, json};

/// `base` with the fields of `more`, at any depth.
pub fn merged(mut base: Value, more: Value) -> Value {
    let (true, Value::Object(fields)) = (base.is_object(), &more) else { return more };
    for (field, value) in fields {
        base[field] = merged(base[field].take(), value.clone());
    }
    base
}

pub fn running(image: &str) -> Value {
    json!({"containers": [{"name": "app", "image": image}]})
}

/// The part of a workload's spec that sets its image.
pub fn template(image: &str) -> Value {
    json!({"template": {"spec": running(image)}})
}

pub fn requesting(resource: &str, amount: &str) -> Value {
    let resources = json!({"requests": {resource: amount}, "limits": {resource: amount}});
    json!({"containers": [{"name": "app", "image": "v1", "resources": resources}]})
}

/// It has the label `app`, and the image `v1` unless `spec` gives containers.
pub fn pod(name: &str, app: &str, spec: Value) -> Value {
    json!({"metadata": {"name": name, "labels": {"app": app}}, "spec": merged(running("v1"), spec)})
}

/// It and its pods have its name as the label `app`.
pub fn workload(name: &str, spec: Value) -> Value {
    let labels = json!({"app": name});
    let base = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": running("v1")}});
    json!({"metadata": {"name": name, "labels": labels}, "spec": merged(base, spec)})
}

pub fn job(name: &str, image: &str, spec: Value) -> Value {
    let mut job = workload(
        name,
        merged(merged(template(image), json!({"template": {"spec": {"restartPolicy": "Never"}}})), spec),
    );
    job["spec"]["selector"].take();
    job
}

pub fn node(name: &str) -> Value {
    let (room, now) = (json!({"cpu": "4", "memory": "16Gi", "pods": "110"}), Time::now().to_string());
    let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now});
    json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"capacity": room, "allocatable": room, "conditions": [ready]},
    })
}

/// Empty if the field is absent.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty if the field is absent.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn image(pod: &Value) -> &str {
    text(&pod["spec"]["containers"][0]["image"])
}

pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// Null if the object has none of this type.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|held| held["type"] == type_).unwrap_or(&Value::Null)
}

/// Whether `value` has all the fields of `part`. An absent number is zero.
pub fn includes(value: &Value, part: &Value) -> bool {
    match part.as_object() {
        Some(fields) => fields.iter().all(|(field, part)| includes(&value[field], part)),
        None => value == part || (value.is_null() && *part == 0),
    }
}
