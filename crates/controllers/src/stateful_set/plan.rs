//! The next move of one StatefulSet. An ordinal's pod has a fixed name, so the server itself refuses a second one.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use keelson_api::apps::v1::{ControllerRevision, StatefulSet, StatefulSetStatus};
use keelson_api::core::v1::{PersistentVolumeClaim, Pod};
use keelson_api::{Served, Time};

use super::claims::Claims;
use super::identity;
use crate::history::{self, REVISION_LABEL, Revisions};
use crate::plan::{Plan, Step, count};
use crate::pods::{self, BURST};

pub struct Seen<'a> {
    pub pods: &'a [Arc<Pod>],
    pub revisions: &'a Revisions,
    pub claim: &'a dyn Fn(&str) -> Option<Arc<PersistentVolumeClaim>>,
    pub now: Time,
}

struct Planner<'a> {
    set: &'a StatefulSet,
    pods: BTreeMap<i64, &'a Pod>,
    wanted: Range<i64>,
    /// The revision that the set is rolling from, and the one that it is rolling to.
    current: &'a ControllerRevision,
    update: &'a ControllerRevision,
    claims: Claims<'a>,
    now: Time,
}

#[derive(Default)]
struct Moves<'a> {
    creations: Vec<i64>,
    deletions: Vec<&'a Pod>,
}

fn revision_of(pod: &Pod) -> &str {
    pod.metadata.labels.text(REVISION_LABEL)
}

pub fn plan(set: &StatefulSet, seen: &Seen) -> Plan {
    let Revisions { newest: update, older } = seen.revisions;
    let planner = Planner {
        set,
        pods: seen.pods.iter().filter_map(|pod| Some((identity::ordinal(set, pod)?, &**pod))).collect(),
        wanted: identity::wanted(set),
        current: older.iter().find(|held| held.metadata.name == set.status.current_revision).unwrap_or(update),
        update,
        claims: Claims { set, find: seen.claim },
        now: seen.now,
    };
    let status = planner.status();
    let is_in_use = |held: &ControllerRevision| {
        held.metadata.name == status.current_revision
            || seen.pods.iter().any(|pod| held.metadata.name == revision_of(pod))
    };
    let unused = seen.revisions.prune(set.spec.revision_history_limit, is_in_use);
    let report = (status != set.status).then(|| Step::update_status(StatefulSet { status, ..set.clone() }));
    let plan = Plan::at_once(report).again_at(pods::next_available(seen.pods, set.spec.min_ready_seconds, seen.now));
    if set.metadata.is_deleting() { plan } else { plan.followed_by(planner.act()).then(unused) }
}

impl<'a> Planner<'a> {
    fn is_available(&self, pod: &Pod) -> bool {
        pods::is_up(pod) && pods::is_available(pod, self.set.spec.min_ready_seconds, self.now)
    }

    fn is_healthy(&self, pod: &Pod) -> bool {
        self.is_available(pod) && !pod.metadata.is_deleting()
    }

    fn rolls(&self) -> bool {
        self.set.spec.update_strategy.type_ != "OnDelete"
    }

    /// The lowest ordinal that gets the new revision.
    fn partition(&self) -> i64 {
        let rolling = self.set.spec.update_strategy.rolling_update.as_deref();
        self.wanted.start + i64::from(rolling.and_then(|rolling| rolling.partition).unwrap_or(0))
    }

    fn status(&self) -> StatefulSetStatus {
        let pods = self.pods.values();
        let at = |revision: &ControllerRevision| {
            count(pods.clone().filter(|pod| !pod.metadata.is_deleting() && revision.metadata.name == revision_of(pod)))
        };
        let (replicas, ready) =
            (self.set.spec.replicas.unwrap_or(1), count(pods.clone().filter(|pod| pods::is_up(pod))));
        let is_rolled_out = self.rolls() && at(self.update) >= replicas && ready >= replicas;
        let current = if is_rolled_out { self.update } else { self.current };
        StatefulSetStatus {
            observed_generation: self.set.metadata.generation,
            replicas: count(pods.clone()),
            ready_replicas: ready,
            available_replicas: count(pods.clone().filter(|pod| self.is_available(pod))),
            current_replicas: at(current),
            updated_replicas: at(self.update),
            current_revision: current.metadata.name.clone(),
            update_revision: self.update.metadata.name.clone(),
            collision_count: self.set.status.collision_count.or(Some(0)),
            conditions: self.set.status.conditions.clone(),
        }
    }

    /// Claims come first, so that no pod starts without them, and none goes before they know their fate.
    fn act(&self) -> Plan {
        let set = self.set;
        let mut moves = if set.spec.pod_management_policy == "Parallel" { self.in_parallel() } else { self.in_order() };
        moves.creations.retain(|ordinal| !self.claims.are_doomed(*ordinal));
        let staying = self.pods.range(self.wanted.clone()).filter(|(_, pod)| pod.is_active());
        let pending = staying.clone().filter(|(_, pod)| pod.status.phase == "Pending").map(|(ordinal, _)| ordinal);
        let claims = pending.chain(&moves.creations).flat_map(|ordinal| self.claims.create_missing(*ordinal));
        let retentions = self.pods.iter().flat_map(|(ordinal, pod)| self.claims.retain(*ordinal, pod));
        let relabelings = staying.filter_map(|(ordinal, pod)| {
            let labels = identity::labels(set, *ordinal);
            (!pod.metadata.labels.includes(&labels)).then(|| {
                let mut pod = Pod::clone(pod);
                pod.metadata.labels.extend(labels);
                Step::update(pod)
            })
        });
        let failed = moves.deletions.iter().filter(|pod| pod.status.phase == "Failed").map(|pod| {
            let message = format!("The pod {} has failed, and will be made anew", pod.metadata.name);
            Step::warn(StatefulSet::resource(), &set.metadata, "RecreatingFailedPod", message)
        });
        Plan::at_once(retentions.chain(relabelings))
            .then(failed.chain(moves.deletions.iter().map(|pod| pods::delete(set, pod))))
            .then_slowly(claims)
            .then_slowly(moves.creations.iter().map(|ordinal| pods::create(set, self.new_pod(*ordinal))))
    }

    fn new_pod(&self, ordinal: i64) -> Pod {
        let held_back = (self.rolls() && ordinal < self.partition()).then(|| history::template_of(self.current));
        match held_back.flatten() {
            Some(template) => identity::new_pod(self.set, ordinal, &self.current.metadata.name, &template),
            None => identity::new_pod(self.set, ordinal, &self.update.metadata.name, &self.set.spec.template),
        }
    }

    /// The pods whose ordinals are not wanted, highest first.
    fn condemned(&self) -> impl DoubleEndedIterator<Item = &'a Pod> {
        self.pods.iter().rev().filter(|(ordinal, _)| !self.wanted.contains(ordinal)).map(|(_, pod)| *pod)
    }

    /// One pod at a time: up from the lowest ordinal, and down from the highest.
    fn in_order(&self) -> Moves<'a> {
        let delete = |pod: Option<&'a Pod>| Moves {
            deletions: pod.into_iter().filter(|pod| !pod.metadata.is_deleting()).collect(),
            ..Moves::default()
        };
        for ordinal in self.wanted.clone() {
            match self.pods.get(&ordinal) {
                None => return Moves { creations: vec![ordinal], ..Moves::default() },
                Some(pod) if !self.is_healthy(pod) => return delete(Some(*pod).filter(|pod| pod.is_finished())),
                Some(_) => {}
            }
        }
        let Some(highest) = self.condemned().next() else { return delete(self.next_to_update()) };
        // Of several that are unhealthy none goes, since they may be what is left of a quorum.
        let is_one_of_several = !self.is_healthy(highest) && self.condemned().skip(1).any(|pod| !self.is_healthy(pod));
        delete((!is_one_of_several).then_some(highest))
    }

    fn in_parallel(&self) -> Moves<'a> {
        let ended = self.pods.range(self.wanted.clone()).map(|(_, pod)| *pod).filter(|pod| pod.is_finished());
        let outdated = self.next_to_update().filter(|pod| !pod.is_finished());
        let doomed = ended.chain(self.condemned()).chain(outdated).filter(|pod| !pod.metadata.is_deleting());
        Moves {
            creations: self.wanted.clone().filter(|ordinal| !self.pods.contains_key(ordinal)).take(BURST).collect(),
            deletions: doomed.take(BURST).collect(),
        }
    }

    /// The highest pod that is out of date, once all above it are healthy.
    fn next_to_update(&self) -> Option<&'a Pod> {
        let is_outdated = |pod: &Pod| self.update.metadata.name != revision_of(pod);
        let from_the_top = (self.partition()..self.wanted.end).rev().map(|ordinal| self.pods.get(&ordinal).copied());
        let first_unsettled =
            { from_the_top }.find(|pod| pod.is_none_or(|pod| is_outdated(pod) || !self.is_healthy(pod)));
        first_unsettled.flatten().filter(|pod| self.rolls() && is_outdated(pod))
    }
}
