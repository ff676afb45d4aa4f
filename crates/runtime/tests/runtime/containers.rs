use std::fs;
use std::net::IpAddr;
use std::process::Command;
use std::time::Duration;

use keelson_runtime::*;
use keelson_testbed::{TestImage, run, wait_until};

use crate::node::*;

#[test]
fn a_container_runs_logs_and_exits() {
    on_node(async |node| {
        preflight().unwrap();
        let mut events = node.subscribe();
        let sandbox = node.run_sandbox(pod()).await.unwrap();
        assert_eq!(node.sandbox_status(&sandbox).await.unwrap().ips, [IpAddr::from(POD_ADDRESS)]);
        let id = node.start_in(&sandbox, sh("echo pid $$; echo oops >&2; exit 3")).await;
        let exit = node.exit_of(&id).await;
        assert_eq!((exit.code, exit.reason), (3, ExitReason::Error));
        assert!(exit.started_at.unwrap() <= exit.finished_at);

        let log = fs::read_to_string(node.container_status(&id).await.unwrap().log_path).unwrap();
        let records: Vec<_> = log.lines().map(|record| record.split_once(' ').unwrap()).collect();
        assert_eq!(records.iter().map(|record| record.1).collect::<Vec<_>>(), ["stdout F pid 1", "stderr F oops"]);
        records[0].0.parse::<jiff::Timestamp>().unwrap();

        node.remove_sandbox(&sandbox).await.unwrap();
        node.remove_sandbox(&sandbox).await.unwrap();
        assert!(node.list_containers(None).await.unwrap().is_empty() && node.network.0.lock().is_empty());
        let last = std::iter::from_fn(|| events.try_recv().ok()).last().unwrap();
        assert_eq!((last.sandbox_id, last.container_id, last.kind), (sandbox, None, EventKind::Removed));
    });
}

#[test]
fn settings_merge_with_the_image_s() {
    on_node(async |node| {
        let script = "echo $0 $A $B $HOME $HOSTNAME $(pwd) $(id -G); cat /etc/resolv.conf; echo again >/dev/stdout";
        let image = TestImage::busybox()
            .setting("Entrypoint", vec!["sh", "-c", script])
            .setting("Cmd", vec!["default"])
            .setting("Env", vec!["A=image", "B=image"])
            .setting("WorkingDir", "/made/here")
            .setting("User", "nobody");
        import("app", &image);
        let dns = DnsConfig { servers: words(&["10.43.0.10"]), searches: words(&["a", "b"]), options: vec![] };
        let sandbox = node.run_sandbox(SandboxConfig { dns: Some(dns), ..pod() }).await.unwrap();
        let env = vec![("B".into(), "own".into())];
        let config = ContainerConfig { image: "app".into(), command: vec![], args: words(&["given"]), env, ..sh("") };
        assert_eq!(
            node.output_in(&sandbox, config).await,
            ["given image own /home web /made/here 65534 100", "search a b", "nameserver 10.43.0.10", "again"]
        );
    });
}

#[test]
fn a_failed_start_says_why() {
    on_node(async |node| {
        let sandbox = node.run_sandbox(pod()).await.unwrap();
        for (program, why) in [("missing", "not found in $PATH"), ("/etc/passwd", "Permission denied")] {
            let id = node
                .create_container(&sandbox, ContainerConfig { command: words(&[program]), ..sh("") })
                .await
                .unwrap();
            let error = node.start_container(&id).await.unwrap_err().to_string();
            let exit = node.exit_of(&id).await;
            assert!(error.contains(why) && exit.message == error, "{error}");
            assert_eq!((exit.code, exit.reason, exit.started_at), (128, ExitReason::StartError, None));
        }
        let absent = node.create_container(&sandbox, ContainerConfig { image: "absent".into(), ..sh("") }).await;
        assert!(matches!(absent, Err(Error::NotFound(_))));

        let sysctls = [("net.ipv4.no_such_thing".into(), "1".into())].into();
        let error = node.run_sandbox(SandboxConfig { sysctls, ..pod() }).await.unwrap_err();
        assert!(error.to_string().contains("net.ipv4.no_such_thing"), "{error}");
        assert_eq!(node.list_sandboxes(None).await.unwrap().len(), 1);
    });
}

#[test]
fn stopping_uses_the_image_s_signal_and_then_kills() {
    on_node(async |node| {
        import("quits", &TestImage::busybox().setting("StopSignal", "SIGUSR1"));
        let script = "trap 'exit 7' USR1; echo up; sleep 1000 & wait";
        for (image, grace, code) in
            [("quits", Duration::from_secs(1000), 7), ("busybox", Duration::from_millis(50), 137)]
        {
            let id = node.start(ContainerConfig { image: image.into(), ..sh(script) }).await;
            node.wait_for_log(&id, "up").await;
            node.stop_container(&id, grace).await.unwrap();
            let ContainerState::Exited(exit) = node.container_status(&id).await.unwrap().state else {
                panic!("it runs")
            };
            assert_eq!((exit.code, exit.reason), (code, ExitReason::Error));
        }
    });
}

#[test]
fn limits_hold_for_a_container_and_for_its_pod() {
    on_node(async |node| {
        let resources = Resources { memory_bytes: Some(16 << 20), ..Default::default() };
        let hog = sh("exec dd if=/dev/zero of=/dev/null bs=100M count=1");
        let limited_pod = node.run_sandbox(SandboxConfig { resources: resources.clone(), ..pod() }).await.unwrap();
        for id in
            [node.start(ContainerConfig { resources, ..hog.clone() }).await, node.start_in(&limited_pod, hog).await]
        {
            let exit = node.exit_of(&id).await;
            assert_eq!((exit.code, exit.reason), (137, ExitReason::OomKilled));
        }

        let resources = Resources { pids: Some(20), cpu_quota_micros: Some(50_000), ..Default::default() };
        let script =
            "cd /sys/fs/cgroup; cat pids/pids.max pids.max cpu/cpu.cfs_quota_us cpu.max 2>/dev/null | cut -d' ' -f1
            for f in pids/pids.max pids.max; do [ -e $f ] && (echo max >$f) 2>&1 | grep -o Read-only; done
            cat /proc/self/oom_score_adj";
        let config = ContainerConfig { resources, oom_score_adj: Some(900), ..sh(script) };
        assert_eq!(node.output(config).await, ["20", "50000", "Read-only", "900"]);
    });
}

#[test]
fn exec_gives_output_and_codes_and_times_out() {
    on_node(async |node| {
        // This `cat` waits in sendfile, holding the lock of its output pipe.
        let id = node.start(sh("touch /mark; exec cat /dev/ptmx")).await;
        wait_until("cat to run", || !processes("cat").is_empty());
        let script = "ls /mark; cmp /proc/1/cgroup /proc/self/cgroup; echo $HOSTNAME >&2; exit 4";
        let output = node.exec_sync(&id, words(&["sh", "-c", script]), None).await.unwrap();
        assert_eq!(output, ExecOutput { code: 4, stdout: b"/mark\n".into(), stderr: b"web\n".into() });
        assert_eq!(node.exec(&id, "head -c 3000000 /dev/zero").await.len(), 1 << 20);

        let missing = node.exec_sync(&id, words(&["missing"]), None).await.unwrap_err();
        assert!(missing.to_string().contains("not found in $PATH"), "{missing}");
        let slow = node.exec_sync(&id, words(&["sh", "-c", "sleep 1000; :"]), Some(Duration::from_millis(300))).await;
        assert!(matches!(slow, Err(Error::Timeout(_))));
        wait_until("the command to be killed", || processes("sleep").is_empty());
    });
}

#[test]
fn containers_share_what_their_pod_shares() {
    on_node(async |node| {
        let sysctls = [("kernel.shm_rmid_forced".into(), "1".into())].into();
        let sandbox =
            node.run_sandbox(SandboxConfig { pid_namespace: PidNamespace::Pod, sysctls, ..pod() }).await.unwrap();
        let server = node
            .start_in(&sandbox, sh("echo hello >/dev/shm/index.html; httpd -h /dev/shm; echo up; sleep 1000"))
            .await;
        node.wait_for_log(&server, "up").await;
        let mut client = sh("cat /proc/1/comm /dev/shm/* /proc/sys/kernel/shm_rmid_forced; ls /proc/1/root/
            pidof httpd | wc -w; wget -qO- 127.0.0.1");
        client.security.add_capabilities = words(&["SYS_PTRACE"]);
        assert_eq!(node.output_in(&sandbox, client).await, ["pause", "hello", "1", "1", "hello"]);
        node.stop_container(&server, Duration::ZERO).await.unwrap();
        wait_until("the container's other processes to end", || processes("httpd").is_empty());
        node.stop_sandbox(&sandbox).await.unwrap();
        wait_until("the pod's first process to end", || processes("pause").is_empty());

        let on_host = SandboxConfig { host_network: true, host_ipc: true, pid_namespace: PidNamespace::Host, ..pod() };
        let sandbox = node.run_sandbox(on_host).await.unwrap();
        let own = ["net", "ipc", "pid", "uts"].map(|name| fs::read_link(format!("/proc/self/ns/{name}")).unwrap());
        let seen = node.output_in(&sandbox, sh("for n in net ipc pid uts; do readlink /proc/self/ns/$n; done")).await;
        assert_eq!(seen, own.map(|link| link.display().to_string()));
        assert!(node.network.0.lock().is_empty());
    });
}

#[test]
fn mounts_propagate_as_asked() {
    on_node(async |node| {
        let modes = [Propagation::Private, Propagation::HostToContainer, Propagation::Bidirectional];
        let mut config = sh("sleep 1000");
        config.security.privileged = true;
        for propagation in modes {
            config.mounts.push(Mount { propagation, ..mount("/var/lib/volume", &format!("/v/{propagation:?}")) });
        }
        config.mounts.push(Mount { read_only: true, ..mount("/var/lib/volume", "/ro") });
        let id = node.start(config.clone()).await;
        let on_host = |script: &str| run(Command::new("sh").args(["-c", script]));
        on_host("cd /var/lib/volume; mount --mkdir -t tmpfs x host; touch host/file");
        let script = "ls /v/*/host/file; touch /ro/x 2>&1
            for m in $(ls /v); do mkdir /v/$m/$m; mount -t tmpfs x /v/$m/$m; touch /v/$m/$m/mine; done";
        assert_eq!(
            node.exec(&id, script).await,
            "/v/Bidirectional/host/file\n/v/HostToContainer/host/file\ntouch: /ro/x: Read-only file system\n"
        );
        let sandbox = node.container_status(&id).await.unwrap().sandbox_id;
        node.remove_container(&id).await.unwrap();
        assert_eq!(on_host("cd /var/lib/volume; find . -type f | sort"), "./Bidirectional/mine\n./host/file\n");

        on_host("mount --make-private /var/lib");
        let error = node.create_container(&sandbox, config).await.unwrap_err();
        assert!(error.to_string().contains("mount --make-rshared /var/lib"), "{error}");
    });
}

#[test]
fn input_terminal_and_log_rotation() {
    on_node(async |node| {
        assert_eq!(node.output(ContainerConfig { tty: true, ..sh("tty | tr -d '\\n'") }).await, ["/dev/pts/0"]);

        let id = node.start(ContainerConfig { stdin: true, ..sh("echo up; exec cat") }).await;
        node.wait_for_log(&id, "up").await;
        let path = node.container_status(&id).await.unwrap().log_path;
        fs::rename(&path, path.with_extension("old")).unwrap();
        node.reopen_container_log(&id).await.unwrap();
        node.exec(&id, "echo typed >/proc/1/fd/0").await;
        node.wait_for_log(&id, "typed").await;
        assert_eq!(node.log_of(&id).await, ["typed"]);
    });
}
