//! APIs that another server provides.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;
use crate::harness::Seen;

const SERVICE: &str = "/apis/apiregistration.k8s.io/v1/apiservices/v1.a.test";
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

fn register(api: &Api, server: &Peer) {
    let spec = json!({
        "group": "a.test", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1,
        "caBundle": server.ca_bundle(), "service": {"namespace": "default", "name": "peer"},
    });
    api.create("/apis/apiregistration.k8s.io/v1/apiservices", json!({"metadata": {"name": "v1.a.test"}, "spec": spec}));
}

fn wait_for_reason(api: &Api, reason: &str) {
    wait_until(reason, || condition(&api.get(SERVICE), "Available")["reason"] == reason);
}

fn resources() -> Value {
    let things = json!({"name": "things", "singularName": "thing", "kind": "Thing", "namespaced": true, "verbs": ["get", "list", "delete"]});
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": "a.test/v1", "resources": [things]})
}

fn list(items: &[Value]) -> Value {
    json!({"apiVersion": "a.test/v1", "kind": "ThingList", "metadata": {}, "items": items})
}

#[test]
fn authorized_requests_are_passed_on_under_the_callers_name() {
    with_cluster("api", &[], |cluster| {
        let api = &cluster.api;
        let trust = api.get("/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication");
        let answer =
            |seen: &Seen| if seen.path == "/apis/a.test/v1" { resources() } else { list(&[thing("far", json!({}))]) };
        let server = Peer::for_clients_of(Some(text(&trust["data"]["requestheader-client-ca-file"])), answer);
        register(api, &server);
        wait_for_reason(api, "ServiceNotFound");
        server.expose(api);
        wait_for_reason(api, "Passed");
        assert_eq!(cluster.kubectl(&["get", "things", "--output=name"]).trim(), "thing.a.test/far");

        server.take_seen();
        assert_eq!(cluster.as_user("ann", "staff").call("GET", THINGS, None).0, 403);
        api.connect_with(Some(&api.credentials), &[("x-remote-user", "other"), ("x-remote-extra-a", "b")]).get(THINGS);
        let seen: Vec<_> = server.take_seen().into_iter().filter(|seen| seen.path == THINGS).collect();
        let [Seen { headers, .. }] = &seen[..] else { panic!("{seen:?}") };
        assert_eq!(headers.get_all("x-remote-user").iter().collect::<Vec<_>>(), ["admin"]);
        assert!(headers["x-remote-group"] == "system:masters" && !headers.contains_key("x-remote-extra-a"));
    });
}

#[test]
fn a_server_that_does_not_answer_holds_up_no_discovery() {
    with_api(|api| {
        let server = Peer::start(|_| Value::Null);
        server.expose(api);
        register(api, &server);
        wait_until("the check to begin", || !server.take_seen().is_empty());
        let groups = body(fetch(api, "/apis", AGGREGATED));
        let group = items(&groups["items"]).iter().find(|group| name(group) == "a.test").unwrap();
        assert_eq!(group["versions"][0]["freshness"], "Stale");
        wait_for_reason(api, "FailedDiscoveryCheck");
        assert_refused(&api.call("GET", THINGS, None).1, 503, "v1.a.test is not available");
    });
}

#[test]
fn a_namespace_takes_its_aggregated_objects_with_it() {
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        static IS_DELETED: AtomicBool = AtomicBool::new(false);
        let mut far = thing("far", json!({}));
        (far["metadata"]["namespace"], far["metadata"]["uid"]) = (json!("ours"), json!("1"));
        let server = Peer::start(move |seen| match seen.path.as_str() {
            "/apis/a.test/v1" => resources(),
            "/apis/a.test/v1/namespaces/ours/things/far" => {
                IS_DELETED.store(true, Relaxed);
                far.clone()
            }
            _ if IS_DELETED.load(Relaxed) => list(&[]),
            _ => list(std::slice::from_ref(&far)),
        });
        server.expose(&cluster.api);
        register(&cluster.api, &server);
        wait_for_reason(&cluster.api, "Passed");
        cluster.kubectl(&["create", "namespace", "ours"]);
        cluster.kubectl(&["delete", "namespace", "ours", "--timeout=60s"]);
        assert!(IS_DELETED.load(Relaxed));
    });
}
