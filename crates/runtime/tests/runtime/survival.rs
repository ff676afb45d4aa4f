use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use keelson_runtime::*;
use keelson_testbed::{TestImage, in_host, run, this_test, wait_until};
use rustix::process::{Pid, Signal, kill_process};

use crate::node::*;

/// Every cgroup, mount and run-time file of the host.
fn traces() -> String {
    let list =
        "find /sys/fs/cgroup -type d | sort; cut -d' ' -f5 /proc/self/mountinfo; find /run -path '/run/keelson*'";
    run(Command::new("sh").args(["-c", list]))
}

fn kill_all(name: &str) {
    for pid in processes(name) {
        kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    }
    wait_until("the killed processes to end", || processes(name).is_empty());
}

async fn live_and_go(node: &Node) {
    let id = node.start(sh("sleep 1000")).await;
    node.remove_sandbox(&node.container_status(&id).await.unwrap().sandbox_id).await.unwrap();
}

#[test]
fn containers_outlive_a_sigkill_and_are_adopted() {
    in_host(|| {
        if std::env::var_os("FIRST_LIFE").is_some() {
            import("busybox", &TestImage::busybox());
            return block_on(async {
                let node = Node::open().await;
                node.start(sh("trap 'exit 0' TERM; echo up; sleep 1000 & wait")).await;
                let script = "until [ -e /v/go ]; do usleep 5000; done; echo alone; touch /v/done; exit 9";
                node.start(ContainerConfig { mounts: vec![mount("/var/lib/volume", "/v")], ..sh(script) }).await;
                kill_process(rustix::process::getpid(), Signal::KILL).unwrap();
            });
        }
        let first_life = this_test().env("FIRST_LIFE", "1").stdout(Stdio::null()).status().unwrap();
        assert_eq!(first_life.signal(), Some(9));
        wait_until("the spawner to end with its parent", || processes("keelson-spawner").is_empty());
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let theirs = fs::read_to_string(format!("/proc/{}/cgroup", processes("keelson-pod")[0])).unwrap();
        assert!(theirs.lines().all(|line| !own.lines().any(|ours| ours == line)), "{theirs}");
        fs::write("/var/lib/volume/go", "").unwrap();
        wait_until("a container to finish unwatched", || fs::exists("/var/lib/volume/done").unwrap());

        block_on(async {
            let node = Node::open().await;
            let sandboxes = node.list_sandboxes(None).await.unwrap();
            assert_eq!(
                sandboxes.iter().map(|found| (found.ready, found.ips.len())).collect::<Vec<_>>(),
                [(true, 1); 2]
            );
            let [running, finished] = &node.list_containers(None).await.unwrap()[..] else { panic!("not two") };
            assert_eq!(node.exit_of(&finished.id).await.code, 9);
            assert_eq!(node.log_of(&finished.id).await, ["alone"]);
            assert!(matches!(running.state, ContainerState::Running { .. }));
            assert_eq!(node.output_in(&running.sandbox_id, sh("hostname")).await, ["web"]);
            node.wait_for_log(&running.id, "up").await;
            node.stop_container(&running.id, Duration::from_secs(1000)).await.unwrap();
            assert_eq!(node.exit_of(&running.id).await.reason, ExitReason::Completed);
        });
    });
}

#[test]
fn a_pod_ends_with_its_supervisor_and_the_spawner_comes_back() {
    on_node(async |node| {
        let id = node.start(sh("sleep 1000")).await;
        kill_all("keelson-spawner");
        kill_all("keelson-pod");
        assert_eq!(node.exit_of(&id).await.reason, ExitReason::Unknown);
        assert!(!node.list_sandboxes(None).await.unwrap()[0].ready);
        wait_until("the container to be killed", || processes("sleep").is_empty());
        assert_eq!(node.output(sh("echo again")).await, ["again"]);
    });
}

#[test]
fn after_a_reboot_nothing_is_ready_and_all_can_be_removed() {
    on_node(async |node| {
        let (finished, running) = (node.start(sh("exit 5")).await, node.start(sh("sleep 1000")).await);
        node.exit_of(&finished).await;
        let torn = node.run_sandbox(pod()).await.unwrap();
        drop(node);
        // A reset ends what a reboot ends, and the records are put back as a power cut might leave them.
        let in_data_dir = |script: &str| run(Command::new("sh").args(["-ec", script]).current_dir(data_dir()));
        in_data_dir(&format!("cp -a sandboxes saved; : >saved/{torn}/sandbox.json"));
        reset(&data_dir()).unwrap();
        in_data_dir("mv saved sandboxes");

        let node = Node::open().await;
        let (finished, running) = (node.exit_of(&finished).await, node.exit_of(&running).await);
        assert_eq!((finished.code, running.code, running.reason), (5, 255, ExitReason::Unknown));
        let sandboxes = node.list_sandboxes(None).await.unwrap();
        assert_eq!(sandboxes.iter().map(|found| found.ready).collect::<Vec<_>>(), [false; 2]);
        for sandbox in sandboxes {
            assert!(node.create_container(&sandbox.id, sh("true")).await.is_err());
            node.remove_sandbox(&sandbox.id).await.unwrap();
        }
        assert_eq!(in_data_dir("ls sandboxes"), "");
        assert_eq!(node.output(sh("echo anew")).await, ["anew"]);
    });
}

#[test]
fn removing_pods_leaves_nothing_of_them() {
    on_node(async |node| {
        live_and_go(&node).await;
        let before = traces();
        futures_util::future::join_all((0..20).map(|_| live_and_go(&node))).await;
        assert_eq!(traces(), before);
        wait_until("the supervisors to exit", || processes("keelson-pod").is_empty());
        let files =
            run(Command::new("find").args(["sandboxes", "images/leases", "-mindepth", "1"]).current_dir(data_dir()));
        assert_eq!((files.as_str(), processes("sleep").len()), ("", 0));
    });
}

#[test]
fn reset_leaves_nothing_and_deletes_through_no_mount() {
    on_node(async |node| {
        let before = traces();
        let sandbox = node.run_sandbox(SandboxConfig { pid_namespace: PidNamespace::Pod, ..pod() }).await.unwrap();
        node.start_in(&sandbox, sh("sleep 1000")).await;
        node.start(ContainerConfig { mounts: vec![mount("/var/lib/volume", "/v")], ..sh("sleep 1000") }).await;
        fs::write("/var/lib/volume/data", "precious").unwrap();
        let stray = data_dir().join("sandboxes").join(&sandbox).join("stray");
        run(Command::new("mount").args(["--mkdir", "--bind", "/var/lib/volume"]).arg(stray));
        assert!(node.remove_sandbox(&sandbox).await.unwrap_err().to_string().contains("still mounted"));
        drop(node);

        reset(&data_dir()).unwrap();
        reset(&data_dir()).unwrap();
        assert_eq!(traces(), before);
        wait_until("every process to end", || {
            ["sleep", "pause", "keelson-pod", "keelson-spawner"].iter().all(|name| processes(name).is_empty())
        });
        assert_eq!(fs::read_to_string("/var/lib/volume/data").unwrap(), "precious");
        assert!(!data_dir().join("sandboxes").exists());
    });
}

#[test]
fn a_sigkill_at_any_moment_leaves_only_what_can_be_removed() {
    in_host(|| {
        if let Ok(millis) = std::env::var("DIE_AFTER") {
            return block_on(async {
                let node = Node::open().await;
                std::thread::spawn(move || {
                    std::thread::sleep(Duration::from_millis(millis.parse().unwrap()));
                    kill_process(rustix::process::getpid(), Signal::KILL)
                });
                loop {
                    futures_util::future::join_all((0..3).map(|_| live_and_go(&node))).await;
                }
            });
        }
        import("busybox", &TestImage::busybox());
        block_on(async { live_and_go(&Node::open().await).await });
        let before = traces();
        for millis in (0..200).step_by(9) {
            let life = this_test().env("DIE_AFTER", millis.to_string()).stdout(Stdio::null()).status().unwrap();
            assert_eq!(life.signal(), Some(9));
        }
        block_on(async {
            let node = Node::open().await;
            for sandbox in node.list_sandboxes(None).await.unwrap() {
                node.remove_sandbox(&sandbox.id).await.unwrap();
            }
        });
        assert_eq!(traces(), before);
        wait_until("every process to end", || processes("keelson-pod").is_empty() && processes("sleep").is_empty());
        assert_eq!(fs::read_dir(data_dir().join("sandboxes")).unwrap().count(), 0);
    });
}
