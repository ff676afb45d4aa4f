//! ReplicaSets and ReplicationControllers.

use super::support::*;

/// Runs the check for each kind, with a function that makes a `web` of so many replicas.
fn for_both(check: fn(&Space, &str, &dyn Fn(u8))) {
    with_nodes(&["a"], |space| {
        for plural in ["replicasets", "replicationcontrollers"] {
            let create = |replicas: u8| {
                let mut set = workload("web", json!({"replicas": replicas}));
                if plural == "replicationcontrollers" {
                    set["spec"]["selector"] = json!({"app": "web"});
                }
                space.create(plural, set);
            };
            check(space, &format!("{plural}/web"), &create);
            space.delete(plural, "Background");
            settles(|| space.names("pods").len(), 0);
        }
    });
}

#[test]
fn pods_are_adopted_released_and_replaced() {
    for_both(|space, web, create| {
        let owner =
            |pod: &Value| format!("{}:{}", &name(pod)[..3], text(&pod["metadata"]["ownerReferences"][0]["name"]));
        space.create("pods", pod("old", "web", json!({})));
        space.await_status("pods/old", json!({"phase": "Running"}));
        create(2);
        space.await_pods(owner, "old:web web:web");
        space.patch("pods/old", json!({"metadata": {"labels": {"app": "other"}}}));
        space.await_pods(owner, "old: web:web web:web");
        space.delete("pods", "Background");
        space.await_pods(owner, "web:web web:web");
        space.await_status(web, json!({"replicas": 2, "fullyLabeledReplicas": 2, "availableReplicas": 2}));
        assert!(space.await_event("web", "SuccessfulCreate").starts_with("Created pod: web-"));
    });
}

#[test]
fn the_unready_and_the_cheap_go_first() {
    for_both(|space, web, create| {
        create(3);
        space.await_status(web, json!({"readyReplicas": 3}));
        let pods = space.names("pods");
        space.set_ready(&pods[1], false);
        let cheap = json!({"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-1"}}});
        space.patch(&format!("pods/{}", pods[0]), cheap);
        space.set_ready(&pods[2], false);
        space.await_status(web, json!({"readyReplicas": 1}));
        space.set_ready(&pods[2], true);
        space.await_status(web, json!({"readyReplicas": 2}));
        space.kubectl(&format!("scale {web} --replicas=2"));
        settles(|| space.names("pods"), [&*pods[0], &*pods[2]]);
        space.kubectl(&format!("scale {web} --replicas=1"));
        settles(|| space.names("pods"), [&*pods[2]]);
    });
}

#[test]
fn an_exceeded_quota_shows_as_a_condition_until_the_set_fits() {
    for_both(|space, web, create| {
        space.create("resourcequotas", json!({"metadata": {"name": "two"}, "spec": {"hard": {"pods": "2"}}}));
        space.await_status("resourcequotas/two", json!({"used": {"pods": "0"}}));
        create(3);
        assert!(
            text(&space.await_condition(web, "ReplicaFailure", "FailedCreate")["message"]).contains("exceeded quota")
        );
        space.change_spec(web, json!({"replicas": 2}));
        space.await_status(web, json!({"replicas": 2, "conditions": null}));
        space.delete("resourcequotas/two", "Background");
    });
}
