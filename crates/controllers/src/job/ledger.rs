//! A Job's count of ended pods: what its status has recorded, together with what its pods now show.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use keelson_api::batch::v1::{Job, JobStatus};
use keelson_api::core::v1::Pod;
use keelson_api::{Str, format_str};

use super::indexes::Indexes;
use super::pod::{self, Failures};
use crate::plan::count;

/// Keeps the status small.
const MOST_UNCOUNTED: usize = 500;

pub struct Ledger<'a> {
    job: &'a Job,
    /// The pods that have the finalizer: those that the status lists, and those that it does not.
    listed: Vec<&'a Pod>,
    pub unlisted: Vec<&'a Pod>,
    pub succeeded: i64,
    pub failed: i64,
    pub completed_indexes: Indexes,
    pub failed_indexes: Indexes,
    /// The last failed pod of each index that will be tried again. It keeps its finalizer until it has a successor,
    /// because only it knows how often the index has failed.
    pub retries: BTreeMap<i64, &'a Pod>,
}

impl<'a> Ledger<'a> {
    pub fn new(job: &'a Job, pods: &'a [Arc<Pod>]) -> Self {
        let (status, limit) = (&job.status, i64::from(job.spec.completions.unwrap_or(0)));
        let uncounted = status.uncounted_terminated_pods.as_deref().cloned().unwrap_or_default();
        let uids: HashSet<&Str> = uncounted.succeeded.iter().chain(&uncounted.failed).collect();
        let tracked = pods.iter().map(|pod| &**pod).filter(|pod| pod::is_tracked(pod));
        let (listed, unlisted): (Vec<_>, Vec<_>) = tracked.partition(|pod| uids.contains(&pod.metadata.uid));
        let successes =
            uncounted.succeeded.iter().map(drop).chain(unlisted.iter().filter(|pod| pod::has_succeeded(pod)).map(drop));
        let counts_as_failed = |pod: &&&Pod| pod::has_failed(job, pod) && pod::action(job, pod) != "Ignore";
        let failures = uncounted.failed.iter().map(drop).chain(unlisted.iter().filter(counts_as_failed).map(drop));
        let mut ledger = Self {
            job,
            succeeded: i64::from(status.succeeded) + i64::from(count(successes)),
            failed: i64::from(status.failed) + i64::from(count(failures)),
            completed_indexes: Indexes::parse(&status.completed_indexes, limit),
            failed_indexes: Indexes::parse(status.failed_indexes.as_deref().unwrap_or_default(), limit),
            retries: BTreeMap::new(),
            listed,
            unlisted,
        };
        if pod::is_indexed(job) {
            ledger.count_indexes(pods);
        }
        ledger
    }

    /// Whether the index has neither succeeded nor been given up.
    pub fn is_open(&self, index: i64) -> bool {
        !self.completed_indexes.contains(index) && !self.failed_indexes.contains(index)
    }

    fn count_indexes(&mut self, pods: &[Arc<Pod>]) {
        let job = self.job;
        let indexed: Vec<_> = self.unlisted.iter().filter_map(|pod| Some((pod::index(job, pod)?, *pod))).collect();
        for (index, _) in indexed.iter().filter(|(_, pod)| pod::has_succeeded(pod)) {
            if self.is_open(*index) {
                self.completed_indexes.insert(*index);
            }
        }
        self.succeeded = self.completed_indexes.count();

        let Some(limit) = job.spec.backoff_limit_per_index else { return };
        let mut failed: Vec<_> = indexed.into_iter().filter(|(_, pod)| pod::has_failed(job, pod)).collect();
        failed.sort_by_cached_key(|(_, pod)| (Failures::before(pod).total(), pod::end_time(pod)));
        for &(index, pod) in &failed {
            let is_spent = pod::action(job, pod) == "FailIndex" || Failures::including(job, pod).counted > limit.into();
            if is_spent && self.is_open(index) {
                self.failed_indexes.insert(index);
            }
        }
        let running: HashSet<i64> =
            pods.iter().filter(|pod| pod.is_active()).filter_map(|pod| pod::index(job, pod)).collect();
        self.retries =
            failed.into_iter().filter(|(index, _)| self.is_open(*index) && !running.contains(index)).collect();
    }

    /// Writes the counts into `status`, and gives the pods that may lose their finalizer once that is stored.
    /// `succeeds` is how the Job ends, if that is decided: the pods that still run then count as failed, or not at all.
    pub fn record(&self, status: &mut JobStatus, succeeds: Option<bool>) -> Vec<&'a Pod> {
        let job = self.job;
        let uncounted = status.uncounted_terminated_pods.get_or_insert_default();
        let still_tracked: HashSet<&Str> = self.listed.iter().map(|pod| &pod.metadata.uid).collect();
        for (uids, total) in
            [(&mut uncounted.succeeded, &mut status.succeeded), (&mut uncounted.failed, &mut status.failed)]
        {
            *total = total.saturating_add(count(uids.extract_if(.., |uid| !still_tracked.contains(uid))));
        }

        let (mut released, is_over) = (self.listed.clone(), succeeds.is_some() || job.metadata.is_deleting());
        let is_awaited = |pod: &Pod| {
            let last = pod::index(job, pod).and_then(|index| self.retries.get(&index));
            last.is_some_and(|last| last.metadata.uid == pod.metadata.uid)
        };
        for &pod in &self.unlisted {
            let (succeeded, failed) = (pod::has_succeeded(pod), pod::has_failed(job, pod));
            if uncounted.succeeded.len() + uncounted.failed.len() >= MOST_UNCOUNTED {
                break;
            } else if !is_over && (!(succeeded || failed) || is_awaited(pod)) {
                continue;
            } else if succeeded {
                uncounted.succeeded.extend((!pod::is_indexed(job)).then(|| pod.metadata.uid.clone()));
            } else if (failed || succeeds == Some(false)) && pod::action(job, pod) != "Ignore" {
                uncounted.failed.push(pod.metadata.uid.clone());
            }
            released.push(pod);
        }
        if pod::is_indexed(job) {
            status.succeeded = i32::try_from(self.succeeded).unwrap_or(i32::MAX);
            status.completed_indexes = format_str!("{}", self.completed_indexes);
            status.failed_indexes = job.spec.backoff_limit_per_index.map(|_| format_str!("{}", self.failed_indexes));
        }
        released
    }
}
