//! Deletes a finished Job once its `ttlSecondsAfterFinished` have passed.

use keelson_api::batch::v1::Job;
use keelson_api::{ObjectKey, Served, Time};
use keelson_client::WorkQueue;

use crate::executor::Executor;
use crate::ownership;
use crate::plan::{Plan, Step, propagating};

pub async fn run(executor: Executor) {
    let (jobs, queue) = (executor.caches.of::<Job>(), WorkQueue::default());
    ownership::follow(&jobs, &queue);
    let plan = move |key: &ObjectKey| jobs.get(key).map(|job| plan(&job, Time::now())).unwrap_or_default();
    executor.drive(&queue, plan).await;
}

pub fn plan(job: &Job, now: Time) -> Plan {
    let ending = super::ending(job).filter(|held| held.last_transition_time.is_set() && !job.metadata.is_deleting());
    let expiry = ending.zip(job.spec.ttl_seconds_after_finished);
    match expiry.map(|(held, seconds)| held.last_transition_time.plus_seconds(seconds.into())) {
        // The time to live may have been extended since.
        Some(expiry) if expiry <= now => {
            Plan::at_once([Step::delete_unchanged(Job::resource(), &job.metadata, propagating("Foreground"))])
        }
        later => Plan::default().again_at(later),
    }
}
