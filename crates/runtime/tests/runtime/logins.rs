//! Pulls through a gate that stands before a real registry, and answers as various registries do.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use keelson_runtime::*;
use keelson_testbed::{Layer, Registry, TestImage};

use crate::node::*;

/// `user:secret`.
const PASSWORD: &str = "Basic dXNlcjpzZWNyZXQ=";

enum Gate {
    Pass,
    /// The status and further headers, and the body.
    Answer(String, String),
}

fn challenge(gate: &str) -> Gate {
    let bearer = format!(r#"Bearer realm="http://{gate}/token",service="test",scope="repository:app:pull other""#);
    Gate::Answer(format!("401 No\r\nWWW-Authenticate: Basic realm=x\r\nWWW-Authenticate: {bearer}"), String::new())
}

fn ok(body: impl ToString) -> Gate {
    Gate::Answer("200 OK".into(), body.to_string())
}

/// `decide` gets the gate's address and the head of each request.
fn gate(registry: &Registry, mut decide: impl FnMut(&str, &str) -> Gate + Send + 'static) -> String {
    let (listener, registry) = (TcpListener::bind("127.0.0.1:0").unwrap(), registry.address().to_owned());
    let address = listener.local_addr().unwrap().to_string();
    let own = address.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let head: String = lines.map(|line| line + "\r\n").collect();
            match decide(&own, &head) {
                Gate::Answer(head, body) => _ = write!(client, "HTTP/1.0 {head}\r\n\r\n{body}"),
                Gate::Pass => {
                    let mut behind = TcpStream::connect(&registry).unwrap();
                    write!(behind, "{head}Connection: close\r\n\r\n").unwrap();
                    let _ = io::copy(&mut behind, &mut client);
                }
            }
        }
    });
    address
}

fn stocked() -> (Registry, TestImage) {
    let (registry, image) = (Registry::start(), TestImage::busybox().layer(Layer::default().file("own", 0o644, "x")));
    registry.push("app", "1", &image);
    (registry, image)
}

async fn pull(node: &Node, gate: &str, login: Option<Credentials>) -> Result<String, String> {
    node.pull_image(&format!("{gate}/app:1"), login).await.map(|image| image.id).map_err(|error| error.to_string())
}

fn password(password: &str) -> Option<Credentials> {
    Some(Credentials::Password { username: "user".into(), password: password.into() })
}

#[test]
fn a_login_serves_its_own_pull_alone() {
    on_node(async |node| {
        let (registry, image) = stocked();
        let by_password = gate(&registry, |_, head| match head.contains(PASSWORD) {
            true => Gate::Pass,
            false => Gate::Answer("401 No\r\nWWW-Authenticate: Basic realm=x".into(), String::new()),
        });
        let by_token = gate(&registry, |own, head| match head {
            _ if head.contains("Bearer granted") => Gate::Pass,
            _ if head.starts_with("GET /token?") && head.contains(PASSWORD) => ok(r#"{"token": "granted"}"#),
            _ => challenge(own),
        });
        for gate in [&by_password, &by_token] {
            assert_eq!(pull(&node, gate, password("secret")).await, Ok(image.id()));
            for login in [password("wrong"), Some(Credentials::Bearer("wrong".into())), None] {
                assert!(pull(&node, gate, login).await.unwrap_err().contains("401 Unauthorized"));
            }
        }
        assert_eq!(pull(&node, &by_token, Some(Credentials::Bearer("granted".into()))).await, Ok(image.id()));
    });
}

#[test]
fn any_request_may_be_challenged_and_a_token_may_expire() {
    on_node(async |node| {
        let ((registry, image), mut unused) = (stocked(), false);
        let gate = gate(&registry, move |own, head| match head {
            _ if head.starts_with("GET /v2/ ") => Gate::Pass,
            _ if head.starts_with("GET /token?service=test&scope=repository%3Aapp%3Apull&scope=other ") => {
                unused = true;
                ok(r#"{"access_token": "once"}"#)
            }
            _ if head.contains("Bearer once") && std::mem::take(&mut unused) => Gate::Pass,
            _ => challenge(own),
        });
        assert_eq!(pull(&node, &gate, None).await, Ok(image.id()));
    });
}

#[test]
fn a_host_that_a_registry_redirects_to_gets_no_credentials() {
    on_node(async |node| {
        let (registry, image) = stocked();
        let elsewhere = gate(&registry, |own, head| match head {
            _ if head.contains(PASSWORD) => Gate::Answer("400 Leaked".into(), String::new()),
            _ if head.contains("Bearer public") => Gate::Pass,
            _ if head.starts_with("GET /token?") => ok(r#"{"token": "public"}"#),
            _ => challenge(own),
        });
        let front = gate(&registry, move |_, head| {
            let moved = format!("307 Moved\r\nLocation: http://{elsewhere}{}", head.split(' ').nth(1).unwrap());
            let refused = "401 No\r\nWWW-Authenticate: Basic realm=x".into();
            Gate::Answer(if head.contains(PASSWORD) { moved } else { refused }, String::new())
        });
        assert_eq!(pull(&node, &front, password("secret")).await, Ok(image.id()));
    });
}

#[test]
fn a_faulty_answer_is_named() {
    on_node(async |node| {
        let registry = Registry::start();
        let huge = gate(&registry, |_, _| ok(" ".repeat(9 << 20)));
        let no_realm = gate(&registry, |_, _| Gate::Answer("401 No\r\nWWW-Authenticate: Bearer".into(), String::new()));
        let no_token = gate(&registry, |own, head| if head.contains("/token?") { ok("{}") } else { challenge(own) });
        let limited =
            gate(&registry, |_, _| Gate::Answer("429 No".into(), r#"{"errors": [{"message": "wait"}]}"#.into()));
        for (gate, fault) in [
            (huge, "larger than 8 MiB"),
            (no_realm, "the challenge's realm"),
            (no_token, "holds no token"),
            (limited, "429 Too Many Requests: wait"),
        ] {
            let error = pull(&node, &gate, None).await.unwrap_err();
            assert!(error.contains(fault), "{error}");
        }
    });
}
