//! Lets identical pods reuse filter results. A result holds until its node changes, so nothing is ever invalidated.

use std::sync::Arc;

use keelson_api::core::v1::{NodeAffinity, Pod};

use crate::cluster::NodeInfo;
use crate::diagnosis::Diagnosis;
use crate::plugin::Candidate;

const MOST_CLASSES: usize = 32;

/// Pods that reusable filters and preemption cannot tell apart.
pub struct Class {
    example: Arc<Candidate>,
    /// By slot: the version of the node that was tried, and whether it passed. No node has version zero.
    verdicts: Vec<(u64, bool)>,
    /// Why none fitted, at this version of the cluster.
    pub refusal: Option<(u64, Arc<Diagnosis>)>,
}

/// The most recently used is first.
#[derive(Default)]
pub struct Classes(Vec<Class>);

fn node_affinity(pod: &Pod) -> Option<&NodeAffinity> {
    pod.spec.affinity.as_ref()?.node_affinity.as_deref()
}

fn are_alike(one: &Candidate, other: &Candidate) -> bool {
    let (spec, others) = (&one.pod.spec, &other.pod.spec);
    one.resident.demand == other.resident.demand
        && (&spec.scheduler_name, spec.priority, &spec.preemption_policy)
            == (&others.scheduler_name, others.priority, &others.preemption_policy)
        && (&spec.node_selector, node_affinity(&one.pod), &spec.tolerations)
            == (&others.node_selector, node_affinity(&other.pod), &others.tolerations)
}

impl Classes {
    pub fn of(&mut self, candidate: &Arc<Candidate>) -> &mut Class {
        match self.0.iter().position(|class| are_alike(&class.example, candidate)) {
            Some(at) => self.0[..=at].rotate_right(1),
            None => {
                self.0.truncate(MOST_CLASSES - 1);
                self.0.insert(0, Class { example: candidate.clone(), verdicts: Vec::new(), refusal: None });
            }
        }
        &mut self.0[0]
    }
}

impl Class {
    pub fn passes(&mut self, node: &NodeInfo, filter: impl FnOnce() -> bool) -> bool {
        self.verdicts.resize(self.verdicts.len().max(node.slot + 1), (0, false));
        let verdict = &mut self.verdicts[node.slot];
        if verdict.0 != node.version {
            *verdict = (node.version, filter());
        }
        verdict.1
    }
}
