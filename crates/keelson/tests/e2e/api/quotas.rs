//! ResourceQuotas: admission and the controller together.

use std::thread;

use keelson_testbed::wait_until;

use super::*;
use crate::harness::CONTROL_PLANE;

const QUOTAS: &str = "/api/v1/namespaces/default/resourcequotas";
const PODS: &str = "/api/v1/namespaces/default/pods";

fn with_controllers(test: impl FnOnce(&Api)) {
    with_cluster(CONTROL_PLANE, &[], |cluster| test(&cluster.api));
}

fn limit(api: &Api, name: &str, spec: Value) {
    let hard =
        api.create(QUOTAS, json!({"metadata": labelled(name, "red")["metadata"], "spec": spec}))["spec"]["hard"].take();
    wait_until("the quota's status", || api.get(&format!("{QUOTAS}/{name}"))["status"]["hard"] == hard);
}

fn used(api: &Api, quota: &str, amount: &str) -> String {
    text(&api.get(&format!("{QUOTAS}/{quota}"))["status"]["used"][amount]).into()
}

#[test]
fn objects_of_any_kind_are_counted_through_their_lives() {
    with_controllers(|api| {
        wait_until("the root certificate", || names(&api.get(CONFIG_MAPS)).len() == 1);
        let hard = json!({
            "configmaps": 2, "secrets": 1, "services.nodeports": 1, "replicationcontrollers": 1,
            "count/replicasets.apps": 1, "requests.storage": "1Gi", "resourcequotas": 1,
        });
        limit(api, "q", json!({"hard": hard}));
        assert_eq!(used(api, "q", "resourcequotas"), "1");

        let mut set = workload("a");
        set["spec"]["replicas"] = json!(0);
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        for (group, plural, spec, amount, before, after) in [
            ("api/v1", "configmaps", Value::Null, "configmaps", "1", "2"),
            ("api/v1", "secrets", Value::Null, "secrets", "0", "1"),
            ("api/v1", "services", json!({"type": "NodePort", "ports": [{"port": 1}]}), "services.nodeports", "0", "1"),
            (
                "api/v1",
                "replicationcontrollers",
                json!({"replicas": 0, "template": set["spec"]["template"]}),
                "replicationcontrollers",
                "0",
                "1",
            ),
            ("apis/apps/v1", "replicasets", set["spec"].clone(), "count/replicasets.apps", "0", "1"),
            ("api/v1", "persistentvolumeclaims", claim, "requests.storage", "0", "1Gi"),
        ] {
            let path = format!("/{group}/namespaces/default/{plural}");
            let object = |name: &str| json!({"metadata": {"name": name}, "spec": spec});
            api.create(&format!("{path}?dryRun=All"), object("a"));
            assert_eq!(used(api, "q", amount), before);
            api.create(&path, object("a"));
            assert_eq!(used(api, "q", amount), after);
            assert_refused(&api.call("POST", &path, Some(object("b"))).1, 403, "exceeded quota: q");
            api.must("DELETE", &format!("{path}/a?propagationPolicy=Background"), None);
            wait_until(amount, || used(api, "q", amount) == before);
        }
    });
}

#[test]
fn pods_are_charged_their_sizes_within_scopes() {
    with_controllers(|api| {
        let scopes = ["BestEffort", "NotBestEffort", "Terminating", "NotTerminating"];
        scopes
            .iter()
            .for_each(|scope| limit(api, &scope.to_lowercase(), json!({"hard": {"pods": 5}, "scopes": [scope]})));
        let counts = || scopes.map(|scope| used(api, &scope.to_lowercase(), "pods"));
        let sized = |name, cpu: &str| pod(name, json!({"resources": {"limits": {"cpu": cpu, "a.test/gpu": 1}}}));
        api.create(PODS, pod("idle", json!({})));
        api.create(PODS, sized("busy", "1"));
        assert_eq!(counts(), ["1", "1", "0", "2"]);
        patch(api, &format!("{PODS}/busy"), json!({"spec": {"activeDeadlineSeconds": 600}}));
        wait_until("the pod to change scope", || counts() == ["1", "1", "1", "1"]);
        api.must("DELETE", &format!("{PODS}/idle"), None);
        wait_until("the pod's share to return", || counts() == ["0", "1", "1", "0"]);

        limit(api, "q", json!({"hard": {"limits.cpu": 2, "requests.a.test/gpu": 9}}));
        assert_eq!([used(api, "q", "limits.cpu"), used(api, "q", "requests.a.test/gpu")], ["1", "1"]);
        assert_refused(&api.call("POST", PODS, Some(pod("a", json!({})))).1, 403, "must specify limits.cpu");
        assert_refused(&api.call("POST", PODS, Some(sized("a", "1001m"))).1, 403, "exceeded quota: q");
        let resize = |cpu: &str| {
            let change = json!({"spec": {"containers": [{"name": "a", "resources": {"limits": {"cpu": cpu}}}]}});
            send(
                api,
                "PATCH",
                &format!("{PODS}/busy/resize"),
                "application/strategic-merge-patch+json",
                change.to_string(),
            )
            .status()
        };
        assert_eq!(["3", "2"].map(resize), [403, 200]);
        patch(api, &format!("{PODS}/busy/status"), json!({"status": {"phase": "Failed"}}));
        wait_until("the finished pod's share to return", || used(api, "q", "limits.cpu") == "0");
    });
}

#[test]
fn concurrent_creates_and_deletes_never_overshoot() {
    const SECRETS: &str = "/api/v1/namespaces/default/secrets";
    with_controllers(|api| {
        limit(api, "q", json!({"hard": {"secrets": 5}}));
        let changes = api.watch(&format!("{SECRETS}?watch=1"));
        let churn = |writer: usize| {
            for round in 0..15 {
                let own = format!("s{writer}-{round}");
                match api.call("POST", SECRETS, Some(named(&own))).0 {
                    201 if round < 14 => _ = api.must("DELETE", &format!("{SECRETS}/{own}"), None),
                    code => assert!(code == 201 || code == 403, "{code}"),
                }
            }
        };
        thread::scope(|scope| (0..12).for_each(|writer| _ = scope.spawn(move || churn(writer))));
        api.must("DELETE", SECRETS, None);
        wait_until("every claim to return", || used(api, "q", "secrets") == "0");
        api.create(SECRETS, named("last"));

        let mut held = 0;
        for change in changes.take_while(|change| name(&change["object"]) != "last") {
            held += if change["type"] == "ADDED" { 1 } else { -1 };
            assert!(held <= 5);
        }
    });
}

#[test]
fn a_quota_follows_its_spec_and_corrects_its_status() {
    with_controllers(|api| {
        limit(api, "q", json!({"hard": {"cpu": 1}}));
        let (path, hard) = (format!("{QUOTAS}/q"), json!({"cpu": "2", "pods": "3"}));
        patch(api, &path, json!({"spec": {"hard": hard}}));
        let wrong = json!({"spec": {"hard": {"cpu": 7}}, "status": {"hard": {"cpu": 8}, "used": {"cpu": 1}}});
        assert_eq!(patch(api, &format!("{path}/status"), wrong)["spec"]["hard"], hard);
        let right = json!({"hard": hard, "used": {"cpu": "0", "pods": "0"}});
        wait_until("the status to be corrected", || api.get(&format!("{path}/status"))["status"] == right);

        assert_eq!(names(&api.get("/api/v1/resourcequotas?labelSelector=team=red")), ["q"]);
        api.must("DELETE", &format!("{QUOTAS}?labelSelector=team=red"), None);
        api.create(PODS, pod("unsized", json!({})));
    });
}
