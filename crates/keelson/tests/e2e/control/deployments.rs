use super::support::*;
use crate::harness::refusal;

const WEB: &str = "deployments/web";

fn rolling(replicas: u8, surge: Value, unavailable: Value) -> Value {
    json!({"replicas": replicas, "strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}})
}

fn rolled_out(space: &Space, replicas: u8) {
    space.await_status(WEB, json!({"replicas": replicas, "updatedReplicas": replicas, "availableReplicas": replicas}));
}

/// Each ReplicaSet's revision, image and size.
fn sets(space: &Space) -> String {
    let describe = |set: &Value| {
        let revision = text(&set["metadata"]["annotations"]["deployment.kubernetes.io/revision"]);
        format!("{revision}:{}={}", image(&set["spec"]["template"]), set["spec"]["replicas"])
    };
    let mut sets: Vec<String> = space.list("replicasets").iter().map(describe).collect();
    sets.sort();
    sets.join(" ")
}

#[test]
fn kubectl_rolls_out_pauses_and_undoes() {
    with_nodes(&["a", "b"], |space| {
        space.kubectl("create deployment web --image=v1 --replicas=3");
        space.kubectl("rollout status deployment/web --timeout=60s");
        space.kubectl("set image deployment/web *=v2");
        space.kubectl("rollout status deployment/web --timeout=60s");
        space.await_images("v2 v2 v2");
        space.await_condition(WEB, "Available", "MinimumReplicasAvailable");
        assert!(space.await_event("web", "ScalingReplicaSet").starts_with("Scaled up replica set web-"));

        space.kubectl("rollout pause deployment/web");
        space.kubectl("set image deployment/web *=v3");
        space.kubectl("scale deployment/web --replicas=2");
        space.await_status(WEB, json!({"replicas": 2, "updatedReplicas": 0}));
        assert_eq!(sets(space), "1:v1=0 2:v2=2");
        space.kubectl("rollout resume deployment/web");
        rolled_out(space, 2);

        assert!(space.kubectl("rollout history deployment/web --revision=1").contains("v1"));
        space.kubectl("rollout undo deployment/web --to-revision=1");
        rolled_out(space, 2);
        assert_eq!(sets(space), "2:v2=0 3:v3=0 4:v1=2");
        space.change_spec(WEB, json!({"revisionHistoryLimit": 0}));
        settles(|| sets(space), "4:v1=2");
    });
}

#[test]
fn a_stuck_rollout_keeps_its_bounds_scales_in_proportion_and_rolls_over() {
    with_nodes(&["a"], |space| {
        space.create("deployments", workload("web", rolling(10, json!("25%"), json!("25%"))));
        rolled_out(space, 10);
        space.change_spec(WEB, merged(template(UNREADY), rolling(10, json!(3), json!(2))));
        space.await_status(WEB, json!({"replicas": 13, "updatedReplicas": 5, "availableReplicas": 8}));
        space.change_spec(WEB, json!({"replicas": 30}));
        space.await_status(WEB, json!({"replicas": 33, "availableReplicas": 20}));
        assert_eq!(sets(space), "1:v1=20 2:unready=13");

        space.change_spec(WEB, json!({"replicas": 4, "progressDeadlineSeconds": 1}));
        space.await_condition(WEB, "Progressing", "ProgressDeadlineExceeded");
        assert!(refusal(&mut space.kubectl_command("rollout status deployment/web")).contains("progress deadline"));
        space.change_spec(WEB, template("v3"));
        rolled_out(space, 4);
        assert_eq!(sets(space), "1:v1=0 2:unready=0 3:v3=4");
        space.await_condition(WEB, "Progressing", "NewReplicaSetAvailable");
    });
}

#[test]
fn recreation_waits_until_the_old_pod_has_ended() {
    with_nodes(&["a"], |space| {
        let spec = json!({"strategy": {"type": "Recreate"}, "template": {"metadata": {"annotations": {HELD: ""}}}});
        space.create("deployments", workload("web", spec));
        rolled_out(space, 1);
        let old = space.names("pods").remove(0);
        space.change_spec(WEB, template("v2"));
        space.await_images("");
        settles(|| space.list("replicasets")[0]["status"]["replicas"].clone(), 0);
        assert_eq!(sets(space), "1:v1=0");
        space.let_go(&old);
        space.await_images("v2");
    });
}

#[test]
fn a_replica_set_that_matches_is_adopted_as_the_old_revision() {
    with_nodes(&["a"], |space| {
        space.create("replicasets", workload("web", json!({"replicas": 2})));
        space.await_status("replicasets/web", json!({"availableReplicas": 2}));
        space.create("deployments", workload("web", template("v2")));
        rolled_out(space, 1);
        assert_eq!(sets(space), "1:v2=1 :v1=0");
    });
}
