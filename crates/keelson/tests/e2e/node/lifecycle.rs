//! Pods from start to end.

use super::*;

const SHARED: &str = "volumeMounts: [{name: v, mountPath: /v}]";

#[test]
fn restart_policies_decide_what_follows_an_exit() {
    in_host(|| {
        let node = Node::start();
        let second_time = container("app", "[ -e /v/tried ] || { touch /v/tried; exit 1; }", SHARED);
        node.create("retried", &[second_time], "restartPolicy: OnFailure, volumes: [{name: v, emptyDir: {}}]");
        node.create(
            "once",
            &[container("app", "printf why >/dev/termination-log; exit 3", "")],
            "restartPolicy: Never",
        );
        let crash = container("app", "echo last words; exit 1", "terminationMessagePolicy: FallbackToLogsOnError");
        node.create("looping", &[crash], "");
        node.create("no-such-command", &[container("app", "", "command: [/absent]")], "restartPolicy: Never");
        node.create("overdue", &[container("app", IDLE, "")], "activeDeadlineSeconds: 1");

        let retried = node.wait_for_end("retried");
        assert_eq!((&retried["status"]["phase"], &app(&retried)["restartCount"]), (&json!("Succeeded"), &json!(1)));
        let once = node.wait_for_end("once");
        let ended = &app(&once)["state"]["terminated"];
        assert_eq!(json!([once["status"]["phase"], ended["exitCode"], ended["message"]]), json!(["Failed", 3, "why"]));
        assert!(once["status"]["podIP"].is_string());

        let looping = node.wait("looping", |pod| app(pod)["state"]["waiting"]["reason"] == "CrashLoopBackOff");
        assert_eq!(app(&looping)["lastState"]["terminated"]["message"], "last words\n");
        assert!(node.event("looping", "BackOff").contains("restarting failed container app"));
        assert_eq!(app(&node.wait_for_end("no-such-command"))["state"]["terminated"]["reason"], "StartError");
        assert_eq!(node.wait_for_end("overdue")["status"]["reason"], "DeadlineExceeded");
    });
}

#[test]
fn containers_start_and_stop_in_order_with_their_hooks() {
    in_host(|| {
        let (node, folder) = (Node::start(), tempfile::tempdir().unwrap());
        let note = |word: &str| format!("echo {word} >>/v/order");
        let serve = |name: &str| {
            format!("trap '{}; exit 0' TERM; {}; sleep 9999 & wait", note(&format!("{name}-stops")), note(name))
        };
        let exec = |script: &str| format!("{{exec: {{command: [sh, -c, {script:?}]}}}}");
        let started = "startupProbe: {exec: {command: [grep, sidecar, /v/order]}}";
        let sidecar = container("sidecar", &serve("sidecar"), &format!("{SHARED}, restartPolicy: Always, {started}"));
        let inits = json!([container("init", &note("init"), SHARED), sidecar]);
        let post_start = exec(&format!("until grep app /v/order; do sleep 0.05; done; {}", note("post-start")));
        let hooks = format!("{SHARED}, lifecycle: {{postStart: {post_start}, preStop: {}}}", exec(&note("pre-stop")));
        let spec = format!("initContainers: {inits}, volumes: [{{name: v, hostPath: {{path: {:?}}}}}]", folder.path());
        node.create("p", &[container("app", &serve("app"), &hooks)], &spec);
        node.wait("p", is_ready);

        node.kubectl(&["delete", "pod", "p"]);
        let order = std::fs::read_to_string(folder.path().join("order")).unwrap().replace('\n', " ");
        assert_eq!(order, "init sidecar app post-start pre-stop app-stops sidecar-stops ");
    });
}

#[test]
fn a_pod_that_ignores_the_signal_is_killed_when_its_grace_ends() {
    in_host(|| {
        let node = Node::start();
        for name in ["hurried", "forced"] {
            let stubborn =
                container("app", "trap 'echo not yet' TERM; echo up; while :; do sleep 7777 & wait; done", "");
            node.create(name, &[stubborn], "terminationGracePeriodSeconds: 3600");
            node.wait_for_log(name, "up");
        }
        let changes = node.api.watch(&format!("{PODS}?watch=1&fieldSelector=metadata.name=hurried"));
        node.kubectl(&["delete", "pod", "hurried", "--wait=false"]);
        node.wait_for_log("hurried", "not yet");
        node.kubectl(&["delete", "pod", "hurried", "--grace-period=1", "--wait=false"]);
        node.kubectl(&["delete", "pod", "forced", "--force"]);

        let last = changes.into_iter().find(|change| change["type"] == "DELETED").unwrap()["object"].take();
        assert_eq!(
            json!([last["status"]["phase"], app(&last)["state"]["terminated"]["exitCode"]]),
            json!(["Failed", 137])
        );
        let leftovers =
            "find /var/lib/kubelet/pods /var/log/pods -mindepth 1; grep -ls '777[7]' /proc/[0-9]*/cmdline; true";
        wait_until("both pods' traces to go", || shell(leftovers).is_empty());
    });
}

#[test]
fn limits_hold_and_pods_that_cannot_fit_are_turned_away() {
    in_host(|| {
        let node = Node::start();
        let limits = "resources: {limits: {memory: 32Mi, cpu: 500m}}";
        let read = "cd /sys/fs/cgroup; cat memory.max cpu.max memory/memory.limit_in_bytes cpu*/cpu.cfs_quota_us 2>/dev/null; true";
        let seen = node.output("limited", container("app", read, limits), "");
        assert!(seen.starts_with("33554432\n50000"), "{seen}");
        assert_eq!(node.pod("limited")["status"]["qosClass"], "Guaranteed");

        let hog = container("app", "exec dd if=/dev/zero of=/dev/null bs=200M count=1", limits);
        node.create("hog", &[hog], "restartPolicy: Never");
        let ended = app(&node.wait_for_end("hog"))["state"]["terminated"].clone();
        assert_eq!(json!([ended["reason"], ended["exitCode"]]), json!(["OOMKilled", 137]));

        node.create("giant", &[container("app", IDLE, "resources: {requests: {cpu: 100000}}")], "nodeName: node-1");
        assert_eq!(node.wait_for_end("giant")["status"]["reason"], "OutOfcpu");
        node.api.must("DELETE", &format!("{PODS}/giant"), None);
        node.wait_until_gone("giant");
    });
}

#[test]
fn last_words_come_from_the_file_or_after_a_failure_from_the_log() {
    with_node(&[], |node| {
        let falls_back = "terminationMessagePolicy: FallbackToLogsOnError";
        for (name, script, more, expected) in [
            (
                "file",
                "echo -n bye >/tmp/last",
                "terminationMessagePath: /tmp/last, securityContext: {runAsUser: 1000}",
                json!("bye"),
            ),
            ("both", "echo log; echo -n bye >/dev/termination-log; exit 1", falls_back, json!("bye")),
            ("failed", "echo log; exit 1", falls_back, json!("log\n")),
            ("succeeded", "echo log", falls_back, json!(null)),
        ] {
            node.create(name, &[container("app", script, more)], "restartPolicy: Never");
            assert_eq!(app(&node.wait_for_end(name))["state"]["terminated"]["message"], expected, "{name}");
        }
    });
}

#[test]
fn a_failing_init_container_holds_the_others_back() {
    with_node(&[], |node| {
        let inits =
            format!("initContainers: [{}, {}]", container("first", "exit 1", ""), container("second", "true", ""));
        node.create("never", &idle(""), &format!("restartPolicy: Never, {inits}"));
        node.create("always", &idle(""), &inits);
        let retried = node.wait("always", |pod| pod["status"]["initContainerStatuses"][0]["restartCount"] == 1);
        for (pod, phase) in [(node.wait_for_end("never"), "Failed"), (retried, "Pending")] {
            assert_eq!(
                [&pod["status"]["phase"], &condition(&pod, "Initialized")["reason"]],
                [phase, "ContainersNotInitialized"]
            );
            assert!(
                app(&pod)["containerID"].is_null()
                    && pod["status"]["initContainerStatuses"][1]["containerID"].is_null()
            );
        }
    });
}

#[test]
fn a_deadline_can_be_set_on_a_running_pod() {
    with_node(&[], |node| {
        node.run("p", &idle(""), "");
        node.kubectl(&["patch", "pod", "p", "--patch", r#"{"spec": {"activeDeadlineSeconds": 1}}"#]);
        assert_eq!(node.wait_for_end("p")["status"]["reason"], "DeadlineExceeded");
    });
}

#[test]
fn hooks_call_another_pod_over_http() {
    with_node(&[], |node| {
        let server = container("app", "exec httpd -f -vv -h /tmp", "readinessProbe: {tcpSocket: {port: 80}}");
        let address = node.run("server", &[server], "")["status"]["podIP"].take();
        let call = |path: &str| format!("{{httpGet: {{host: {address}, port: 80, path: {path}}}}}");
        node.run(
            "p",
            &idle(&format!("lifecycle: {{postStart: {}, preStop: {}}}", call("/started"), call("/stopping"))),
            "",
        );
        node.wait_for_log("server", "/started");
        node.kubectl(&["delete", "pod", "p"]);
        node.wait_for_log("server", "/stopping");
    });
}

#[test]
fn a_job_completes_though_its_container_fails_at_first() {
    with_node(&[], |node| {
        let flaky = container(
            "app",
            "test -e /v/tried || { touch /v/tried; exit 1; }",
            "volumeMounts: [{name: v, mountPath: /v}]",
        );
        let pod =
            json!({"restartPolicy": "OnFailure", "containers": [flaky], "volumes": [{"name": "v", "emptyDir": {}}]});
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "a"}, "spec": {"completions": 2, "template": {"spec": pod}}});
        node.apply(&job.to_string());
        node.kubectl(&["wait", "job/a", "--for=condition=Complete", "--timeout=60s"]);
    });
}
