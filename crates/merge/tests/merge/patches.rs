use keelson_merge::{MAX_DEPTH, MAX_OPERATIONS, PatchError, json_patch, merge_patch, strategic_patch};
use serde_json::{Value, json};

use crate::{env, nested, schema};

/// The patched object, or the HTTP status.
fn outcome(result: Result<Value, PatchError>) -> Value {
    result.unwrap_or_else(|error| error.code().into())
}

#[test]
fn json_patches() {
    let table = json!([
        [{"op": "add", "path": "/a~1b", "value": 2}, {"l": [1, 2], "a/b": 2}],
        [{"op": "add", "path": "/l/-1", "value": 3}, {"l": [1, 2, 3]}],
        [{"op": "add", "path": "/l/-3", "value": 3}, {"l": [3, 1, 2]}],
        [{"op": "add", "path": "/l/-4", "value": 3}, 422],
        [{"op": "add", "path": "/l/3", "value": 3}, 422],
        [{"op": "add", "path": "/z"}, {"l": [1, 2], "z": null}],
        [{"op": "remove", "path": "/l/-1"}, {"l": [1]}],
        [{"op": "remove", "path": "/z"}, 422],
        [{"op": "replace", "path": "/z", "value": 1}, {"l": [1, 2], "z": 1}],
        [{"op": "replace", "path": "/y/z", "value": 1}, 422],
        [{"op": "test", "path": "/z", "value": null}, {"l": [1, 2]}],
        [{"op": "test", "path": "/l/0", "value": 2}, 422],
        [{"op": "copy", "from": "/z", "path": "/y"}, {"l": [1, 2], "y": null}],
        [{"op": "move", "from": "/l/0", "path": "/y"}, {"l": [2], "y": 1}],
        [{"op": "copy", "path": "/y"}, 422],
        [{"op": "swap", "path": "/l"}, 422],
        [{}, 422],
        [1, 400],
    ]);
    for case in table.as_array().unwrap() {
        assert_eq!(outcome(json_patch(json!({"l": [1, 2]}), &json!([case[0]]))), case[1], "{case}");
    }
    assert_eq!(outcome(json_patch(json!({}), &json!({}))), 400);
}

#[test]
fn json_patches_are_bounded() {
    let repeat = |operation: Value, times| Value::from(vec![operation; times]);
    let refusal = |object, patch| json_patch(object, &patch).unwrap_err().to_string();

    let add = json!({"op": "add", "path": "/a", "value": 1});
    assert_eq!(outcome(json_patch(json!({}), &repeat(add.clone(), MAX_OPERATIONS))), json!({"a": 1}));
    assert_eq!(outcome(json_patch(json!({}), &repeat(add, MAX_OPERATIONS + 1))), 413);

    let double = json!({"op": "copy", "from": "/a", "path": "/a/-"});
    assert!(refusal(json!({"a": ["x".repeat(1000)]}), repeat(double, 100)).contains("copies more than"));

    let shift = json!({"op": "add", "path": "/a/0", "value": 1});
    assert!(refusal(json!({"a": vec![0; 10_000]}), repeat(shift, MAX_OPERATIONS)).contains("long list"));

    for op in ["copy", "move"] {
        let deepen = json!([{"op": op, "from": "/a", "path": "/b/c"}]);
        let deepest = json_patch(json!({"a": nested(MAX_DEPTH - 3), "b": {}}), &deepen).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&deepest.to_string()).unwrap(), deepest);
        assert!(refusal(json!({"a": nested(MAX_DEPTH - 2), "b": {}}), deepen).contains("nested"));
    }
}

#[test]
fn merge_patches() {
    let patch = json!({"a": null, "b": {"c": null, "d": 1}, "l": [{"e": null}, null]});
    let patched = merge_patch(json!({"a": 1, "l": [1], "z": 1}), &patch);
    assert_eq!(outcome(patched), json!({"b": {"d": 1}, "l": [{}, null], "z": 1}));
    assert_eq!(outcome(merge_patch(json!({}), &json!([]))), 400);
}

#[test]
fn strategic_patches() {
    let data = json!({"data": {"a": "1", "b": "1"}});
    let set = json!({"set": ["a", "b"]});
    let table = json!([
        [data, {"data": {"a": null, "c": "2", "d": null}}, {"data": {"b": "1", "c": "2"}}],
        [data, {"data": {"$patch": "replace", "c": "2"}}, {"data": {"c": "2"}}],
        [data, {"data": {"$patch": "delete"}}, {"data": {}}],
        [data, {"data": {"$patch": "merge"}}, 500],
        [data, {"data": {"$retainKeys": ["b", "c"], "c": "2"}}, {"data": {"b": "1", "c": "2"}}],
        [data, {"data": {"$retainKeys": [], "c": "2"}}, 400],
        [data, {"data": {"$retainKeys": 1}}, 400],
        [data, [], 400],
        [{}, {"data": {"a": null, "b": "1"}}, {"data": {"b": "1"}}],
        [{}, {"data": {"$patch": "replace", "b": "1"}}, {}],
        [{}, {"env": [{"name": "a", "$patch": "delete"}, {"name": "b"}]}, env("b")],
        [{"selector": {"a": "1"}}, {"selector": {"b": "1"}}, {"selector": {"b": "1"}}],
        [{"args": ["a"]}, {"args": ["b"]}, {"args": ["b"]}],
        [set, {"set": ["c", "b"]}, {"set": ["c", "a", "b"]}],
        [set, {"set": []}, set],
        [set, {"set": null}, {}],
        [set, {"$deleteFromPrimitiveList/set": ["a", "z"]}, {"set": ["b"]}],
        [set, {"$deleteFromPrimitiveListset": []}, 400],
        [set, {"$setElementOrder/set": ["b", "a"]}, {"set": ["b", "a"]}],
        [set, {"$setElementOrder/set": ["a"], "set": ["c"]}, 500],
        [set, {"$setElementOrder/set": 1}, 500],
        [set, {"set": [{"$patch": "replace"}]}, 500],
        [env("a b c"), env("x b=1"), env("x a b=1 c")],
        [env("a b c"), env("c a"), env("b c a")],
        [env("a=1 b a=2"), env("a=3"), env("a=3 a=2 b")],
        [env("a b a"), {"env": [{"name": "a", "$patch": "delete"}]}, env("b")],
        [env("a b"), {"env": [{"name": "c"}, {"$patch": "replace"}]}, env("c")],
        [env("a=1"), {"env": [{"name": "a", "value": null}]}, env("a")],
        [env("a"), {"env": [{"value": "1"}]}, 500],
        [env("a"), {"env": [{"$patch": "merge"}]}, 500],
        [env("a s"), {"env": [{"name": "x"}], "$setElementOrder/env": env("a x")["env"]}, env("a x s")],
        [
            env("a s"),
            {"env": [{"name": "x"}, {"name": "a", "$patch": "delete"}], "$setElementOrder/env": [{"name": "x"}]},
            env("s x")
        ],
    ]);
    for case in table.as_array().unwrap() {
        assert_eq!(outcome(strategic_patch(&schema(), case[0].clone(), &case[1])), case[2], "{case}");
    }
}
