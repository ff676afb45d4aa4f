//! The workloads of one run, with random strategies, and what each strategy promises.

use fastrand::Rng;

use super::judge::Bounds;
use crate::control::support::*;

pub const NODES: usize = 4;

pub struct Workload {
    pub plural: &'static str,
    pub app: &'static str,
    pub replicas: usize,
    pub image: String,
    strategy: Value,
    surge: usize,
    /// `None` promises nothing.
    unavailable: Option<usize>,
}

pub fn random(rng: &mut Rng) -> Vec<Workload> {
    let new = |plural, app, replicas, (surge, unavailable), strategy| Workload {
        plural,
        app,
        replicas,
        image: "v0".into(),
        strategy,
        surge,
        unavailable,
    };
    let pace = |(surge, unavailable): (usize, Option<usize>)| json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
    let mut pick = |choices: &[(usize, usize)]| {
        rng.choice(choices).map(|&(surge, unavailable)| (surge, Some(unavailable))).unwrap()
    };
    let (web, logs) =
        (pick(&[(1, 0), (2, 0), (0, 1), (0, 2), (1, 1), (2, 1)]), pick(&[(1, 0), (2, 0), (0, 1), (0, 2)]));
    let (policy, unavailable) = if rng.bool() { ("OrderedReady", Some(1)) } else { ("Parallel", None) };
    vec![
        new("deployments", "web", 4, web, json!({"strategy": pace(web)})),
        new("deployments", "single", 2, (0, None), json!({"strategy": {"type": "Recreate"}})),
        new("statefulsets", "db", 3, (0, unavailable), json!({"podManagementPolicy": policy})),
        new("daemonsets", "logs", NODES, logs, json!({"updateStrategy": pace(logs)})),
    ]
}

impl Workload {
    pub fn path(&self) -> String {
        path(&format!("{}/{}", self.plural, self.app))
    }

    pub fn scales(&self) -> bool {
        self.plural != "daemonsets"
    }

    pub fn spec(&self) -> Value {
        let size = if self.scales() { json!({"replicas": self.replicas}) } else { json!({}) };
        merged(merged(template(&self.image), self.strategy.clone()), size)
    }

    /// While it goes from its size to `next`, and loses so many pods to others.
    pub fn bounds(&self, next: usize, lost: usize) -> Bounds {
        let least = |unavailable: usize| self.replicas.min(next).saturating_sub(unavailable + lost);
        Bounds {
            most_active: self.replicas.max(next) + self.surge + if self.scales() { 0 } else { lost * self.surge },
            least_ready: self.unavailable.map_or(0, least),
            one_image_at_a_time: self.strategy["strategy"]["type"] == "Recreate",
        }
    }

    pub fn is_rolled_out(&self, object: &Value) -> bool {
        let counts = match self.scales() {
            true => ["replicas", "updatedReplicas", "availableReplicas"],
            false => ["currentNumberScheduled", "updatedNumberScheduled", "numberAvailable"],
        };
        object["status"]["observedGeneration"] == object["metadata"]["generation"]
            && counts.iter().all(|count| object["status"][count] == self.replicas)
    }
}
