//! Who gets in.

use std::fs;

use keelson_auth::Authority;
use keelson_testbed::in_host;
use reqwest::Version;

use crate::harness::Cluster;

#[test]
fn only_the_administrator_gets_in() {
    in_host(|| {
        let cluster = Cluster::start("api", &[]);
        let ours = Authority::from_pem(&fs::read_to_string(cluster.data_dir().join("keys/ca.pem")).unwrap()).unwrap();
        let theirs = Authority::from_pem(&Authority::generate().unwrap()).unwrap();
        let issue = |authority: &Authority, group| {
            let issued = authority.issue_client("someone", group, keelson_auth::Validity::starting_now(3600)).unwrap();
            Some((issued.certificate + &issued.key).into_bytes())
        };
        for (credentials, expected) in [
            (Some(cluster.api.credentials.clone()), [200, 200, 200, 404]),
            (None, [200, 403, 403, 403]),
            (issue(&ours, "staff"), [200, 403, 403, 403]),
            (issue(&theirs, "system:masters"), [401; 4]),
        ] {
            let api = cluster.api.connect_as(credentials.as_deref());
            let paths = ["/readyz", "/api/v1/secrets", "/metrics", "/apis/none/v1/things"];
            assert_eq!(paths.map(|path| api.call("GET", path, None).0), expected);
        }
        let with_token = cluster.api.connect_as(None).request("GET", "/api").bearer_auth("guess");
        assert_eq!(with_token.send().unwrap().status(), 401);
        assert!(cluster.kubectl(&["auth", "whoami"]).contains("system:masters"));
    });
}

#[test]
fn a_token_has_the_rights_of_its_account() {
    in_host(|| {
        let cluster = Cluster::start("api", &[]);
        cluster.apply(
            "{apiVersion: v1, kind: ServiceAccount, metadata: {name: app}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: app}, subjects: [{kind: ServiceAccount, name: app}],
 roleRef: {kind: ClusterRole, name: 'system:aggregate-to-view'}}",
        );
        let (token, api) = (cluster.kubectl(&["create", "token", "app"]), cluster.api.connect_as(None));
        let code = |path: &str| api.request("GET", path).bearer_auth(token.trim()).send().unwrap().status().as_u16();
        let paths = ["/api/v1/namespaces/default/pods", "/api/v1/pods", "/api/v1/namespaces/default/secrets"];
        assert_eq!(paths.map(code), [200, 403, 403]);
        cluster.kubectl(&["delete", "serviceaccount", "app"]);
        assert_eq!(paths.map(code), [401; 3]);
    });
}

#[test]
fn both_versions_of_http_are_spoken() {
    in_host(|| {
        let cluster = Cluster::start("api", &[]);
        let older = cluster.api.connect_as(Some(&cluster.api.credentials));
        let versions = [&cluster.api, &older].map(|api| api.request("GET", "/api").send().unwrap().version());
        assert_eq!(versions, [Version::HTTP_2, Version::HTTP_11]);
    });
}
