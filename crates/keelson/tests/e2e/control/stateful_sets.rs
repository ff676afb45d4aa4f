use super::support::*;

const DB: &str = "statefulsets/db";

fn create(space: &Space, replicas: u8, spec: Value) {
    space.create("statefulsets", workload("db", merged(json!({"replicas": replicas, "serviceName": "dbs"}), spec)));
}

#[track_caller]
fn await_members(space: &Space, expected: &str) {
    space.await_pods(|pod| format!("{}={}", &name(pod)[3..], image(pod)), expected);
}

/// The ordinals of the next pods that come (`+`) or go (`-`).
fn moves(events: impl Iterator<Item = Value>, count: usize) -> String {
    let moves = events.filter(|event| event["type"] != "MODIFIED").take(count);
    let describe =
        |event: Value| format!("{}{}", if event["type"] == "ADDED" { '+' } else { '-' }, &name(&event["object"])[3..]);
    moves.map(describe).collect::<Vec<_>>().join(" ")
}

#[test]
fn scaling_is_ordered_and_halts_at_an_unhealthy_pod() {
    with_nodes(&["a"], |space| {
        let events = space.watch("pods");
        create(space, 1, json!({}));
        space.await_status(DB, json!({"readyReplicas": 1}));
        let first = space.get("pods/db-0");
        assert_eq!([&first["spec"]["hostname"], &first["spec"]["subdomain"]], ["db-0", "dbs"]);
        assert_eq!(first["metadata"]["labels"]["apps.kubernetes.io/pod-index"], "0");

        for (before, after) in [(1, 3), (3, 0)] {
            space.set_ready("db-0", false);
            space.await_status(DB, json!({"readyReplicas": before - 1}));
            space.change_spec(DB, json!({"replicas": after.max(1)}));
            space.await_status(DB, json!({"replicas": before}));
            space.set_ready("db-0", true);
            space.change_spec(DB, json!({"replicas": after}));
            space.await_status(DB, json!({"replicas": after, "readyReplicas": after}));
        }
        assert_eq!(moves(events, 6), "+0 +1 +2 -2 -1 -0");
    });
}

#[test]
fn parallel_scaling_ignores_health_and_a_failed_pod_is_made_anew() {
    with_nodes(&["a"], |space| {
        create(
            space,
            3,
            merged(template(UNREADY), json!({"podManagementPolicy": "Parallel", "ordinals": {"start": 5}})),
        );
        await_members(space, "5=unready 6=unready 7=unready");
        space.await_status("pods/db-6", json!({"phase": "Running"}));
        let events = space.watch("pods");
        space.end_pod("db-6", 1);
        assert_eq!(moves(events, 2), "-6 +6");
        space.kubectl("scale statefulset/db --replicas=0");
        await_members(space, "");
    });
}

#[test]
fn an_update_stops_at_the_partition_and_can_be_undone() {
    with_nodes(&["a"], |space| {
        let partition = |ordinal: u8| json!({"updateStrategy": {"rollingUpdate": {"partition": ordinal}}});
        create(space, 3, partition(2));
        space.await_status(DB, json!({"readyReplicas": 3}));
        space.change_spec(DB, template("v2"));
        space.await_status(DB, json!({"readyReplicas": 3, "currentReplicas": 2, "updatedReplicas": 1}));
        let events = space.watch("pods");
        space.delete("pods/db-0", "Background");
        assert_eq!(moves(events, 2), "-0 +0");
        await_members(space, "0=v1 1=v1 2=v2");

        space.change_spec(DB, partition(0));
        let update = space.get(DB)["status"]["updateRevision"].take();
        space.await_status(DB, json!({"readyReplicas": 3, "currentRevision": update}));
        let events = space.watch("pods");
        space.kubectl("rollout undo statefulset/db");
        assert_eq!(moves(events, 6), "-2 +2 -1 +1 -0 +0");
        space.kubectl("rollout status statefulset/db --timeout=60s");
        await_members(space, "0=v1 1=v1 2=v1");
    });
}

#[test]
fn the_next_pod_waits_for_min_ready_seconds() {
    with_nodes(&["a"], |space| {
        create(space, 2, merged(template(MANUAL), json!({"minReadySeconds": 3600})));
        await_members(space, "0=manual");
        space.set_ready("db-0", true);
        space.await_status(DB, json!({"replicas": 1, "readyReplicas": 1, "availableReplicas": 0}));
        space.change_spec(DB, json!({"minReadySeconds": 2}));
        space.await_status(DB, json!({"replicas": 2, "readyReplicas": 1, "availableReplicas": 1}));
    });
}

#[test]
fn claims_are_kept_or_deleted_as_the_policy_says() {
    with_nodes(&[], |space| {
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let templates = json!([{"metadata": {"name": "data"}, "spec": claim}]);
        create(space, 3, json!({"podManagementPolicy": "Parallel", "volumeClaimTemplates": templates}));
        space.await_status(DB, json!({"replicas": 3}));
        assert_eq!(space.get("pods/db-1")["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"], "data-db-1");
        space.change_spec(DB, json!({"replicas": 2}));
        space.await_status(DB, json!({"replicas": 2}));

        let policy = json!({"whenScaled": "Delete", "whenDeleted": "Delete"});
        space.change_spec(DB, json!({"replicas": 1, "persistentVolumeClaimRetentionPolicy": policy}));
        settles(|| space.names("persistentvolumeclaims"), ["data-db-0", "data-db-2"]);
        space.delete(DB, "Background");
        settles(|| space.names("persistentvolumeclaims"), ["data-db-2"]);
    });
}
