//! Client certificates, signing requests, renewal, and the keys on disk.

use std::fs;

use keelson_auth::Authority;
use reqwest::Version;

use super::*;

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
fn both_versions_of_http_are_spoken() {
    in_host(|| {
        let cluster = Cluster::start("api", &[]);
        let older = cluster.api.connect_as(Some(&cluster.api.credentials));
        let versions = [&cluster.api, &older].map(|api| api.request("GET", "/api").send().unwrap().version());
        assert_eq!(versions, [Version::HTTP_2, Version::HTTP_11]);
    });
}

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

/// The request, and its key in PEM.
fn signing_request(user: &str, group: &str, signer: &str) -> (Value, String) {
    let (key, mut params) = (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::default());
    params.distinguished_name.push(rcgen::DnType::CommonName, user);
    params.distinguished_name.push(rcgen::DnType::OrganizationName, group);
    let request = BASE64.encode(params.serialize_request(&key).unwrap().pem().unwrap());
    let spec = json!({"request": request, "signerName": signer, "usages": ["client auth", "digital signature"]});
    (json!({"metadata": {"name": "wanted"}, "spec": spec}), key.serialize_pem())
}

fn signed(api: &Api, key: &str) -> Api {
    let issued = || api.get(&format!("{REQUESTS}/wanted"))["status"]["certificate"].as_str().map(String::from);
    let certificate = BASE64.decode(wait_for("the certificate", issued)).unwrap();
    api.connect_as(Some(&[&certificate, key.as_bytes()].concat()))
}

#[test]
fn an_approved_request_becomes_a_certificate_that_works() {
    const SIGNER: &str = "kubernetes.io/kube-apiserver-client";
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        let api = &cluster.api;
        let for_a_master = signing_request("ann", "system:masters", SIGNER).0;
        assert_refused(&api.call("POST", REQUESTS, Some(for_a_master)).1, 403, "system:masters");

        let (request, key) = signing_request("ann", "staff", SIGNER);
        assert_eq!(api.create(REQUESTS, request)["spec"]["username"], "admin");
        grant(api, "bob", "apiGroups: [certificates.k8s.io], resources: ['*/approval'], verbs: [patch]");
        let approval = json!({"status": {"conditions": [{"type": "Approved", "status": "True"}]}});
        let by_bob =
            cluster.as_user("bob", "staff").call("PATCH", &format!("{REQUESTS}/wanted/approval"), Some(approval));
        assert_refused(&by_bob.1, 403, SIGNER);

        cluster.kubectl(&["certificate", "approve", "wanted"]);
        let ann = signed(api, &key).whoami();
        assert_eq!((&ann["username"], &ann["groups"]), (&json!("ann"), &json!(["staff", "system:authenticated"])));
    });
}

#[test]
fn a_node_renews_its_own_certificate_without_an_approver() {
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        let (api, node) = (&cluster.api, cluster.as_user("system:node:a", "system:nodes"));
        let role = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient";
        api.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding(role, "system:node:a"));
        let (request, key) =
            signing_request("system:node:a", "system:nodes", "kubernetes.io/kube-apiserver-client-kubelet");
        node.create(REQUESTS, request);
        assert_eq!(signed(api, &key).whoami()["username"], "system:node:a");
    });
}

#[test]
fn signing_requests_take_every_verb() {
    with_api(|api| exercise(api, REQUESTS, signing_request("ann", "staff", "a.test/signer").0, Value::Null));
}

#[test]
fn certificates_renew_without_a_restart() {
    with_cluster("api", &["--certificate-duration=6s"], |cluster| {
        let connect = || Api::from_kubeconfig(&cluster.data_dir().join("kubeconfig"));
        let first = connect();
        wait_until("the first certificate to expire", || first.call("GET", "/api", None).0 == 401);
        // A new connection also needs the server's certificate to be valid.
        let works = |api: Api| api.request("GET", "/api").send().is_ok_and(|answer| answer.status() == 200);
        wait_until("a renewed kubeconfig", || works(connect()));
    });
}

#[test]
fn secrets_are_encrypted_on_disk() {
    const SECRETS: &str = "/api/v1/namespaces/default/secrets";
    with_cluster("api", &[], |cluster| {
        cluster.api.create(SECRETS, json!({"metadata": {"name": "a"}, "stringData": {"a": "hidden-words"}}));
        cluster.api.create(CONFIG_MAPS, json!({"metadata": {"name": "a"}, "data": {"a": "public-words"}}));
        cluster.restart();
        let files =
            ["state.db", "state.db-wal"].map(|name| fs::read(cluster.data_dir().join(name)).unwrap_or_default());
        let stored = String::from_utf8_lossy(&files.concat()).into_owned();
        assert!(stored.contains("public-words"));
        assert!(!stored.contains("hidden-words") && !stored.contains(&BASE64.encode("hidden-words")));
        assert_eq!(cluster.api.get(&format!("{SECRETS}/a"))["data"]["a"], BASE64.encode("hidden-words"));
    });
}
