//! Runs each Job's pods to their end, and counts each of them exactly once.
//!
//! A finalizer keeps every pod until it is counted. That takes three writes, and a crash may come between any two: the
//! pod's UID goes into the Job's status, the finalizer is removed, and the UID is exchanged for a count.

pub mod expiry;
mod indexes;
mod ledger;
mod outcome;
mod plan;
mod pod;
mod staffing;
#[cfg(test)]
mod tests;

use keelson_api::batch::v1::{Job, JobCondition};
use keelson_api::core::v1::Pod;
use keelson_api::{Kind, ObjectKey, Selector, Time};
use keelson_client::{Cache, WorkQueue};

use self::staffing::Setbacks;
use crate::executor::Executor;
use crate::memory::Memory;
use crate::ownership::{self, Dependents, Workload};
use crate::plan::Plan;
use crate::pods;

const FINALIZER: &str = "batch.kubernetes.io/job-tracking";
const OWN_NAME: &str = "kubernetes.io/job-controller";

impl Workload for Job {
    const FINALIZER: Option<&'static str> = Some(FINALIZER);

    fn selector(&self) -> Option<Selector> {
        ownership::parse_selector(self.spec.selector.as_deref())
    }
}

fn condition<'a>(job: &'a Job, type_: &str) -> Option<&'a JobCondition> {
    job.status.conditions.iter().find(|held| held.type_ == type_ && held.status == "True")
}

/// The condition `Complete` or `Failed`.
pub fn ending(job: &Job) -> Option<&JobCondition> {
    condition(job, "Complete").or_else(|| condition(job, "Failed"))
}

fn is_ours(job: &Job) -> bool {
    job.spec.managed_by.as_ref().is_none_or(|manager| manager == OWN_NAME)
}

pub async fn run(executor: Executor) {
    let (jobs, pods) = (executor.caches.of::<Job>(), executor.caches.of::<Pod>());
    tokio::join!(jobs.synced(), pods.synced());
    tokio::join!(run_jobs(&executor, jobs.clone(), pods.clone()), free_abandoned_pods(&executor, jobs, pods));
}

async fn run_jobs(executor: &Executor, jobs: Cache<Job>, pods: Cache<Pod>) {
    let queue = WorkQueue::default();
    ownership::follow(&jobs, &queue);
    ownership::follow_dependents(&pods, &jobs, &queue, |old, new| {
        pods::counts_differently(old, new)
            || old.metadata.finalizers != new.metadata.finalizers
            || pod::restarts(old) != pod::restarts(new)
    });
    let (pods, setbacks) = (Dependents::new(&pods), Memory::<Setbacks>::default());
    let plan = move |key: &ObjectKey| {
        let Some(job) = jobs.get(key).filter(|job| is_ours(job) && ending(job).is_none()) else {
            setbacks.forget(key);
            return Plan::default();
        };
        let claims = pods.claims(&*job);
        if !claims.is_empty() {
            return claims;
        }
        setbacks.with(&job.metadata, |setbacks| plan::plan(&job, &pods.of(&job.metadata), setbacks, Time::now()))
    };
    executor.drive(&queue, plan).await;
}

/// Takes the finalizer from the pods that no Job will count.
async fn free_abandoned_pods(executor: &Executor, jobs: Cache<Job>, pods: Cache<Pod>) {
    let queue = WorkQueue::default();
    let keys = queue.clone();
    pods.on_change(move |old, new| {
        let owners_changed =
            |new: &Pod| old.is_none_or(|old| old.metadata.owner_references != new.metadata.owner_references);
        keys.add_all(new.filter(|new| pod::is_tracked(new) && owners_changed(new)).map(|pod| pod.metadata.key()));
    });
    let (keys, by_job) = (queue.clone(), Dependents::new(&pods));
    jobs.on_change(move |old, new| {
        if let Some(job) = old.filter(|_| new.is_none_or(|new| ending(new).is_some())) {
            keys.add_all(
                by_job.of(&job.metadata).iter().filter(|pod| pod::is_tracked(pod)).map(|pod| pod.metadata.key()),
            );
        }
    });
    let is_abandoned = move |pod: &Pod| match pod.metadata.controller() {
        Some(owner) if owner.kind != Job::KIND || owner.api_version != Job::API_VERSION => false,
        Some(owner) => {
            let job = jobs.get(&ObjectKey::new(&pod.metadata.namespace, &owner.name));
            job.is_none_or(|job| job.metadata.uid != owner.uid || (is_ours(&job) && ending(&job).is_some()))
        }
        None => true,
    };
    let plan = move |key: &ObjectKey| {
        Plan::at_once(
            pods.get(key).filter(|pod| pod::is_tracked(pod) && is_abandoned(pod)).map(|pod| pod::untrack(&pod)),
        )
    };
    executor.drive(&queue, plan).await;
}
