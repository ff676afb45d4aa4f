//! `kubectl logs`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::*;

#[test]
fn logs_are_cut_as_asked() {
    in_host(|| {
        let node = Node::start();
        node.output("p", container("app", "echo one; printf '%40000s\\n' two; echo three; echo four", ""), "");
        let logs = |flags: &[&str]| node.kubectl(&[&["logs", "p"], flags].concat());
        assert_eq!(logs(&[]), format!("one\n{:>40000}\nthree\nfour\n", "two"));
        assert_eq!(logs(&["--tail=2", "--since=1h", "--follow"]), "three\nfour\n");
        assert_eq!(logs(&["--limit-bytes=2"]), "on");
        assert_eq!(logs(&["--since-time=2999-01-01T00:00:00Z"]), "");
        assert_eq!(logs(&["--timestamps"]).lines().filter(|line| line.find("Z ") == Some(29)).count(), 4);
        assert!(node.logs("p", "previous=true").contains("previous terminated container"));
    });
}

#[test]
fn following_ends_with_the_container_whose_log_becomes_the_previous() {
    in_host(|| {
        let (node, folder) = (Node::start(), tempfile::tempdir().unwrap());
        let script = "step() { until rm /v/go 2>/dev/null; do sleep 0.05; done; }; echo begun; step; echo later; step; echo ended";
        let volume = format!("volumes: [{{name: v, hostPath: {{path: {:?}}}}}]", folder.path());
        node.create("p", &[container("app", script, "volumeMounts: [{name: v, mountPath: /v}]")], &volume);
        node.wait("p", is_ready);

        let mut follower =
            node.client("kubectl").args(["logs", "p", "--follow"]).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
        for expected in ["begun", "later"] {
            assert_eq!(lines.next().unwrap(), expected);
            std::fs::write(folder.path().join("go"), "").unwrap();
        }
        assert_eq!(lines.collect::<Vec<_>>(), ["ended"]);
        assert!(follower.wait().unwrap().success());

        node.wait("p", |pod| app(pod)["restartCount"] == 1);
        assert_eq!(node.kubectl(&["logs", "p", "--previous"]), "begun\nlater\nended\n");
    });
}

#[test]
fn logs_are_rotated_and_a_follower_misses_no_line() {
    with_node(
        &["--container-log-max-size=1Ki", "--container-log-max-files=3", "--housekeeping-interval=50ms"],
        |node| {
            let script = format!(
                "until [ -e /tmp/go ]; do sleep 0.05; done; for i in $(seq 4); do seq 100; sleep 1.2; done; echo end; {IDLE}"
            );
            node.run("p", &[container("app", &script, "")], "");
            let follower =
                BufReader::new(node.api.request("GET", &format!("{PODS}/p/log?follow=true")).send().unwrap());
            node.exec("p", "touch /tmp/go");
            let lines: Vec<String> = follower.lines().map(Result::unwrap).take_while(|line| line != "end").collect();
            assert_eq!(lines, (0..400).map(|index| (index % 100 + 1).to_string()).collect::<Vec<_>>());
            wait_until("three files", || shell("ls /var/log/pods/*/app | wc -l") == "3\n");
            node.kubectl(&["delete", "pod", "p"]);
            assert_eq!(shell("ls /var/log/pods"), "");
        },
    );
}
