//! The built-in class.

use std::fs;

use keelson_testbed::TestImage;

use super::*;

const REDIS: [&str; 5] = ["redis-tools", "libjemalloc2", "liblzf1", "libatomic1", "libsystemd0"];
const XFS: [&str; 3] = ["xfsprogs", "libinih1", "liburcu8"];

fn mebibytes(fleet: &Fleet, pod: &str) -> u32 {
    fleet.exec(pod, "df -Pm /data | awk 'NR == 2 { print $2 }'").trim().parse().unwrap()
}

#[test]
fn redis_keeps_its_data_across_a_deletion_a_restart_and_an_expansion() {
    REDIS.iter().for_each(|name| drop(debian_package(name)));
    with_fleet(1, &[], |fleet| {
        let image =
            TestImage::busybox().program("usr/bin/redis-check-rdb", &REDIS).program("usr/bin/redis-cli", &REDIS);
        let server = &fleet.machines[0];
        run(&mut server
            .command(&["image", "import"], &[&server.write("redis.tar", image.docker_archive("localhost/redis:1"))]));
        // The program is Redis under any other name.
        let script =
            "ln -sf /usr/bin/redis-check-rdb /tmp/redis-server; exec /tmp/redis-server --dir /data --appendonly yes";
        let container = format!(
            "image: 'localhost/redis:1', command: [sh, -c, {}], readinessProbe: {{exec: {{command: [redis-cli, ping]}}}}",
            json!(script)
        );
        let mut set = workload("db");
        set["spec"]["template"]["spec"] = with_volume("emptyDir: {}", &container, "securityContext: {runAsUser: 999}");
        set["spec"]["template"]["spec"]["volumes"] = json!([]);
        merge(
            &mut set["spec"],
            "volumeClaimTemplates: [{metadata: {name: v}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 32Mi}}}}]",
        );
        fleet.api.create("/apis/apps/v1/namespaces/default/statefulsets", set);
        let count = |fleet: &Fleet| {
            wait_until("Redis", || fleet.is_ready("db-0"));
            fleet.exec("db-0", "redis-cli incr visits")
        };
        assert_eq!(count(fleet), "1\n");
        fleet.kubectl(&["delete", "pod", "db-0"]);
        assert_eq!(count(fleet), "2\n");
        fleet.machine(1).up(&[]);
        assert_eq!(count(fleet), "3\n");

        let fill = "head -c 40000000 /dev/zero 2>&1 >/data/filler; rm /data/filler";
        assert_ne!(fleet.exec("db-0", fill), "");
        fleet.grow("v-db-0", "64Mi");
        wait_until("the volume to grow", || fleet.kubectl(&["get", "pv"]).contains("64Mi"));
        fleet.kubectl(&["delete", "pod", "db-0"]);
        assert_eq!((count(fleet).as_str(), fleet.exec("db-0", fill).as_str()), ("4\n", ""));
        fleet.wait_for_size("v-db-0", "64Mi");

        // All that is not on the disk goes, as it does with the power.
        let server = fleet.machine(1);
        server.daemon().kill();
        run(&mut server.command(&["reset"], &[]));
        assert!(!server.host.shell("cat /proc/self/mounts").contains("globalmount"));
        server.up(&[]);
        let pong = || {
            fleet.machines[0].kubectl().args(["exec", "db-0", "--", "redis-cli", "ping"]).output().unwrap().stdout
                == b"PONG\n"
        };
        wait_until("Redis again", pong);
        assert_eq!(count(fleet), "5\n");
    });
}

#[test]
fn a_volume_is_cloned_grown_in_use_and_deleted_or_kept_as_its_class_says() {
    let xfs = XFS.map(debian_package);
    with_fleet(2, &[], |fleet| {
        let libraries = xfs
            .each_ref()
            .map(|own| {
                format!("{0}/usr/lib/{1}-linux-gnu:{0}/lib/{1}-linux-gnu", own.display(), std::env::consts::ARCH)
            })
            .join(":");
        for program in ["mkfs.xfs", "xfs_growfs"] {
            let real = ["sbin", "usr/sbin"]
                .map(|folder| xfs[0].join(folder).join(program))
                .into_iter()
                .find(|own| own.exists())
                .unwrap();
            fleet.machines[1].install(program, &format!(r#"LD_LIBRARY_PATH={libraries} exec {} "$@""#, real.display()));
        }
        let class =
            "provisioner: local.keelson.internal, volumeBindingMode: WaitForFirstConsumer, allowVolumeExpansion: true";
        fleet.api.create(CLASSES, object("kept", &format!("{class}, reclaimPolicy: '', parameters: {{fsType: xfs}}")));
        let there = "nodeSelector: {kubernetes.io/hostname: node-2}, securityContext: {fsGroup: 77}";
        for (name, more) in [("usual", ""), ("kept", "storageClassName: kept")] {
            fleet.claim(name, "300Mi", more);
            fleet.place(name, using(name, "", there));
            assert_eq!(fleet.exec(name, &format!("ls /data; echo {name} >/data/word; stat -c %g /data/word")), "77\n");
            let copy = format!("{name}-copy");
            fleet.claim(&copy, "400Mi", &format!("dataSource: {{kind: PersistentVolumeClaim, name: {name}}}"));
            assert_eq!(fleet.place(&copy, using(&copy, "", "")), "node-2");
            assert_eq!(fleet.exec(&copy, "cat /data/word; echo changed >/data/word"), format!("{name}\n"));
            assert!(mebibytes(fleet, &copy) > mebibytes(fleet, name) + 50);
            assert_eq!(fleet.exec(name, "echo thawed >>/data/word; head -1 /data/word"), format!("{name}\n"));
        }
        let before = mebibytes(fleet, "kept");
        fleet.grow("kept", "500Mi");
        fleet.wait_for_size("kept", "500Mi");
        assert!(mebibytes(fleet, "kept") > before + 150);

        fleet.claim("raw", "8Mi", "volumeMode: Block");
        fleet.place("writer", using("raw", AS_DEVICE, there));
        assert_eq!(
            fleet.exec("writer", "echo bytes | dd of=/dev/disk conv=fsync 2>/dev/null; wc -c </dev/disk"),
            "8388608\n"
        );
        fleet.remove(&format!("{PODS}/writer"));
        fleet.place("reader", using("raw", AS_DEVICE, ""));
        assert_eq!(fleet.exec("reader", "head -c 6 /dev/disk"), "bytes\n");
        let template = "{spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1}}}}";
        fleet.place("brief", with_volume(&format!("ephemeral: {{volumeClaimTemplate: {template}}}"), "", there));

        fleet.kubectl(&["delete", "pods", "--all"]);
        fleet.kubectl(&["delete", "pvc", "usual", "usual-copy", "kept", "kept-copy", "raw"]);
        let left = wait_for("one volume", || Some(fleet.api.get(VOLUMES)).filter(|all| names(all).len() == 1));
        assert_eq!(left["items"][0]["spec"]["persistentVolumeReclaimPolicy"], "Retain");
        fleet.remove(&format!("{VOLUMES}/{}", names(&left)[0]));
        let files =
            fs::read_dir(fleet.machines[1].path("data/volumes/local")).unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(files.collect::<Vec<_>>(), [format!("{}.img", names(&left)[0]).as_str()]);
        wait_until("the marks to go", || !fleet.api.get("/api/v1/nodes").to_string().contains("\"discard."));
        fleet.wait_until_nothing_is_held();
    });
}
