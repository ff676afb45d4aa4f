use super::support::*;

/// Each endpoint's address and port, after `!` unless it is ready.
fn sliced(space: &Space, service: &str) -> Vec<String> {
    let mut found = Vec::new();
    for slice in space.list(&format!("endpointslices?labelSelector=kubernetes.io/service-name={service}")) {
        found.extend(items(&slice["endpoints"]).iter().map(|endpoint| {
            let mark = if endpoint["conditions"]["ready"] == true { "" } else { "!" };
            format!("{mark}{}:{}", text(&endpoint["addresses"][0]), slice["ports"][0]["port"])
        }));
    }
    found
}

#[test]
fn both_kinds_of_endpoints_follow_a_pod_and_go_with_the_service() {
    with_nodes(&["a"], |space| {
        let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": "http"}]});
        space.create("services", json!({"metadata": {"name": "web"}, "spec": spec}));
        let container = json!({"name": "app", "image": UNREADY, "ports": [{"name": "http", "containerPort": 8080}]});
        space.create("pods", pod("x", "web", json!({"containers": [container]})));
        settles(|| sliced(space, "web"), ["!10.42.0.1:8080"]);
        space.set_ready("x", true);
        settles(|| sliced(space, "web"), ["10.42.0.1:8080"]);
        settles(|| space.get("endpoints/web")["subsets"][0]["addresses"][0]["ip"].clone(), "10.42.0.1");

        space.delete("endpointslices?labelSelector=kubernetes.io/service-name=web", "Background");
        settles(|| sliced(space, "web"), ["10.42.0.1:8080"]);
        space.delete("pods/x", "Background");
        settles(|| space.get("endpoints/web")["subsets"].take(), Value::Null);
        space.delete("services/web", "Background");
        settles(|| [space.names("endpoints"), space.names("endpointslices")].concat(), ["kubernetes"; 2]);
    });
}

#[test]
fn endpoints_that_a_user_writes_are_mirrored() {
    with_nodes(&[], |space| {
        let subsets = |ip: &str| json!([{"addresses": [{"ip": ip}], "ports": [{"port": 5432}]}]);
        space.create("services", json!({"metadata": {"name": "db"}, "spec": {"ports": [{"port": 5432}]}}));
        space.create("endpoints", json!({"metadata": {"name": "db"}, "subsets": subsets("192.0.2.1")}));
        settles(|| sliced(space, "db"), ["192.0.2.1:5432"]);
        space.patch("endpoints/db", json!({"subsets": subsets("192.0.2.2")}));
        settles(|| sliced(space, "db"), ["192.0.2.2:5432"]);
        space.delete("endpoints/db", "Background");
        settles(|| space.names("endpointslices"), ["kubernetes"]);
    });
}
