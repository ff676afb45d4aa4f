//! Judges what clients saw. It knows nothing of how that came about.

use std::collections::BTreeMap;
use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

pub const KEYS: usize = 3;

/// No value is written twice. `None` is an object that does not exist.
pub type Held = Option<u64>;

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Read {
        key: usize,
        found: Held,
    },
    List {
        found: [Held; KEYS],
        revision: u64,
    },
    /// Creates, replaces or deletes, if the key holds `from`.
    Swap {
        key: usize,
        from: Held,
        to: Held,
        outcome: Outcome,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// A deletion does not tell its revision.
    Done(Option<u64>),
    Refused,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Timed {
    pub began: i64,
    pub ended: i64,
    pub call: Call,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event {
    pub revision: u64,
    pub key: usize,
    pub kind: Kind,
    /// For a deletion, the last one.
    pub value: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Added,
    Modified,
    Deleted,
}

impl Event {
    fn result(self) -> Held {
        (self.kind != Kind::Deleted).then_some(self.value)
    }
}

#[derive(Clone)]
pub struct History {
    pub calls: Vec<Timed>,
    /// One watch of everything, made afterwards.
    pub log: Vec<Event>,
    /// Watches that ran throughout, and resumed whenever they broke.
    pub watches: Vec<Vec<Event>>,
}

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = Held;
    type Op = Call;
    type Metadata = ();

    fn init() -> Held {
        None
    }

    fn step(&held: &Held, call: &Call) -> (bool, Held) {
        match *call {
            Call::Read { found, .. } => (found == held, held),
            Call::Swap { from, outcome: Outcome::Refused, .. } => (from != held, held),
            Call::Swap { from, to, .. } => (from == held, to),
            Call::List { .. } => unreachable!("a list is split into reads"),
        }
    }
}

fn require(holds: bool, fault: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault()) }
}

impl History {
    pub fn check(&self) -> Result<(), String> {
        let writes = self.check_log()?;
        self.check_watches()?;
        self.check_lists()?;
        self.check_revisions_follow_time()?;
        (0..KEYS).try_for_each(|key| self.check_linearizable(key, &writes))
    }

    /// Gives the revision of each change, by its key and the values before and after.
    fn check_log(&self) -> Result<BTreeMap<(usize, Held, Held), u64>, String> {
        let (mut state, mut writes) = ([None; KEYS], BTreeMap::new());
        require(self.log.is_sorted_by(|a, b| a.revision < b.revision), || "the log is out of order".into())?;
        for event in &self.log {
            let from = std::mem::replace(&mut state[event.key], event.result());
            require(from.is_none() == (event.kind == Kind::Added), || format!("the log has a gap before {event:?}"))?;
            writes.insert((event.key, from, event.result()), event.revision);
        }
        for Timed { call, .. } in &self.calls {
            if let Call::Swap { key, from, to, outcome: Outcome::Done(told) } = *call {
                let logged = writes.get(&(key, from, to)).copied();
                require(logged.is_some() && told.is_none_or(|told| Some(told) == logged), || {
                    format!("{call:?} was lost")
                })?;
            }
        }
        Ok(writes)
    }

    fn check_watches(&self) -> Result<(), String> {
        for watch in &self.watches {
            for pair in watch.windows(2) {
                require(pair[0] != pair[1], || format!("a watch repeats {:?}", pair[0]))?;
                require(pair[0].revision < pair[1].revision, || format!("a watch is out of order at {:?}", pair[1]))?;
            }
            let first = (0..watch.len().max(self.log.len())).find(|&at| watch.get(at) != self.log.get(at));
            require(first.is_none(), || format!("a watch misses {:?}", first.map(|at| self.log.get(at))))?;
        }
        Ok(())
    }

    fn check_lists(&self) -> Result<(), String> {
        self.calls.iter().try_for_each(|Timed { call, .. }| {
            let Call::List { found, revision } = call else { return Ok(()) };
            let before = &self.log[..self.log.partition_point(|event| event.revision <= *revision)];
            let state: [Held; KEYS] = std::array::from_fn(|key| before.iter().rfind(|own| own.key == key)?.result());
            require(*found == state, || format!("{call:?} is not the state at its revision, {state:?}"))
        })
    }

    /// This is what ties the keys together.
    fn check_revisions_follow_time(&self) -> Result<(), String> {
        let mut moments = Vec::new();
        for Timed { began, ended, call } in &self.calls {
            match *call {
                Call::List { revision, .. } => {
                    moments.extend([(began, false, revision + 1, call), (ended, true, revision, call)])
                }
                Call::Swap { outcome: Outcome::Done(Some(revision)), .. } => {
                    moments.extend([(began, false, revision, call), (ended, true, revision, call)]);
                }
                _ => {}
            }
        }
        moments.sort_by_key(|&(time, is_end, ..)| (time, is_end));
        let mut known = 0;
        moments.into_iter().try_for_each(|(_, is_end, revision, call)| {
            known = if is_end { known.max(revision) } else { known };
            require(is_end || revision > known, || format!("{call:?} began after revision {known} was known"))
        })
    }

    /// A write without an answer happened, at any later time, if the log has it and nobody else made it.
    fn check_linearizable(&self, key: usize, writes: &BTreeMap<(usize, Held, Held), u64>) -> Result<(), String> {
        let (mut unclaimed, mut operations) = (writes.clone(), Vec::new());
        let mut calls = Vec::from_iter(&self.calls);
        calls.sort_by_key(|own| (matches!(own.call, Call::Swap { outcome: Outcome::Unknown, .. }), own.began));
        for Timed { began, ended, call } in calls {
            let (op, return_time) = match *call {
                Call::List { found, .. } => (Call::Read { key, found: found[key] }, *ended),
                Call::Read { key: own, .. } | Call::Swap { key: own, .. } if own != key => continue,
                Call::Read { .. } | Call::Swap { outcome: Outcome::Refused, .. } => (call.clone(), *ended),
                Call::Swap { from, to, outcome, .. } => match (unclaimed.remove(&(key, from, to)), outcome) {
                    (None, Outcome::Unknown) => continue,
                    (_, Outcome::Unknown) => (call.clone(), i64::MAX),
                    _ => (call.clone(), *ended),
                },
            };
            operations.push(Operation::<Register> {
                client_id: None,
                call_time: *began,
                return_time,
                op,
                metadata: None,
            });
        }
        let invented = unclaimed.keys().find(|write| write.0 == key);
        require(invented.is_none(), || format!("nobody wrote {invented:?}"))?;
        let verdict = check_operations_timeout(&operations, Duration::from_secs(600));
        require(verdict == CheckResult::Ok, || format!("key {key} is not linearizable: {verdict:?}"))
    }
}
