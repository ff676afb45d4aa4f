//! The FlowSchemas and priority levels that every cluster has, under Kubernetes' names and numbers.

use keelson_api::flowcontrol::v1::{FlowSchema, PriorityLevelConfiguration};
use keelson_api::{Served, json};
use serde_json::{Value, json};

/// An object on which this is `false` is left as it is.
pub(super) const AUTOUPDATE: &str = "apf.kubernetes.io/autoupdate-spec";

fn object<T: Served>(name: &str, spec: Value) -> T {
    let value = json!({"metadata": {"name": name, "annotations": {AUTOUPDATE: "true"}}, "spec": spec});
    json::from_value(&value).expect("the specs below fit their types")
}

pub(super) fn levels() -> Vec<PriorityLevelConfiguration> {
    let limited = |shares: i32, lendable: i32, response: Value| json!({"type": "Limited", "limited": {"nominalConcurrencyShares": shares, "lendablePercent": lendable, "limitResponse": response}});
    let queued = |queues: i32, hand: i32| json!({"type": "Queue", "queuing": {"queues": queues, "handSize": hand, "queueLengthLimit": 50}});
    vec![
        object("exempt", json!({"type": "Exempt", "exempt": {"nominalConcurrencyShares": 0, "lendablePercent": 0}})),
        object("catch-all", limited(5, 0, json!({"type": "Reject"}))),
        object("global-default", limited(20, 50, queued(128, 6))),
        object("leader-election", limited(10, 0, queued(16, 4))),
        object("node-high", limited(40, 25, queued(64, 6))),
        object("system", limited(30, 33, queued(64, 6))),
        object("workload-high", limited(40, 50, queued(128, 6))),
        object("workload-low", limited(100, 90, queued(128, 6))),
    ]
}

pub(super) fn schemas() -> Vec<FlowSchema> {
    let group = |name: &str| json!({"kind": "Group", "group": {"name": name}});
    let user = |name: &str| json!({"kind": "User", "user": {"name": name}});
    let system_accounts =
        json!({"kind": "ServiceAccount", "serviceAccount": {"namespace": "kube-system", "name": "*"}});
    let (manager, scheduler, nodes) =
        (user("system:kube-controller-manager"), user("system:kube-scheduler"), group("system:nodes"));
    let anyone = json!([group("system:unauthenticated"), group("system:authenticated")]);

    let anywhere = |group: &str, resources: &[&str]| json!({"verbs": ["*"], "apiGroups": [group], "resources": resources, "clusterScope": true, "namespaces": ["*"]});
    let leases = |verbs: &[&str]| json!({"verbs": verbs, "apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "namespaces": ["*"]});
    let everything = json!({"resourceRules": [anywhere("*", &["*"])], "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}]});
    let probes =
        json!({"nonResourceRules": [{"verbs": ["get"], "nonResourceURLs": ["/healthz", "/readyz", "/livez"]}]});
    let elections = json!({"resourceRules": [leases(&["get", "create", "update"])]});
    let heartbeats = json!({"resourceRules": [anywhere("", &["nodes", "nodes/status"]), leases(&["*"])]});

    let (by_user, by_namespace) = (json!({"type": "ByUser"}), json!({"type": "ByNamespace"}));
    let schema = |name: &str, precedence: i32, level: &str, method: &Value, subjects: Value, rule: &Value| {
        let mut rule = rule.clone();
        rule["subjects"] = subjects;
        object(
            name,
            json!({"matchingPrecedence": precedence, "priorityLevelConfiguration": {"name": level}, "distinguisherMethod": method, "rules": [rule]}),
        )
    };
    vec![
        schema("exempt", 1, "exempt", &Value::Null, json!([group("system:masters")]), &everything),
        schema("probes", 2, "exempt", &Value::Null, anyone.clone(), &probes),
        schema(
            "system-leader-election",
            100,
            "leader-election",
            &by_user,
            json!([manager, scheduler, system_accounts]),
            &elections,
        ),
        schema("system-node-high", 400, "node-high", &by_user, json!([nodes]), &heartbeats),
        schema("system-nodes", 500, "system", &by_user, json!([nodes]), &everything),
        schema("kube-controller-manager", 800, "workload-high", &by_namespace, json!([manager]), &everything),
        schema("kube-scheduler", 800, "workload-high", &by_namespace, json!([scheduler]), &everything),
        schema(
            "kube-system-service-accounts",
            900,
            "workload-high",
            &by_namespace,
            json!([system_accounts]),
            &everything,
        ),
        schema(
            "service-accounts",
            9000,
            "workload-low",
            &by_user,
            json!([group("system:serviceaccounts")]),
            &everything,
        ),
        schema("global-default", 9900, "global-default", &by_user, anyone.clone(), &everything),
        schema("catch-all", 10000, "catch-all", &by_user, anyone, &everything),
    ]
}
