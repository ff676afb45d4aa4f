//! Workloads that ask to be rolled when their configuration changes.

use super::*;
use crate::harness::shorthand::{CONFIG_MAPS, items, name, patch};

#[test]
fn only_an_annotated_workload_rolls_and_only_for_new_content_even_of_a_change_it_slept_through() {
    with_node(&[], |node| {
        let (settings, password) = (format!("{CONFIG_MAPS}/settings"), "/api/v1/namespaces/default/secrets/password");
        node.kubectl(&["create", "configmap", "settings", "--from-literal=COLOUR=red"]);
        node.kubectl(&["create", "secret", "generic", "password", "--from-literal=WORD=one"]);
        for name in ["eager", "plain"] {
            let sources = "envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: password}}]";
            node.deploy(name, 1, container("app", &format!("echo $COLOUR $WORD; {IDLE}"), sources), "");
        }
        node.kubectl(&["annotate", "deploy/eager", "keelson.internal/restart-on-config-change=true"]);
        let runs_with = |node: &Node, app: &str, output: &str| {
            wait_until(&format!("{app} to run with {output}"), || {
                let pods = node.api.get(&format!("{PODS}?labelSelector=app={app}"));
                matches!(items(&pods["items"]), [pod] if node.logs(name(pod), "").trim() == output)
            });
        };
        runs_with(node, "eager", "red one");
        runs_with(node, "plain", "red one");
        let eager = format!("{DEPLOYMENTS}/eager");
        wait_until("the digests", || {
            node.api.get(&eager)["metadata"]["annotations"][keelson_api::CONFIG_DIGESTS].is_string()
        });

        patch(&node.api, &settings, yaml("metadata: {labels: {holds: nothing}}"));
        patch(&node.api, &settings, yaml("data: {COLOUR: blue}"));
        runs_with(node, "eager", "blue one");
        assert_eq!(node.event("eager", "ConfigurationChanged"), "Restarting for configmap/settings");

        node.restart_as("api");
        patch(&node.api, password, yaml("stringData: {WORD: two}"));
        node.restart_as(EVERY_ROLE);
        runs_with(node, "eager", "blue two");
        runs_with(node, "plain", "red one");
        assert_eq!(node.api.get(&eager)["metadata"]["annotations"]["deployment.kubernetes.io/revision"], "3");
    });
}
