//! Namespaces, from creation to the removal of what they hold.

use keelson_testbed::wait_until;

use super::*;
use crate::harness::CONTROL_PLANE;

const NAMESPACES: &str = "/api/v1/namespaces";
const SHOP: &str = "/api/v1/namespaces/shop";

#[test]
fn a_namespace_takes_changes_to_its_labels_status_and_finalizers() {
    with_api(|api| {
        assert_eq!(api.create(NAMESPACES, named("shop"))["spec"]["finalizers"], json!(["kubernetes"]));
        let mut shop = patch(api, SHOP, labelled("shop", "red"));
        assert_eq!(shop["metadata"]["labels"], json!({"team": "red", "kubernetes.io/metadata.name": "shop"}));
        shop["metadata"]["labels"] = json!({"team": "blue"});
        let labels = api.must("PUT", SHOP, Some(shop))["metadata"]["labels"].take();
        assert_eq!(labels, json!({"team": "blue", "kubernetes.io/metadata.name": "shop"}));

        let status = format!("{SHOP}/status");
        assert_eq!(api.get(&status)["status"]["phase"], "Active");
        let mut shop = patch(api, &status, json!({"status": {"conditions": [{"type": "Checked", "status": "True"}]}}));
        shop["status"]["conditions"][0]["reason"] = json!("ByHand");
        api.must("PUT", &status, Some(shop));
        let condition = &api.get(SHOP)["status"]["conditions"][0];
        assert_eq!([&condition["type"], &condition["reason"]], ["Checked", "ByHand"]);

        for finalizers in [json!(["kubernetes", "example.com/hold"]), json!(["kubernetes"])] {
            let mut shop = api.get(SHOP);
            shop["spec"]["finalizers"] = finalizers.clone();
            api.must("PUT", &format!("{SHOP}/finalize"), Some(shop));
            assert_eq!(api.get(SHOP)["spec"]["finalizers"], finalizers);
        }
    });
}

#[test]
fn deleting_a_namespace_removes_what_it_holds() {
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        let (api, within) = (&cluster.api, |rest| format!("{SHOP}/{rest}"));
        api.create(NAMESPACES, named("shop"));
        wait_until("the service account", || api.call("GET", &within("serviceaccounts/default"), None).0 == 200);
        api.create(&within("pods"), pod("a", json!({})));
        patch(api, &within("pods/a"), json!({"metadata": {"finalizers": ["example.com/hold"]}}));
        api.create(&within("services"), json!({"metadata": {"name": "a"}, "spec": {"ports": [{"port": 80}]}}));
        api.create(&within("secrets"), json!({"metadata": {"name": "held", "finalizers": ["example.com/hold"]}}));

        assert_eq!(api.must("DELETE", SHOP, None)["status"]["phase"], "Terminating");
        wait_until("the namespace to wait for its pod", || api.get(SHOP)["status"]["conditions"].is_array());
        assert_eq!(names(&api.get(&within("services"))), ["a"], "pods go before all else");
        patch(api, &within("pods/a"), json!({"metadata": {"finalizers": null}}));
        wait_until("the pod and the Service to go", || {
            ["pods", "services"].iter().all(|plural| names(&api.get(&within(plural))).is_empty())
        });
        let (code, status) = api.call("POST", &within("configmaps"), Some(named("late")));
        assert_eq!((code, text(&status["details"]["causes"][0]["reason"])), (403, "NamespaceTerminating"));

        patch(api, &within("secrets/held"), json!({"metadata": {"finalizers": null}}));
        wait_until("the namespace to go", || api.call("GET", SHOP, None).0 == 404);
        assert_refused(&api.call("POST", &within("configmaps"), Some(named("late"))).1, 404, r#"namespaces "shop""#);
        api.create(NAMESPACES, named("shop"));
        assert!(names(&api.get(&within("secrets"))).is_empty());
        assert_eq!(api.call("DELETE", "/api/v1/namespaces/kube-system", None).0, 403);
    });
}
