//! One disk goes back and forth between two nodes, while every step fails or crashes in turn.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::driver::{ATTACHMENTS, Driver, NAME};
use super::*;

const FAULTS: [&str; 4] = ["fail-before", "fail-after", "crash-before", "crash-after"];
const DISK: &str = "kubernetes.io/iscsi/192.0.2.1:3260:iqn.2000-01.test:disk:1";

/// The pods that have the claim `disk` one after another, on `node-1` and `node-2` by turns.
#[derive(Default)]
struct Relay(usize);

impl Relay {
    fn holder(&self) -> u8 {
        2 - u8::from(self.0 % 2 == 1)
    }

    /// The next pod is made at the moment that the last is deleted, without waiting for its node.
    fn begin(&mut self, fleet: &Fleet) {
        let script = json!(format!("echo $HOSTNAME >>/data/log; sync /data/log; {IDLE}"));
        self.0 += 1;
        fleet.create(
            &format!("p{}", self.0),
            self.holder(),
            using("disk", &format!("command: [sh, -c, {script}]"), ""),
        );
        let earlier = format!("{PODS}/p{}?gracePeriodSeconds=0", self.0 - 1);
        // The server may crash as it does this.
        let _ = fleet.api.request("DELETE", &earlier).send();
    }

    /// Restarts whatever has crashed.
    #[track_caller]
    fn finish(&self, fleet: &mut Fleet) {
        let (pod, wanted): (_, String) =
            (format!("p{}", self.0), (1..=self.0).map(|own| format!("p{own}\n")).collect());
        let log = wait_for(&format!("{pod} to have the disk"), || {
            fleet.machines.iter_mut().map(Machine::daemon).for_each(|own| {
                if !own.is_running() {
                    own.restart()
                }
            });
            let read = fleet.machines[0].kubectl().args(["exec", &pod, "--", "cat", "/data/log"]).output().unwrap();
            String::from_utf8(read.stdout).ok().filter(|log| log.contains(&format!("{pod}\n")))
        });
        assert_eq!(log, wanted);
    }

    #[track_caller]
    fn pass(&mut self, fleet: &mut Fleet) {
        self.begin(fleet);
        self.finish(fleet);
    }

    fn end(&self, fleet: &Fleet) {
        fleet.remove(&format!("{PODS}/p{}", self.0));
        fleet.wait_until_nothing_is_held();
    }
}

/// The stand-in for an iSCSI target.
struct Target(PathBuf);

impl Target {
    fn start(fleet: &Fleet) -> Self {
        let this = Self(tempfile::tempdir().unwrap().keep());
        fs::File::create(this.0.join("disk")).unwrap().set_len(32 << 20).unwrap();
        this.arm(0, "none");
        for machine in &fleet.machines {
            machine.host.shell("mount -t tmpfs tmpfs /sys/class");
            let script = format!("shared={}\n{}", this.0.display(), include_str!("iscsi.sh"));
            ["iscsiadm", "blkid", "mkfs.ext4", "e2fsck", "mount", "umount"]
                .iter()
                .for_each(|program| machine.install(program, &script));
        }
        fleet.volume("disk", "iscsi: {targetPortal: '192.0.2.1:3260', iqn: 'iqn.2000-01.test:disk', lun: 1}");
        fleet.claim("disk", "1Gi", "storageClassName: fixed");
        this
    }

    fn arm(&self, step: usize, fault: &str) {
        fs::write(self.0.join("steps"), "")
            .and_then(|()| fs::write(self.0.join("fault"), format!("{step} {fault}\n")))
            .unwrap();
    }

    fn steps(&self) -> usize {
        fs::read_to_string(self.0.join("steps")).unwrap().lines().count()
    }

    fn devices(&self) -> String {
        run(Command::new("losetup").args(["--noheadings", "--output=NAME", "--associated"]).arg(self.0.join("disk")))
    }

    #[track_caller]
    fn check(&self) {
        assert_eq!(
            (fs::read_to_string(self.0.join("violations")).unwrap_or_default(), self.devices()),
            Default::default()
        );
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        self.devices().lines().for_each(|device| drop(Command::new("losetup").args(["--detach", device]).status()));
    }
}

#[test]
fn an_iscsi_disk_is_never_on_two_nodes_whichever_step_breaks() {
    with_fleet(2, &[], |fleet| {
        let (target, mut relay) = (Target::start(fleet), Relay::default());
        // The first format, which comes after four steps to log in and one to probe.
        target.arm(6, "crash-after");
        relay.pass(fleet);
        target.arm(0, "none");
        relay.pass(fleet);
        for (step, fault) in (1..=target.steps()).flat_map(|step| FAULTS.map(|fault| (step, fault))) {
            println!("{fault} at step {step}");
            target.arm(step, fault);
            relay.pass(fleet);
            assert!(target.steps() >= step);
        }
        relay.end(fleet);
        target.check();
    });
}

#[test]
fn a_csi_volume_is_never_on_two_nodes_whichever_call_or_server_breaks() {
    with_fleet(2, &[], |fleet| {
        let (driver, mut relay) = (Driver::start(fleet, ""), Relay::default());
        fleet.volume("disk", &format!("csi: {{driver: {NAME}, volumeHandle: disk}}"));
        fleet.claim("disk", "1Gi", "storageClassName: fixed");
        relay.pass(fleet);
        for (call, fault) in (1..=4).flat_map(|call| FAULTS.map(|fault| (call, fault))) {
            driver.calls.lock().unwrap().clear();
            *driver.fault.lock().unwrap() = Some((call, fault));
            relay.pass(fleet);
            assert_eq!(*driver.fault.lock().unwrap(), None);
        }
        // The attach controller dies after each of the writes to an attachment: two to remove one, three to make one.
        for write in 1..=5 {
            let listed = revision(&fleet.api.get(ATTACHMENTS));
            let mut writes = fleet.api.watch(&format!("{ATTACHMENTS}?watch=1&resourceVersion={listed}"));
            relay.begin(fleet);
            writes.nth(write - 1).unwrap();
            fleet.machine(1).daemon().kill();
            relay.finish(fleet);
        }
        relay.end(fleet);
        wait_until("the attachments to go", || names(&fleet.api.get(ATTACHMENTS)).is_empty());
        assert_eq!(*driver.violations.lock().unwrap(), [""; 0]);
    });
}

#[test]
fn a_node_keeps_its_claim_until_it_has_certainly_let_go() {
    with_fleet(2, &[], |fleet| {
        let (target, mut relay) = (Target::start(fleet), Relay::default());
        let is_held = |fleet: &Fleet| {
            let status = &fleet.api.get("/api/v1/nodes/node-2")["status"];
            status["volumesInUse"] == json!([DISK]) && status["volumesAttached"][0]["name"] == DISK
        };
        let to_second_node = |relay: &mut Relay, fleet: &mut Fleet| {
            relay.pass(fleet);
            assert_eq!(relay.holder(), 2);
            fleet.kubectl(&["delete", "events", "--all"]);
        };
        let while_it_is_down = |relay: &mut Relay, fleet: &mut Fleet, damage: &str| {
            fleet.machine(2).daemon().kill();
            relay.begin(fleet);
            fleet.wait_for_event("Multi-Attach error");
            let node = fleet.machine(2);
            node.host.shell(&format!("cd {}; {damage}", node.path("data/volumes/disks").display()));
            node.daemon().restart();
        };
        relay.pass(fleet);

        // Its pod is deleted while it is down.
        to_second_node(&mut relay, fleet);
        while_it_is_down(&mut relay, fleet, "true");
        relay.finish(fleet);

        // Its record is damaged, and later mended.
        to_second_node(&mut relay, fleet);
        while_it_is_down(&mut relay, fleet, "cd *; cp disk.json /run; echo '{' >disk.json");
        fleet.wait_for_event("stays claimed by this node");
        assert!(is_held(fleet));
        fleet.machines[1]
            .host
            .shell(&format!("cp /run/disk.json {}/*/", fleet.machines[1].path("data/volumes/disks").display()));
        relay.finish(fleet);

        // Its record is lost altogether, until a pod brings it back.
        to_second_node(&mut relay, fleet);
        while_it_is_down(&mut relay, fleet, "rm -r ./*");
        fleet.wait_for_event("has no record");
        assert!(is_held(fleet));
        fleet.run("finder", 2, using("disk", "", ""));
        fleet.remove(&format!("{PODS}/finder"));
        relay.finish(fleet);

        // Something else on the machine has mounted it too.
        to_second_node(&mut relay, fleet);
        fleet.machines[1]
            .host
            .shell("mkdir /run/other; mount --bind /var/lib/kubelet/plugins/*/disks/*/globalmount /run/other");
        relay.begin(fleet);
        wait_until("the unmount", || !fleet.machines[1].host.shell("cat /proc/self/mounts").contains("globalmount"));
        fleet.wait_for_event("Multi-Attach error");
        assert!(is_held(fleet));
        fleet.machines[1].host.shell("umount /run/other");
        relay.finish(fleet);

        // It dies, and an administrator says so.
        to_second_node(&mut relay, fleet);
        drop(fleet.machines.pop());
        target.devices().lines().for_each(|device| drop(run(Command::new("losetup").args(["--detach", device]))));
        relay.begin(fleet);
        fleet.wait_for_event("Multi-Attach error");
        fleet.kubectl(&["taint", "node", "node-2", "node.kubernetes.io/out-of-service=dead:NoExecute"]);
        relay.finish(fleet);
        relay.end(fleet);
        target.check();
    });
}
