//! OpenID Connect.

use std::fs;
use std::sync::{Arc, Mutex};

use base64::prelude::BASE64_URL_SAFE_NO_PAD as URL_SAFE;
use keelson_api::Time;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};

use super::*;
use crate::harness::Peer;

fn new_key() -> EcdsaKeyPair {
    let random = SystemRandom::new();
    EcdsaKeyPair::from_pkcs8(&ES256, EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap().as_ref(), &random).unwrap()
}

fn published(key: &EcdsaKeyPair) -> Value {
    let (x, y) = key.public_key().as_ref()[1..].split_at(32);
    json!({"keys": [{"kty": "EC", "crv": "P-256", "x": URL_SAFE.encode(x), "y": URL_SAFE.encode(y)}]})
}

fn sign(key: &EcdsaKeyPair, claims: &Value) -> String {
    let signed = [&json!({"alg": "ES256"}), claims].map(|part| URL_SAFE.encode(part.to_string())).join(".");
    format!("{signed}.{}", URL_SAFE.encode(key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap()))
}

#[test]
fn id_tokens_count_when_every_claim_holds_and_keys_may_change() {
    in_host(|| {
        let (key, next_key) = (new_key(), new_key());
        let keys = Arc::new(Mutex::new(published(&key)));
        let served = keys.clone();
        let provider = Peer::start(move |request| {
            let issuer = format!("https://{}", request.headers["host"].to_str().unwrap());
            match request.path.as_str() {
                "/keys" => served.lock().unwrap().clone(),
                _ => json!({"issuer": issuer, "jwks_uri": format!("{issuer}/keys")}),
            }
        });
        fs::write("/run/provider.pem", &provider.authority_pem).unwrap();
        let flags = format!(
            "--oidc-issuer-url={} --oidc-client-id=cluster --oidc-ca-file=/run/provider.pem --oidc-signing-algs=ES256 \
             --oidc-username-claim=email --oidc-groups-claim=teams --oidc-groups-prefix=oidc: --oidc-required-claim=site=main",
            provider.url()
        );
        let cluster = Cluster::start("api", &flags.split(' ').collect::<Vec<_>>());
        let claims = json!({
            "iss": provider.url(), "aud": "cluster", "exp": Time::now().unix() + 600, "sub": "1",
            "email": "ann@a.test", "teams": ["red"], "site": "main",
        });
        let whoami = |key, claims: &Value| cluster.api.with_token(&sign(key, claims)).whoami();
        let ann = whoami(&key, &claims);
        assert_eq!(
            (&ann["username"], &ann["groups"]),
            (&json!("ann@a.test"), &json!(["oidc:red", "system:authenticated"]))
        );

        let faults = json!({"iss": "https://a.test", "aud": "other", "exp": 1, "site": "other", "email_verified": false, "email": null});
        for (claim, value) in faults.as_object().unwrap() {
            let mut faulty = claims.clone();
            faulty[claim] = value.clone();
            assert_eq!(whoami(&key, &faulty), Value::Null, "{claim}");
        }
        assert_eq!(whoami(&next_key, &claims), Value::Null);
        *keys.lock().unwrap() = published(&next_key);
        wait_until("the new key to count", || whoami(&next_key, &claims) == ann);
        assert_eq!(whoami(&key, &claims), Value::Null);
    });
}
