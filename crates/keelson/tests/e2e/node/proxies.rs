//! The `proxy` subresources, and the node's own port.

use keelson_testbed::Host;

use super::*;

#[test]
fn pods_and_services_answer_through_the_api_server_without_seeing_credentials() {
    with_node(&[], |node| {
        let script = r#"cd /tmp; mkdir cgi-bin sub; echo '<a href="/sub">' >index.html
            printf '#!/bin/sh\necho; echo $REQUEST_METHOD $QUERY_STRING $(cat) $HTTP_AUTHORIZATION$HTTP_IMPERSONATE_USER' >cgi-bin/echo
            chmod +x cgi-bin/echo; exec httpd -f -p 8080"#;
        let ports = "ports: [{name: web, containerPort: 8080}], readinessProbe: {tcpSocket: {port: web}}";
        node.run("p", &[container("app", script, ports)], "");
        node.kubectl(&["expose", "pod", "p", "--port=80", "--target-port=web"]);
        node.kubectl(&[
            "create",
            "clusterrolebinding",
            "all",
            "--clusterrole=cluster-admin",
            "--serviceaccount=default:default",
        ]);
        let api = node.api.with_token(&node.kubectl(&["create", "token", "default"]));
        wait_until("the endpoints", || api.call("GET", "/api/v1/namespaces/default/services/p/proxy/", None).0 == 200);
        for target in ["pods/p", "pods/http:p:8080", "services/p", "services/p:80"] {
            let prefix = format!("/api/v1/namespaces/default/{target}/proxy");
            let get = |tail: &str| api.request("GET", &format!("{prefix}{tail}")).send().unwrap();
            assert_eq!(get("").text().unwrap(), format!("<a href=\"{prefix}/sub\">\n"));
            assert_eq!(get("/sub").url().path(), format!("{prefix}/sub/"));
            let posted = api.request("POST", &format!("{prefix}/cgi-bin/echo?a=b")).body("sent").send().unwrap();
            assert_eq!(posted.text().unwrap(), "POST a=b sent\n");
        }
        assert_eq!(api.call("GET", &format!("{PODS}/p:81/proxy/"), None).0, 503);
        assert_eq!(api.get(&format!("{NODE}/proxy/pods"))["items"][0]["metadata"]["name"], "p");
    });
}

#[test]
fn the_nodes_port_serves_only_those_whom_the_api_server_allows() {
    with_node(&[], |node| {
        node.run("p", &[container("app", &format!("echo words; {IDLE}"), "")], "");
        node.kubectl(&["create", "clusterrole", "watcher", "--verb=get", "--resource=nodes/stats,nodes/metrics"]);
        node.kubectl(&[
            "create",
            "clusterrolebinding",
            "watcher",
            "--clusterrole=watcher",
            "--serviceaccount=default:default",
        ]);
        node.kubectl(&["create", "clusterrole", "reader", "--verb=get", "--resource=nodes/proxy"]);
        node.kubectl(&["create", "clusterrolebinding", "reader", "--clusterrole=reader", "--user=reader"]);
        let port = &node.api.get(NODE)["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"];
        let paths = [
            "/stats/summary",
            "/metrics/resource",
            "/pods",
            "/containerLogs/default/p/app",
            "/exec/default/p/app?output=1&command=id",
        ];
        for (caller, expected) in [
            (node.api.connect_as(None), [401; 5]),
            (node.api.with_token("guess"), [401; 5]),
            (node.as_user("ann", "staff"), [403; 5]),
            (node.api.with_token(&node.kubectl(&["create", "token", "default"])), [200, 200, 403, 403, 403]),
            (node.as_user("reader", "staff"), [403, 403, 200, 200, 403]),
            (node.api.clone(), [200, 200, 200, 200, 400]),
        ] {
            let caller = caller.at(&format!("https://{}:{port}", Host::ADDRESS));
            assert_eq!(paths.map(|path| caller.call("GET", path, None).0), expected);
        }
    });
}
