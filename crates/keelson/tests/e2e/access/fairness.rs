//! Priority and fairness.

use std::thread;

use super::*;
use crate::harness::Peer;

const FLOW_CONTROL: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";

#[test]
fn a_flood_is_turned_away_while_others_and_heartbeats_are_served() {
    with_cluster("api", &["--max-requests-inflight=6", "--max-mutating-requests-inflight=4"], |cluster| {
        // A webhook that never answers keeps the flood's requests in their seats.
        let (api, silent) = (&cluster.api, Peer::start(|_| Value::Null));
        let (url, bundle) = (silent.url(), silent.ca_bundle());
        cluster.apply(&format!(
            "apiVersion: v1
kind: List
items:
- {{apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: PriorityLevelConfiguration, metadata: {{name: tenants}},
   spec: {{type: Limited, limited: {{nominalConcurrencyShares: 1, borrowingLimitPercent: 0, limitResponse: {{type: Reject}}}}}}}}
- {{apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: FlowSchema, metadata: {{name: tenants}},
   spec: {{priorityLevelConfiguration: {{name: tenants}}, rules: [{{subjects: [{{kind: Group, group: {{name: tenants}}}}],
          resourceRules: [{{verbs: ['*'], apiGroups: ['*'], resources: ['*'], namespaces: ['*']}}]}}]}}}}
- {{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {{name: slow}},
   webhooks: [{{name: slow.a.test, sideEffects: None, admissionReviewVersions: [v1], timeoutSeconds: 30,
               clientConfig: {{url: '{url}', caBundle: {bundle}}},
               rules: [{{apiGroups: [''], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}}]}}]}}"
        ));
        for user in ["flood", "ann"] {
            grant(api, user, "apiGroups: [''], resources: [configmaps], verbs: [create, list]");
        }
        let flood = cluster.as_user("flood", "tenants");
        let first = flood.clone();
        thread::spawn(move || first.request("POST", CONFIG_MAPS).body(named("a").to_string()).send());
        wait_until("the flood to have the seat", || !silent.take_seen().is_empty());

        let refused = fetch(&flood, CONFIG_MAPS, JSON);
        assert_eq!((refused.status().as_u16(), refused.headers()["retry-after"].to_str().unwrap()), (429, "1"));
        let schema = api.get(&format!("{FLOW_CONTROL}/flowschemas/tenants"));
        assert_eq!(refused.headers()["x-kubernetes-pf-flowschema-uid"], text(&schema["metadata"]["uid"]));
        cluster.as_user("ann", "staff").get(CONFIG_MAPS);
        let node = cluster.as_user("system:node:a", "system:nodes");
        node.create("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", named("a"));
    });
}

#[test]
fn schemas_and_levels_take_every_verb_and_the_mandatory_ones_come_back() {
    with_api(|api| {
        let status =
            json!({"conditions": [{"type": "Tried", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}]});
        let level = yaml("{metadata: {name: a}, spec: {type: Limited, limited: {limitResponse: {type: Reject}}}}");
        exercise(api, &format!("{FLOW_CONTROL}/prioritylevelconfigurations"), level, status.clone());
        let schema = yaml("{metadata: {name: a}, spec: {priorityLevelConfiguration: {name: global-default}}}");
        exercise(api, &format!("{FLOW_CONTROL}/flowschemas"), schema, status);

        let catch_all = format!("{FLOW_CONTROL}/flowschemas/catch-all");
        api.must("DELETE", &catch_all, None);
        wait_until("catch-all to be restored", || api.call("GET", &catch_all, None).0 == 200);
    });
}
