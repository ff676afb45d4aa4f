use super::support::*;

const LOGS: &str = "daemonsets/logs";

/// Each pod's node and image.
#[track_caller]
fn await_placed(space: &Space, expected: &str) {
    space.await_pods(|pod| format!("{}={}", text(&pod["spec"]["nodeName"]), image(pod)), expected);
}

fn rolled_out(space: &Space, nodes: u8) {
    space.await_status(
        LOGS,
        json!({"desiredNumberScheduled": nodes, "updatedNumberScheduled": nodes, "numberAvailable": nodes}),
    );
}

#[test]
fn pods_follow_the_nodes_and_their_labels_and_are_replaced_when_they_fail() {
    with_nodes(&["a", "b"], |space| {
        space.create("daemonsets", workload("logs", json!({})));
        rolled_out(space, 2);
        space.add_node("cordoned", json!({"spec": {"unschedulable": true}}));
        space.add_node("tainted", json!({"spec": {"taints": [{"key": "own", "effect": "NoSchedule"}]}}));
        await_placed(space, "a=v1 b=v1 cordoned=v1");
        rolled_out(space, 3);

        let failed = space.names("pods").remove(0);
        assert!(space.await_event(&failed, "Scheduled").contains("Successfully assigned"));
        space.end_pod(&failed, 1);
        space.await_event("logs", "FailedDaemonPod");
        wait_until("the failed pod to go", || !space.exists(&format!("pods/{failed}")));
        await_placed(space, "a=v1 b=v1 cordoned=v1");

        space.change_spec(LOGS, json!({"template": {"spec": {"nodeSelector": {"colour": "blue"}}}}));
        await_placed(space, "");
        space.kubectl("label node b colour=blue");
        await_placed(space, "b=v1");
        space.kubectl("label node b colour-");
        await_placed(space, "");
        rolled_out(space, 0);
    });
}

#[test]
fn a_rollout_rounds_up_and_its_undoing_restarts_no_pod_that_it_spared() {
    with_nodes(&["a", "b", "c"], |space| {
        space.create(
            "daemonsets",
            workload("logs", json!({"updateStrategy": {"rollingUpdate": {"maxUnavailable": "34%"}}})),
        );
        rolled_out(space, 3);
        space.change_spec(LOGS, template(UNREADY));
        space.await_status(
            LOGS,
            json!({"updatedNumberScheduled": 2, "currentNumberScheduled": 3, "numberAvailable": 1}),
        );
        let spared = space.pods().into_iter().find(|pod| image(pod) == "v1").unwrap();

        space.kubectl("rollout undo daemonset/logs");
        space.kubectl("rollout status daemonset/logs --timeout=60s");
        space.await_images("v1 v1 v1");
        assert!(space.pods().iter().any(|pod| name(pod) == name(&spared)));
        let mut revisions: Vec<_> =
            space.list("controllerrevisions").iter().map(|held| held["revision"].as_u64()).collect();
        revisions.sort();
        assert_eq!(revisions, [Some(2), Some(3)]);
        assert!(space.kubectl("rollout history daemonset/logs --revision=2").contains(UNREADY));

        space.change_spec(LOGS, merged(template("v2"), json!({"revisionHistoryLimit": 0})));
        rolled_out(space, 3);
        settles(|| space.list("controllerrevisions").len(), 1);
    });
}

#[test]
fn a_surge_keeps_the_old_pod_and_on_delete_waits_for_the_user() {
    with_nodes(&["a", "b"], |space| {
        let surge = json!({"updateStrategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}});
        space.create("daemonsets", workload("logs", surge));
        rolled_out(space, 2);
        space.change_spec(LOGS, template(MANUAL));
        for expected in ["manual v1 v1", "manual manual v1"] {
            space.await_images(expected);
            let pending = space.pods().into_iter().find(|pod| pod["status"]["phase"] == "Pending").unwrap();
            space.set_ready(name(&pending), true);
        }
        space.await_images("manual manual");

        space.change_spec(
            LOGS,
            merged(template("v3"), json!({"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}})),
        );
        space.await_status(LOGS, json!({"updatedNumberScheduled": 0, "numberAvailable": 2}));
        space.delete("pods?fieldSelector=spec.nodeName=b", "Background");
        await_placed(space, "a=manual b=v3");
    });
}
