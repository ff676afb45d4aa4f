//! Seeded random clusters, judged by rules that are written out plainly, with no index, cache or retry hint.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

const NODES: usize = 6;
const CORES: u8 = 4;

#[derive(Clone, Copy)]
struct Wish {
    app: u8,
    cores: u8,
    /// The app whose zones it keeps out of.
    shuns: Option<u8>,
    /// The app whose zone it must share. It is never its own.
    seeks: Option<u8>,
    spreads: bool,
}

impl Wish {
    fn random(rng: &mut Rng) -> Self {
        let (app, cores) = (rng.u8(..3), rng.u8(1..3));
        let shuns = (rng.u8(..6) == 0).then(|| rng.u8(..3));
        Self { app, cores, shuns, seeks: (rng.u8(..6) == 0).then_some((app + 1) % 3), spreads: rng.u8(..4) == 0 }
    }

    fn pod(self, name: &str, node: Option<usize>) -> Arc<Pod> {
        let about = |app: u8| format!("topologyKey: zone, labelSelector: {{matchLabels: {{app: a{app}}}}}");
        let terms = |app: Option<u8>| {
            let term = app.map(|app| format!("{{{}}}", about(app))).unwrap_or_default();
            format!("{{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}")
        };
        let spread = format!("{{maxSkew: 1, whenUnsatisfiable: DoNotSchedule, {}}}", about(self.app));
        let spec = format!(
            "{}, affinity: {{podAffinity: {}, podAntiAffinity: {}}}, topologySpreadConstraints: [{}], nodeName: '{}'",
            asking(&format!("cpu: {}", self.cores)),
            terms(self.seeks),
            terms(self.shuns),
            if self.spreads { &spread } else { "" },
            node.map(|node| node.to_string()).unwrap_or_default(),
        );
        pod_of(name, &format!("labels: {{app: a{}}}", self.app), &spec)
    }
}

#[derive(Default)]
struct World {
    /// Each node's zone.
    zones: BTreeMap<usize, u8>,
    pods: BTreeMap<String, (Wish, Option<usize>)>,
}

impl World {
    fn allows(&self, wish: Wish, node: usize) -> bool {
        let in_zone = |zone: u8| {
            let there = move |(_, at): &&(Wish, Option<usize>)| at.and_then(|at| self.zones.get(&at)) == Some(&zone);
            self.pods.values().filter(there).map(|(other, _)| *other)
        };
        let (zone, count) = (self.zones[&node], |zone, app| in_zone(zone).filter(|other| other.app == app).count());
        let used: u8 = self.pods.values().filter(|(_, at)| *at == Some(node)).map(|(other, _)| other.cores).sum();
        used + wish.cores <= CORES
            && wish.shuns.is_none_or(|app| count(zone, app) == 0)
            && wish.seeks.is_none_or(|app| count(zone, app) > 0)
            && in_zone(zone).all(|other| other.shuns != Some(wish.app))
            && (!wish.spreads || self.zones.values().all(|other| count(zone, wish.app) <= count(*other, wish.app)))
    }

    fn change(&mut self, rng: &mut Rng, round: usize) -> Option<Input> {
        let at = rng.usize(..NODES);
        Some(match rng.u8(..12) {
            0..2 => {
                self.zones.insert(at, rng.u8(..3));
                node(&at.to_string(), &format!("metadata: {{labels: {{zone: z{}}}}}", self.zones[&at]))
            }
            2 => self.zones.remove(&at).map(|_| Input::NodeRemoved(at.to_string().into()))?,
            3..7 => {
                let name = rng.choice(self.pods.keys())?.clone();
                let (wish, node) = self.pods.remove(&name)?;
                Input::PodRemoved(wish.pod(&name, node))
            }
            _ => {
                let (name, wish) = (format!("p{round}"), Wish::random(rng));
                self.pods.insert(name.clone(), (wish, None));
                Input::Pod(wish.pod(&name, None))
            }
        })
    }
}

/// Gives every decision.
fn run(seed: u64, gates: &str) -> Vec<String> {
    let (mut rng, mut world, mut now) = (Rng::with_seed(seed), World::default(), Instant::now());
    let (explanations, mut decisions) = (Explanations::default(), Vec::new());
    let mut planner = Planner::new(Arc::new(configured(&registry(gates), "").unwrap()), explanations.clone(), seed);
    for round in 0..150 {
        let Some(input) = world.change(&mut rng, round) else { continue };
        planner.observe(input, now);
        loop {
            now += Duration::from_secs(1);
            let Some(decision) = planner.decide(now) else { break };
            decisions.push(describe(&decision, &explanations));
            if let Decision::Bind(pod, node) = decision {
                let (name, node) = (pod.metadata.name.to_string(), node.parse().unwrap());
                let (wish, _) = world.pods[&name];
                assert!(world.allows(wish, node), "seed {seed}: {name} may not be on {node}");
                world.pods.insert(name, (wish, Some(node)));
            }
        }
        for (name, (wish, _)) in world.pods.iter().filter(|(_, (_, node))| node.is_none()) {
            let room = world.zones.keys().find(|node| world.allows(*wish, **node));
            assert_eq!(room, None, "seed {seed}: {name} waits in round {round}, though a node would take it");
        }
    }
    decisions
}

#[test]
fn a_pod_is_bound_exactly_when_a_node_allows_it_whether_or_not_results_are_reused() {
    for seed in 0..20 {
        let decisions = run(seed, "");
        assert!(decisions.iter().any(|one| one.contains(" on ")) && decisions.iter().any(|one| one.contains(": ")));
        assert_eq!(decisions, run(seed, "EnableEquivalenceClassCache=false"), "seed {seed}");
    }
}
