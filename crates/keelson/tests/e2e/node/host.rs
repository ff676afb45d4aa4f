//! The node as Keelson stops, starts again and leaves the machine.

use std::fs;
use std::os::unix::process::CommandExt;

use super::*;
use crate::harness::refusal;

#[test]
fn containers_outlive_a_kill_and_are_adopted_as_they_are() {
    in_host(|| {
        let (mut node, folder) = (Node::start(), tempfile::tempdir().unwrap());
        let volume = format!("volumes: [{{name: v, hostPath: {{path: {:?}}}}}]", folder.path());
        let probed = "startupProbe: {exec: {command: ['true']}}, readinessProbe: {exec: {command: ['true']}}";
        node.create("steady", &[container("app", &format!("echo once; {IDLE}"), probed)], "");
        let script = "until [ -e /v/go ]; do sleep 0.05; done; touch /v/done; exit 7";
        let ending = container("app", script, "volumeMounts: [{name: v, mountPath: /v}]");
        node.create("ending", &[ending], &format!("restartPolicy: Never, {volume}"));
        node.create("deleted", &[container("app", "exec sleep 7777", "")], "");
        let [before, _, deleted] = ["steady", "ending", "deleted"].map(|name| node.wait(name, is_ready));
        let conditions = node.api.get(NODE)["status"]["conditions"].take();

        node.kill();
        fs::write(folder.path().join("go"), "").unwrap();
        wait_until("the container to end unwatched", || folder.path().join("done").exists());
        node.restart_as("api");
        node.kubectl(&["delete", "pod", "deleted", "--force"]);
        node.restart_as(EVERY_ROLE);

        assert_eq!(app(&node.wait_for_end("ending"))["state"]["terminated"]["exitCode"], 7);
        let uid = deleted["metadata"]["uid"].as_str().unwrap();
        let traces = format!(
            "ls /var/lib/kubelet/pods /var/log/pods | grep {uid}; grep -ls '777[7]' /proc/[0-9]*/cmdline; true"
        );
        wait_until("the deleted pod's traces to go", || shell(&traces).is_empty());
        let address = node.output("new", container("app", "hostname -i", ""), "");
        assert_ne!(before["status"]["podIP"], address.trim());

        // Equal resource versions: it was not written at all.
        assert_eq!(node.pod("steady"), before);
        assert_eq!(node.api.get(NODE)["status"]["conditions"], conditions);
        assert_eq!(node.logs("steady", ""), "once\n");
        node.kubectl(&["delete", "pod", "steady"]);
    });
}

#[test]
fn reset_leaves_the_machine_as_it_was_and_the_cluster_can_start_again() {
    in_host(|| {
        const SURVEY: &str = "cut -d' ' -f2 /proc/mounts; ip -br link; ip route; nft list ruleset
            find /run /var/lib /var/log; find /sys/fs/cgroup -type d";
        shell("mkdir -p /var/lib/kubelet/pods/foreign /var/log/pods/foreign");
        let survey = || shell(SURVEY).lines().map(String::from).collect::<std::collections::BTreeSet<_>>();
        let (before, mut node) = (survey(), Node::on(false, &[]));
        let memory = "volumes: [{name: v, emptyDir: {medium: Memory}}]";
        let mount = "volumeMounts: [{name: v, mountPath: /v, subPath: part}]";
        node.create("p", &[container("app", "exec sleep 7777", mount)], memory);
        node.wait("p", is_ready);

        let data_dir = node.data_dir();
        let reset = || {
            let mut command = keelson();
            command.args(["reset", "--data-dir"]).arg(&data_dir);
            command
        };
        assert!(refusal(&mut reset()).contains("stop it first"));
        node.kill();
        run(&mut reset());
        run(&mut reset());
        wait_until("the processes to be reaped", || {
            shell("grep -lsx -e sleep -e 'keelson.*' /proc/[0-9]*/comm; true").is_empty()
        });
        assert_eq!(survey(), before);

        node.restart();
        node.wait("p", |pod| is_ready(pod) && app(pod)["restartCount"] == 1);
    });
}

#[test]
fn a_node_needs_root_and_a_machine_of_its_own() {
    in_host(|| {
        // The build folder may be closed to other users.
        let copy = "/run/keelson-binary";
        fs::write(copy, "").unwrap();
        run(Command::new("mount").arg("--bind").arg(keelson().get_program()).arg(copy));
        let said = refusal(Command::new(copy).args(["up", "--data-dir=/run/data"]).uid(65534).gid(65534));
        assert!(
            said.contains("need root; use sudo") && said.contains("--roles") && said.lines().count() == 1,
            "{said}"
        );

        let _first = Node::start();
        let said = refusal(keelson().args(["up", "--data-dir=/run/data", "--listen=0.0.0.0:7443"]));
        assert!(said.contains("another Keelson runs a node") && !fs::exists("/run/data").unwrap(), "{said}");
    });
}

#[test]
fn a_node_moves_to_containerd_only_after_a_reset() {
    Containerd::fetch();
    with_embedded(&[], |node| {
        let server =
            container("app", "echo hello >/tmp/index.html; exec httpd -f -h /tmp", "ports: [{containerPort: 80}]");
        node.run("web", &[server], "");
        node.kubectl(&["expose", "pod", "web"]);
        node.1 = Some(Containerd::start());
        node.import(BUSYBOX, &TestImage::busybox());
        node.kill();
        let (data_dir, flags) = (
            node.data_dir(),
            ["--container-runtime-endpoint", Containerd::SOCKET, "--cni-conf-dir", Containerd::CNI_FOLDER],
        );
        assert!(refusal(keelson().args(["up", "--data-dir"]).arg(&data_dir).args(flags)).contains("keelson reset"));
        let reset = || run(keelson().args(["reset", "--data-dir"]).arg(&data_dir));

        reset();
        node.restart_with(&flags);
        node.wait("web", |pod| is_ready(pod) && app(pod)["containerID"].as_str().unwrap().starts_with("containerd://"));
        node.run("client", &idle(""), "");
        wait_until("the Service to answer", || {
            node.exec("client", "timeout 5 wget -qO- $WEB_SERVICE_HOST; true") == "hello\n"
        });
        node.kill();
        reset();
        assert_eq!(
            shell("grep -lsx httpd /proc/[0-9]*/comm; find /sys/fs/cgroup -name kubepods; ls /run/cni-config"),
            ""
        );
    });
}

#[test]
fn settings_follow_the_config_file_and_a_bad_one_changes_nothing() {
    in_host(|| {
        let save = |text: &str| {
            fs::write("/run/config.new", text).and_then(|()| fs::rename("/run/config.new", "/run/config.yaml")).unwrap()
        };
        save("max-pods: 7");
        let node = Node::on(is_on_containerd(), &["--config=/run/config.yaml"]);
        let allocatable = |name: &str| node.api.get(NODE)["status"]["allocatable"][name].clone();
        assert_eq!(allocatable("pods"), "7");
        save("max-pods: 8\neviction-hard: {memory.available: nonsense}");
        wait_until("the complaint", || node.log().contains("the earlier settings stay"));
        assert_eq!(allocatable("pods"), "7");
        save("max-pods: 9\nsystem-reserved: {cpu: 1000}\nnode-name: other");
        wait_until("the new settings", || allocatable("pods") == "9" && allocatable("cpu") == "0");
        wait_until("the notice", || node.log().contains("its other changes wait for a restart"));
    });
}
