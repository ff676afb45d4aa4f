//! The tables record how Kubernetes 1.34 behaves.

mod ownership;
mod patches;
mod properties;

use keelson_merge::Schema;
use serde_json::{Value, json};

/// A small kind with one field of each sort.
fn schema() -> Schema {
    let text = Schema::string;
    let named = |fields: Vec<(&str, Schema)>| {
        let item = Schema::structure(fields.into_iter().chain([("name", text())]));
        Schema::keyed_list(item, [("name", None)]).patch_merge(Some("name"))
    };
    let port = Schema::structure([("port", Schema::number()), ("protocol", text())]);
    let metadata = Schema::structure([
        ("name", text()),
        ("uid", text()),
        ("labels", Schema::map(text())),
        ("annotations", Schema::map(text())),
    ]);
    Schema::structure([
        ("apiVersion", text()),
        ("metadata", metadata),
        ("data", Schema::map(text())),
        ("selector", Schema::map(text()).atomic().patch_replace()),
        ("args", Schema::list(text())),
        ("set", Schema::set(text()).patch_merge(None)),
        ("env", named(vec![("value", text()), ("from", text())])),
        ("ports", Schema::keyed_list(port, [("protocol", Some(json!("TCP"))), ("port", None)])),
        ("probe", Schema::structure([("path", text()), ("period", Schema::number())])),
        ("any", Schema::untyped()),
        ("status", Schema::map(text())),
    ])
    .with_zero(json!({"metadata": {}, "status": {}}))
}

/// `env("a b=1")` is an object whose list has the items `a` and `b`, the second with a value.
fn env(items: &str) -> Value {
    let item = |word: &str| match word.split_once('=') {
        Some((name, value)) => json!({"name": name, "value": value}),
        None => json!({"name": word}),
    };
    json!({"env": items.split_whitespace().map(item).collect::<Value>()})
}

/// A number inside `depth` levels of `{"a": ...}`.
fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(1), |inner, _| json!({"a": inner}))
}
