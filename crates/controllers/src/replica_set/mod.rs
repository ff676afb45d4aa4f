//! Keeps the number of pods that each ReplicaSet and ReplicationController asks for.

mod kinds;
mod plan;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use keelson_api::core::v1::Pod;
use keelson_api::{ApiResult, ObjectKey, Time};
use keelson_client::{Cache, WorkQueue};

use self::kinds::Replicated;
use self::plan::Failure;
use crate::executor::{Executor, WORKERS, is_routine};
use crate::ownership::{self, Dependents};
use crate::pods;

struct Controller<S> {
    executor: Executor,
    queue: WorkQueue<ObjectKey>,
    sets: Cache<S>,
    sets_by_owner: Dependents<S>,
    pods: Dependents<Pod>,
}

pub async fn run<S: Replicated>(executor: Executor) {
    let (sets, pods) = (executor.caches.of::<S>(), executor.caches.of::<Pod>());
    tokio::join!(sets.synced(), pods.synced());
    let (queue, sets_by_owner) = (WorkQueue::default(), Dependents::new(&sets));
    let this = Arc::new(Controller { executor, queue, sets, sets_by_owner, pods: Dependents::new(&pods) });
    ownership::follow(&this.sets, &this.queue);
    ownership::follow_dependents(&pods, &this.sets, &this.queue, pods::counts_differently);
    this.queue.run(this.executor.name, WORKERS, |key| this.clone().reconcile(key)).await;
}

impl<S: Replicated> Controller<S> {
    async fn reconcile(self: Arc<Self>, key: ObjectKey) -> ApiResult<()> {
        let Some(set) = self.sets.get(&key) else { return Ok(()) };
        let mut pods = self.active_pods(&set);
        let mut strays = self.pods.strays(&key.namespace);
        strays.retain(|pod| pod.is_active());
        let claims = ownership::claim(&*set, &pods, &strays);
        if !claims.is_empty() {
            return self.executor.execute(claims).await;
        }

        let scaling = plan::scale(&*set, &pods, || self.sibling_pods(&set));
        let (scales, reason) = (!scaling.is_empty(), plan::failure_reason(&*set, &pods));
        let outcome = self.executor.execute(scaling).await;
        let failure = (outcome.as_ref().err())
            .filter(|error| !is_routine(error))
            .map(|error| Failure { reason, message: error.0.message.clone() });
        if scales {
            pods = self.active_pods(&set);
        }
        let reported =
            self.executor.execute_for(&self.queue, key, plan::report(&*set, &pods, failure, Time::now())).await;
        outcome.and(reported)
    }

    fn active_pods(&self, set: &S) -> Vec<Arc<Pod>> {
        let mut pods = self.pods.of(set.meta());
        pods.retain(|pod| pod.is_active());
        pods
    }

    /// The pods of the other ReplicaSets of the same Deployment.
    fn sibling_pods(&self, set: &S) -> Vec<Arc<Pod>> {
        let Some(owner) = set.meta().controller() else { return Vec::new() };
        let siblings = self.sets_by_owner.of_uid(&set.meta().namespace, &owner.uid);
        let others = siblings.iter().filter(|sibling| sibling.meta().uid != set.meta().uid);
        others.flat_map(|sibling| self.active_pods(sibling)).collect()
    }
}
