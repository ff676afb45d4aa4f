//! Servers die under load, and must lose nothing that they acknowledged. `CRASHES` says how often.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::{sync::Mutex, thread};

use super::*;
use crate::harness::count_from;

const WRITERS: usize = 8;
/// Each writer goes round this many objects.
const OBJECTS: u64 = 16;
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// What clients have been told.
#[derive(Default)]
struct Told {
    /// Each object's latest revision, and its value then.
    latest: BTreeMap<String, (u64, String)>,
    revisions: std::collections::BTreeSet<u64>,
    /// The highest revision from before the last crash.
    floor: u64,
}

impl Told {
    /// `name` is empty for a write that may be lost.
    fn note(&mut self, name: &str, revision: u64, value: &str) {
        assert!(revision > self.floor && self.revisions.insert(revision), "revision {revision} was used again");
        if !name.is_empty() {
            self.latest.insert(name.into(), (revision, value.into()));
        }
    }

    /// An object may be ahead, by a write whose answer the crash swallowed.
    fn check(&mut self, stored: &BTreeMap<String, (u64, String)>) {
        for (name, told) in &self.latest {
            let held = stored.get(name);
            assert!(held.is_some_and(|held| held == told || held.0 > told.0), "{name} was {told:?}, and is {held:?}");
        }
        let highest = stored.values().map(|held| held.0).chain(self.revisions.last().copied()).max();
        self.floor = highest.unwrap_or(0);
    }
}

fn facts(object: &Value) -> (String, (u64, String)) {
    (name(object).into(), (revision(object), text(&object["data"]["value"]).into()))
}

fn stored(api: &Api) -> BTreeMap<String, (u64, String)> {
    items(&api.get(CONFIG_MAPS)["items"]).iter().map(facts).collect()
}

/// Writes of many sizes, among renewals that skip the disk, until the server fails.
fn write_until_it_fails(api: &Api, round: u64, acknowledged: &(impl Fn(&str, u64, &str) + Sync)) {
    let apply = |collection: &str, name: &str, object: Value| {
        let request = api.request("PATCH", &format!("{collection}/{name}?fieldManager=test"));
        let answer = request.header("content-type", "application/apply-patch+yaml").body(object.to_string()).send();
        serde_json::from_slice::<Value>(&answer.ok()?.error_for_status().ok()?.bytes().ok()?).ok()
    };
    let write = |writer: usize| -> Option<()> {
        let mut random = fastrand::Rng::with_seed(round * 100 + writer as u64);
        loop {
            let (name, value) = (format!("c-{writer}-{}", random.u64(..OBJECTS)), random.u64(..).to_string());
            let data = json!({"value": value, "padding": "x".repeat(1 << random.u8(..15))});
            let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
            acknowledged(&name, revision(&apply(CONFIG_MAPS, &name, object)?), &value);
            let (name, spec) = (format!("n-{writer}"), json!({"renewTime": keelson_api::MicroTime::now().to_string()}));
            let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}, "spec": spec});
            acknowledged("", revision(&apply(LEASES, &name, lease)?), "-");
        }
    };
    thread::scope(|scope| (0..WRITERS).for_each(|writer| drop(scope.spawn(move || write(writer)))));
}

fn survives(cluster: &mut Cluster, crash: impl Fn(&mut Cluster)) {
    let (told, mut random, crashes) =
        (Mutex::new(Told::default()), fastrand::Rng::with_seed(1), count_from("CRASHES", 8));
    for round in 0..crashes {
        let (api, enough) = (cluster.api.clone(), told.lock().unwrap().revisions.len() + random.usize(1..300));
        let note = |name: &str, revision, value: &str| told.lock().unwrap().note(name, revision, value);
        thread::scope(|scope| {
            scope.spawn(|| write_until_it_fails(&api, round as u64, &note));
            wait_until("some writes", || told.lock().unwrap().revisions.len() >= enough);
            crash(cluster);
        });
        cluster.restart();
        told.lock().unwrap().check(&stored(&cluster.api));
    }
    println!("{} writes were acknowledged among {crashes} crashes", told.lock().unwrap().revisions.len());
}

/// So that crashes meet compactions too.
const COMPACTING: &str = "--etcd-compaction-interval=100ms";

#[test]
fn no_sigkill_loses_a_write_or_repeats_a_revision() {
    with_cluster("api", &[COMPACTING], |cluster| survives(cluster, Cluster::kill));
}

/// ext4 is told to stop at once and drop all that it has not flushed, which is what a power cut does to it.
#[test]
fn nor_does_a_file_system_that_loses_all_that_was_not_flushed() {
    const MOUNT: &str = r#"mount -o loop "$0.img" "$0""#;
    // The call stops whichever file system holds the folder, so that must be the test's own.
    const SHUT_DOWN: &str = r#"mountpoint -q "$0"
        perl -e 'open(F, "<", shift) and ioctl(F, 0x8004587d, $no_flush = pack("L", 2)) or die $!' "$0""#;
    let script = |cluster: &Cluster, text: &str| run(Command::new("sh").args(["-ec", text]).arg(cluster.data_dir()));
    with_cluster("api", &[COMPACTING], |cluster| {
        cluster.move_to(&format!(r#"mkfs.ext4 -q "$0.img" 256M; {MOUNT}"#));
        survives(cluster, |cluster| {
            // First, because an fsync that the shutdown overtakes may report success for blocks that are dropped,
            // and only a server that outlived its power could pass that on. A kill flushes nothing.
            cluster.kill();
            script(cluster, SHUT_DOWN);
            script(cluster, &format!(r#"umount "$0"; {MOUNT}"#));
        });
    });
}

#[test]
fn a_watch_resumes_across_a_crash() {
    with_cluster("api", &[], |cluster| {
        let start = revision(&cluster.api.get(CONFIG_MAPS));
        let written =
            Vec::from_iter((0..20).map(|number| cluster.api.create(CONFIG_MAPS, named(&format!("c{number}")))));
        cluster.restart();
        let replayed = cluster.api.watch(&format!("{CONFIG_MAPS}?watch=1&resourceVersion={start}"));
        assert_eq!(Vec::from_iter(replayed.take(20).map(|mut event| event["object"].take())), written);
    });
}

/// The virtual machine tells of each write on its console, and its emulator is killed.
#[test]
#[ignore = "for make test-power"]
fn nor_does_cutting_a_virtual_machines_power() {
    let (checkout, scratch) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), tempfile::tempdir().unwrap());
    let [disk, pid_file] = ["disk", "pid"].map(|name| scratch.path().join(name));
    run(Command::new("mkfs.ext4").arg("-q").arg(&disk).arg("256M"));
    let (mut told, mut random, cuts) = (Told::default(), fastrand::Rng::with_seed(1), count_from("CRASHES", 20));
    for round in 0..=cuts {
        let mut machine = Command::new(checkout.join("scripts/vm"));
        machine.env("VM_DISK", &disk).env("VM_PID_FILE", &pid_file).args(["env", &format!("ROUND={round}")]);
        machine.arg(format!("SERVER={}", std::env::var("SERVER").unwrap())).arg(std::env::current_exe().unwrap());
        machine.args(["--exact", "reliability::crashes::in_the_virtual_machine", "--ignored", "--nocapture"]);
        let mut machine = machine.stdout(Stdio::piped()).spawn().unwrap();
        let (mut found, mut left) = (BTreeMap::new(), random.usize(1..300) as isize);
        for line in BufReader::new(machine.stdout.take().unwrap()).lines().map(Result::unwrap) {
            match line.trim_end().split(' ').collect::<Vec<_>>()[..] {
                ["stored", name, revision, value, "."] => {
                    _ = found.insert(name.into(), (revision.parse().unwrap(), value.into()))
                }
                [.., "listed"] => told.check(&found),
                ["acknowledged", name, revision, value, "."] => {
                    told.note(name, revision.parse().unwrap(), value);
                    left -= 1;
                    if left == 0 {
                        shell(&format!("kill -KILL {}", fs::read_to_string(&pid_file).unwrap()));
                    }
                }
                _ => println!("{line}"),
            }
        }
        machine.wait().unwrap();
        assert!(left <= 0, "the machine stopped by itself in round {round}");
    }
    println!("{} writes were acknowledged among {cuts} cuts", told.revisions.len());
}

#[test]
#[ignore = "the test above runs it"]
fn in_the_virtual_machine() {
    let (server, round) = (std::env::var("SERVER").unwrap(), count_from("ROUND", 0));
    shell(
        "modprobe -a virtio_blk crc32c_generic ext4 && mkdir /disk && mount /dev/vda /disk && rm -f /disk/data/kubeconfig",
    );
    let mut process =
        Command::new(server).args(["up", "--roles=api", "--data-dir=/disk/data", COMPACTING]).spawn().unwrap();
    wait_until("the kubeconfig", || fs::exists("/disk/data/kubeconfig").unwrap());
    let api = Api::from_kubeconfig("/disk/data/kubeconfig".as_ref());
    stored(&api).iter().for_each(|(name, (revision, value))| println!("\nstored {name} {revision} {value} ."));
    println!("listed");
    write_until_it_fails(&api, round as u64, &|name, revision, value| {
        println!("acknowledged {name} {revision} {value} .")
    });
    panic!("the server has failed by itself: {:?}", process.kill().and_then(|()| process.wait()));
}
