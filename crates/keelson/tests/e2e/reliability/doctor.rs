//! `keelson doctor`.

use super::*;

/// The failures, each joined with its remedy.
fn failures(doctor: &mut Command) -> Vec<String> {
    let output = doctor.output().unwrap();
    let said = String::from_utf8(output.stdout).unwrap().replace("\n    ", "");
    let found = Vec::from_iter(said.lines().filter(|line| line.starts_with("FAIL")).map(String::from));
    assert_eq!(output.status.success(), found.is_empty(), "{said}");
    for topic in ["kernel", "cgroups", "ports", "firewall", "disk"] {
        assert!(said.contains(&format!(" {topic} ")), "{said}");
    }
    found
}

#[test]
fn each_fault_is_found_and_comes_with_a_remedy() {
    with_cluster("api", &[], |cluster| {
        cluster.move_to(r#"mount -t tmpfs -o size=64m none "$0""#);
        assert_eq!(failures(&mut cluster.on_folder(&["doctor"])), [""; 0]);
        let elsewhere = failures(keelson().args(["doctor", "--data-dir=/var/lib/new"]));
        assert!(
            elsewhere[0].contains("cannot listen on 0.0.0.0:6443") && elsewhere[0].contains("--listen"),
            "{elsewhere:?}"
        );
        assert!(!fs::exists("/var/lib/new").unwrap());
        cluster.kill();

        let wall = "nft add table inet wall; nft add chain inet wall in";
        for (harm, fault, remedy, mend) in [
            ("mount -t tmpfs none /sys/fs/cgroup", "lacks the", "cgroup_enable", "umount /sys/fs/cgroup"),
            (
                &format!(
                    "{wall} '{{ type filter hook input priority 0; policy drop; }}'; nft add rule inet wall in tcp dport 10000-11000 accept"
                ),
                "port 6443",
                "nft insert rule inet wall in tcp dport 6443 accept",
                "nft insert rule inet wall in tcp dport 6443 accept",
            ),
            (
                &format!(
                    "{wall}ner '{{ type filter hook forward priority 0; }}'; nft add rule inet wall inner counter reject"
                ),
                "refuses everything",
                "saddr",
                "nft delete table inet wall",
            ),
            ("head -c 55M /dev/zero >filler", "MiB free", "free some space", "rm filler"),
            ("mv keys/ca.pem /run", "ca.pem is missing", "snapshot", "mv /run/ca.pem keys"),
            ("cp state.db /run; : >state.db", "damaged", "snapshot restore", "cp /run/state.db ."),
            ("echo 7 >format", "format", "run the version", "echo 1 >format"),
        ] {
            let script = |text: &str| run(Command::new("sh").args(["-ec", text]).current_dir(cluster.data_dir()));
            script(harm);
            let found = failures(&mut cluster.on_folder(&["doctor"]));
            let parts = found.first().and_then(|only| only.split_once("remedy: ")).filter(|_| found.len() == 1);
            assert!(
                parts.is_some_and(|parts| parts.0.contains(fault) && parts.1.contains(remedy)),
                "{harm}: {found:?}"
            );
            script(mend);
        }
        assert_eq!(failures(&mut cluster.on_folder(&["doctor"])), [""; 0]);
    });
}
