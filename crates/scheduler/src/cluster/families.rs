//! Placed pods, grouped by all that selectors can see of them. A question about other pods thus costs as much as the
//! families that it concerns, whatever the number of pods in the cluster.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use keelson_api::core::v1::{Pod, PodAffinityTerm, WeightedPodAffinityTerm};
use keelson_api::{Map, Str};

use super::{Cluster, NodeInfo, Peers, count_down, digest};

/// Stands for every namespace in an index.
const ANYWHERE: &str = "*";
/// Stands for every label in an index.
const ANY_LABEL: (&str, &str) = ("", "");

#[derive(PartialEq)]
pub struct Family {
    pub namespace: Str,
    pub labels: Map<Str>,
    pub is_deleting: bool,
    /// Of pod affinity and anti-affinity.
    pub terms: Vec<Term>,
}

#[derive(PartialEq)]
pub struct Term {
    pub pull: Pull,
    pub peers: Peers,
    pub topology_key: Str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pull {
    Required,
    Forbidden,
    /// A negative weight pushes away.
    Preferred(i64),
}

impl Family {
    pub fn of(pod: &Pod) -> Self {
        let (meta, mut terms) = (&pod.metadata, Vec::new());
        let mut add = |pull, sign: i64, required: &[PodAffinityTerm], preferred: &[WeightedPodAffinityTerm]| {
            let wishes =
                preferred.iter().map(|wish| (Pull::Preferred(sign * i64::from(wish.weight)), &wish.pod_affinity_term));
            terms.extend(required.iter().map(|term| (pull, term)).chain(wishes).map(|(pull, term)| Term {
                pull,
                peers: Peers::of_term(&meta.namespace, term),
                topology_key: term.topology_key.clone(),
            }));
        };
        if let Some(near) = pod.spec.affinity.as_ref().and_then(|all| all.pod_affinity.as_ref()) {
            let required = &near.required_during_scheduling_ignored_during_execution;
            add(Pull::Required, 1, required, &near.preferred_during_scheduling_ignored_during_execution);
        }
        if let Some(far) = pod.spec.affinity.as_ref().and_then(|all| all.pod_anti_affinity.as_ref()) {
            let required = &far.required_during_scheduling_ignored_during_execution;
            add(Pull::Forbidden, -1, required, &far.preferred_during_scheduling_ignored_during_execution);
        }
        Self { namespace: meta.namespace.clone(), labels: meta.labels.clone(), is_deleting: meta.is_deleting(), terms }
    }

    pub fn terms_that(&self, pull: Pull) -> impl Iterator<Item = &Term> + Clone {
        self.terms.iter().filter(move |term| term.pull == pull)
    }

    fn identity(&self) -> u64 {
        digest((&self.namespace, &self.labels))
    }

    /// The keys under which a selector that matches this family looks, or is listed.
    fn label_keys<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = u64> {
        let labels = self.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        labels.chain([ANY_LABEL]).map(move |label| digest((namespace, label)))
    }

    fn own_keys(&self) -> impl Iterator<Item = u64> {
        self.label_keys(&self.namespace).chain(self.label_keys(ANYWHERE))
    }

    fn term_keys(&self) -> impl Iterator<Item = u64> {
        self.terms.iter().flat_map(|term| keys(&term.peers, term.peers.anchors.first()))
    }
}

/// Every pod among the peers has one of these keys.
fn keys(peers: &Peers, anchor: Option<&(Str, Vec<Str>)>) -> Vec<u64> {
    let labels: Vec<(&str, &str)> = match anchor {
        Some((key, values)) => values.iter().map(|value| (key.as_str(), value.as_str())).collect(),
        None => vec![ANY_LABEL],
    };
    // Many namespaces times many values would be too many keys.
    let namespace = match &peers.namespaces[..] {
        [only] if peers.namespace_selector.is_none() => only.as_str(),
        _ => ANYWHERE,
    };
    labels.into_iter().map(|label| digest((namespace, label))).collect()
}

/// Families by digests. Those may collide, so whatever is found is checked.
#[derive(Default)]
struct Index(BTreeSet<(u64, u64)>);

impl Index {
    fn get(&self, key: u64) -> impl Iterator<Item = u64> {
        self.0.range((key, 0)..=(key, u64::MAX)).map(|&(_, id)| id)
    }

    fn set(&mut self, keys: impl IntoIterator<Item = u64>, id: u64, is_listed: bool) {
        for key in keys {
            _ = if is_listed { self.0.insert((key, id)) } else { self.0.remove(&(key, id)) };
        }
    }
}

struct Members {
    family: Arc<Family>,
    /// By the node's slot.
    counts: BTreeMap<usize, usize>,
}

#[derive(Default)]
pub(super) struct Families {
    members: HashMap<u64, Members>,
    last_id: u64,
    by_identity: Index,
    by_label: Index,
    by_term: Index,
}

impl Families {
    fn find(&self, family: &Arc<Family>) -> Option<u64> {
        self.by_identity.get(family.identity()).find(|id| self.members[id].family == *family)
    }

    fn index(&mut self, family: &Family, id: u64, is_listed: bool) {
        self.by_identity.set([family.identity()], id, is_listed);
        self.by_label.set(family.own_keys(), id, is_listed);
        self.by_term.set(family.term_keys(), id, is_listed);
    }

    /// Gives the copy of the family that its members share.
    pub(super) fn join(&mut self, family: &Arc<Family>, slot: usize) -> Arc<Family> {
        let id = self.find(family).unwrap_or_else(|| {
            self.last_id += 1;
            self.index(family, self.last_id, true);
            self.last_id
        });
        let founded = || Members { family: family.clone(), counts: BTreeMap::new() };
        let members = self.members.entry(id).or_insert_with(founded);
        *members.counts.entry(slot).or_default() += 1;
        members.family.clone()
    }

    pub(super) fn leave(&mut self, family: &Arc<Family>, slot: usize) {
        let Some((id, members)) = self.find(family).and_then(|id| Some((id, self.members.get_mut(&id)?))) else {
            return;
        };
        count_down(&mut members.counts, slot);
        if members.counts.is_empty() {
            self.members.remove(&id);
            self.index(family, id, false);
        }
    }

    /// Those under the anchor that has fewest. The anchors are read in step, so a common label costs no more than that.
    fn candidates(&self, peers: &Peers) -> Vec<u64> {
        let mut anchors: Vec<_> = peers.anchors.iter().map(Some).collect();
        anchors.extend(anchors.is_empty().then_some(None));
        let search = |anchor| (keys(peers, anchor).into_iter().flat_map(|key| self.by_label.get(key)), Vec::new());
        let mut searches: Vec<_> = anchors.into_iter().map(search).collect();
        loop {
            for (rest, found) in &mut searches {
                let Some(id) = rest.next() else { return std::mem::take(found) };
                found.push(id);
            }
        }
    }
}

/// A family, and how many of it are on which node.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub family: &'a Family,
    counts: &'a BTreeMap<usize, usize>,
    slots: &'a [NodeInfo],
}

impl<'a> Placed<'a> {
    pub fn count_on(self, node: &NodeInfo) -> i64 {
        self.counts.get(&node.slot).map_or(0, |&count| count as i64)
    }

    /// On how many nodes.
    pub fn breadth(self) -> usize {
        self.counts.len()
    }

    pub fn nodes(self) -> impl Iterator<Item = (&'a NodeInfo, i64)> {
        self.counts.iter().map(|(&slot, &count)| (&self.slots[slot], count as i64))
    }
}

impl Cluster {
    fn placed(&self, mut ids: Vec<u64>) -> impl Iterator<Item = Placed<'_>> {
        ids.sort_unstable();
        ids.dedup();
        let members = ids.into_iter().map(|id| &self.families.members[&id]);
        members.map(|Members { family, counts }| Placed { family, counts, slots: &self.slots })
    }

    pub fn find<'a>(&'a self, peers: &'a Peers) -> impl Iterator<Item = Placed<'a>> {
        self.placed(self.families.candidates(peers)).filter(|placed| peers.include(placed.family, self))
    }

    /// The terms of placed pods that are about this family.
    pub fn terms_about<'a>(&'a self, family: &'a Family) -> impl Iterator<Item = (&'a Term, Placed<'a>)> {
        let index = &self.families.by_term;
        let ids =
            if index.0.is_empty() { Vec::new() } else { family.own_keys().flat_map(|key| index.get(key)).collect() };
        let terms = self.placed(ids).flat_map(|placed| placed.family.terms.iter().map(move |term| (term, placed)));
        terms.filter(|(term, _)| term.peers.include(family, self))
    }
}
