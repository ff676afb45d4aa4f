//! Custom resources in discovery and OpenAPI.

use super::*;
use crate::harness::refusal;

const DESCRIBED: &str = "{type: object, properties: {size: {type: integer, description: How large it is.}}}";

fn published_kinds(api: &Api) -> Vec<String> {
    let document = api.get("/openapi/v2");
    document["definitions"]
        .as_object()
        .unwrap()
        .keys()
        .filter(|name| name.starts_with("test.") && !name.ends_with("List"))
        .cloned()
        .collect()
}

#[test]
fn kubectl_explains_and_checks_a_custom_kind() {
    with_cluster("api", &[], |cluster| {
        establish(&cluster.api, definition(&[version("v1", DESCRIBED)]));
        for output in ["--output=plaintext", "--output=plaintext-openapiv2"] {
            assert!(cluster.kubectl(&["explain", "things", output]).contains("A thing."));
            assert!(cluster.kubectl(&["explain", "things.spec.size", output]).contains("How large it is."));
            assert!(cluster.kubectl(&["explain", "things.metadata", output]).contains("creationTimestamp"));
        }
        std::fs::write("/run/thing.json", thing("a", json!({"sise": 1})).to_string()).unwrap();
        assert!(refusal(cluster.client("kubectl").args(["create", "-f", "/run/thing.json"])).contains("spec.sise"));
    });
}

#[test]
fn the_documents_follow_the_served_versions_of_every_definition() {
    with_api(|api| {
        establish(api, definition(&[version("v1", DESCRIBED), version("v2", ANYTHING)]));
        for (group, plural, kind) in [("a.test", "others", "Other"), ("b.test", "things", "Thing")] {
            let mut other = definition(&[version("v1", ANYTHING)]);
            other["metadata"]["name"] = json!(format!("{plural}.{group}"));
            (other["spec"]["group"], other["spec"]["names"]) = (json!(group), json!({"plural": plural, "kind": kind}));
            establish(api, other);
        }
        assert_eq!(published_kinds(api), ["test.a.v1.Other", "test.a.v1.Thing", "test.a.v2.Thing", "test.b.v1.Thing"]);
        assert_eq!(api.get("/apis/a.test")["preferredVersion"]["version"], "v2");
        let aggregated =
            body(fetch(api, "/apis", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"));
        let group = items(&aggregated["items"]).iter().find(|group| name(group) == "a.test").unwrap();
        assert_eq!(group["versions"][0]["resources"][0]["shortNames"], json!(["th"]));

        let mut unserved = version("v1", DESCRIBED);
        unserved["served"] = json!(false);
        patch(api, DEFINITION, json!({"spec": {"versions": [unserved, version("v3", ANYTHING)]}}));
        assert_eq!(published_kinds(api), ["test.a.v1.Other", "test.a.v3.Thing", "test.b.v1.Thing"]);
        assert!(api.get("/openapi/v3/apis/a.test/v3")["components"]["schemas"]["test.a.v3.Thing"].is_object());
        assert_eq!([THINGS, "/apis/a.test/v2"].map(|path| api.call("GET", path, None).0), [404; 2]);
    });
}
