use super::support::*;

const AUTOSCALER: &str = "horizontalpodautoscalers/web";

#[test]
fn an_autoscaler_enforces_its_bounds_and_says_what_it_lacks() {
    with_nodes(&["a"], |space| {
        space.create("deployments", workload("web", json!({"template": {"spec": requesting("cpu", "100m")}})));
        space.kubectl("autoscale deployment/web --min=2 --max=4 --cpu=50%");
        assert!(space.await_event("web", "SuccessfulRescale").starts_with("New size: 2; reason: "));
        space.await_status("deployments/web", json!({"availableReplicas": 2}));

        let path = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers/web";
        let reason = |type_: &str| condition(&space.api.get(path), type_)["reason"].clone();
        space.change_spec(AUTOSCALER, json!({"maxReplicas": 5}));
        settles(|| reason("ScalingActive"), "FailedGetResourceMetric");
        space.change_spec(AUTOSCALER, json!({"scaleTargetRef": {"name": "missing"}}));
        settles(|| reason("AbleToScale"), "FailedGetScale");
    });
}
