//! The scheduler's state and decisions, without I/O: changes go in, and decisions come out.

use std::sync::Arc;

use fastrand::Rng;
use keelson_api::core::v1::{Node, Pod};
use keelson_api::{Shared, Str};
use tokio::time::Instant;

use crate::cluster::{Cluster, Resident};
use crate::diagnosis::{Diagnosis, Explanations};
use crate::framework::{Refusal, Search};
use crate::plugin::{Candidate, Preemption};
use crate::queue::Queue;
use crate::registry::Setup;

pub enum Input {
    Node(Arc<Node>),
    NodeRemoved(Str),
    Pod(Arc<Pod>),
    PodRemoved(Arc<Pod>),
    /// An object of another kind that plugins consult.
    Related(Shared),
    RelatedRemoved(Shared),
    /// The victims of the pod with this UID have been told to go, and the inputs so far show that.
    Preempted(Str),
    /// The binding or preemption for the pod with this UID.
    Failed(Str),
}

pub enum Decision {
    /// The pod already counts as being on the node.
    Bind(Arc<Pod>, Str),
    /// The pod is refused for now, and the room that its victims leave is held for it.
    Preempt(Arc<Pod>, Preemption),
    /// The explanations say why.
    Refuse(Arc<Pod>),
}

pub struct Planner {
    setup: Arc<Setup>,
    explanations: Explanations,
    cluster: Cluster,
    queue: Queue,
    search: Search,
    /// Replicas are refused one after another for the same reasons, and share one copy of them.
    last_diagnosis: Arc<Diagnosis>,
}

impl Planner {
    /// `seed` decides ties.
    pub fn new(setup: Arc<Setup>, explanations: Explanations, seed: u64) -> Self {
        let (cluster, queue, last_diagnosis) = Default::default();
        let search =
            Search { rng: Rng::with_seed(seed), position: 0, classes: setup.reuses_filters.then(Default::default) };
        Self { setup, explanations, cluster, queue, search, last_diagnosis }
    }

    pub fn observe(&mut self, input: Input, now: Instant) {
        match input {
            Input::Node(node) => self.queue.note(self.cluster.set_node(node)),
            Input::NodeRemoved(name) => self.queue.note(self.cluster.remove_node(&name)),
            Input::Related(object) => self.queue.note(self.cluster.set_related(object)),
            Input::RelatedRemoved(object) => self.queue.note(self.cluster.remove_related(&*object)),
            Input::PodRemoved(pod) => self.forget(&pod),
            Input::Pod(pod) if pod.is_finished() => self.forget(&pod),
            Input::Pod(pod) if !pod.spec.node_name.is_empty() => self.confirm(&pod),
            Input::Pod(pod) if pod.metadata.is_deleting() => self.forget(&pod),
            Input::Pod(pod) => self.offer(pod),
            Input::Preempted(uid) => self.queue.end_preemption(&uid),
            Input::Failed(uid) => {
                let assumed = self.queue.back_off(&uid, self.setup.backoff, now);
                self.withdraw(assumed);
            }
        }
    }

    fn offer(&mut self, pod: Arc<Pod>) {
        let Some(framework) = self.setup.profile_of(&pod).filter(|framework| !framework.holds_back(&pod)) else {
            return;
        };
        let (resident, rank, nominated) = (Resident::of(&pod), framework.rank(&pod), &pod.status.nominated_node_name);
        // It is from before a restart. Later, the status only echoes what was decided here.
        if !nominated.is_empty() && !self.queue.contains(&resident.uid) {
            self.cluster.nominate(nominated, &resident);
        }
        self.queue.offer(Candidate { pod, resident }, rank);
    }

    fn confirm(&mut self, pod: &Pod) {
        let (uid, node) = (&pod.metadata.uid, &pod.spec.node_name);
        let assumed_elsewhere = self.queue.remove(uid).filter(|(_, assumed)| assumed != node);
        self.withdraw(assumed_elsewhere);
        self.explanations.clear(&pod.metadata.key());
        self.queue.note(self.cluster.end_nomination(uid) | self.cluster.place(node, Resident::of(pod)));
    }

    fn forget(&mut self, pod: &Pod) {
        let uid = &pod.metadata.uid;
        let assumed = self.queue.remove(uid);
        self.withdraw(assumed);
        self.explanations.clear(&pod.metadata.key());
        self.queue.note(self.cluster.end_nomination(uid) | self.cluster.vacate(&pod.spec.node_name, uid));
    }

    fn withdraw(&mut self, assumed: Option<(Arc<Candidate>, Str)>) {
        if let Some((candidate, node)) = assumed {
            self.setup.profile_of(&candidate.pod).inspect(|framework| framework.unreserve(&candidate, &node));
            self.queue.note(self.cluster.vacate(&node, &candidate.resident.uid));
        }
    }

    /// Tries the next pod, if one is due.
    pub fn decide(&mut self, now: Instant) -> Option<Decision> {
        let candidate = self.queue.first(now)?;
        let Candidate { pod, resident } = &*candidate;
        Some(match self.setup.profile_of(pod)?.choose(&candidate, &self.cluster, &mut self.search) {
            Ok(node) => {
                self.queue.assume(&resident.uid, node.clone());
                self.queue
                    .note(self.cluster.end_nomination(&resident.uid) | self.cluster.place(&node, resident.clone()));
                self.explanations.clear(&pod.metadata.key());
                Decision::Bind(pod.clone(), node)
            }
            Err(refusal) => self.refuse(&candidate, refusal),
        })
    }

    fn refuse(
        &mut self,
        Candidate { pod, resident }: &Candidate,
        Refusal { diagnosis, preemption }: Refusal,
    ) -> Decision {
        let (uid, retry_on) = (&resident.uid, diagnosis.retry_on);
        if !Arc::ptr_eq(&self.last_diagnosis, &diagnosis) && self.last_diagnosis != diagnosis {
            self.last_diagnosis = diagnosis;
        }
        self.explanations.set(pod.metadata.key(), uid.clone(), self.last_diagnosis.clone());
        let freed = match &preemption {
            Some(preemption) => self.cluster.nominate(&preemption.node, resident),
            None => self.cluster.end_nomination(uid),
        };
        self.queue.note(freed);
        match preemption.filter(|preemption| !preemption.victims.is_empty()) {
            Some(preemption) => {
                self.queue.begin_preemption(uid);
                Decision::Preempt(pod.clone(), preemption)
            }
            None => {
                self.queue.park(uid, retry_on);
                Decision::Refuse(pod.clone())
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.queue.next_deadline()
    }
}
