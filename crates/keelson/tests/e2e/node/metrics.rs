//! Usage, as the node measures it and as `kubectl top` and the autoscaler get it.

use super::*;

#[test]
fn usage_is_summed_up_and_shown_by_kubectl() {
    with_node(&[], |node| {
        let script = "head -c 20000000 /dev/zero >/dev/shm/held; head -c 1000000 /dev/zero >/v/file; touch /tmp/set; while :; do :; done";
        let more = "resources: {limits: {cpu: 100m}}, volumeMounts: [{name: v, mountPath: /v}], readinessProbe: {exec: {command: [ls, /tmp/set]}, timeoutSeconds: 30}";
        node.run("busy", &[container("app", script, more)], "volumes: [{name: v, emptyDir: {}}]");
        node.run("idle", &idle(""), "");
        let summary = node.api.get(&format!("{NODE}/proxy/stats/summary"));
        let busy = summary["pods"].as_array().unwrap().iter().find(|pod| pod["podRef"]["name"] == "busy").unwrap();
        let least = [
            (&busy["memory"]["workingSetBytes"], 20_000_000),
            (&busy["volume"][0]["usedBytes"], 1_000_000),
            (&busy["cpu"]["usageNanoCores"], 1),
        ];
        assert!(least.iter().all(|(value, least)| value.as_u64() >= Some(*least)), "{busy}");

        let table = node.kubectl(&["top", "pods", "--selector=app=busy", "--no-headers"]);
        let [name, cpu, memory] = table.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{table}") };
        assert!(
            name == "busy" && cpu != "0m" && memory.trim_end_matches("Mi").parse::<u32>().unwrap() >= 19,
            "{table}"
        );
        assert!(node.kubectl(&["top", "nodes"]).contains("node-1"));
        assert_eq!(node.as_user("ann", "staff").call("GET", "/apis/metrics.k8s.io/v1beta1/pods", None).0, 403);
    });
}

#[test]
fn a_deployment_is_scaled_by_its_usage_with_nothing_installed() {
    with_node(&[], |node| {
        let hungry = container(
            "app",
            &format!("head -c 20000000 /dev/zero >/dev/shm/held; {IDLE}"),
            "resources: {requests: {memory: 10Mi}}",
        );
        let template = json!({"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [hungry]}});
        let spec = json!({"selector": {"matchLabels": {"app": "a"}}, "template": template});
        node.apply(
            &json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}, "spec": spec})
                .to_string(),
        );
        node.kubectl(&["rollout", "status", "deployment/a"]);
        node.kubectl(&["autoscale", "deployment/a", "--max=2", "--memory=50%"]);
        node.kubectl(&["wait", "deployment/a", "--for=jsonpath={.status.readyReplicas}=2", "--timeout=60s"]);
    });
}
