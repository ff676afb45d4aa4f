use std::sync::Arc;

use keelson_merge::{ApplyError, Entry, FieldSet, MAX_DEPTH, Schema, Writer, apply, same_but_for_times, track_update};
use serde_json::{Value, json};

use crate::{env, nested, schema};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// A stored object. The clock advances by one with each write.
pub struct Stored {
    pub schema: Schema,
    pub object: Value,
    pub entries: Vec<Entry>,
    now: i64,
}

impl Stored {
    pub fn new() -> Self {
        Self { schema: schema(), object: json!({}), entries: Vec::new(), now: 0 }
    }

    fn writer<'a>(&mut self, manager: &'a str) -> (Writer<'a>, &'static [&'static str]) {
        self.now += 1;
        let (manager, subresource) = manager.split_once('/').unwrap_or((manager, ""));
        let ignored: &[&str] = if subresource.is_empty() { &["status"] } else { &["data", "metadata.labels"] };
        (Writer { manager, api_version: "v1", subresource, now: self.now }, ignored)
    }

    pub fn update(&mut self, manager: &str, new: Value) -> &mut Self {
        let (who, ignored) = self.writer(manager);
        self.entries = track_update(&self.schema, &self.object, &new, &self.entries, &who, ignored);
        self.object = new;
        self
    }

    pub fn try_apply(&mut self, manager: &str, applied: &Value, force: bool) -> Result<&mut Self, ApplyError> {
        let (who, ignored) = self.writer(manager);
        let result = apply(&self.schema, &self.object, applied, &self.entries, &who, force, ignored)?;
        (self.object, self.entries) = (result.object, result.entries);
        Ok(self)
    }

    #[track_caller]
    pub fn apply(&mut self, manager: &str, applied: Value) -> &mut Self {
        self.try_apply(manager, &applied, false).expect("the apply succeeds")
    }

    fn refusal(&mut self, manager: &str, applied: Value) -> String {
        self.try_apply(manager, &applied, false).err().expect("the apply fails").to_string()
    }

    /// `manager@time fields` for each entry.
    fn owners(&self) -> Vec<String> {
        let time = |entry: &Entry| entry.time.map_or("never".into(), |time| time.to_string());
        self.entries.iter().map(|entry| format!("{}@{} {}", entry.manager, time(entry), entry.fields)).collect()
    }
}

#[test]
fn an_update_owns_the_containers_it_adds_and_an_apply_does_not() {
    let object = json!({"apiVersion": "v1", "metadata": {"name": "n", "labels": {"a": "1"}}, "set": ["x"]});
    assert_eq!(
        Stored::new().update("u", object.clone()).owners(),
        [r#"u@1 {"f:metadata":{"f:labels":{".":{},"f:a":{}}},"f:set":{".":{},"v:\"x\"":{}}}"#]
    );
    assert_eq!(
        Stored::new().apply("a", object).owners(),
        [r#"a@1 {"f:metadata":{"f:labels":{"f:a":{}}},"f:set":{"v:\"x\"":{}}}"#]
    );
}

#[test]
fn what_an_apply_claims() {
    let table = json!([
        [{"data": {}}, [".data"]],
        [{"data": null}, [".data"]],
        [{"env": [], "args": []}, [".args"]],
        [{"selector": {"a": "1"}}, [".selector"]],
        [{"any": {"a": {"b": [1]}}}, [".any.a", ".any.a.b"]],
        [{"ports": [{"port": 80}]}, [r#".ports[port=80,protocol="TCP"]"#, r#".ports[port=80,protocol="TCP"].port"#]],
        [{"set": ["a"], "status": {"a": "1"}}, [r#".set[="a"]"#]],
    ]);
    for case in table.as_array().unwrap() {
        let fields = Stored::new().apply("a", case[0].clone()).entries[0].fields.clone();
        assert_eq!(json!(FieldSet::parse(fields.get()).unwrap().paths()), case[1], "{case}");
    }
}

#[test]
fn merged_values_and_list_order() {
    let table = json!([
        [env("a b c"), env("x b=1"), env("a x b=1 c")],
        [env("a b c"), env("a x"), env("a b c x")],
        [env("a b c d"), env("c a"), env("b c d a")],
        [env("a=1 b a=2 c"), env("a"), env("a b c")],
        [env("a=1 b a=2"), env("b=1"), env("a=1 b=1 a=2")],
        [env("a"), {"env": null}, env("a")],
        [env("a"), env(""), env("a")],
        [{"data": {"a": "1"}}, {"data": null}, {"data": {"a": "1"}}],
        [{"args": ["a"]}, {"args": null}, {"args": null}],
        [{"selector": {"a": "1"}}, {"selector": {"b": "1"}}, {"selector": {"b": "1"}}],
        [{"any": {"a": 1}}, {"any": 2}, {"any": 2}],
    ]);
    for case in table.as_array().unwrap() {
        let mut stored = Stored::new();
        stored.update("u", case[0].clone()).try_apply("a", &case[1], true).unwrap();
        assert_eq!(stored.object, case[2], "{case}");
    }
}

#[test]
fn dropped_fields_go_unless_another_owns_them() {
    let mut stored = Stored::new();
    stored.apply("a", env("x=1 y=1 z=1")).apply("b", env("y"));
    assert_eq!(stored.apply("a", env("z")).object, env("y z"));

    stored.update("u", json!({"env": [{"name": "y"}, {"name": "z", "from": "u"}]}));
    assert_eq!(stored.apply("a", json!({})).object, env("y"), "owning part of an item does not keep it");
    assert_eq!(stored.entries.len(), 1);
}

#[test]
fn a_dropped_struct_takes_its_defaults_along() {
    let mut stored = Stored::new();
    stored.apply("a", json!({"probe": {"path": "/"}, "args": []})).object["probe"]["period"] = json!(10);
    assert_eq!(stored.apply("a", json!({"args": []})).object, json!({"args": []}));
}

#[test]
fn conflicts_name_owner_and_path_until_forced() {
    let mut stored = Stored::new();
    stored.apply("a", env("x=1")).update("u/status", env("x=1 y=1"));
    assert_eq!(
        stored.refusal("b", env("x=2")),
        r#"Apply failed with 1 conflict: conflict with "a": .env[name="x"].value"#
    );
    assert_eq!(
        stored.refusal("b", env("x=2 y=2")),
        r#"Apply failed with 2 conflicts: conflicts with "a":
- .env[name="x"].value
conflicts with "u" with subresource "status" using v1:
- .env[name="y"].value"#
    );
    stored.try_apply("b", &env("x=2"), true).unwrap();
    assert_eq!(stored.owners()[0], r#"a@1 {"f:env":{"k:{\"name\":\"x\"}":{".":{},"f:name":{}}}}"#);
}

#[test]
fn malformed_configurations() {
    for (applied, fault) in [
        (env("a a"), r#".env: duplicate entries for key [name="a"]"#),
        (json!({"env": [{"value": "1"}]}), ".env[0]: the item lacks the list's key; set name"),
        (json!({"set": [null]}), ".set[0]: a set cannot hold null"),
        (json!({"args": [1]}), ".args[0]: expected a string, got a number"),
        (json!({"probe": {"paht": "/"}}), ".probe.paht: field not declared in schema"),
        (json!([]), ".: expected an object, got a list"),
    ] {
        assert_eq!(Stored::new().refusal("a", applied), format!("the configuration cannot be applied: {fault}"));
    }
}

#[test]
fn duplicates_are_owned_as_one_item() {
    let mut stored = Stored::new();
    stored.apply("a", env("x=1")).update("u", env("x=1 x=2"));
    assert_eq!(stored.owners(), [r#"u@2 {"f:env":{"k:{\"name\":\"x\"}":{}}}"#]);
    assert!(stored.refusal("a", env("x=1")).ends_with(r#".env[name="x"]"#));
}

#[test]
fn times_move_only_with_changes() {
    let data = |value| json!({"data": {"k": value}});
    let fields = r#"{"f:data":{"f:k":{}}}"#;
    let mut stored = Stored::new();
    let before = stored.apply("a", data("1")).entries.clone();
    assert_eq!(stored.apply("a", data("2")).owners(), [format!("a@2 {fields}")]);
    assert!(same_but_for_times(&before, &stored.entries));
    stored.apply("a", data("2")).apply("b", data("2")).update("u", data("2"));
    assert_eq!(stored.owners(), [format!("b@never {fields}"), format!("a@2 {fields}")]);
    assert!(!same_but_for_times(&before, &stored.entries));

    let mut stored = Stored::new();
    stored.update("u", data("1")).update("u", json!({"data": {}}));
    assert_eq!(stored.owners(), [r#"u@1 {"f:data":{}}"#]);
}

#[test]
fn ignored_paths_change_no_hands_and_untouched_entries_are_shared() {
    let mut stored = Stored::new();
    let before = stored.apply("a", json!({"data": {"k": "1"}})).entries[0].fields.clone();
    stored.apply("s/status", json!({"data": {"k": "2"}, "metadata": {"labels": {"l": "1"}}}));
    stored.update("s/status", json!({"status": {}}));
    assert_eq!(stored.owners(), [r#"a@1 {"f:data":{"f:k":{}}}"#, r#"s@3 {"f:status":{}}"#]);
    assert!(Arc::ptr_eq(&before, &stored.entries[0].fields));
}

#[test]
fn the_oldest_updaters_are_pooled() {
    let mut stored = Stored::new();
    let mut object = json!({});
    for n in 1..=12 {
        object["data"][n.to_string()] = json!("");
        stored.update(&format!("u{n}"), object.clone());
    }
    assert_eq!(stored.entries.len(), 10);
    assert_eq!(stored.owners()[0], r#"ancient-changes@3 {"f:data":{".":{},"f:1":{},"f:2":{},"f:3":{}}}"#);
}

#[test]
fn an_untracked_object_is_adopted_by_the_first_apply() {
    let mut stored = Stored::new();
    stored.update("u", json!({"metadata": {"uid": "1"}}));
    stored.update("u", json!({"metadata": {"uid": "1"}, "args": ["a"]}));
    assert!(stored.entries.is_empty());
    assert!(stored.refusal("a", json!({"args": []})).contains(r#""before-first-apply" using v1: .args"#));
    assert_eq!(stored.apply("a", json!({})).owners(), [r#"before-first-apply@4 {"f:args":{}}"#]);
}

#[test]
fn kubectl_inherits_what_it_applied_client_side() {
    let data = |data| json!({"apiVersion": "v1", "data": data});
    let mut object = data(json!({"same": "1", "edited": "2"}));
    object["metadata"]["annotations"][LAST_APPLIED] = data(json!({"same": "1", "edited": "1"})).to_string().into();
    let mut stored = Stored::new();
    stored.update("client-side", object);

    assert!(stored.refusal("other", data(json!({"same": "3"}))).ends_with(".data.same"));
    let refusal = stored.refusal("kubectl", data(json!({"same": "3", "edited": "3"})));
    assert!(refusal.contains("1 conflict") && refusal.ends_with(".data.edited"));
    stored.apply("kubectl", data(json!({"same": "<"})));
    let recorded = "{\"apiVersion\":\"v1\",\"data\":{\"same\":\"\\u003c\"}}\n";
    assert_eq!(stored.object["metadata"]["annotations"][LAST_APPLIED], recorded);
    stored.apply("kubectl", data(json!({"same": "x".repeat(256 * 1024)})));
    assert_eq!(stored.object["metadata"]["annotations"], json!({}));
}

#[test]
fn the_owner_of_a_part_owns_a_value_that_became_atomic() {
    let mut stored = Stored::new();
    stored.apply("a", json!({"data": {"k": "1"}}));
    stored.schema = Schema::structure([("data", Schema::map(Schema::string()).atomic())]);
    assert!(stored.refusal("b", json!({"data": {"other": "1"}})).ends_with(": .data"));
}

#[test]
fn fields_v1_is_written_in_one_spelling_and_order() {
    let text = r#"{"v:\"<\"":{},"k:{\"q\":1, \"p\":443}":{},"k:{\"p\":80.0}":{"f:b":{},".":{}},"x:new":{},"f:z":{}}"#;
    assert_eq!(
        FieldSet::parse(text).unwrap().to_raw().get(),
        r#"{"f:z":{},"k:{\"p\":80}":{".":{},"f:b":{}},"k:{\"p\":443,\"q\":1}":{},"v:\"\\u003c\"":{}}"#
    );
    let too_deep = r#"{"f:a":"#.repeat(100_000);
    for bad in ["[]", r#"{"a":{}}"#, r#"{"é":{}}"#, r#"{"k:1":{}}"#, r#"{"f:a":1}"#, &too_deep] {
        assert!(FieldSet::parse(bad).is_err());
    }
}

#[test]
fn the_deepest_object_can_be_owned() {
    let mut stored = Stored::new();
    stored.apply("a", json!({"any": nested(MAX_DEPTH - 2)}));
    assert_eq!(FieldSet::parse(stored.entries[0].fields.get()).unwrap().paths().len(), MAX_DEPTH - 2);
}
