//! `exec`, `attach`, `cp`, `debug` and `port-forward`, over WebSocket and SPDY.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Output, Stdio};

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, TerminalSize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::harness::refusal;

const WEB: &str = "head -c 3000000 /dev/zero >/tmp/large; exec httpd -f -p 127.0.0.1:80 -h /tmp";

/// The same kubectl command, once for each protocol.
fn each_way(node: &Node, arguments: &[&str]) -> [Command; 2] {
    ["true", "false"].map(|uses_web_socket| {
        let mut command = node.client("kubectl");
        command
            .env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", uses_web_socket)
            .env("KUBECTL_PORT_FORWARD_WEBSOCKETS", uses_web_socket);
        command.args(arguments);
        command
    })
}

fn piped(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn fed(command: &mut Command, input: Vec<u8>) -> Output {
    let mut child = piped(command);
    let mut stdin = child.stdin.take().unwrap();
    std::thread::spawn(move || stdin.write_all(&input));
    child.wait_with_output().unwrap()
}

fn with_kube(node: &Node, test: impl AsyncFnOnce(kube::Api<Pod>)) {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let file = kube::config::Kubeconfig::read_from(node.data_dir().join("kubeconfig")).unwrap();
        let config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
        test(kube::Api::default_namespaced(config.try_into().unwrap())).await;
    });
}

#[test]
fn a_command_gets_its_input_whole_and_reports_its_end() {
    with_node(&[], |node| {
        node.run("p", &idle("env: [{name: WORD, value: own}], securityContext: {runAsUser: 1000}"), "");
        let input: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(2_000_000).collect();
        for mut command in
            each_way(node, &["exec", "-i", "p", "--", "sh", "-c", "cat; echo $WORD $(id -u) >&2; exit 3"])
        {
            let output = fed(&mut command, input.clone());
            assert!(
                output.stdout == input && output.stderr.starts_with(b"own 1000\n"),
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
            assert_eq!(output.status.code(), Some(3));
        }
        for mut command in each_way(node, &["exec", "p", "--", "absent"]) {
            assert!(refusal(&mut command).contains("not found"));
        }
        assert_eq!(node.api.call("POST", &format!("{PODS}/p/exec?stdout=1&command=true"), None).0, 400);
        assert!(refusal(node.client("kubectl").args(["exec", "p", "--as=ann", "--", "true"])).contains("Forbidden"));
    });
}

#[test]
fn a_command_ends_when_its_client_leaves() {
    with_embedded(&[], |node| {
        node.run("p", &idle(""), "");
        let runs = || node.exec("p", "ps | grep -c 'sleep 777[7]'; true") != "0\n";
        for mut command in each_way(node, &["exec", "p", "--", "sleep", "7777"]) {
            let mut client = piped(&mut command);
            wait_until("the command to run", runs);
            client.kill().and_then(|()| client.wait()).unwrap();
            wait_until("the command to end", || !runs());
        }
    });
}

#[test]
fn a_terminal_follows_its_window_for_a_command_and_for_a_container() {
    with_node(&[], |node| {
        let script =
            "read -r word; until [ \"$(stty size)\" = '24 132' ]; do sleep 0.05; done; echo $word-$(tty)-$TERM";
        node.run("p", &idle(""), "");
        node.run("interactive", &[container("app", script, "stdin: true, tty: true")], "restartPolicy: Never");
        with_kube(node, async |pods| {
            let wanted = AttachParams::interactive_tty();
            for process in
                [pods.exec("p", ["sh", "-c", script], &wanted).await, pods.attach("interactive", &wanted).await]
            {
                let (mut process, mut output) = (process.unwrap(), String::new());
                let (mut stdin, mut sizes) = (process.stdin().unwrap(), process.terminal_size().unwrap());
                stdin.write_all(b"typed\n").await.unwrap();
                futures_util::SinkExt::send(&mut sizes, TerminalSize { width: 132, height: 24 }).await.unwrap();
                process.stdout().unwrap().read_to_string(&mut output).await.unwrap();
                assert!(output.contains("typed-/dev/pts/") && output.trim_end().ends_with("-xterm"), "{output:?}");
            }
        });
    });
}

#[test]
fn attaching_feeds_a_container_and_brings_all_its_output() {
    with_node(&[], |node| {
        for (name, mut command) in ["one", "two"].into_iter().zip(each_way(node, &["attach", "-i", "--quiet"])) {
            node.run(
                name,
                &[container("app", "cat; seq 200000; echo done >&2", "stdin: true, stdinOnce: true")],
                "restartPolicy: Never",
            );
            let output = fed(command.arg(name), b"first\n".to_vec());
            let text = String::from_utf8(output.stdout).unwrap();
            assert!(text.starts_with("first\n1\n"), "{text:.100}");
            // containerd drops what it has not sent when the container ends.
            assert!(text.lines().count() == 200_001 || is_on_containerd(), "{} lines", text.lines().count());
            assert_eq!(node.wait_for_end(name)["status"]["phase"], "Succeeded");
        }
    });
}

#[test]
fn files_are_copied_in_and_out() {
    with_node(&[], |node| {
        node.run("p", &idle(""), "");
        shell("mkdir -p /run/from/deep; head -c 500000 /dev/urandom >/run/from/deep/file");
        node.kubectl(&["cp", "/run/from", "p:/tmp/copy"]);
        node.kubectl(&["cp", "p:/tmp/copy", "/run/back"]);
        assert_eq!(std::fs::read("/run/back/deep/file").unwrap(), std::fs::read("/run/from/deep/file").unwrap());
    });
}

#[test]
fn a_debugger_joins_a_running_pod_once_and_sees_its_target() {
    with_node(&[], |node| {
        let before = node.run("p", &[container("app", "exec sleep 7777", "")], "");
        for name in ["first", "second"] {
            let (image, container) = (format!("--image={BUSYBOX}"), format!("--container={name}"));
            node.kubectl(&[
                "debug",
                "p",
                &image,
                &container,
                "--target=app",
                "--profile=general",
                "--",
                "sh",
                "-c",
                "ps; exit 1",
            ]);
        }
        let pod = node.wait("p", |pod| {
            [0, 1]
                .iter()
                .all(|&at| pod["status"]["ephemeralContainerStatuses"][at]["state"]["terminated"]["exitCode"] == 1)
        });
        assert!(node.logs("p", "container=second").contains("sleep 7777"));
        assert!(
            is_ready(&pod)
                && app(&pod) == app(&before)
                && pod["status"]["ephemeralContainerStatuses"][0]["restartCount"] == 0
        );
    });
}

#[test]
fn ports_on_a_pods_loopback_are_forwarded() {
    with_node(&[], |node| {
        node.run(
            "p",
            &[container("app", WEB, "readinessProbe: {exec: {command: [wget, -qO/dev/null, 127.0.0.1/large]}}")],
            "",
        );
        const REQUEST: &[u8] = b"GET /large HTTP/1.0\r\n\r\n";
        for mut command in each_way(node, &["port-forward", "p", ":80", "--address=127.0.0.1", "-v=6"]) {
            let mut client = piped(&mut command);
            let (mut announcements, mut line) = (BufReader::new(client.stdout.take().unwrap()), String::new());
            announcements.read_line(&mut line).unwrap();
            let connect = |_| TcpStream::connect(line.split(' ').nth(2).unwrap()).unwrap();
            for mut connection in [0, 1, 2].map(connect) {
                let mut answer = Vec::new();
                connection.write_all(REQUEST).and_then(|()| connection.read_to_end(&mut answer)).unwrap();
                assert!(answer.len() > 3_000_000);
            }
            client.kill().unwrap();
            assert!(!String::from_utf8_lossy(&client.wait_with_output().unwrap().stderr).contains("fallback"));
        }
        with_kube(node, async |pods| {
            let (mut ports, mut answer) = (pods.portforward("p", &[80, 81]).await.unwrap(), vec![0; 3_000_000]);
            let mut connection = ports.take_stream(80).unwrap();
            connection.write_all(REQUEST).await.unwrap();
            connection.read_exact(&mut answer).await.unwrap();
            assert!(answer.starts_with(b"HTTP/1.1 200"));
            assert!(ports.take_error(81).unwrap().await.unwrap().contains("refused"));
        });
    });
}

#[test]
fn logs_and_commands_reach_a_plain_web_socket_client() {
    with_node(&[], |node| {
        node.output("ended", container("app", "echo words", ""), "");
        node.run("p", &idle(""), "");
        with_kube(node, async |pods| {
            let client = pods.into_client();
            let messages = async |path: &str, protocol: &str| {
                let request = http::Request::get(format!("{PODS}/{path}"))
                    .header("connection", "Upgrade")
                    .header("upgrade", "websocket");
                let request = request
                    .header("sec-websocket-version", "13")
                    .header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==");
                let response = client
                    .send(request.header("sec-websocket-protocol", protocol).body(Vec::new().into()).unwrap())
                    .await;
                let wire = hyper_util::rt::TokioIo::new(hyper::upgrade::on(response.unwrap()).await.unwrap());
                let socket = tokio_tungstenite::WebSocketStream::from_raw_socket(
                    wire,
                    tokio_tungstenite::tungstenite::protocol::Role::Client,
                    None,
                )
                .await;
                socket.filter_map(async |message| Some(message.ok()?.into_data())).collect::<Vec<_>>().await.concat()
            };
            assert_eq!(messages("ended/log", "binary.k8s.io").await, b"words\n");
            assert_eq!(messages("p/exec?stdout=1&command=echo&command=hi", "channel.k8s.io").await, b"\x01\x01hi\n");
            assert_eq!(messages("p/exec?stdout=1&command=echo&command=hi", "base64.channel.k8s.io").await, b"11aGkK");
        });
    });
}
