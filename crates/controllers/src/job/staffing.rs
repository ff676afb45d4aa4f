//! Which pods a running Job gains or loses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use keelson_api::batch::v1::Job;
use keelson_api::core::v1::Pod;
use keelson_api::{Str, Time};

use super::ledger::Ledger;
use super::pod::{self, Failures};
use crate::plan::{Plan, count};
use crate::pods::{self, BURST};

const FIRST_PAUSE_SECONDS: i64 = 10;
const LONGEST_PAUSE_SECONDS: i64 = 600;
/// By so many failures, the pause is at its longest.
const REMEMBERED_FAILURES: usize = 7;

/// The failures since the last success. Their pods may be gone before the pause after them is over.
#[derive(Default, PartialEq)]
pub struct Setbacks {
    last_success: Time,
    /// By UID.
    failures: BTreeMap<Str, Time>,
}

impl Setbacks {
    pub fn note(&mut self, job: &Job, pods: &[Arc<Pod>]) {
        for pod in pods {
            // One that is being deleted and is not tracked was removed on purpose, or has been noted.
            if pod::has_failed(job, pod) && (pod::is_tracked(pod) || !pod.metadata.is_deleting()) {
                self.failures.entry(pod.metadata.uid.clone()).or_insert_with(|| pod::end_time(pod));
            } else if pod::has_succeeded(pod) {
                self.last_success = self.last_success.max(pod::end_time(pod));
            }
        }
        self.failures.retain(|_, time| *time > self.last_success);
        let mut all: Vec<_> = std::mem::take(&mut self.failures).into_iter().collect();
        all.sort_by_key(|(_, time)| *time);
        self.failures = all.into_iter().rev().take(REMEMBERED_FAILURES).collect();
    }

    fn pause_end(&self) -> Option<Time> {
        Some(pause_end(*self.failures.values().max()?, count(self.failures.values()).into()))
    }
}

fn pause_end(last_failure: Time, failures: i64) -> Time {
    last_failure.plus_seconds((FIRST_PAUSE_SECONDS << (failures - 1).clamp(0, 16)).min(LONGEST_PAUSE_SECONDS))
}

/// Pods that the Job does not need are let go first, so that they do not count as failed.
pub fn dismiss(job: &Job, pods: &[&Pod]) -> Plan {
    let pods = pods.iter().take(BURST);
    Plan::at_once(pods.clone().filter(|pod| pod::is_tracked(pod)).map(|pod| pod::untrack(pod)))
        .then(pods.map(|pod| pods::delete(job, pod)))
}

pub fn plan(job: &Job, ledger: &Ledger, pods: &[Arc<Pod>], setbacks: &Setbacks, now: Time) -> Plan {
    let (active, mut unneeded) = sort_out(job, ledger, pods);
    let wanted = wanted(job, ledger, active.len());
    if active.len() > wanted {
        unneeded.extend(pods::most_expendable(&active, &[], active.len() - wanted));
    }
    if !unneeded.is_empty() {
        return dismiss(job, &unneeded);
    }

    let lingering = pods.iter().filter(|pod| pod::waits_for_the_end(job) && pod::is_terminating(pod));
    let occupied: Vec<&Arc<Pod>> = active.iter().chain(lingering).collect();
    let missing = wanted.saturating_sub(occupied.len()).min(BURST);
    let paused = setbacks.pause_end().filter(|end| *end > now && job.spec.backoff_limit_per_index.is_none());
    if missing == 0 || paused.is_some() {
        Plan::default().again_at(paused)
    } else if pod::is_indexed(job) {
        start_indexes(job, ledger, &occupied, missing, now)
    } else {
        Plan::default().then_slowly(std::iter::repeat_n(pod::new(job), missing).map(|pod| pods::create(job, pod)))
    }
}

/// Parts the active pods into those that may stay, and those whose index is invalid, has ended or has a better pod.
fn sort_out<'a>(job: &Job, ledger: &Ledger, pods: &'a [Arc<Pod>]) -> (Vec<Arc<Pod>>, Vec<&'a Pod>) {
    let mut active: Vec<&Arc<Pod>> = pods.iter().filter(|pod| pod.is_active()).collect();
    active.sort_by_key(|pod| (!pod::is_tracked(pod), !pod.is_ready(), pod.metadata.creation_timestamp));
    let mut taken = BTreeSet::new();
    let (kept, unneeded): (Vec<_>, Vec<_>) = active.into_iter().partition(|pod| {
        !pod::is_indexed(job) || pod::index(job, pod).is_some_and(|index| ledger.is_open(index) && taken.insert(index))
    });
    (kept.into_iter().cloned().collect(), unneeded.into_iter().map(|pod| &**pod).collect())
}

fn wanted(job: &Job, ledger: &Ledger, active: usize) -> usize {
    let parallelism = usize::try_from(job.spec.parallelism.unwrap_or(1)).unwrap_or(0);
    match job.spec.completions {
        Some(completions) => usize::try_from(i64::from(completions) - ledger.succeeded).unwrap_or(0).min(parallelism),
        // In a work queue, one success means that the queue is empty.
        None if ledger.succeeded > 0 => active,
        None => parallelism,
    }
}

fn start_indexes(job: &Job, ledger: &Ledger, occupied: &[&Arc<Pod>], missing: usize, now: Time) -> Plan {
    let taken: BTreeSet<i64> = occupied.iter().filter_map(|pod| pod::index(job, pod)).collect();
    let unfinished =
        ledger.completed_indexes.missing().take_while(|index| Some(*index) < job.spec.completions.map(i64::from));
    let (mut plan, mut steps) = (Plan::default(), Vec::new());
    for index in unfinished.filter(|index| ledger.is_open(*index) && !taken.contains(index)).take(missing) {
        let last = ledger.retries.get(&index);
        let failures = last.map(|last| Failures::including(job, last)).unwrap_or_default();
        match last.map(|last| pause_end(pod::end_time(last), failures.total())).filter(|end| *end > now) {
            Some(end) => plan = plan.again_at(Some(end)),
            None => steps.push(pods::create(job, pod::new_indexed(job, index, failures))),
        }
    }
    plan.then_slowly(steps)
}
