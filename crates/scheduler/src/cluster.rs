//! The nodes and what is on them, including pods whose binding is assumed but not yet seen.

use std::{collections::HashMap, sync::Arc};

use keelson_api::Str;
use keelson_api::core::v1::Node;

use crate::plugin::Changes;
use crate::resources::{Amounts, Demand};

pub struct NodeInfo {
    pub node: Arc<Node>,
    pub allocatable: Amounts,
    pub load: Load,
}

#[derive(Default)]
pub struct Load {
    pub total: Demand,
    /// By UID.
    pods: Vec<(Str, Demand)>,
}

#[derive(Default)]
pub struct Cluster {
    nodes: Vec<NodeInfo>,
    positions: HashMap<Str, usize>,
    /// The loads of nodes that pods name but that are not registered.
    unregistered: HashMap<Str, Load>,
}

impl Load {
    fn remove(&mut self, uid: &str) -> Option<Demand> {
        let (_, removed) = self.pods.swap_remove(self.pods.iter().position(|(held, _)| held == uid)?);
        // Sums saturate, so they are made anew rather than reduced.
        self.total = Demand::default();
        self.pods.iter().for_each(|(_, demand)| self.total.add(demand));
        Some(removed)
    }
}

impl Cluster {
    pub fn nodes(&self) -> &[NodeInfo] {
        &self.nodes
    }

    pub(crate) fn set_node(&mut self, node: Arc<Node>) -> Changes {
        let (name, allocatable) = (&node.metadata.name, Amounts::of(&node.status.allocatable));
        let Some(&at) = self.positions.get(name) else {
            self.positions.insert(name.clone(), self.nodes.len());
            let load = self.unregistered.remove(name).unwrap_or_default();
            self.nodes.push(NodeInfo { node, allocatable, load });
            return Changes::NODES;
        };
        let held = &mut self.nodes[at];
        let (before, after) = (&held.node.spec, &node.spec);
        let changes = Changes::LABELS.when(held.node.metadata.labels != node.metadata.labels)
            | Changes::TAINTS.when(before.taints != after.taints || before.unschedulable != after.unschedulable)
            | Changes::ROOM.when(held.allocatable != allocatable);
        (held.node, held.allocatable) = (node, allocatable);
        changes
    }

    pub(crate) fn remove_node(&mut self, name: &str) -> Changes {
        let Some(at) = self.positions.remove(name) else { return Changes::NONE };
        let removed = self.nodes.swap_remove(at);
        if let Some(moved) = self.nodes.get(at) {
            self.positions.insert(moved.node.metadata.name.clone(), at);
        }
        if !removed.load.pods.is_empty() {
            self.unregistered.insert(name.into(), removed.load);
        }
        Changes::NODES
    }

    /// Counts the pod on the node, once however often it is told.
    pub(crate) fn place(&mut self, node: &str, uid: &str, demand: Demand) -> Changes {
        let load = match self.positions.get(node) {
            Some(&at) => &mut self.nodes[at].load,
            None => self.unregistered.entry(node.into()).or_default(),
        };
        if load.pods.iter().any(|(held, same)| held == uid && *same == demand) {
            return Changes::NONE;
        }
        let resized = load.remove(uid).is_some();
        load.total.add(&demand);
        load.pods.push((uid.into(), demand));
        Changes::ROOM.when(resized)
    }

    pub(crate) fn vacate(&mut self, node: &str, uid: &str) -> Changes {
        if let Some(&at) = self.positions.get(node) {
            return Changes::ROOM.when(self.nodes[at].load.remove(uid).is_some());
        }
        if let Some(load) = self.unregistered.get_mut(node)
            && load.remove(uid).is_some()
            && load.pods.is_empty()
        {
            self.unregistered.remove(node);
        }
        Changes::NONE
    }
}
