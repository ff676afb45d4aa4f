//! Drives the real controllers and scheduler against the real API server, through stale caches, failed writes and
//! crashes. A seed decides the workloads, what the user does and the odds of each fault; the threads' timing still varies.

mod faults;
mod judge;
mod nodes;
mod workloads;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use keelson_api::core::v1::Pod;
use keelson_client::{Caches, remote::Connector};
use keelson_testbed::in_host;

use self::faults::Process;
use self::judge::{Bounds, Judge};
use self::workloads::{NODES, Workload};
use super::support::*;
use crate::harness::Cluster;

const ROUNDS: usize = 4;

struct Simulation<'a> {
    cluster: &'a Cluster,
    rng: Rng,
    process: Option<Process>,
    crashes: usize,
    judge: Arc<Mutex<Judge>>,
    workloads: Vec<Workload>,
}

/// `SIMULATION_SEEDS` chooses other seeds, as in `100..200`.
#[test]
fn workloads_converge_and_keep_their_bounds_through_faults() {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or("0..3".into());
    let (first, end) = seeds.split_once("..").expect("SIMULATION_SEEDS is a range, such as 0..3");
    in_host(|| (first.parse().unwrap()..end.parse().unwrap()).for_each(run));
}

fn run(seed: u64) {
    println!("seed {seed}");
    let (cluster, mut rng, judge) = (Cluster::start("api", &[]), Rng::with_seed(seed), Arc::<Mutex<Judge>>::default());
    let (onlookers, client) =
        (faults::one_thread(), Connector::load(&cluster.data_dir().join("kubeconfig")).unwrap().client("nodes"));
    let pods = onlookers.block_on(async { Caches::new(client.clone()).of::<Pod>() });
    onlookers.block_on(pods.synced());
    let observer = judge.clone();
    pods.on_change(move |old, new| observer.lock().unwrap().observe(old, new));
    onlookers.spawn(nodes::run(client, pods, rng.fork()));

    let workloads = workloads::random(&mut rng);
    let mut simulation = Simulation { cluster: &cluster, rng, process: None, crashes: 0, judge, workloads };
    simulation.create();
    (0..ROUNDS).for_each(|round| simulation.play(round));
    simulation.delete();
    assert!(simulation.crashes > 0);
}

impl Simulation<'_> {
    fn restart(&mut self) {
        self.process = None;
        self.process = Some(Process::start(&self.cluster.data_dir().join("kubeconfig"), self.rng.fork()));
    }

    /// Meanwhile it restarts what has crashed, and fails at the first breach.
    #[track_caller]
    fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        wait_until(what, || {
            if self.process.as_ref().is_some_and(Process::has_crashed) {
                self.crashes += 1;
                self.restart();
            }
            let is_done = holds(self);
            let breach = self.judge.lock().unwrap().breaches.first().cloned();
            assert_eq!(breach, None);
            is_done
        });
    }

    fn list(&self, plural: &str) -> Vec<Value> {
        items(&self.cluster.api.get(&path(plural))["items"]).to_vec()
    }

    fn set_bounds(&self, app: &str, bounds: Bounds) {
        self.judge.lock().unwrap().bounds.insert(app.into(), bounds);
    }

    fn create(&mut self) {
        let api = &self.cluster.api;
        (0..NODES).for_each(|at| _ = api.create(&path("nodes"), node(&format!("n{at}"))));
        api.create(&path("serviceaccounts"), json!({"metadata": {"name": "default"}}));
        api.create(
            &path("services"),
            json!({"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}}),
        );
        for one in &self.workloads {
            self.set_bounds(one.app, one.bounds(0, 0));
            api.create(&path(one.plural), workload(one.app, one.spec()));
        }
        self.restart();
        self.converge();
    }

    fn converge(&mut self) {
        for at in 0..self.workloads.len() {
            self.until(self.workloads[at].app, |this| {
                let one = &this.workloads[at];
                one.is_rolled_out(&this.cluster.api.get(&one.path()))
                    && this.judge.lock().unwrap().shows(one.app, one.replicas, &one.image)
            });
        }
        self.until("the endpoints", |this| {
            let slices = this.list("endpointslices?labelSelector=kubernetes.io/service-name=web");
            let mut listed: Vec<&str> = slices
                .iter()
                .flat_map(|slice| items(&slice["endpoints"]))
                .map(|one| text(&one["targetRef"]["name"]))
                .collect();
            listed.sort();
            listed.into_iter().eq(this.list("pods?labelSelector=app=web").iter().map(name))
        });
    }

    /// From a settled state, the user changes everything, and changes their mind while that is under way.
    fn play(&mut self, round: usize) {
        let mut changes = Vec::new();
        for (at, one) in self.workloads.iter().enumerate() {
            let size = if one.scales() && self.rng.u8(..3) == 0 { self.rng.usize(2..7) } else { one.replicas };
            let loses = self.rng.u8(..4) == 0;
            self.set_bounds(one.app, one.bounds(size, loses.into()));
            changes.extend((0..self.rng.u8(1..4)).map(|_| (at, Change::Image(self.rng.u8(..3)))));
            changes.extend([(at, Change::Size(size))].into_iter().chain(loses.then_some((at, Change::LosePod))));
        }
        self.rng.shuffle(&mut changes);
        let (work, is_indexed) = (format!("work{round}"), self.rng.bool());
        self.start_job(&work, is_indexed);
        self.process.as_ref().unwrap().crash_after(self.rng.i64(0..80));
        for (at, change) in changes {
            self.make(at, change);
            let resume = std::time::Instant::now() + Duration::from_millis(self.rng.u64(..150));
            self.until("the user's next move", |_| std::time::Instant::now() >= resume);
        }
        self.converge();
        self.await_job(&work);
    }

    fn make(&mut self, at: usize, change: Change) {
        let pods = self.list(&format!("pods?labelSelector=app={}", self.workloads[at].app));
        let (one, api) = (&mut self.workloads[at], &self.cluster.api);
        self.judge.lock().unwrap().history.push(format!("the user: {} {change:?}", one.app));
        match change {
            Change::Image(version) => one.image = format!("v{version}"),
            Change::Size(replicas) => one.replicas = replicas,
            Change::LosePod => pods
                .first()
                .into_iter()
                .for_each(|pod| _ = api.call("DELETE", &path(&format!("pods/{}", name(pod))), None)),
        }
        api.must("PATCH", &one.path(), Some(json!({"spec": one.spec()})));
    }

    fn start_job(&self, name: &str, is_indexed: bool) {
        let mode = if is_indexed { "Indexed" } else { "NonIndexed" };
        self.set_bounds(name, Bounds { most_active: 2, ..Bounds::default() });
        let spec = json!({"completions": 4, "parallelism": 2, "backoffLimit": 100, "completionMode": mode});
        self.cluster.api.create(&path("jobs"), job(name, "v0", spec));
    }

    /// Its counts must be exact.
    fn await_job(&mut self, name: &str) {
        let job = path(&format!("jobs/{name}"));
        self.until(name, |this| {
            let (job, endings) = (this.cluster.api.get(&job), this.judge.lock().unwrap().endings.get(name).copied());
            let counted = |[succeeded, failed]: [usize; 2]| {
                succeeded == 4 && includes(&job["status"], &json!({"succeeded": 4, "failed": failed}))
            };
            condition(&job, "Complete")["status"] == "True" && endings.is_some_and(counted)
        });
        self.cluster.api.must("DELETE", &job, Some(json!({"propagationPolicy": "Background"})));
    }

    fn delete(&mut self) {
        self.process.as_ref().unwrap().crash_after(self.rng.i64(0..20));
        for one in &self.workloads {
            self.set_bounds(one.app, one.bounds(0, 0));
            let policy = if self.rng.bool() { "Foreground" } else { "Background" };
            self.cluster.api.must("DELETE", &one.path(), Some(json!({"propagationPolicy": policy})));
        }
        for plural in ["deployments", "statefulsets", "daemonsets", "replicasets", "controllerrevisions", "pods"] {
            self.until(&format!("no {plural}"), |this| this.list(plural).is_empty());
        }
    }
}

impl Drop for Simulation<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("--- the pods' history\n{}", self.judge.lock().unwrap().history.join("\n"));
        }
    }
}

#[derive(Debug)]
enum Change {
    Image(u8),
    Size(usize),
    LosePod,
}
