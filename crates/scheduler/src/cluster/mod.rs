//! The nodes and what is on them, including pods whose binding is assumed but not yet seen.

mod families;
mod peers;
mod related;
mod topology;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use keelson_api::core::v1::{Node, Pod};
use keelson_api::{Str, Time};

use self::families::Families;
pub use self::families::{Family, Pull, Term};
pub use self::peers::Peers;
use self::related::Related;
pub use self::topology::Tally;
use self::topology::Topologies;
use crate::plugin::Changes;
use crate::resources::{Amounts, Demand};

pub const PREEMPTION_REASON: &str = "PreemptionByScheduler";

/// What scheduling needs of a pod. To keep the pod itself would keep an outdated copy of it alive.
#[derive(Clone, PartialEq)]
pub struct Resident {
    pub uid: Str,
    pub name: Str,
    pub priority: i32,
    pub created: Time,
    /// It is already leaving to make room for another.
    pub is_preempted: bool,
    pub demand: Demand,
    pub family: Arc<Family>,
}

impl Resident {
    pub fn of(pod: &Pod) -> Self {
        let (meta, cause) = (&pod.metadata, pod.condition("DisruptionTarget"));
        Self {
            uid: meta.uid.clone(),
            name: meta.name.clone(),
            priority: pod.spec.priority.unwrap_or(0),
            created: meta.creation_timestamp,
            is_preempted: meta.is_deleting() && cause.is_some_and(|held| held.reason == PREEMPTION_REASON),
            demand: Demand::of(pod),
            family: Arc::new(Family::of(pod)),
        }
    }
}

#[derive(Default)]
pub struct NodeInfo {
    pub node: Arc<Node>,
    pub allocatable: Amounts,
    pub used: Demand,
    /// By UID.
    pub pods: BTreeMap<Str, Box<Resident>>,
    /// The pods for which room is being made here.
    pub(crate) nominees: Vec<Resident>,
    pub(crate) slot: usize,
    /// The cluster's version when this node or its pods last changed.
    pub(crate) version: u64,
    /// Pods may name a node that is not.
    is_registered: bool,
}

/// The nodes that hold one image.
#[derive(Default)]
pub struct Image {
    pub bytes: i64,
    slots: BTreeSet<usize>,
}

impl Image {
    pub fn holders(&self) -> usize {
        self.slots.len()
    }

    pub fn is_on(&self, node: &NodeInfo) -> bool {
        self.slots.contains(&node.slot)
    }
}

#[derive(Default)]
pub struct Cluster {
    /// A node keeps its slot, so that facts about nodes can be held in vectors.
    slots: Vec<NodeInfo>,
    free_slots: Vec<usize>,
    slots_by_name: HashMap<Str, usize>,
    /// The registered nodes by the digests of their names, so that any stretch of them mixes the zones.
    order: Vec<(u64, usize)>,
    /// By the pod's UID.
    nominations: HashMap<Str, usize>,
    /// How many placed pods have each.
    priorities: BTreeMap<i32, usize>,
    images: HashMap<Str, Image>,
    families: Families,
    topologies: Topologies,
    related: Related,
    version: u64,
}

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

impl Cluster {
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &NodeInfo> {
        self.order.iter().map(|&(_, slot)| &self.slots[slot])
    }

    /// Every node, starting anywhere.
    pub fn nodes_from(&self, start: usize) -> impl Iterator<Item = &NodeInfo> {
        let (before, after) = self.order.split_at(start % self.order.len().max(1));
        after.iter().chain(before).map(|&(_, slot)| &self.slots[slot])
    }

    pub fn node(&self, name: &str) -> Option<&NodeInfo> {
        Some(&self.slots[*self.slots_by_name.get(name)?]).filter(|info| info.is_registered)
    }

    pub fn nominated_node(&self, uid: &str) -> Option<&NodeInfo> {
        Some(&self.slots[*self.nominations.get(uid)?]).filter(|info| info.is_registered)
    }

    pub fn nominees(&self) -> impl Iterator<Item = &Resident> {
        self.nominations.values().flat_map(|&slot| &self.slots[slot].nominees)
    }

    pub fn lowest_priority(&self) -> Option<i32> {
        self.priorities.keys().next().copied()
    }

    pub fn image(&self, name: &str) -> Option<&Image> {
        self.images.get(name)
    }

    /// It grows with every change to a node or to what is on one.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    fn slot_for(&mut self, name: &str) -> usize {
        self.slots_by_name.get(name).copied().unwrap_or_else(|| {
            let slot = self.free_slots.pop().unwrap_or(self.slots.len());
            self.slots.resize_with(self.slots.len().max(slot + 1), NodeInfo::default);
            let mut node = Node::default();
            node.metadata.name = name.into();
            self.slots[slot] = NodeInfo { node: Arc::new(node), slot, ..NodeInfo::default() };
            self.slots_by_name.insert(name.into(), slot);
            slot
        })
    }

    fn touch(&mut self, slot: usize) {
        self.version += 1;
        let info = &mut self.slots[slot];
        info.version = self.version;
        if !info.is_registered && info.pods.is_empty() && info.nominees.is_empty() {
            self.slots_by_name.remove(&std::mem::take(info).node.metadata.name);
            self.free_slots.push(slot);
        }
    }

    pub(crate) fn set_node(&mut self, node: Arc<Node>) -> Changes {
        let (slot, allocatable) = (self.slot_for(&node.metadata.name), Amounts::of(&node.status.allocatable));
        let info = &mut self.slots[slot];
        let (old, is_new) = (std::mem::replace(&mut info.node, node.clone()), !info.is_registered);
        let changes = Changes::NODES.when(is_new)
            | Changes::LABELS.when(old.metadata.labels != node.metadata.labels)
            | Changes::TAINTS
                .when(old.spec.taints != node.spec.taints || old.spec.unschedulable != node.spec.unschedulable)
            | Changes::ROOM.when(info.allocatable != allocatable);
        (info.allocatable, info.is_registered) = (allocatable, true);
        if is_new {
            let entry = (digest(&node.metadata.name), slot);
            self.order.insert(self.order.partition_point(|held| *held < entry), entry);
        }
        if is_new || old.status.images != node.status.images {
            self.forget_images(&old, slot);
            for (name, bytes) in images_of(&node) {
                let image = self.images.entry(name.clone()).or_default();
                image.bytes = bytes;
                image.slots.insert(slot);
            }
        }
        if changes.overlaps(Changes::NODES | Changes::LABELS) {
            self.topologies.clear();
        }
        if changes != Changes::NONE {
            self.touch(slot);
        }
        changes
    }

    pub(crate) fn remove_node(&mut self, name: &str) -> Changes {
        let Some((slot, node)) = self.node(name).map(|info| (info.slot, info.node.clone())) else {
            return Changes::NONE;
        };
        self.slots[slot].is_registered = false;
        self.order.retain(|&(_, held)| held != slot);
        self.forget_images(&node, slot);
        self.topologies.clear();
        self.touch(slot);
        Changes::NODES
    }

    fn forget_images(&mut self, node: &Node, slot: usize) {
        for (name, _) in images_of(node) {
            if self.images.get_mut(name).is_some_and(|image| image.slots.remove(&slot) && image.slots.is_empty()) {
                self.images.remove(name);
            }
        }
    }

    /// Counts the pod on the node, once however often it is told.
    pub(crate) fn place(&mut self, node: &str, mut pod: Resident) -> Changes {
        let slot = self.slot_for(node);
        if self.slots[slot].pods.get(&pod.uid).is_some_and(|held| **held == pod) {
            return Changes::NONE;
        }
        let former = self.take(slot, &pod.uid);
        let changes = Changes::ARRIVALS
            | Changes::ROOM.when(former.as_ref().is_some_and(|former| former.demand != pod.demand))
            | Changes::DEPARTURES.when(former.is_some_and(|former| former.family != pod.family));
        pod.family = self.families.join(&pod.family, slot);
        *self.priorities.entry(pod.priority).or_default() += 1;
        self.slots[slot].used.add(&pod.demand);
        self.slots[slot].pods.insert(pod.uid.clone(), Box::new(pod));
        self.touch(slot);
        changes
    }

    pub(crate) fn vacate(&mut self, node: &str, uid: &str) -> Changes {
        let slot = self.slots_by_name.get(node).copied();
        let Some(slot) = slot.filter(|&slot| self.take(slot, uid).is_some()) else { return Changes::NONE };
        self.touch(slot);
        Changes::ROOM | Changes::DEPARTURES
    }

    fn take(&mut self, slot: usize, uid: &str) -> Option<Box<Resident>> {
        let info = &mut self.slots[slot];
        let pod = info.pods.remove(uid)?;
        info.used = Demand::sum(info.pods.values().map(|pod| &pod.demand));
        self.families.leave(&pod.family, slot);
        count_down(&mut self.priorities, pod.priority);
        Some(pod)
    }

    /// Holds room on the node against pods of no higher priority.
    pub(crate) fn nominate(&mut self, node: &str, pod: &Resident) -> Changes {
        if self.nominations.get(&pod.uid).is_some_and(|&slot| self.slots[slot].node.metadata.name == node) {
            return Changes::NONE;
        }
        let (changes, slot) = (self.end_nomination(&pod.uid), self.slot_for(node));
        self.slots[slot].nominees.push(pod.clone());
        self.nominations.insert(pod.uid.clone(), slot);
        self.touch(slot);
        changes
    }

    pub(crate) fn end_nomination(&mut self, uid: &str) -> Changes {
        let Some(slot) = self.nominations.remove(uid) else { return Changes::NONE };
        self.slots[slot].nominees.retain(|nominee| nominee.uid != uid);
        self.touch(slot);
        Changes::ROOM | Changes::DEPARTURES
    }
}

fn images_of(node: &Node) -> impl Iterator<Item = (&Str, i64)> {
    node.status.images.iter().flat_map(|image| image.names.iter().map(|name| (name, image.size_bytes)))
}

/// A count that comes to zero is removed.
fn count_down<K: Ord>(counts: &mut BTreeMap<K, usize>, key: K) {
    match counts.get_mut(&key) {
        Some(count @ 2..) => *count -= 1,
        _ => _ = counts.remove(&key),
    }
}
