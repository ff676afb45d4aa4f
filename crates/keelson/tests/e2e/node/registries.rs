//! Mirrors, private authorities and logins, on the embedded runtime.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD as BASE64, BASE64_URL_SAFE_NO_PAD as URL_SAFE};
use keelson_api::Time;
use keelson_auth::{Authority, Validity};
use keelson_testbed::{Host, Registry};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, pem::PemObject};

use super::*;
use crate::harness::Peer;

/// Lets its bearer pull `app` from a registry that trusts the certificate's authority.
fn token(certificate_and_key: &str) -> String {
    let (pem, random) = (certificate_and_key.as_bytes(), SystemRandom::new());
    let header =
        json!({"typ": "JWT", "alg": "ES256", "x5c": [BASE64.encode(CertificateDer::from_pem_slice(pem).unwrap())]});
    let access = json!([{"type": "repository", "name": "app", "actions": ["pull"]}]);
    let claims = json!({"iss": "test", "aud": "test", "exp": Time::now().unix() + 3600, "access": access});
    let signed = [header, claims].map(|part| URL_SAFE.encode(part.to_string())).join(".");
    let key =
        EcdsaKeyPair::from_pkcs8(&ES256, PrivatePkcs8KeyDer::from_pem_slice(pem).unwrap().secret_pkcs8_der(), &random)
            .unwrap();
    format!("{signed}.{}", URL_SAFE.encode(key.sign(&random, signed.as_bytes()).unwrap()))
}

#[test]
fn a_pull_secret_earns_a_token_from_a_registry_of_a_private_authority() {
    in_host(|| {
        let (mut registry, authority) =
            (Registry::start(), Authority::from_pem(&Authority::generate().unwrap()).unwrap());
        registry.push("app", "1", &TestImage::busybox());
        let own =
            authority.issue_server(vec![Host::ADDRESS.to_string()], Validity::starting_now(3600)).unwrap().joined();
        let (granted, login) = (token(&own), format!("Basic {}", BASE64.encode("ann:hush")));
        let tokens = Peer::start(
            move |seen| json!({"token": if seen.headers.get("authorization").is_some_and(|given| *given == login) { &granted } else { "none" }}),
        );
        fs::write("/run/own.pem", own).unwrap();
        fs::write("/run/ca.pem", authority.certificate_pem().to_owned() + &tokens.authority_pem).unwrap();
        let auth = json!({"token": {"realm": tokens.url(), "service": "test", "issuer": "test", "rootcertbundle": "/run/ca.pem"}});
        let address = registry.also_at(
            &Host::ADDRESS.to_string(),
            json!({"auth": auth, "http": {"tls": {"certificate": "/run/own.pem", "key": "/run/own.pem"}}}),
        );

        let (mut node, puller) =
            (Node::on(false, &[]), idle(&format!("image: '{address}/app:1', imagePullPolicy: Always")));
        node.create("untrusted", &puller, "");
        assert!(node.event("untrusted", "Failed").contains("certificate"));
        node.kubectl(&["delete", "pod", "untrusted"]);
        fs::write("/run/registries.yaml", format!("configs: {{'{address}': {{tls: {{ca_file: /run/ca.pem}}}}}}"))
            .unwrap();
        node.restart_with(&["--private-registry=/run/registries.yaml"]);
        node.kubectl(&[
            "create",
            "secret",
            "docker-registry",
            "login",
            "--docker-server",
            &address,
            "--docker-username=ann",
            "--docker-password=hush",
        ]);
        node.run("known", &puller, "imagePullSecrets: [{name: login}]");
        node.create("stranger", &puller, "");
        assert!(node.event("stranger", "Failed").to_lowercase().contains("authoriz"));
    });
}

#[test]
fn the_first_mirror_that_has_an_image_serves_it_under_its_own_name() {
    in_host(|| {
        let (empty, mut stocked) = (Registry::start(), Registry::start());
        stocked.push("cache/team/app", "1", &TestImage::busybox());
        let plain = stocked.also_at(&Host::ADDRESS.to_string(), json!({}));
        let mirrors = format!(
            "mirrors:\r\n  registry.test:\r\n    endpoint: ['http://{}', 'http://{plain}/v2/cache']\r\n",
            empty.address()
        );
        fs::write("/run/registries.yaml", mirrors).unwrap();
        let node = Node::on(false, &["--private-registry=/run/registries.yaml"]);
        let pod = node.run("p", &idle("image: 'registry.test/team/app:1'"), "");
        assert!(app(&pod)["imageID"].as_str().unwrap().starts_with("registry.test/team/app@sha256:"));
    });
}

#[test]
fn a_pull_goes_through_the_proxy_of_the_environment() {
    in_host(|| {
        let (mut registry, authority) =
            (Registry::start(), Authority::from_pem(&Authority::generate().unwrap()).unwrap());
        registry.push("app", "1", &TestImage::busybox());
        let own = authority.issue_server(vec!["registry.test".into()], Validity::starting_now(3600)).unwrap();
        fs::write("/run/own.pem", own.joined()).unwrap();
        fs::write("/run/ca.pem", authority.certificate_pem()).unwrap();
        fs::write("/run/registries.yaml", "configs: {registry.test: {tls: {ca_file: /run/ca.pem}}}").unwrap();
        let hidden = registry
            .also_at("127.0.0.1", json!({"http": {"tls": {"certificate": "/run/own.pem", "key": "/run/own.pem"}}}));
        // Only the proxy knows where registry.test is.
        let proxy = TcpListener::bind("127.0.0.1:3128").unwrap();
        std::thread::spawn(move || proxy.incoming().flatten().for_each(|client| tunnel(client, &hidden)));

        let mut node = Node::on(false, &["--private-registry=/run/registries.yaml"]);
        node.environment.push(("HTTPS_PROXY", "http://127.0.0.1:3128"));
        node.restart();
        node.run("app", &idle("image: 'registry.test/app:1'"), "");
    });
}

fn tunnel(mut client: TcpStream, to: &str) {
    let head: Vec<_> =
        BufReader::new(&client).lines().map_while(|line| line.ok().filter(|own| !own.is_empty())).collect();
    assert!(head[0].starts_with("CONNECT registry.test:443 "), "{head:?}");
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    let server = TcpStream::connect(to).unwrap();
    for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
    }
}
