use super::support::*;
use crate::harness::{keelson, refusal};

const HOST: &str = "kubernetes.io/hostname";

#[test]
fn a_refused_pod_says_why_and_is_bound_once_the_cause_has_gone() {
    with_nodes(&["a"], |space| {
        space.create("pods", pod("filler", "web", requesting("cpu", "3500m")));
        space.await_binding("filler");
        space.create("pods", pod("large", "web", requesting("cpu", "600m")));
        assert!(space.await_refusal("large").starts_with("0/1 nodes are available: 1 Insufficient cpu."));
        assert!(space.await_event("large", "FailedScheduling").contains("Insufficient cpu"));
        space.delete("pods/filler", "Background");
        assert_eq!(space.await_event("large", "Scheduled"), "Successfully assigned default/large to a");

        space.create("pods", pod("choosy", "web", json!({"nodeSelector": {"disk": "ssd"}})));
        assert!(space.await_refusal("choosy").contains("didn't match Pod's node affinity/selector"));
        space.add_node("b", json!({"spec": {"taints": [{"key": "own", "effect": "NoSchedule"}]}}));
        space.kubectl("label node b disk=ssd");
        wait_until("the taint to be the reason", || space.await_refusal("choosy").contains("untolerated taint"));
        space.kubectl("taint node b own-");
        assert_eq!(space.await_binding("choosy"), "b");

        space.create("pods", pod("gated", "web", json!({"schedulingGates": [{"name": "example.com/wait"}]})));
        space.create("pods", pod("gpu", "web", requesting("example.com/gpu", "1")));
        assert!(space.await_refusal("gpu").contains("2 Insufficient example.com/gpu"));
        space.patch("nodes/b/status", json!({"status": {"allocatable": {"example.com/gpu": "1"}}}));
        assert_eq!(space.await_binding("gpu"), "b");
        space.await_condition("pods/gated", "PodScheduled", "SchedulingGated");
        space.change_spec("pods/gated", json!({"schedulingGates": null}));
        space.await_binding("gated");
    });
}

#[test]
fn a_host_port_on_every_address_conflicts_with_one_on_any() {
    with_nodes(&["a"], |space| {
        for (name, address, protocol) in
            [("all", "0.0.0.0", "TCP"), ("udp", "192.0.2.1", "UDP"), ("one", "192.0.2.1", "TCP")]
        {
            let port = json!({"containerPort": 80, "hostPort": 80, "hostIP": address, "protocol": protocol});
            space.create(
                "pods",
                pod(name, "web", json!({"containers": [{"name": "app", "image": "v1", "ports": [port]}]})),
            );
        }
        assert_eq!([space.await_binding("all"), space.await_binding("udp")], ["a", "a"]);
        assert!(space.await_refusal("one").contains("didn't have free ports"));
    });
}

#[test]
fn replicas_spread_over_zones_and_keep_near_or_away_from_each_other() {
    with_nodes(&[], |space| {
        for name in ["a1", "a2", "b1"] {
            space.add_node(name, json!({"metadata": {"labels": {"zone": &name[..1]}}}));
        }
        let about = |app: &str, key: &str| json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}});
        let place = |name: &str, replicas: u8, spec: Value, expected: &str| {
            space.create("deployments", workload(name, json!({"replicas": replicas, "template": {"spec": spec}})));
            let zones = || {
                let pods = space.list(&format!("pods?labelSelector=app={name}"));
                let mut zones: Vec<&str> =
                    pods.iter().map(|pod| text(&pod["spec"]["nodeName"]).get(..1).unwrap_or("-")).collect();
                zones.sort();
                zones.concat()
            };
            settles(zones, expected);
        };
        let rule = |kind: &str, term: Value| json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
        let even = merged(about("even", "zone"), json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}));
        place("even", 6, json!({"topologySpreadConstraints": [even]}), "aaabbb");
        place("apart", 4, rule("podAntiAffinity", about("apart", HOST)), "-aab");
        place("db", 1, json!({"nodeSelector": {"zone": "b"}}), "b");
        place("near", 3, rule("podAffinity", about("db", "zone")), "bbb");
    });
}

#[test]
fn a_configuration_adds_a_profile_that_packs_and_a_bad_one_stops_the_start() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let configure = |strategy: &str| {
        let arguments = json!({"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": strategy}}});
        let only_fit = json!({"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeResourcesFit"}]}});
        let profiles = json!([{}, {"schedulerName": "packer", "plugins": only_fit, "pluginConfig": [arguments]}]);
        let text = json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "profiles": profiles});
        std::fs::write(&file, text.to_string()).unwrap();
        format!("--scheduler-config={}", file.path().display())
    };
    with_flags(&[&configure("MostAllocated")], &["a", "b"], |space| {
        for (name, scheduler, expected) in
            [("first", "packer", "a"), ("packed", "packer", "a"), ("spread", "default-scheduler", "b")]
        {
            let selector = if name == "first" { json!({HOST: "a"}) } else { json!({}) };
            let spec = merged(requesting("cpu", "1"), json!({"schedulerName": scheduler, "nodeSelector": selector}));
            space.create("pods", pod(name, name, spec));
            assert_eq!(space.await_binding(name), expected);
        }
        let error = refusal(keelson().args(["up", "--roles=api,scheduler", &configure("Best")]));
        assert!(error.contains("the arguments of NodeResourcesFit: unknown variant `Best`"), "{error}");
    });
}
