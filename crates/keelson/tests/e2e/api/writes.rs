//! The options and guarantees that writes to every kind share.

use std::collections::BTreeSet;
use std::thread;

use super::*;

const A: &str = "/api/v1/namespaces/default/configmaps/a";

#[test]
fn field_validation_refuses_warns_or_ignores() {
    with_api(|api| {
        let sloppy = r#"{"metadata": {"generateName": "a", "lables": {}}, "dta": 1, "data": {}, "data": {"k": "2"}}"#;
        let faults = [r#"unknown field "metadata.lables""#, r#"unknown field "dta""#, r#"duplicate field "data""#];
        let create = |mode| send(api, "POST", &format!("{CONFIG_MAPS}?fieldValidation={mode}"), JSON, sloppy);

        let refused = body(create("Strict"));
        faults.iter().for_each(|fault| assert_refused(&refused, 400, fault));
        assert!(names(&api.get(CONFIG_MAPS)).is_empty());
        let warned = faults.map(|fault| format!("299 - {fault:?}"));
        for (mode, expected) in [("", &warned[..]), ("Warn", &warned), ("Ignore", &[])] {
            let response = create(mode);
            assert_eq!(warnings(&response), expected);
            assert_eq!(body(response)["data"], json!({"k": "2"}));
        }
        assert_refused(&body(create("Loose")), 422, "fieldValidation");
    });
}

#[test]
fn strict_validation_covers_updates_and_patches() {
    with_api(|api| {
        let before = api.create(CONFIG_MAPS, named("a"));
        let whole = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, dta: 1}";
        for (method, content_type, text) in [
            ("PUT", "application/yaml", whole),
            ("PATCH", "application/apply-patch+yaml", whole),
            ("PATCH", "application/merge-patch+json", r#"{"dta": 1}"#),
            ("PATCH", "application/strategic-merge-patch+json", r#"{"dta": 1}"#),
            ("PATCH", "application/json-patch+json", r#"[{"op": "add", "path": "/dta", "value": 1}]"#),
        ] {
            let answer =
                body(send(api, method, &format!("{A}?fieldValidation=Strict&fieldManager=m"), content_type, text));
            assert!(answer["status"] == "Failure" && super::text(&answer["message"]).contains("dta"), "{answer}");
        }
        assert_eq!(api.get(A), before);
    });
}

#[test]
fn a_refusal_lists_every_fault() {
    with_api(|api| {
        let mut faulty = workload("web");
        faulty["spec"]["replicas"] = json!(-1);
        faulty["spec"]["template"]["spec"]["containers"][0]["image"] = json!("");
        let (code, status) = api.call("POST", DEPLOYMENTS, Some(faulty));
        let causes =
            items(&status["details"]["causes"]).iter().map(|cause| (text(&cause["field"]), text(&cause["reason"])));
        let expected =
            [("spec.replicas", "FieldValueInvalid"), ("spec.template.spec.containers[0].image", "FieldValueRequired")];
        assert_eq!((code, BTreeSet::from_iter(causes)), (422, expected.into()));
    });
}

#[test]
fn a_dry_run_answers_in_full_and_stores_nothing() {
    with_api(|api| {
        let mut changed = api.create(CONFIG_MAPS, named("a"));
        let before = api.get(CONFIG_MAPS)["items"].take();
        changed["data"] = json!({"k": "v"});
        let dry = |method, path, body| api.must(method, &format!("{path}?dryRun=All"), body);
        assert_eq!(dry("POST", DEPLOYMENTS, Some(workload("web")))["spec"]["replicas"], 1);
        assert_eq!(dry("PUT", A, Some(changed.clone()))["data"], changed["data"]);
        assert_eq!(dry("PATCH", A, Some(changed.clone()))["data"], changed["data"]);
        dry("DELETE", A, None);
        dry("DELETE", CONFIG_MAPS, None);
        api.must("DELETE", A, Some(json!({"dryRun": ["All"]})));
        assert_eq!(api.call("POST", &format!("{CONFIG_MAPS}?dryRun=All"), Some(named("a"))).0, 409);
        assert_eq!(api.call("DELETE", &format!("{A}?dryRun=Some"), None).0, 422);

        assert_eq!(api.get(CONFIG_MAPS)["items"], before);
        assert!(names(&api.get(DEPLOYMENTS)).is_empty());
    });
}

#[test]
fn preconditions_stop_a_stale_writer() {
    with_api(|api| {
        let stale = api.create(CONFIG_MAPS, named("a"));
        let fresh = patch(api, A, json!({"data": {"k": "v"}}));
        let (old, metadata) = (&stale["metadata"]["resourceVersion"], &fresh["metadata"]);
        for (method, body) in [
            ("PUT", stale.clone()),
            ("PUT", json!({"metadata": {"name": "a", "uid": "other"}})),
            ("PATCH", json!({"metadata": {"resourceVersion": old}, "data": {"k": "w"}})),
            ("DELETE", json!({"preconditions": {"resourceVersion": old}})),
            ("DELETE", json!({"preconditions": {"uid": "other"}})),
        ] {
            assert_eq!(api.call(method, A, Some(body.clone())).1["reason"], "Conflict", "{method} {body}");
        }
        assert_eq!(api.must("PUT", A, Some(fresh.clone())), fresh);
        let current = json!({"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]});
        api.must("DELETE", A, Some(json!({"preconditions": current})));
        assert_eq!(api.call("GET", A, None).0, 404);
    });
}

#[test]
fn concurrent_patches_all_take_effect() {
    with_api(|api| {
        api.create(CONFIG_MAPS, named("a"));
        thread::scope(|scope| {
            for writer in 0..8 {
                scope.spawn(move || {
                    (0..8).for_each(|key| _ = patch(api, A, json!({"data": {format!("{writer}-{key}"): ""}})))
                });
            }
        });
        assert_eq!(api.get(A)["data"].as_object().unwrap().len(), 64);
    });
}

#[test]
fn generated_names_differ_and_fit_a_label() {
    with_api(|api| {
        let generate =
            |prefix: &str| name(&api.create(CONFIG_MAPS, json!({"metadata": {"generateName": prefix}}))).to_owned();
        let made = BTreeSet::from_iter((0..20).map(|_| generate("job-")));
        assert!(made.len() == 20 && made.iter().all(|name| name.starts_with("job-") && name.len() == 9), "{made:?}");
        assert_eq!(generate(&"x".repeat(100)).len(), 63);
        assert_refused(&api.call("POST", CONFIG_MAPS, Some(json!({}))).1, 422, "generateName");
    });
}

#[test]
fn deleting_a_collection_heeds_selectors_namespaces_and_finalizers() {
    with_api(|api| {
        let elsewhere = "/api/v1/namespaces/kube-public/configmaps";
        for (path, name, team) in
            [(CONFIG_MAPS, "a", "red"), (CONFIG_MAPS, "b", "red"), (CONFIG_MAPS, "c", "blue"), (elsewhere, "d", "red")]
        {
            api.create(path, labelled(name, team));
        }
        patch(api, A, json!({"metadata": {"finalizers": ["example.com/hold"]}}));
        assert_eq!(names(&api.must("DELETE", &format!("{CONFIG_MAPS}?labelSelector=team=red"), None)), ["a", "b"]);
        assert_eq!(names(&api.get("/api/v1/configmaps?labelSelector=team")), ["a", "c", "d"]);

        assert!(api.get(A)["metadata"]["deletionTimestamp"].is_string());
        patch(api, A, json!({"metadata": {"finalizers": null}}));
        assert_eq!(names(&api.get(CONFIG_MAPS)), ["c"]);
    });
}

#[test]
fn spec_and_status_are_written_apart() {
    with_api(|api| {
        api.create(DEPLOYMENTS, workload("web"));
        let write = |subresource, change| {
            patch(api, &format!("{DEPLOYMENTS}/web{subresource}"), change);
            let web = api.get(&format!("{DEPLOYMENTS}/web"));
            [&web["metadata"]["generation"], &web["spec"]["replicas"], &web["status"]["replicas"]].map(Value::as_u64)
        };
        let both = |count: u32| json!({"spec": {"replicas": count}, "status": {"replicas": count}});
        assert_eq!(write("", both(5)), [Some(2), Some(5), None]);
        assert_eq!(write("/status", both(6)), [Some(2), Some(5), Some(6)]);
        assert_eq!(write("/scale", both(7)), [Some(3), Some(7), Some(6)]);
        assert_eq!(write("", labelled("web", "red")), [Some(3), Some(7), Some(6)]);
    });
}

#[test]
fn a_number_that_is_too_large_is_refused_and_never_wrapped() {
    with_api(|api| {
        api.create(DEPLOYMENTS, workload("web"));
        let change = json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"replicas": (1_u64 << 32) + 2}});
        for content_type in ["application/strategic-merge-patch+json", "application/apply-patch+yaml"] {
            let path = format!(
                "{DEPLOYMENTS}/web?fieldManager=m{}",
                if content_type.ends_with("yaml") { "&force=true" } else { "" }
            );
            let status = body(send(api, "PATCH", &path, content_type, change.to_string()));
            assert_refused(&status, 422, "spec.replicas: Invalid value: must fit in 32 bits");
        }
    });
}
