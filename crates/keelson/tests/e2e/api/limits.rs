//! Each stated limit: what is within it works, what is past it is refused, and the server carries on.

use std::io::Cursor;

use reqwest::blocking::Body;

use super::*;

const A: &str = "/api/v1/namespaces/default/configmaps/a";
const JSON_PATCH: &str = "application/json-patch+json";
const YAML: &str = "application/yaml";

#[test]
fn a_body_holds_three_mebibytes() {
    with_api(|api| {
        let padded = |size: usize| {
            let mut body = br#"{"metadata": {"generateName": "a"}}"#.to_vec();
            body.resize(size, b' ');
            body
        };
        for api in [api, &api.connect_as(Some(&api.credentials))] {
            assert_eq!(send(api, "POST", CONFIG_MAPS, JSON, padded(3 << 20)).status(), 201);
            assert_refused(&body(send(api, "POST", CONFIG_MAPS, JSON, padded((3 << 20) + 1))), 413, "3145728");
            let of_unstated_length = Body::new(Cursor::new(padded(4 << 20)));
            let response = api.request("POST", CONFIG_MAPS).body(of_unstated_length).send().unwrap();
            assert_refused(&body(response), 413, "3145728");
        }
    });
}

#[test]
fn patches_cannot_grow_an_object_without_end() {
    with_api(|api| {
        let path = "/apis/apps/v1/namespaces/default/deployments/web";
        api.create(DEPLOYMENTS, workload("web"));
        let grow = |name: &str| {
            let container = json!({"name": name, "image": "a", "args": ["x".repeat(600 << 10)]});
            let change = json!({"spec": {"template": {"spec": {"containers": [container]}}}});
            send(api, "PATCH", path, "application/strategic-merge-patch+json", change.to_string()).status().as_u16()
        };
        assert_eq!(["a", "b", "c"].map(grow), [200, 200, 413]);
    });
}

#[test]
fn nesting_is_bounded_in_every_encoding() {
    with_api(|api| {
        let nested = |depth: usize| format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
        let revisions = "/apis/apps/v1/namespaces/default/controllerrevisions";
        let holder = |depth| format!(r#"{{"metadata": {{"generateName": "a"}}, "data": {}}}"#, nested(depth));
        // The comment keeps YAML from being read as JSON.
        for (content_type, start) in [(JSON, ""), (YAML, "# deep\n")] {
            let create = |depth| body(send(api, "POST", revisions, content_type, format!("{start}{}", holder(depth))));
            assert_eq!(create(90)["kind"], "ControllerRevision");
            [110, 100_000].into_iter().for_each(|depth| assert_refused(&create(depth), 400, "100 levels deep"));
        }

        api.create(CONFIG_MAPS, named("a"));
        let deep = nested(100_000);
        for (content_type, text) in [
            ("application/merge-patch+json", deep.clone()),
            ("application/strategic-merge-patch+json", deep.clone()),
            ("application/apply-patch+yaml", deep.clone()),
            (JSON_PATCH, format!(r#"[{{"op": "add", "path": "/data", "value": {deep}}}]"#)),
        ] {
            assert_eq!(send(api, "PATCH", &format!("{A}?fieldManager=m"), content_type, text).status(), 400);
        }
    });
}

#[test]
fn yaml_aliases_expand_only_so_far() {
    with_api(|api| {
        let modest = "metadata: {name: a, labels: &both {k: v}}\ndata: *both";
        assert_eq!(body(send(api, "POST", CONFIG_MAPS, YAML, modest))["data"], json!({"k": "v"}));

        let level = |n: usize| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(10));
        let many_nodes = format!("l0: &l0 x\n{}", String::from_iter((1..12).map(level)));
        let much_text = format!("l0: &l0 {}\nl1: [{}]", "x".repeat(1 << 20), "*l0,".repeat(1000));
        for text in [many_nodes, much_text] {
            assert_refused(&body(send(api, "POST", CONFIG_MAPS, YAML, text)), 400, "YAML");
        }
    });
}

#[test]
fn a_json_patch_has_bounded_operations_and_copies() {
    with_api(|api| {
        api.create(CONFIG_MAPS, json!({"metadata": {"name": "a"}, "data": {"k": "x".repeat(1000)}}));
        let repeat = |operation: &Value, count| {
            body(send(api, "PATCH", A, JSON_PATCH, json!(vec![operation; count]).to_string()))
        };
        let add = json!({"op": "add", "path": "/data/j", "value": "v"});
        assert_eq!(repeat(&add, 10_000)["data"]["j"], "v");
        assert_refused(&repeat(&add, 10_001), 413, "10000");
        let copy = json!({"op": "copy", "from": "/data/k", "path": "/data/j"});
        assert!(text(&repeat(&copy, 4000)["message"]).contains("cop"));
        assert_eq!(api.get(A)["data"]["j"], "v");
    });
}

#[test]
fn a_selector_has_a_bounded_size() {
    with_api(|api| {
        for (parameter, term) in [("labelSelector", "team!=red"), ("fieldSelector", "metadata.name!=a")] {
            let list = |bytes: usize| {
                let selector = vec![term; bytes / (term.len() + 1)].join(",");
                api.call("GET", &format!("{CONFIG_MAPS}?{parameter}={selector}"), None).1
            };
            assert_eq!(list(30_000)["kind"], "ConfigMapList");
            assert_refused(&list(40_000), 400, "32768");
        }
    });
}
