use keelson_merge::{Schema, Writer, apply, json_patch, merge_patch, strategic_patch};
use serde_json::{Value, json};

fn schema() -> Schema {
    let text = Schema::string;
    let item = Schema::structure([("name", text()), ("value", text()), ("set", Schema::set(text()).patch_merge(None))]);
    Schema::structure([
        ("map", Schema::map(text())),
        ("whole", Schema::map(text()).atomic().patch_replace()),
        ("plain", Schema::list(Schema::number())),
        ("named", Schema::keyed_list(item, [("name", None)]).patch_merge(Some("name"))),
        ("any", Schema::untyped()),
    ])
}

/// The input is a patch, of every type at once.
pub fn run(input: &[u8]) {
    let Ok(patch) = serde_json::from_slice::<Value>(input) else { return };
    let named = json!([{"name": "a", "value": "1", "set": ["x", "y"]}, {"name": "b"}]);
    let (live, schema) = (
        json!({"map": {"a": "1"}, "whole": {"a": "1"}, "plain": [1, 2], "named": named, "any": {"a": [{}]}}),
        schema(),
    );
    let _ = json_patch(live.clone(), &patch);
    if let Ok(once) = merge_patch(live.clone(), &patch) {
        assert_eq!(merge_patch(once.clone(), &patch).unwrap(), once);
    }
    if let Ok(once) = strategic_patch(&schema, live.clone(), &patch) {
        let _ = strategic_patch(&schema, once, &patch);
    }
    let writer = Writer { manager: "a", api_version: "v1", subresource: "", now: 0 };
    if let Ok(once) = apply(&schema, &live, &patch, &[], &writer, true, &[]) {
        let _ = apply(&schema, &once.object, &json!({}), &once.entries, &writer, false, &[]);
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    crate::texts(&[
        r#"[{"op": "add", "path": "/plain/-", "value": 3}, {"op": "move", "from": "/named/0", "path": "/any/a~1"}, {"op": "copy", "from": "", "path": "/a"}, {"op": "test", "path": "/plain/-1", "value": 3}, {"op": "remove", "path": "/map/a"}]"#,
        r#"{"map": {"a": null, "b": "2"}, "named": [{"name": "c", "set": ["z"]}], "any": {"a": 1}}"#,
        r#"{"$setElementOrder/named": [{"name": "b"}, {"name": "a"}], "named": [{"name": "a", "$deleteFromPrimitiveList/set": ["x"], "$retainKeys": ["name", "set"]}]}"#,
        r#"{"named": [{"name": "b", "$patch": "delete"}, {"$patch": "replace"}], "whole": {"$patch": "replace"}}"#,
    ])
}
