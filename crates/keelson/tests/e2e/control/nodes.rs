//! What follows from a node's health and taints.

use keelson_api::MicroTime;

use super::support::*;

/// The keys under `node.kubernetes.io/`, with their effects.
fn taints(space: &Space, node: &str) -> Vec<String> {
    let describe = |taint: &Value| {
        format!("{}:{}", text(&taint["key"]).trim_start_matches("node.kubernetes.io/"), text(&taint["effect"]))
    };
    let mut taints: Vec<String> =
        items(&space.get(&format!("nodes/{node}"))["spec"]["taints"]).iter().map(describe).collect();
    taints.sort();
    taints
}

fn tolerating(key: &str, seconds: Option<u16>) -> Value {
    json!({"tolerations": [{"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}]})
}

#[test]
fn a_silent_node_is_tainted_and_loses_its_pods_until_it_returns() {
    with_flags(&["--node-monitor-grace-period=6s"], &[], |space| {
        let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
        space.api.create(leases, json!({"metadata": {"name": "alive"}}));
        let renew = || {
            let renewed = json!({"spec": {"renewTime": MicroTime::now().to_string()}});
            space.api.must("PATCH", &format!("{leases}/alive"), Some(renewed));
        };
        ["alive", "silent"].iter().for_each(|name| space.add_node(name, json!({})));
        for (name, seconds) in [("brief", 1), ("patient", 3600)] {
            let spec =
                merged(json!({"nodeName": "silent"}), tolerating("node.kubernetes.io/unreachable", Some(seconds)));
            space.create("pods", pod(name, "web", spec));
        }
        let state = || {
            renew();
            (taints(space, "silent").join(" "), space.names("pods").join(" "))
        };
        settles(state, ("unreachable:NoExecute unreachable:NoSchedule".into(), "patient".into()));
        assert_eq!(condition(&space.get("nodes/silent"), "Ready")["status"], "Unknown");
        assert_eq!(condition(&space.get("pods/patient"), "Ready")["status"], "False");
        assert_eq!(taints(space, "alive"), [""; 0]);

        space.patch("nodes/silent/status", json!({"status": node("silent")["status"]}));
        settles(state, (String::new(), "patient".into()));
    });
}

#[test]
fn conditions_become_taints_and_a_users_taint_evicts() {
    with_nodes(&["a"], |space| {
        let pressed = json!([{"type": "Ready", "status": "True"}, {"type": "DiskPressure", "status": "True"}]);
        space.patch("nodes/a/status", json!({"status": {"conditions": pressed}}));
        space.kubectl("cordon a");
        settles(|| taints(space, "a"), ["disk-pressure:NoSchedule", "unschedulable:NoSchedule"]);

        for (name, spec) in
            [("none", json!({})), ("brief", tolerating("own", Some(1))), ("lasting", tolerating("own", None))]
        {
            space.create("pods", pod(name, "web", merged(json!({"nodeName": "a"}), spec)));
        }
        space.kubectl("taint node a own:NoExecute");
        settles(|| space.names("pods"), ["lasting"]);
        space.await_event("none", "TaintManagerEviction");
    });
}

#[test]
fn each_node_gets_a_range_of_its_own_while_any_is_left() {
    with_flags(&["--cluster-cidr=10.42.0.0/23"], &[], |space| {
        let range = |name: &str| space.get(&format!("nodes/{name}"))["spec"]["podCIDR"].take();
        for (name, expected) in [("a", "10.42.0.0/24"), ("b", "10.42.1.0/24")] {
            space.add_node(name, json!({}));
            settles(|| range(name), expected);
        }
        space.add_node("c", json!({}));
        space.await_event("c", "CIDRNotAvailable");
        space.delete("nodes/a", "Background");
        settles(|| range("c"), "10.42.0.0/24");
    });
}
