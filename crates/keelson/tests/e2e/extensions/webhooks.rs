//! Admission webhooks, against a real server.

use super::*;
use crate::harness::Seen;

const PODS: &str = "/api/v1/namespaces/default/pods";

/// The path says what to do: `/deny`, `/hang`, `/allow`, or `/set/A/B` to add "yes" at `/A/B`.
fn answer(Seen { path, body, .. }: &Seen) -> Value {
    let patched =
        |patch: Value| json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64.encode(patch.to_string())});
    let response = match path.as_str() {
        "/hang" => return Value::Null,
        "/deny" => json!({"allowed": false, "status": {"code": 403, "message": "not today"}}),
        "/allow" => json!({"allowed": true, "warnings": ["take care"]}),
        "/inject" => {
            patched(json!([{"op": "add", "path": "/spec/initContainers", "value": [{"name": "b", "image": "b"}]}]))
        }
        path => patched(json!([{"op": "add", "path": path.trim_start_matches("/set"), "value": "yes"}])),
    };
    reviewed(body, response)
}

struct Hooks<'a> {
    api: &'a Api,
    server: Peer,
}

fn with_hooks(test: impl FnOnce(&Api, &Hooks<'_>)) {
    with_cluster("api", &["--disable-admission-plugins=ServiceAccount"], |cluster| {
        let hooks = Hooks { api: &cluster.api, server: Peer::start(answer) };
        hooks.server.expose(hooks.api);
        test(hooks.api, &hooks);
    });
}

impl Hooks<'_> {
    /// `more` holds further fields of the webhook, as the inside of a YAML flow mapping.
    fn configuration(&self, name: &str, path: &str, resources: &str, more: &str) -> Value {
        let bundle = self.server.ca_bundle();
        yaml(&format!(
            "{{metadata: {{name: {name}}}, webhooks: [{{name: {name}.a.test, sideEffects: None, admissionReviewVersions: [v1],
              clientConfig: {{caBundle: {bundle}, service: {{namespace: default, name: peer, path: {path}}}}},
              rules: [{{apiGroups: ['*'], apiVersions: [v1], operations: ['*'], resources: [{resources}]}}], {more}}}]}}"
        ))
    }

    /// Replaces any of that kind and name.
    fn set(&self, kind: &str, name: &str, path: &str, resources: &str, more: &str) {
        let collection = format!("{ADMISSION}/{kind}webhookconfigurations");
        self.api.call("DELETE", &format!("{collection}/{name}"), None);
        self.api.create(&collection, self.configuration(name, path, resources, more));
    }
}

fn try_map(api: &Api, mut map: Value) -> Value {
    map["data"] = json!({"given": "yes"});
    api.call("POST", &format!("{CONFIG_MAPS}?dryRun=All"), Some(map)).1
}

#[test]
fn configurations_take_every_verb_and_their_conditions_are_compiled() {
    with_hooks(|api, hooks| {
        for kind in ["mutating", "validating"] {
            let collection = format!("{ADMISSION}/{kind}webhookconfigurations");
            let with = |expression: &str| {
                hooks.configuration(
                    "a",
                    "/allow",
                    "pods",
                    &format!("matchConditions: [{{name: a, expression: '{expression}'}}]"),
                )
            };
            exercise(api, &collection, with("has(object.spec)"), Value::Null);
            assert_refused(&api.call("POST", &collection, Some(with("1 +"))).1, 422, "matchConditions[0].expression");
        }
    });
}

#[test]
fn a_webhook_refuses_every_operation_on_any_kind_but_its_own() {
    with_hooks(|api, hooks| {
        establish(api, definition(&[version("v1", ANYTHING)]));
        api.create(THINGS, thing("a", json!({})));
        api.create(PODS, pod("a", json!({})));
        hooks.set("validating", "a", "/deny", "'*/*'", "");
        let mut other = definition(&[version("v1", ANYTHING)]);
        (other["metadata"]["name"], other["spec"]["group"]) = (json!("things.b.test"), json!("b.test"));
        for (method, path, body) in [
            ("POST", CONFIG_MAPS, Some(named("a"))),
            ("POST", PODS, Some(pod("b", json!({})))),
            ("POST", &format!("{PODS}/a/attach?stdout=true"), None),
            ("POST", DEFINITIONS, Some(other)),
            ("POST", THINGS, Some(thing("b", json!({})))),
            ("PATCH", THING, Some(labelled("a", "red"))),
            ("DELETE", THING, None),
        ] {
            assert_refused(&api.call(method, path, body).1, 403, r#""a.a.test" denied the request: not today"#);
        }
        let last =
            hooks.server.take_seen().into_iter().rfind(|seen| seen.body["request"]["operation"] == "DELETE").unwrap();
        let asked = &last.body["request"];
        assert_eq!(
            [&asked["userInfo"]["username"], &asked["oldObject"]["kind"], &asked["options"]["kind"]],
            ["admin", "Thing", "DeleteOptions"]
        );

        hooks.set("validating", "a", "/allow", "configmaps", "");
        assert!(warnings(&send(api, "POST", CONFIG_MAPS, JSON, named("a").to_string()))[0].contains("take care"));
    });
}

#[test]
fn patches_are_followed_by_defaults_and_pruning() {
    with_hooks(|api, hooks| {
        hooks.set("mutating", "a", "/inject", "pods", "");
        assert_eq!(
            api.create(PODS, pod("a", json!({})))["spec"]["initContainers"][0]["terminationMessagePolicy"],
            "File"
        );

        let schema = "{type: object, properties: {known: {type: string}}}";
        establish(api, definition(&[version("v1", schema), version("v2", schema)]));
        hooks.set("mutating", "a", "/set/spec/known", "things", "");
        hooks.set("mutating", "b", "/set/spec/unknown", "things", "");
        let mut second = thing("a", json!({}));
        second["apiVersion"] = json!("a.test/v2");
        assert_eq!(api.create("/apis/a.test/v2/namespaces/default/things", second)["spec"], json!({"known": "yes"}));
        assert_eq!(hooks.server.take_seen().pop().unwrap().body["request"]["object"]["apiVersion"], "a.test/v1");
    });
}

#[test]
fn a_webhook_is_called_again_if_it_asks_and_a_later_one_changed_the_object() {
    with_hooks(|api, hooks| {
        hooks.set("mutating", "b", "/set/data/second", "configmaps", "");
        for (policy, calls) in [("Never", 2), ("IfNeeded", 3)] {
            hooks.set("mutating", "a", "/set/data/first", "configmaps", &format!("reinvocationPolicy: {policy}"));
            assert_eq!(try_map(api, named("a"))["data"], json!({"given": "yes", "first": "yes", "second": "yes"}));
            assert_eq!(hooks.server.take_seen().len(), calls);
        }
    });
}

#[test]
fn selectors_and_conditions_choose_the_requests() {
    with_hooks(|api, hooks| {
        for (choice, expected) in [
            ("objectSelector: {matchLabels: {team: red}}", [true, false]),
            ("namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}", [true, true]),
            ("namespaceSelector: {matchLabels: {team: red}}", [false, false]),
            (r#"matchConditions: [{name: a, expression: "object.metadata.name != 'skip-me'"}]"#, [true, false]),
            (
                r#"matchConditions: [{name: a, expression: "!authorizer.group('').resource('nodes').check('get').allowed()"}]"#,
                [false, false],
            ),
        ] {
            hooks.set("mutating", "a", "/set/data/seen", "configmaps", choice);
            assert_eq!(
                [labelled("a", "red"), named("skip-me")].map(|map| try_map(api, map)["data"]["seen"] == "yes"),
                expected,
                "{choice}"
            );
        }
    });
}

#[test]
fn a_failure_refuses_the_request_unless_it_is_to_be_ignored() {
    with_hooks(|api, hooks| {
        hooks.set("validating", "a", "/hang", "configmaps", "timeoutSeconds: 1");
        assert_refused(&try_map(api, named("a")), 500, "failed calling webhook");
        hooks.set("validating", "a", "/hang", "configmaps", "timeoutSeconds: 1, failurePolicy: Ignore");
        assert_eq!(try_map(api, named("a"))["kind"], "ConfigMap");

        let mut untrusted = hooks.configuration("b", "/allow", "configmaps", "");
        untrusted["webhooks"][0]["clientConfig"]["caBundle"] = json!(Peer::start(answer).ca_bundle());
        api.create(&format!("{ADMISSION}/mutatingwebhookconfigurations"), untrusted);
        assert_refused(&try_map(api, named("a")), 500, "certificate");
    });
}

#[test]
fn a_webhook_that_is_down_does_not_stop_a_restart() {
    with_cluster("api", &[], |cluster| {
        Hooks { api: &cluster.api, server: Peer::start(answer) }.set("validating", "a", "/allow", "'*/*'", "");
        cluster.restart();
        assert_refused(&try_map(&cluster.api, named("a")), 500, r#"service "peer" not found"#);
        cluster.kubectl(&["delete", "validatingwebhookconfiguration", "a"]);
        assert_eq!(try_map(&cluster.api, named("a"))["kind"], "ConfigMap");
    });
}
