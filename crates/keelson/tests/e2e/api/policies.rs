//! Pod Security, LimitRanges and the admission plugins that are off by default.

use super::*;

const PODS: &str = "/api/v1/namespaces/default/pods";
const DEFAULT: &str = "/api/v1/namespaces/default";
const NO_ACCOUNTS: &str = "--disable-admission-plugins=ServiceAccount";

fn privileged(name: &str) -> Value {
    pod(name, json!({"securityContext": {"privileged": true}}))
}

#[test]
fn pod_security_refuses_pods_and_warns_of_workloads_and_existing_pods() {
    with_cluster("api", &[NO_ACCOUNTS], |cluster| {
        let api = &cluster.api;
        let enforce = |level: &str| {
            let change = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
            send(api, "PATCH", DEFAULT, "application/merge-patch+json", change.to_string())
        };
        api.create(PODS, privileged("old"));
        assert_eq!(enforce("strict").status(), 422);
        assert!(warnings(&enforce("baseline"))[1].contains("old: privileged"));
        assert_refused(
            &api.call("POST", PODS, Some(privileged("new"))).1,
            403,
            r#"violates PodSecurity "baseline:latest""#,
        );
        api.create(PODS, pod("plain", json!({})));
        patch(api, &format!("{PODS}/old"), labelled("old", "red"));

        let debugger = json!({"name": "d", "image": "a", "securityContext": {"privileged": true}});
        let debug = json!({"spec": {"ephemeralContainers": [debugger]}});
        assert_eq!(api.call("PATCH", &format!("{PODS}/plain/ephemeralcontainers"), Some(debug)).0, 403);

        enforce("restricted");
        let response = send(api, "POST", DEPLOYMENTS, JSON, workload("web").to_string());
        assert!(response.status() == 201 && warnings(&response)[0].contains("would violate PodSecurity"));
    });
}

#[test]
fn a_limit_range_sizes_and_bounds_pods_until_it_changes() {
    const RANGES: &str = "/api/v1/namespaces/default/limitranges";
    with_cluster("api", &[NO_ACCOUNTS], |cluster| {
        let api = &cluster.api;
        let spec = |most: &str| json!({"limits": [{"type": "Container", "min": {"cpu": "50m"}, "default": {"cpu": "200m"}, "max": {"cpu": most}}]});
        for path in [RANGES, "/api/v1/namespaces/kube-public/limitranges"] {
            api.create(path, json!({"metadata": labelled("a", "red")["metadata"], "spec": spec("1")}));
        }
        let create = |name, resources| api.call("POST", PODS, Some(pod(name, json!({"resources": resources})))).1;
        let sizes = |pod: Value| pod["spec"]["containers"][0]["resources"].clone();
        assert_eq!(sizes(create("a", json!({}))), json!({"limits": {"cpu": "200m"}, "requests": {"cpu": "200m"}}));
        assert_eq!(sizes(create("b", json!({"limits": {"cpu": "1"}})))["requests"]["cpu"], "1");
        assert_refused(&create("c", json!({"requests": {"cpu": "1m"}})), 403, "minimum cpu");
        assert_refused(&create("c", json!({"limits": {"cpu": "2"}})), 403, "maximum cpu");

        patch(api, &format!("{RANGES}/a"), json!({"spec": spec("2")}));
        assert_eq!(name(&create("c", json!({"limits": {"cpu": "2"}}))), "c");
        assert_eq!(names(&api.get("/api/v1/limitranges?labelSelector=team=red")).len(), 2);
        api.must("DELETE", &format!("{RANGES}?labelSelector=team=red"), None);
        assert_eq!(names(&api.get("/api/v1/limitranges")).len(), 1);
        assert_eq!(sizes(create("d", json!({}))), json!({}));
    });
}

#[test]
fn optional_plugins_act_only_once_enabled() {
    with_cluster("api", &[NO_ACCOUNTS], |cluster| {
        let annotations = json!({
            "scheduler.alpha.kubernetes.io/node-selector": "team=red",
            "scheduler.alpha.kubernetes.io/defaultTolerations": r#"[{"key": "red", "operator": "Exists"}]"#,
        });
        patch(&cluster.api, DEFAULT, json!({"metadata": {"annotations": annotations}}));
        let observe = |api: &Api| {
            let dry = |path: &str, object| api.call("POST", &format!("{path}?dryRun=All"), Some(object));
            let spec = dry(PODS, pod("a", json!({"resources": {"limits": {"a.test/gpu": 1}}}))).1["spec"].take();
            let tolerates = |key: &str| items(&spec["tolerations"]).iter().any(|own| own["key"] == key);
            let mut apart = pod("a", json!({}));
            apart["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                json!([{"topologyKey": "zone"}]);
            let exposed =
                json!({"metadata": {"name": "a"}, "spec": {"ports": [{"port": 1}], "externalIPs": ["192.0.2.1"]}});
            [
                spec["containers"][0]["imagePullPolicy"] == "Always",
                spec["nodeSelector"]["team"] == "red",
                tolerates("red"),
                tolerates("a.test/gpu"),
                dry(PODS, apart).0 == 403,
                dry("/api/v1/namespaces/default/services", exposed).0 == 403,
            ]
        };
        assert_eq!(observe(&cluster.api), [false; 6]);
        cluster.restart_with(&["--enable-admission-plugins=AlwaysAdmit,AlwaysPullImages,PodNodeSelector,\
            PodTolerationRestriction,ExtendedResourceToleration,LimitPodHardAntiAffinityTopology,DenyServiceExternalIPs"]);
        assert_eq!(observe(&cluster.api), [true; 6]);
        cluster.restart_with(&["--enable-admission-plugins=AlwaysDeny"]);
        assert_refused(&cluster.api.call("POST", CONFIG_MAPS, Some(named("a"))).1, 403, "AlwaysDeny");
    });
}

#[test]
fn a_claim_grows_only_if_its_class_allows() {
    const CLASS: &str = "/apis/storage.k8s.io/v1/storageclasses/a";
    const CLAIM: &str = "/api/v1/namespaces/default/persistentvolumeclaims/a";
    with_api(|api| {
        let parent = |path: &'static str| path.trim_end_matches("/a");
        let sized = |size: &str| {
            let spec = json!({"storageClassName": "a", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
            json!({"metadata": {"name": "a"}, "spec": spec})
        };
        api.create(parent(CLASS), json!({"metadata": {"name": "a"}, "provisioner": "a.test/disk"}));
        api.create(parent(CLAIM), sized("1Gi"));
        patch(api, &format!("{CLAIM}/status"), json!({"status": {"phase": "Bound"}}));
        assert_refused(&api.call("PATCH", CLAIM, Some(sized("2Gi"))).1, 403, "allowVolumeExpansion");
        patch(api, CLASS, json!({"allowVolumeExpansion": true}));
        patch(api, CLAIM, sized("2Gi"));
    });
}
