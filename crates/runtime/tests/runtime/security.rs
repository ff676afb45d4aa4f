use std::fs;
use std::path::Path;
use std::process::Command;

use keelson_runtime::*;
use keelson_testbed::{Layer, TestImage, in_host, run};

use crate::node::*;

const STATUS: &str = "grep -E '^(Uid|Groups|CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | xargs";

#[test]
fn the_first_process_and_exec_are_confined_alike() {
    on_node(async |node| {
        let restricted = Security {
            user: Some(1000),
            group: Some(2000),
            supplemental_groups: vec![3000],
            drop_capabilities: words(&["ALL"]),
            add_capabilities: words(&["NET_BIND_SERVICE"]),
            no_new_privileges: true,
            seccomp: Seccomp::RuntimeDefault,
            ..Default::default()
        };
        let filtered = Security { seccomp: Seccomp::RuntimeDefault, ..Default::default() };
        for (security, expected) in [
            (
                restricted,
                "Uid: 1000 1000 1000 1000 Groups: 2000 3000 CapEff: 0000000000000000 CapBnd: 0000000000000400 \
                 NoNewPrivs: 1 Seccomp: 2",
            ),
            (
                filtered,
                "Uid: 0 0 0 0 Groups: 0 CapEff: 00000000a80425fb CapBnd: 00000000a80425fb NoNewPrivs: 0 Seccomp: 2",
            ),
        ] {
            let id = node.start(ContainerConfig { security, ..sh(&format!("{STATUS}; echo up; sleep 1000")) }).await;
            node.wait_for_log(&id, "up").await;
            assert_eq!(node.log_of(&id).await[0], expected);
            assert_eq!(node.exec(&id, STATUS).await.trim(), expected);
            assert!(node.exec(&id, "unshare -U true").await.contains("Operation not permitted"));
            assert_eq!(node.exec(&id, "exec ls /proc/self/fd").await, "0\n1\n2\n3\n");
        }
    });
}

#[test]
fn a_local_seccomp_profile_applies_with_its_masks() {
    on_node(async |node| {
        // Refuses to set any mode that lets others write.
        let rule = |name: &str, index: u32| {
            serde_json::json!({"names": [name], "action": "SCMP_ACT_ERRNO",
                "args": [{"index": index, "op": "SCMP_CMP_MASKED_EQ", "value": 0o7, "valueTwo": 0o2}]})
        };
        let profile =
            serde_json::json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule("chmod", 1), rule("fchmodat", 2)]});
        fs::write("/run/profile.json", profile.to_string()).unwrap();
        let mut config = sh("for mode in 702 706 700; do chmod $mode /tmp 2>/dev/null; echo $?; done");
        config.security.seccomp = Seccomp::Localhost("/run/profile.json".into());
        assert_eq!(node.output(config.clone()).await, ["1", "0", "0"]);

        config.security.seccomp = Seccomp::Localhost("/run/absent.json".into());
        let error = node.create_container(&node.run_sandbox(pod()).await.unwrap(), config).await.unwrap_err();
        assert!(error.to_string().contains("/run/absent.json"), "{error}");
    });
}

#[test]
fn paths_are_masked_and_read_only() {
    on_node(async |node| {
        let mut config = sh("touch /new /v/new /v/kept/new 2>&1; cat /etc/group; ls /root");
        import("app", &TestImage::busybox().layer(Layer::default().file("root/key", 0o600, "")));
        fs::create_dir_all("/var/lib/volume/kept").unwrap();
        config.image = "app".into();
        config.mounts = vec![mount("/var/lib/volume", "/v")];
        config.security.read_only_root = true;
        config.security.masked_paths = words(&["/etc/group", "/root", "/absent"]);
        config.security.read_only_paths = words(&["/v/kept"]);
        assert_eq!(
            node.output(config).await,
            ["touch: /new: Read-only file system", "touch: /v/kept/new: Read-only file system"]
        );
        assert!(Path::new("/var/lib/volume/new").exists());
    });
}

/// The major number 60 is set aside for local use, so no driver is behind the node.
async fn check_devices(node: &Node) {
    let mut config = sh("mknod /dev/x c 60 0; cat /dev/x 2>&1 | cut -d: -f3; head -c 4 /dev/zero | wc -c");
    assert_eq!(node.output(config.clone()).await, [" Operation not permitted", "4"]);
    config.security.privileged = true;
    assert_eq!(node.output(config).await, [" No such device or address", "4"]);
}

#[test]
fn only_a_privileged_container_may_use_other_devices() {
    on_node(async |node| check_devices(&node).await);
}

/// On a hybrid machine the v2 hierarchy has few controllers, but the rest of v2 works in it.
#[test]
fn containers_run_with_cgroup_v2_alone() {
    in_host(|| {
        run(Command::new("sh").args(["-c", "umount -R /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup"]));
        import("busybox", &TestImage::busybox());
        block_on(async {
            let node = Node::open().await;
            check_devices(&node).await;
            let id = node.start(sh("sleep 1000")).await;
            let seen =
                node.exec(&id, "grep ^0: /proc/self/cgroup; mkdir /sys/fs/cgroup/x 2>&1 | grep -o Read-only").await;
            assert_eq!(seen, "0::/\nRead-only\n");
        });
        reset(&data_dir()).unwrap();
        assert!(processes("sleep").is_empty() && !Path::new("/sys/fs/cgroup/kubepods").exists());
    });
}

#[test]
fn preflight_names_what_is_missing() {
    in_host(|| {
        run(Command::new("umount").args(["-R", "/sys/fs/cgroup"]));
        assert!(preflight().unwrap_err().to_string().contains("lacks the cpu controller"));
        let as_nobody = std::thread::spawn(|| {
            rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
            preflight()
        });
        assert!(as_nobody.join().unwrap().unwrap_err().to_string().contains("use sudo"));
    });
}
