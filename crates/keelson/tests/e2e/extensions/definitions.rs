//! CustomResourceDefinitions with one version.

use super::*;

const SIZED: &str = "{type: object, required: [size], properties: {size: {type: integer, minimum: 1}, colour: {type: string, default: red, enum: [red, blue]}}}";

#[test]
fn definitions_and_their_objects_take_every_verb_and_survive_a_restart() {
    with_cluster("api", &[], |cluster| {
        let mut own = version("v1", ANYTHING);
        own["subresources"] = json!({"status": {}});
        exercise(&cluster.api, DEFINITIONS, definition(&[own.clone()]), json!({"storedVersions": ["v1"]}));
        establish(&cluster.api, definition(&[own]));
        exercise(&cluster.api, THINGS, thing("a", json!({})), json!({"ready": true}));
        let created = cluster.api.create(THINGS, thing("a", json!({"deep": [{"a": 1.5, "b": null}]})));
        cluster.restart();
        assert_eq!(cluster.api.get(THING), created);
    });
}

#[test]
fn objects_are_pruned_defaulted_and_validated() {
    with_api(|api| {
        establish(api, definition(&[version("v1", SIZED)]));
        let extra = thing("a", json!({"size": 1, "extra": 1}));
        assert_refused(
            &api.call("POST", &format!("{THINGS}?fieldValidation=Strict"), Some(extra.clone())).1,
            400,
            "spec.extra",
        );
        assert_eq!(api.create(THINGS, extra)["spec"], json!({"size": 1, "colour": "red"}));
        let (code, refusal) = api.call("POST", THINGS, Some(thing("b", json!({"size": 0, "colour": "green"}))));
        assert_eq!((code, faulty_fields(&refusal)), (422, vec!["spec.colour", "spec.size"]));

        let later = SIZED.replace("properties: {", "properties: {shape: {type: string, default: round}, ");
        patch(api, DEFINITION, json!({"spec": {"versions": [version("v1", &later)]}}));
        assert_eq!(api.get(THING)["spec"]["shape"], "round");
    });
}

#[test]
fn unknown_and_repeated_fields_are_found_in_metadata_and_below_preserved_ones() {
    with_api(|api| {
        let embedding = "{type: object, x-kubernetes-preserve-unknown-fields: true, properties: {inner: {type: object,
            x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}}}";
        establish(api, definition(&[version("v1", embedding)]));
        let strictly = |metadata: &str, spec: &str| {
            let text = format!(
                r#"{{"apiVersion": "a.test/v1", "kind": "Thing", "metadata": {{"name": "a"{metadata}}}, "spec": {spec}}}"#
            );
            body(send(api, "POST", &format!("{THINGS}?fieldValidation=Strict"), JSON, text))
        };
        assert_refused(&strictly(r#", "odd": 1"#, "{}"), 400, "metadata.odd");
        assert_refused(&strictly("", r#"{"a": 1, "a": 2}"#), 400, "duplicate");
        let inner = r#"{"inner": {"apiVersion": "v1", "kind": "A", "metadata": {"odd": 1}}}"#;
        assert_refused(&strictly("", inner), 400, "spec.inner.metadata.odd");
        assert_eq!(strictly("", r#"{"anything": 1}"#)["spec"]["anything"], 1);
    });
}

#[test]
fn rules_judge_changes_and_spare_what_is_stored() {
    with_api(|api| {
        let with_rules = |of_memory: &str| {
            let schema = format!(
                "{{type: object, properties: {{memory: {{type: string, maxLength: 9, x-kubernetes-validations: [{of_memory}]}},
                  size: {{type: integer, x-kubernetes-validations: [{{rule: self >= oldSelf, message: it only grows}}]}}}}}}"
            );
            [version("v1", &schema)]
        };
        establish(api, definition(&with_rules("")));
        api.create(THINGS, thing("a", json!({"size": 2, "memory": "2Gi"})));
        let change = |spec: Value| api.call("PATCH", THING, Some(json!({"spec": spec}))).1;
        assert_refused(&change(json!({"size": 1})), 422, "it only grows");

        let small =
            r#"{rule: "quantity(self).isLessThan(quantity('1Gi'))", messageExpression: "self + ' is too much'"}"#;
        patch(api, DEFINITION, json!({"spec": {"versions": with_rules(small)}}));
        assert_eq!(change(json!({"size": 3}))["spec"]["size"], 3);
        assert_refused(&change(json!({"memory": "3Gi"})), 422, "3Gi is too much");
    });
}

#[test]
fn faulty_and_costly_schemas_are_refused() {
    with_api(|api| {
        for (schema, words) in [
            ("{properties: {a: {type: string}}}", "type"),
            ("{type: integer, default: a}", "default"),
            ("{type: string, pattern: '('}", "pattern"),
            ("{type: string, x-kubernetes-validations: [{rule: self + 1}]}", "rule"),
            (
                "{type: array, items: {type: string}, x-kubernetes-validations: [{rule: 'self.all(a, self.all(b, a.contains(b)))'}]}",
                "cost",
            ),
        ] {
            assert_refused(&api.call("POST", DEFINITIONS, Some(definition(&[version("v1", schema)]))).1, 422, words);
        }
    });
}

#[test]
fn kubectl_prints_selects_scales_and_applies() {
    with_cluster("api", &[], |cluster| {
        let (api, mut own) = (&cluster.api, version("v1", SIZED));
        own["subresources"] =
            yaml("{status: {}, scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}}");
        own["additionalPrinterColumns"] = yaml("[{name: Size, type: integer, jsonPath: .spec.size}]");
        own["selectableFields"] = yaml("[{jsonPath: .spec.colour}]");
        establish(api, definition(&[own]));
        let mut blue = api.watch(&format!("{THINGS}?watch=1&fieldSelector=spec.colour=blue"));
        cluster.apply(&thing("a", json!({"size": 1})).to_string());
        cluster.apply(&thing("b", json!({"size": 1, "colour": "blue"})).to_string());
        cluster.kubectl(&["scale", "thing/b", "--replicas=7"]);
        let table = cluster.kubectl(&["get", "th", "--field-selector=spec.colour=blue"]);
        assert_eq!(table.split_whitespace().collect::<Vec<_>>(), ["NAME", "SIZE", "b", "7"]);
        assert_eq!(name(&blue.next().unwrap()["object"]), "b");

        let changed = patch(api, THING, json!({"status": {"size": 1}, "spec": {"size": 2}}));
        assert_eq!((&changed["status"], &changed["metadata"]["generation"]), (&Value::Null, &json!(2)));
        let applied = thing("a", json!({"size": 3})).to_string();
        let apply = |query: &str| {
            send(api, "PATCH", &format!("{THING}?fieldManager=b{query}"), "application/apply-patch+yaml", &*applied)
        };
        assert_eq!([apply("").status(), apply("&force=true").status()], [409, 200]);
    });
}

#[test]
fn deleting_a_definition_removes_its_objects_and_what_they_own() {
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        let api = &cluster.api;
        establish(api, definition(&[version("v1", ANYTHING)]));
        let uid = api.create(THINGS, thing("a", json!({})))["metadata"]["uid"].take();
        let owner = json!({"apiVersion": "a.test/v1", "kind": "Thing", "name": "a", "uid": uid});
        api.create(CONFIG_MAPS, json!({"metadata": {"name": "owned", "ownerReferences": [owner]}}));
        api.create(THINGS, thing("held", json!({})));
        patch(api, &format!("{THINGS}/held"), json!({"metadata": {"finalizers": ["a.test/hold"]}}));

        api.must("DELETE", DEFINITION, None);
        wait_until("the dependent to go", || api.call("GET", &format!("{CONFIG_MAPS}/owned"), None).0 == 404);
        assert_refused(&api.call("POST", THINGS, Some(thing("b", json!({})))).1, 403, "terminating");
        patch(api, &format!("{THINGS}/held"), json!({"metadata": {"finalizers": null}}));
        wait_until("the definition to go", || api.call("GET", DEFINITION, None).0 == 404);
        assert_eq!(api.call("GET", THINGS, None).0, 404);
        establish(api, definition(&[version("v1", ANYTHING)]));
        assert_eq!(api.get(THINGS)["items"], json!([]));
    });
}

#[test]
fn custom_objects_count_against_quota_and_go_with_their_namespace() {
    const OURS: &str = "/apis/a.test/v1/namespaces/ours/things";
    const QUOTAS: &str = "/api/v1/namespaces/ours/resourcequotas";
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        let api = &cluster.api;
        establish(api, definition(&[version("v1", ANYTHING)]));
        api.create("/api/v1/namespaces", named("ours"));
        api.create(QUOTAS, json!({"metadata": {"name": "a"}, "spec": {"hard": {"count/things.a.test": "1"}}}));
        wait_until("the quota", || api.get(&format!("{QUOTAS}/a"))["status"]["used"]["count/things.a.test"] == "0");
        assert_eq!(["a", "b"].map(|name| api.call("POST", OURS, Some(thing(name, json!({})))).0), [201, 403]);
        cluster.kubectl(&["delete", "namespace", "ours"]);
        assert_eq!(api.get("/apis/a.test/v1/things")["items"], json!([]));
    });
}

#[test]
fn a_name_that_is_taken_is_accepted_once_it_is_free() {
    with_api(|api| {
        let mut second = definition(&[version("v1", ANYTHING)]);
        establish(api, second.clone());
        (second["metadata"]["name"], second["spec"]["names"]["plural"]) = (json!("others.a.test"), json!("others"));
        api.create(DEFINITIONS, second);
        let accepted =
            || condition(&api.get(&format!("{DEFINITIONS}/others.a.test")), "NamesAccepted")["status"].clone();
        wait_until("the conflict", || accepted() == "False");
        api.must("DELETE", DEFINITION, None);
        wait_until("the names", || accepted() == "True");
    });
}
