//! Service accounts, their tokens, and bootstrap tokens.

use base64::prelude::BASE64_URL_SAFE_NO_PAD as URL_SAFE;
use ring::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};

use super::*;

const ACCOUNTS: &str = "/api/v1/namespaces/default/serviceaccounts";
const PODS: &str = "/api/v1/namespaces/default/pods";

fn token(api: &Api, spec: Value) -> String {
    text(&api.create(&format!("{ACCOUNTS}/default/token"), json!({"spec": spec}))["status"]["token"]).into()
}

fn review(api: &Api, token: &str, audiences: &[&str]) -> Value {
    let review = json!({"spec": {"token": token, "audiences": audiences}});
    api.create("/apis/authentication.k8s.io/v1/tokenreviews", review)["status"].take()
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
fn a_token_counts_for_its_audience_while_its_pod_lives() {
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        let api = &cluster.api;
        api.create(PODS, pod("holder", json!({})));
        let holder = json!({"apiVersion": "v1", "kind": "Pod", "name": "holder"});
        let (bound, foreign) =
            (token(api, json!({"boundObjectRef": holder})), token(api, json!({"audiences": ["vault"]})));

        let user = &review(api, &bound, &[])["user"];
        assert_eq!(user["username"], "system:serviceaccount:default:default");
        assert_eq!(user["extra"]["authentication.kubernetes.io/pod-name"], json!(["holder"]));
        assert_eq!(review(api, &foreign, &["other", "vault"])["audiences"], json!(["vault"]));
        assert_eq!(api.with_token(&foreign).call("GET", "/api", None).0, 401);

        api.must("DELETE", &format!("{PODS}/holder"), None);
        api.create(PODS, pod("holder", json!({})));
        assert_eq!(api.with_token(&bound).call("GET", "/api", None).0, 401);
        assert!(text(&review(api, &bound, &[])["error"]).contains("Pod"));
    });
}

#[test]
fn a_token_can_be_verified_with_the_published_key() {
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        let token = token(&cluster.api, json!({"expirationSeconds": 600}));
        let holder = cluster.api.with_token(&token);
        let (metadata, keys) = (holder.get("/.well-known/openid-configuration"), holder.get("/openid/v1/jwks"));
        let decode = |part: &str| URL_SAFE.decode(part).unwrap();
        let (signed, signature) = token.rsplit_once('.').unwrap();
        let key = [vec![4], decode(text(&keys["keys"][0]["x"])), decode(text(&keys["keys"][0]["y"]))].concat();
        UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, key).verify(signed.as_bytes(), &decode(signature)).unwrap();
        let claims: Value = serde_json::from_slice(&decode(signed.split_once('.').unwrap().1)).unwrap();
        assert_eq!(claims["iss"], metadata["issuer"]);
        assert_eq!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap(), 600);
    });
}

#[test]
fn a_pod_or_its_account_may_decline_the_token() {
    with_api(|api| {
        let choices = [json!(null), json!(true), json!(false)];
        let mut mounted = Vec::new();
        for (index, of_account) in choices.iter().enumerate() {
            let account = format!("account-{index}");
            api.create(ACCOUNTS, json!({"metadata": {"name": account}, "automountServiceAccountToken": of_account}));
            for of_pod in &choices {
                let mut pod = pod("a", json!({}));
                (pod["spec"]["serviceAccountName"], pod["spec"]["automountServiceAccountToken"]) =
                    (json!(account), of_pod.clone());
                mounted.push(api.create(&format!("{PODS}?dryRun=All"), pod)["spec"]["volumes"].is_array());
            }
        }
        assert_eq!(mounted, [true, true, false, true, true, false, false, true, false]);
        exercise(api, ACCOUNTS, named("app"), Value::Null);
    });
}

#[test]
fn every_namespace_keeps_the_root_certificate() {
    const ROOT: &str = "/api/v1/namespaces/new/configmaps/kube-root-ca.crt";
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        let api = &cluster.api;
        let is_there =
            || api.call("GET", ROOT, None).1["data"]["ca.crt"].as_str().is_some_and(|pem| pem.contains("BEGIN"));
        api.create("/api/v1/namespaces", named("new"));
        wait_until("the certificate", is_there);
        patch(api, ROOT, json!({"data": {"ca.crt": ""}}));
        wait_until("the certificate to be mended", is_there);
        api.must("DELETE", ROOT, None);
        wait_until("the certificate to be restored", is_there);
    });
}

#[test]
fn a_token_in_a_secret_lasts_as_long_as_the_secret() {
    const SECRET: &str = "/api/v1/namespaces/default/secrets/old";
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        cluster.apply(
            "{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
              metadata: {name: old, annotations: {kubernetes.io/service-account.name: default}}}",
        );
        let api = &cluster.api;
        let token = wait_for("the token", || BASE64.decode(api.get(SECRET)["data"]["token"].as_str()?).ok());
        let holder = api.with_token(str::from_utf8(&token).unwrap());
        assert_eq!(holder.whoami()["username"], "system:serviceaccount:default:default");
        api.must("DELETE", SECRET, None);
        assert_eq!(holder.whoami(), Value::Null);
    });
}

#[test]
fn a_bootstrap_token_counts_until_it_expires() {
    with_cluster("api", &[], |cluster| {
        cluster.apply(
            "{apiVersion: v1, kind: Secret, type: bootstrap.kubernetes.io/token,
              metadata: {namespace: kube-system, name: bootstrap-token-abcdef},
              stringData: {token-id: abcdef, token-secret: 0123456789abcdef, usage-bootstrap-authentication: 'true',
                           auth-extra-groups: 'system:bootstrappers:edge'}}",
        );
        let (api, joiner) = (&cluster.api, cluster.api.with_token("abcdef.0123456789abcdef"));
        assert_eq!(
            joiner.whoami()["groups"],
            json!(["system:bootstrappers", "system:bootstrappers:edge", "system:authenticated"])
        );
        assert_eq!(api.with_token("abcdef.0123456789abcdee").whoami(), Value::Null);
        let expired = json!({"stringData": {"expiration": "2020-01-01T00:00:00Z"}});
        patch(api, "/api/v1/namespaces/kube-system/secrets/bootstrap-token-abcdef", expired);
        assert_eq!(joiner.whoami(), Value::Null);
    });
}
