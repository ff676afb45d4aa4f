//! The scheduler's state and decisions, without I/O: changes go in, and decisions come out.

use std::sync::Arc;

use fastrand::Rng;
use keelson_api::Str;
use keelson_api::core::v1::{Node, Pod};
use tokio::time::Instant;

use crate::cluster::Cluster;
use crate::diagnosis::{Diagnosis, Explanations};
use crate::framework::Framework;
use crate::plugin::Candidate;
use crate::queue::Queue;
use crate::resources::Demand;

pub enum Input {
    Node(Arc<Node>),
    NodeRemoved(Str),
    Pod(Arc<Pod>),
    PodRemoved(Arc<Pod>),
    /// Names the pod's UID.
    BindFailed(Str),
}

pub enum Decision {
    /// The pod already counts as being on the node.
    Bind(Arc<Pod>, Str),
    /// The explanations say why.
    Refuse(Arc<Pod>),
}

pub struct Planner {
    framework: Arc<Framework>,
    explanations: Explanations,
    cluster: Cluster,
    queue: Queue,
    rng: Rng,
    /// Replicas are refused one after another for the same reasons, and share one copy of them.
    last_diagnosis: Arc<Diagnosis>,
}

impl Planner {
    pub fn new(framework: Arc<Framework>, explanations: Explanations, rng: Rng) -> Self {
        let (cluster, queue, last_diagnosis) = Default::default();
        Self { framework, explanations, cluster, queue, rng, last_diagnosis }
    }

    pub fn observe(&mut self, input: Input, now: Instant) {
        match input {
            Input::Node(node) => self.queue.note(self.cluster.set_node(node)),
            Input::NodeRemoved(name) => self.queue.note(self.cluster.remove_node(&name)),
            Input::PodRemoved(pod) => self.forget(&pod),
            Input::Pod(pod) if pod.is_finished() => self.forget(&pod),
            Input::Pod(pod) if !pod.spec.node_name.is_empty() => self.confirm(&pod),
            Input::Pod(pod) if pod.metadata.is_deleting() => self.forget(&pod),
            Input::Pod(pod) => {
                if pod.spec.scheduler_name == self.framework.name && !self.framework.holds_back(&pod) {
                    let rank = self.framework.rank(&pod);
                    self.queue.offer(Candidate { demand: Demand::of(&pod.spec), pod }, rank);
                }
            }
            Input::BindFailed(uid) => {
                let assumed = self.queue.back_off(&uid, now);
                self.withdraw(assumed);
            }
        }
    }

    fn confirm(&mut self, pod: &Pod) {
        let (uid, node) = (&pod.metadata.uid, &pod.spec.node_name);
        let assumed_elsewhere = self.queue.remove(uid).filter(|(_, assumed)| assumed != node);
        self.withdraw(assumed_elsewhere);
        self.explanations.clear(&pod.metadata.key());
        self.queue.note(self.cluster.place(node, uid, Demand::of(&pod.spec)));
    }

    fn forget(&mut self, pod: &Pod) {
        let assumed = self.queue.remove(&pod.metadata.uid);
        self.withdraw(assumed);
        self.explanations.clear(&pod.metadata.key());
        self.queue.note(self.cluster.vacate(&pod.spec.node_name, &pod.metadata.uid));
    }

    fn withdraw(&mut self, assumed: Option<(Arc<Candidate>, Str)>) {
        if let Some((candidate, node)) = assumed {
            self.framework.unreserve(&candidate, &node);
            self.queue.note(self.cluster.vacate(&node, &candidate.pod.metadata.uid));
        }
    }

    /// Tries the next pod, if one is due.
    pub fn decide(&mut self, now: Instant) -> Option<Decision> {
        let candidate = self.queue.first(now)?;
        let (pod, meta) = (candidate.pod.clone(), &candidate.pod.metadata);
        Some(match self.framework.choose(&candidate, &self.cluster, &mut self.rng) {
            Ok(node) => {
                self.cluster.place(&node, &meta.uid, candidate.demand.clone());
                self.queue.assume(&meta.uid, node.clone());
                self.explanations.clear(&meta.key());
                Decision::Bind(pod, node)
            }
            Err(diagnosis) => {
                self.queue.park(&meta.uid, diagnosis.retry_on);
                if *self.last_diagnosis != diagnosis {
                    self.last_diagnosis = Arc::new(diagnosis);
                }
                self.explanations.set(meta.key(), meta.uid.clone(), self.last_diagnosis.clone());
                Decision::Refuse(pod)
            }
        })
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.queue.next_deadline()
    }
}
