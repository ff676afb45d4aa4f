//! Every verb and subresource of the workload kinds, while their controllers write to the same objects.

use super::support::*;

/// Each kind's plural, an object called `x`, and whether it has a scale.
fn kinds() -> Vec<(&'static str, Value, bool)> {
    let named = |rest: Value| merged(json!({"metadata": {"name": "x"}}), rest);
    let mut forerunner = workload("x", json!({}));
    forerunner["spec"]["selector"].take();
    let yearly = json!({"schedule": "@yearly", "jobTemplate": {"spec": job("x", "v1", json!({}))["spec"]}});
    let limited = json!({"type": "Limited", "limited": {"limitResponse": {"type": "Reject"}}});
    vec![
        ("deployments", workload("x", json!({})), true),
        ("replicasets", workload("x", json!({})), true),
        ("replicationcontrollers", forerunner, true),
        ("statefulsets", workload("x", json!({"podManagementPolicy": "Parallel"})), true),
        ("daemonsets", workload("x", json!({})), false),
        ("controllerrevisions", named(json!({"revision": 1, "data": {"any": "thing"}})), false),
        ("jobs", job("x", "v1", json!({})), false),
        ("cronjobs", named(json!({"spec": yearly})), false),
        ("poddisruptionbudgets", named(json!({"spec": {"minAvailable": 1}})), false),
        ("priorityclasses", named(json!({"value": 7})), false),
        ("prioritylevelconfigurations", named(json!({"spec": limited})), false),
        ("flowschemas", named(json!({"spec": {"priorityLevelConfiguration": {"name": "global-default"}}})), false),
    ]
}

fn check_status(space: &Space, plural: &str) {
    let status = format!("{plural}/x/status");
    let change = |reason: &str, time: &str| match plural {
        "cronjobs" => json!({"lastSuccessfulTime": time}),
        _ => {
            json!({"conditions": [{"type": "Checked", "status": "True", "reason": reason, "message": "", "lastTransitionTime": time}]})
        }
    };
    for (reason, time) in [("Patched", "2020-01-01T00:00:00Z"), ("Replaced", "2021-01-01T00:00:00Z")] {
        let change = json!({"status": change(reason, time)});
        let written = match reason {
            "Patched" => space.patch(&status, change),
            _ => space.update(&status, |object| *object = merged(object.take(), change.clone())),
        };
        assert!(written["status"].to_string().contains(time), "{plural}: {written}");
    }
}

fn check_scale(space: &Space, plural: &str) {
    let (object, scale) = (format!("{plural}/x"), format!("{plural}/x/scale"));
    space.update(&scale, |scale| scale["spec"]["replicas"] = json!(2));
    space.await_status(&object, json!({"replicas": 2}));
    space.change_spec(&scale, json!({"replicas": 3}));
    space.await_status(&object, json!({"replicas": 3}));
    assert_eq!(space.get(&scale)["status"], json!({"replicas": 3, "selector": "app=x"}), "{plural}");
}

#[test]
fn each_kind_is_written_listed_watched_and_deleted_as_a_collection() {
    with_nodes(&["a"], |space| {
        for (plural, object, has_scale) in kinds() {
            let (what, chosen) = (format!("{plural}/x"), format!("{plural}?labelSelector=step=replaced"));
            let events = space.watch(plural).filter(|event| name(&event["object"]) == "x");
            space.create(plural, object);
            space.patch(&what, json!({"metadata": {"labels": {"step": "patched"}}}));
            space.update(&what, |object| object["metadata"]["labels"]["step"] = json!("replaced"));
            if !["controllerrevisions", "priorityclasses"].contains(&plural) {
                check_status(space, plural);
            }
            if has_scale {
                check_scale(space, plural);
            }
            let everywhere = space.api.get(&path(&chosen).replace("/namespaces/default", ""));
            assert_eq!(items(&everywhere["items"]).iter().map(name).collect::<Vec<_>>(), ["x"], "{plural}");

            space.delete(&chosen, "Background");
            let until_deleted = events.take_while(|event| event["type"] != "DELETED");
            let mut steps: Vec<String> =
                until_deleted.map(|event| text(&event["object"]["metadata"]["labels"]["step"]).into()).collect();
            steps.dedup();
            assert_eq!(steps, ["", "patched", "replaced"], "{plural}");
            settles(|| ["pods", "replicasets", "controllerrevisions"].map(|plural| space.list(plural).len()), [0; 3]);
        }
    });
}
