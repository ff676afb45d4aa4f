use super::support::*;

const BUDGET: &str = "poddisruptionbudgets/web";

fn create_budget(space: &Space, spec: Value) {
    let spec = merged(json!({"selector": {"matchLabels": {"app": "web"}}}), spec);
    space.create("poddisruptionbudgets", json!({"metadata": {"name": "web"}, "spec": spec}));
}

#[test]
fn an_eviction_is_refused_until_the_budget_allows_it() {
    with_nodes(&["a"], |space| {
        create_budget(space, json!({"minAvailable": 3}));
        for name in ["x", "y", "z"] {
            space.create("pods", pod(name, "web", json!({})));
        }
        let evict = |pod: &str| {
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
            space.api.call("POST", &path(&format!("pods/{pod}/eviction")), Some(eviction))
        };
        space.await_status(BUDGET, json!({"currentHealthy": 3, "expectedPods": 3, "disruptionsAllowed": 0}));
        let (code, status) = evict("x");
        assert_eq!((code, text(&status["details"]["causes"][0]["reason"])), (429, "DisruptionBudget"));

        space.change_spec(BUDGET, json!({"minAvailable": 2}));
        space.await_status(BUDGET, json!({"disruptionsAllowed": 1}));
        space.await_condition(BUDGET, "DisruptionAllowed", "SufficientPods");
        assert_eq!([evict("x").0, evict("y").0], [201, 429]);
        space.await_status(BUDGET, json!({"currentHealthy": 2, "disruptedPods": null}));
        space.delete(BUDGET, "Background");
        assert_eq!(evict("y").0, 201);
    });
}

#[test]
fn kubectl_drains_a_node_within_the_budget() {
    with_nodes(&["a"], |space| {
        space.create("deployments", workload("web", json!({"replicas": 2})));
        space.create("daemonsets", workload("logs", json!({})));
        create_budget(space, json!({"maxUnavailable": "1%"}));
        space.await_status(BUDGET, json!({"currentHealthy": 2, "desiredHealthy": 1}));
        space.add_node("b", json!({}));
        let budgets = space.watch("poddisruptionbudgets");

        space.kubectl("drain a --ignore-daemonsets --timeout=90s");
        space.await_pods(
            |pod| format!("{}@{}", &name(pod)[..3], text(&pod["spec"]["nodeName"])),
            "log@a log@b web@b web@b",
        );
        space.delete(BUDGET, "Background");
        let history = budgets.take_while(|event| event["type"] != "DELETED");
        assert_eq!(history.map(|event| event["object"]["status"]["currentHealthy"].as_u64()).min(), Some(Some(1)));
    });
}
