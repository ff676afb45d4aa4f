//! Several versions of a custom resource.

use super::*;

const SECOND: &str = "/apis/a.test/v2/namespaces/default/things";

/// v1 has `spec.size`, and v2 calls it `spec.count`.
fn convert(review: &Value) -> Value {
    let wanted = &review["request"]["desiredAPIVersion"];
    let (from, to) = if wanted == "a.test/v2" { ("size", "count") } else { ("count", "size") };
    let one = |object: &Value| {
        let mut converted = object.clone();
        (converted["apiVersion"], converted["spec"]) = (wanted.clone(), json!({to: object["spec"][from]}));
        converted
    };
    let converted: Value = items(&review["request"]["objects"]).iter().map(one).collect();
    reviewed(review, json!({"convertedObjects": converted, "result": {"status": "Success"}}))
}

fn store_as_second(api: &Api) {
    let mut versions = api.get(DEFINITION)["spec"]["versions"].take();
    (versions[0]["storage"], versions[1]["storage"]) = (json!(false), json!(true));
    let changed = patch(api, DEFINITION, json!({"spec": {"versions": versions}}));
    assert_eq!(changed["status"]["storedVersions"], json!(["v1", "v2"]));
}

#[test]
fn a_webhook_converts_reads_writes_watches_and_mixed_lists() {
    with_api(|api| {
        let webhook = Peer::start(|request| convert(&request.body));
        webhook.expose(api);
        let sized = |field: &str| format!("{{type: object, properties: {{{field}: {{type: integer}}}}}}");
        let mut both = definition(&[version("v1", &sized("size")), version("v2", &sized("count"))]);
        both["spec"]["versions"][1]["selectableFields"] = json!([{"jsonPath": ".spec.count"}]);
        let client = json!({"service": {"namespace": "default", "name": "peer"}, "caBundle": webhook.ca_bundle()});
        both["spec"]["conversion"] =
            json!({"strategy": "Webhook", "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]}});
        establish(api, both);

        let mut events = api.watch(&format!("{SECOND}?watch=1"));
        api.create(THINGS, thing("a", json!({"size": 1})));
        assert_eq!(events.next().unwrap()["object"]["spec"], json!({"count": 1}));
        patch(api, &format!("{SECOND}/a"), json!({"spec": {"count": 2}}));
        store_as_second(api);
        api.create(THINGS, thing("b", json!({"size": 3})));
        let specs =
            |path: &str| items(&api.get(path)["items"]).iter().map(|own| own["spec"].clone()).collect::<Value>();
        assert_eq!(specs(THINGS), json!([{"size": 2}, {"size": 3}]));
        assert_eq!(specs(SECOND), json!([{"count": 2}, {"count": 3}]));
        assert_eq!(names(&api.get(&format!("{SECOND}?fieldSelector=spec.count=2"))), ["a"]);

        drop(webhook);
        assert_refused(&api.call("GET", SECOND, None).1, 500, "conversion webhook");
        assert_eq!(api.get(THING)["spec"]["size"], 2);
    });
}

#[test]
fn without_a_webhook_only_the_version_changes() {
    with_api(|api| {
        let mut first = version("v1", ANYTHING);
        first["deprecated"] = json!(true);
        establish(api, definition(&[first, version("v2", ANYTHING)]));
        api.create(THINGS, thing("a", json!({"size": 1})));
        store_as_second(api);
        let second = api.get(&format!("{SECOND}/a"));
        assert_eq!((&second["apiVersion"], &second["spec"]["size"]), (&json!("a.test/v2"), &json!(1)));
        assert!(warnings(&fetch(api, THING, JSON))[0].contains("deprecated"));

        let only_second = json!({"spec": {"versions": [api.get(DEFINITION)["spec"]["versions"][1]]}});
        assert_refused(&api.call("PATCH", DEFINITION, Some(only_second)).1, 422, "storedVersions");
    });
}
