//! Sums by domain: the nodes that share the value of one label.

use std::{collections::HashMap, sync::Arc};

use keelson_api::Str;
use parking_lot::Mutex;

use super::{Cluster, NodeInfo};

/// Pods may name any number of labels.
const MOST_KEPT: usize = 64;

struct Topology {
    /// By slot.
    domains: Vec<Option<u32>>,
    size: usize,
    is_per_node: bool,
}

/// By label. Each is worked out when it is first needed, and kept until a node's labels change.
#[derive(Default)]
pub(super) struct Topologies(Mutex<HashMap<Str, Arc<Topology>>>);

impl Topologies {
    pub(super) fn clear(&mut self) {
        self.0.get_mut().clear();
    }
}

pub struct Tally {
    topology: Arc<Topology>,
    pub sums: Vec<i64>,
}

impl Tally {
    /// The position of the node's sum. `None` if it lacks the label.
    pub fn domain(&self, node: &NodeInfo) -> Option<usize> {
        self.topology.domains.get(node.slot)?.map(|domain| domain as usize)
    }

    /// Whether no two nodes share a sum.
    pub fn is_per_node(&self) -> bool {
        self.topology.is_per_node
    }

    pub fn at(&self, node: &NodeInfo) -> Option<i64> {
        Some(self.sums[self.domain(node)?])
    }

    pub fn add<'a>(&mut self, amounts: impl IntoIterator<Item = (&'a NodeInfo, i64)>) {
        for (node, amount) in amounts {
            if let Some(domain) = self.domain(node) {
                self.sums[domain] += amount;
            }
        }
    }
}

impl Cluster {
    /// A zero for each value of the label.
    pub fn tally(&self, label: &str) -> Tally {
        let mut kept = self.topologies.0.lock();
        if kept.len() >= MOST_KEPT {
            kept.clear();
        }
        let topology = kept.entry(label.into()).or_insert_with(|| {
            let (mut domains, mut numbers) = (vec![None; self.slots.len()], HashMap::new());
            for info in self.nodes() {
                let next = numbers.len() as u32;
                domains[info.slot] =
                    info.node.metadata.labels.get(label).map(|value| *numbers.entry(value).or_insert(next));
            }
            let is_per_node = domains.iter().flatten().count() == numbers.len();
            Arc::new(Topology { domains, size: numbers.len(), is_per_node })
        });
        Tally { sums: vec![0; topology.size], topology: topology.clone() }
    }
}
