//! Conversion between versions, and gated fields.

use super::*;

#[test]
fn an_autoscaler_keeps_its_metrics_through_the_older_version() {
    with_api(|api| {
        let [v1, v2] = ["v1", "v2"]
            .map(|version| format!("/apis/autoscaling/{version}/namespaces/default/horizontalpodautoscalers"));
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        let metric = |name, percent: u32| json!({"type": "Resource", "resource": {"name": name, "target": {"type": "Utilization", "averageUtilization": percent}}});
        let spec = json!({"scaleTargetRef": target, "maxReplicas": 5, "targetCPUUtilizationPercentage": 40});
        api.create(&v1, json!({"metadata": {"name": "a"}, "spec": spec}));
        assert_eq!(api.get(&v2)["items"][0]["spec"]["metrics"], json!([metric("cpu", 40)]));

        let (v1, v2) = (format!("{v1}/a"), format!("{v2}/a"));
        let behavior = json!({"scaleDown": {"stabilizationWindowSeconds": 7}});
        let rich = patch(
            api,
            &v2,
            json!({"spec": {"metrics": [metric("memory", 70), metric("cpu", 50)], "behavior": behavior}}),
        );
        let mut old = api.get(&v1);
        assert_eq!(old["spec"]["targetCPUUtilizationPercentage"], 50);
        old["spec"]["targetCPUUtilizationPercentage"] = json!(60);
        api.must("PUT", &v1, Some(old));

        let new = api.get(&v2);
        assert_eq!(new["spec"]["metrics"], json!([metric("memory", 70), metric("cpu", 60)]));
        assert_eq!(new["spec"]["behavior"], rich["spec"]["behavior"]);
        assert_eq!(new["metadata"]["annotations"], Value::Null);
    });
}

#[test]
fn a_gate_that_is_off_drops_its_fields_unless_they_are_in_use() {
    const SETS: &str = "/apis/apps/v1/namespaces/default/statefulsets";
    with_cluster("api", &[], |cluster| {
        let create = |api: &Api, name| {
            let mut set = workload(name);
            set["spec"]["minReadySeconds"] = json!(5);
            api.create(SETS, set)["spec"]["minReadySeconds"].as_u64()
        };
        assert_eq!(create(&cluster.api, "old"), Some(5));
        cluster.restart_with(&["--feature-gates=StatefulSetMinReadySeconds=false"]);
        assert_eq!(create(&cluster.api, "new"), None);

        let change = json!({"spec": {"minReadySeconds": 9}});
        let update =
            |name| patch(&cluster.api, &format!("{SETS}/{name}"), change.clone())["spec"]["minReadySeconds"].as_u64();
        assert_eq!(["old", "new"].map(update), [Some(9), None]);
        let status = json!({"status": {"replicas": 1, "readyReplicas": 1, "availableReplicas": 1}});
        assert_eq!(patch(&cluster.api, &format!("{SETS}/new/status"), status)["status"]["availableReplicas"], 0);
    });
}

#[test]
fn the_gates_are_listed_with_their_states() {
    let listed = keelson_testbed::run(crate::harness::keelson().arg("features"));
    let row = |gate: &str| listed.lines().find(|line| line.starts_with(&format!("{gate} "))).unwrap();
    assert!(row("DryRun").contains("always on") && row("StatefulSetMinReadySeconds").contains("switch"), "{listed}");
}

#[test]
fn an_empty_reclaim_policy_is_kept_with_a_warning() {
    with_api(|api| {
        let class = json!({"metadata": {"name": "a"}, "provisioner": "a.test/disk", "reclaimPolicy": ""});
        let response = send(api, "POST", "/apis/storage.k8s.io/v1/storageclasses", JSON, class.to_string());
        assert!(warnings(&response)[0].contains("Retain"));
        assert_eq!(body(response)["reclaimPolicy"], "");
    });
}
