//! Rolls each Deployment from one ReplicaSet to the next.

mod plan;
mod revisions;
mod sizing;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use keelson_api::apps::v1::{Deployment, ReplicaSet};
use keelson_api::core::v1::Pod;
use keelson_api::{ApiResult, ObjectKey, Selector, Time};
use keelson_client::{Cache, WorkQueue};

use self::plan::Seen;
use crate::executor::{Executor, WORKERS};
use crate::ownership::{self, Dependents, Workload};
use crate::plan::Action;

impl Workload for Deployment {
    fn selector(&self) -> Option<Selector> {
        ownership::parse_selector(self.spec.selector.as_deref())
    }
}

struct Controller {
    executor: Executor,
    queue: WorkQueue<ObjectKey>,
    deployments: Cache<Deployment>,
    sets: Cache<ReplicaSet>,
    sets_by_owner: Dependents<ReplicaSet>,
    pods: Dependents<Pod>,
}

pub async fn run(executor: Executor) {
    let (deployments, sets, pods) = (executor.caches.of(), executor.caches.of(), executor.caches.of::<Pod>());
    tokio::join!(deployments.synced(), sets.synced(), pods.synced());
    let (queue, sets_by_owner) = (WorkQueue::default(), Dependents::new(&sets));
    let this = Arc::new(Controller { executor, queue, deployments, sets, sets_by_owner, pods: Dependents::new(&pods) });

    ownership::follow(&this.deployments, &this.queue);
    ownership::follow_dependents(&this.sets, &this.deployments, &this.queue, |_, _| true);
    let watcher = this.clone();
    pods.on_change(move |old, new| {
        let left = |old: &&Arc<Pod>| {
            new.is_none_or(|new| new.is_finished() || new.metadata.controller() != old.metadata.controller())
        };
        if let Some(key) = old.filter(left).and_then(|pod| watcher.recreating_owner(pod)) {
            watcher.queue.add(key);
        }
    });
    this.queue.run(this.executor.name, WORKERS, |key| this.clone().reconcile(key)).await;
}

impl Controller {
    /// The Deployment that may be waiting for this pod to end.
    fn recreating_owner(&self, pod: &Pod) -> Option<ObjectKey> {
        let set = self.sets.get(&ownership::controller_key::<ReplicaSet>(&pod.metadata)?)?;
        let key = ownership::controller_key::<Deployment>(&set.metadata)?;
        sizing::recreates(&*self.deployments.get(&key)?).then_some(key)
    }

    async fn reconcile(self: Arc<Self>, key: ObjectKey) -> ApiResult<()> {
        let Some(deployment) = self.deployments.get(&key) else { return Ok(()) };
        let sets = self.sets_by_owner.of(&deployment.metadata);
        let claims = ownership::claim(&*deployment, &sets, &self.sets_by_owner.strays(&key.namespace));
        if !claims.is_empty() {
            return self.executor.execute(claims).await;
        }

        let seen = Seen {
            sets: &sets,
            has_live_pods: &|set| self.pods.of(&set.metadata).iter().any(|pod| !pod.is_finished()),
            is_taken: &|name| self.sets.get(&ObjectKey::new(&key.namespace, name)).is_some(),
            now: Time::now(),
        };
        let plan = plan::plan(&deployment, &seen);
        let creates = plan.stages.iter().flatten().any(|step| matches!(step.action, Action::Create(_)));
        let outcome = self.executor.execute_for(&self.queue, key, plan).await;
        if let Err(error) = &outcome
            && creates
            && error.code() != 409
            && !error.has_cause("NamespaceTerminating")
        {
            self.executor.execute(status::creation_failed(&deployment, error, Time::now())).await?;
        }
        outcome
    }
}
