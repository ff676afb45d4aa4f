//! What the server says about itself.

use std::collections::BTreeSet;

use super::*;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// Such as `apis/apps/v1`.
fn group_versions(api: &Api) -> Vec<String> {
    let groups = api.get("/apis");
    let versions = items(&groups["groups"]).iter().flat_map(|group| items(&group["versions"]));
    versions.map(|version| format!("apis/{}", text(&version["groupVersion"]))).chain(["api/v1".into()]).collect()
}

#[test]
fn every_group_prefers_one_of_its_versions() {
    with_api(|api| {
        assert_eq!(api.get("/api")["versions"], json!(["v1"]));
        for listed in items(&api.get("/apis")["groups"]) {
            let group = api.get(&format!("/apis/{}", text(&listed["name"])));
            assert!(items(&group["versions"]).contains(&group["preferredVersion"]), "{group}");
            assert_eq!(group["preferredVersion"], listed["preferredVersion"]);
        }
        assert_eq!(api.get("/apis/autoscaling")["preferredVersion"]["version"], "v2");
        assert_eq!(["/apis/none", "/apis/apps/v9", "/api/v2"].map(|path| api.call("GET", path, None).0), [404; 3]);
    });
}

#[test]
fn both_forms_of_discovery_name_the_same_resources_and_each_can_be_listed() {
    with_api(|api| {
        let mut legacy = BTreeSet::new();
        for prefix in group_versions(api) {
            let listed = api.get(&format!("/{prefix}"));
            assert_eq!(listed["groupVersion"], prefix.split_once('/').unwrap().1);
            for resource in items(&listed["resources"]) {
                let path = format!("/{prefix}/{}", text(&resource["name"]));
                if items(&resource["verbs"]).contains(&json!("list")) {
                    assert_eq!(api.get(&path)["kind"], format!("{}List", text(&resource["kind"])));
                }
                legacy.insert(path);
            }
        }

        let mut aggregated = BTreeSet::new();
        for root in ["/api", "/apis"] {
            let response = fetch(api, root, AGGREGATED);
            assert_eq!(response.headers()["content-type"], AGGREGATED);
            for group in items(&body(response)["items"]) {
                let prefix = group["metadata"]["name"].as_str().map_or(root.into(), |name| format!("{root}/{name}"));
                for version in items(&group["versions"]) {
                    for resource in items(&version["resources"]) {
                        let path = format!("{prefix}/{}/{}", text(&version["version"]), text(&resource["resource"]));
                        let below = resource["subresources"].as_array().into_iter().flatten();
                        aggregated.extend(below.map(|below| format!("{path}/{}", text(&below["subresource"]))));
                        aggregated.insert(path);
                    }
                }
            }
        }
        assert_eq!(legacy, aggregated);
        assert!(legacy.contains("/apis/apps/v1/deployments/scale") && legacy.contains("/api/v1/pods/log"));
    });
}

#[test]
fn each_group_version_has_an_openapi_document_that_clients_can_cache() {
    with_api(|api| {
        let index = api.get("/openapi/v3");
        for prefix in group_versions(api) {
            let link = text(&index["paths"][&prefix]["serverRelativeURL"]);
            let response = fetch(api, link, JSON);
            let again = api.request("GET", link).header("if-none-match", &response.headers()["etag"]);
            assert_eq!(again.send().unwrap().status(), 304);
            let paths = body(response)["paths"].take();
            assert!(paths.as_object().unwrap().keys().all(|path| path.starts_with(&format!("/{prefix}/"))));
        }
        assert!(api.get("/openapi/v2")["definitions"]["io.k8s.api.batch.v1.Job"].is_object());
    });
}

#[test]
fn version_health_and_metrics_are_served() {
    with_cluster("api", &["--feature-gates=ImageVolume=true"], |cluster| {
        let api = &cluster.api;
        let version = api.get("/version");
        assert_eq!([&version["major"], &version["minor"]], ["1", "34"]);
        let read = |path| fetch(api, path, "*/*").text().unwrap();
        assert_eq!(["/healthz", "/livez", "/readyz"].map(read), ["ok"; 3]);
        assert!(read("/readyz?verbose").contains("[+]ping ok"));

        for _ in 0..3 {
            api.call("POST", "/api/v1/namespaces/default/secrets", Some(named("a")));
        }
        let metrics = read("/metrics");
        for (metric, labels, expected) in [
            ("apiserver_request_total", [r#"resource="secrets""#, r#"code="201""#], "1"),
            ("apiserver_request_total", [r#"resource="secrets""#, r#"code="409""#], "2"),
            ("apiserver_request_duration_seconds_count", [r#"resource="secrets""#, r#"verb="POST""#], "3"),
            ("apiserver_storage_objects", [r#"resource="secrets""#; 2], "1"),
            ("kubernetes_feature_enabled", [r#"name="ImageVolume""#, r#"stage="BETA""#], "1"),
        ] {
            let mut lines = metrics.lines().filter(|line| line.starts_with(&format!("{metric}{{")));
            let line = lines.find(|line| labels.iter().all(|label| line.contains(label)));
            assert_eq!(line.and_then(|line| line.rsplit(' ').next()), Some(expected), "{metric} {labels:?}");
        }
    });
}
