use super::support::*;

fn ranked(class: &str, cores: &str) -> Value {
    merged(requesting("cpu", cores), json!({"priorityClassName": class}))
}

fn with_classes(nodes: &[&str], test: impl FnOnce(&Space)) {
    with_nodes(nodes, |space| {
        for (name, value) in [("low", 1), ("middle", 2), ("high", 3)] {
            space.create("priorityclasses", json!({"metadata": {"name": name}, "value": value}));
        }
        test(space);
    });
}

fn start(space: &Space, name: &str, spec: Value) {
    space.create("pods", merged(pod(name, name, spec), json!({"metadata": {"annotations": {HELD: ""}}})));
    space.await_status(&format!("pods/{name}"), json!({"phase": "Running"}));
}

#[test]
fn the_lowest_pod_is_marked_and_deleted_and_its_room_is_held() {
    with_classes(&["a"], |space| {
        start(space, "low", ranked("low", "2"));
        start(space, "middle", ranked("middle", "1"));
        space.create("pods", pod("critical", "critical", ranked("system-cluster-critical", "3")));
        space.await_status("pods/critical", json!({"nominatedNodeName": "a"}));
        space.await_condition("pods/low", "DisruptionTarget", "PreemptionByScheduler");
        space.await_event("low", "Preempted");

        space.create("pods", pod("late", "late", ranked("low", "1")));
        space.await_refusal("late");
        space.let_go("low");
        assert_eq!(space.await_binding("critical"), "a");
        space
            .await_pods(|pod| format!("{}@{}", name(pod), text(&pod["spec"]["nodeName"])), "critical@a late@ middle@a");
    });
}

#[test]
fn a_budget_turns_preemption_to_another_node() {
    with_classes(&["a", "b"], |space| {
        start(space, "low", ranked("low", "4"));
        start(space, "middle", ranked("middle", "4"));
        let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "low"}}});
        space.create("poddisruptionbudgets", json!({"metadata": {"name": "low"}, "spec": spec}));
        space.await_status("poddisruptionbudgets/low", json!({"currentHealthy": 1}));
        space.create("pods", pod("high", "high", ranked("high", "1")));
        space.await_pods(|pod| name(pod).into(), "high low");
    });
}

#[test]
fn replica_sets_displace_each_other_by_priority() {
    with_classes(&["a"], |space| {
        for (class, replicas, cores, ready) in
            [("low", 3, "1", [3, 0, 0]), ("middle", 1, "2", [2, 1, 0]), ("high", 2, "1500m", [1, 0, 2])]
        {
            space.create(
                "replicasets",
                workload(class, json!({"replicas": replicas, "template": {"spec": ranked(class, cores)}})),
            );
            let running =
                |class| space.list(&format!("pods?labelSelector=app={class}&fieldSelector=status.phase=Running")).len();
            settles(|| ["low", "middle", "high"].map(running), ready);
        }
    });
}
