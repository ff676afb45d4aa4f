//! The pods that have no node yet, and when each is tried next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::{sync::Arc, time::Duration};

use keelson_api::Str;
use tokio::time::Instant;

use crate::config::Backoff;
use crate::plugin::{Candidate, Changes};

/// After refused pods are woken, the next waking waits this long for each, which bounds the CPU that they take.
const REST_PER_WOKEN_POD: Duration = Duration::from_millis(1);

/// Rank, then order of arrival.
type Turn = (Reverse<i64>, u64);

#[derive(Clone, PartialEq)]
enum State {
    Ready,
    /// Until one of these happens.
    Parked(Changes),
    BackingOff(Instant),
    /// Assumed to be on this node, until the pod is seen there or its binding fails.
    Binding(Str),
    /// Until its victims have been told to go.
    Preempting,
}

struct Entry {
    candidate: Arc<Candidate>,
    turn: Turn,
    state: State,
    failures: u32,
}

/// Pods are known by UID.
#[derive(Default)]
pub struct Queue {
    entries: HashMap<Str, Entry>,
    ready: BTreeMap<Turn, Str>,
    /// By what they wait for.
    parked: BTreeMap<Changes, BTreeSet<Str>>,
    backing_off: BTreeSet<(Instant, Str)>,
    arrivals: u64,
    /// What has happened since parked pods were last woken.
    changes: Changes,
    resting_until: Option<Instant>,
}

impl Queue {
    /// Adds a pod or takes in its change, which earns it another try.
    pub fn offer(&mut self, candidate: Candidate, rank: i64) {
        let (uid, candidate) = (candidate.pod.metadata.uid.clone(), Arc::new(candidate));
        if let Some(entry) = self.entries.get_mut(&uid) {
            entry.candidate = candidate;
            if matches!(entry.state, State::Parked(_)) {
                self.set_state(&uid, State::Ready);
            }
        } else {
            self.arrivals += 1;
            let turn = (Reverse(rank), self.arrivals);
            self.ready.insert(turn, uid.clone());
            self.entries.insert(uid, Entry { candidate, turn, state: State::Ready, failures: 0 });
        }
    }

    pub fn contains(&self, uid: &str) -> bool {
        self.entries.contains_key(uid)
    }

    /// Gives the pod and the node that it was assumed to be on, if any.
    pub fn remove(&mut self, uid: &Str) -> Option<(Arc<Candidate>, Str)> {
        self.unlist(uid);
        let entry = self.entries.remove(uid)?;
        if let State::Binding(node) = entry.state { Some((entry.candidate, node)) } else { None }
    }

    pub fn note(&mut self, changes: Changes) {
        let is_awaited = self.parked.iter().any(|(awaited, pods)| awaited.overlaps(changes) && !pods.is_empty());
        self.changes = self.changes | changes.when(is_awaited);
    }

    /// The pod whose turn it is. It stays first until it is parked or assumed.
    pub fn first(&mut self, now: Instant) -> Option<Arc<Candidate>> {
        while let Some((_, uid)) = self.backing_off.first().filter(|(until, _)| *until <= now).cloned() {
            self.set_state(&uid, State::Ready);
        }
        if self.changes != Changes::NONE && self.resting_until.is_none_or(|until| until <= now) {
            self.wake_parked(now);
        }
        Some(self.entries.get(self.ready.first_key_value()?.1)?.candidate.clone())
    }

    /// All are woken together, so that freed room goes to the highest rank.
    fn wake_parked(&mut self, now: Instant) {
        let changes = std::mem::take(&mut self.changes);
        let concerned = self.parked.iter().filter(|(awaited, _)| awaited.overlaps(changes));
        let woken: Vec<Str> = concerned.flat_map(|(_, pods)| pods).cloned().collect();
        woken.iter().for_each(|uid| self.set_state(uid, State::Ready));
        self.resting_until = Some(now + REST_PER_WOKEN_POD * u32::try_from(woken.len()).unwrap_or(u32::MAX));
    }

    /// When a pod may become ready though nothing more happens.
    pub fn next_deadline(&self) -> Option<Instant> {
        let waking = self.resting_until.filter(|_| self.changes != Changes::NONE);
        waking.into_iter().chain(self.backing_off.first().map(|(until, _)| *until)).min()
    }

    pub fn park(&mut self, uid: &Str, until: Changes) {
        self.set_state(uid, State::Parked(until));
    }

    pub fn assume(&mut self, uid: &Str, node: Str) {
        self.set_state(uid, State::Binding(node));
    }

    pub fn begin_preemption(&mut self, uid: &Str) {
        self.set_state(uid, State::Preempting);
    }

    pub fn end_preemption(&mut self, uid: &Str) {
        if self.entries.get(uid).is_some_and(|entry| entry.state == State::Preempting) {
            self.set_state(uid, State::Ready);
        }
    }

    /// After a binding or a preemption has failed. Gives what [`Self::remove`] does.
    pub fn back_off(&mut self, uid: &Str, backoff: Backoff, now: Instant) -> Option<(Arc<Candidate>, Str)> {
        let entry = self.entries.get_mut(uid)?;
        let assumed = match &entry.state {
            State::Binding(node) => Some((entry.candidate.clone(), node.clone())),
            State::Preempting => None,
            _ => return None,
        };
        let pause = backoff.first.saturating_mul(2_u32.saturating_pow(entry.failures)).min(backoff.longest);
        entry.failures = entry.failures.saturating_add(1);
        self.set_state(uid, State::BackingOff(now + pause));
        assumed
    }

    fn set_state(&mut self, uid: &Str, state: State) {
        self.unlist(uid);
        let Some(entry) = self.entries.get_mut(uid) else { return };
        match state {
            State::Ready => self.ready.extend([(entry.turn, uid.clone())]),
            State::Parked(awaited) => self.parked.entry(awaited).or_default().extend([uid.clone()]),
            State::BackingOff(until) => self.backing_off.extend([(until, uid.clone())]),
            State::Binding(_) | State::Preempting => {}
        }
        entry.state = state;
    }

    fn unlist(&mut self, uid: &Str) {
        let Some(entry) = self.entries.get(uid) else { return };
        match entry.state {
            State::Ready => _ = self.ready.remove(&entry.turn),
            State::Parked(awaited) => _ = self.parked.entry(awaited).or_default().remove(uid),
            State::BackingOff(until) => _ = self.backing_off.remove(&(until, uid.clone())),
            State::Binding(_) | State::Preempting => {}
        }
    }
}
