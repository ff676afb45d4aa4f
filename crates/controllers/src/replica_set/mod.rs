//! Keeps the number of pods that each ReplicaSet asks for.

mod plan;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use keelson_api::apps::v1::ReplicaSet;
use keelson_api::core::v1::Pod;
use keelson_api::meta::v1::LabelSelector;
use keelson_api::{ApiResult, ObjectKey, Time};
use keelson_client::{Cache, WorkQueue};

use self::plan::Failure;
use crate::executor::{Executor, WORKERS};
use crate::ownership::{self, Dependents, Workload};

impl Workload for ReplicaSet {
    fn label_selector(&self) -> Option<&LabelSelector> {
        self.spec.selector.as_deref()
    }
}

struct Controller {
    executor: Executor,
    queue: WorkQueue<ObjectKey>,
    sets: Cache<ReplicaSet>,
    sets_by_owner: Dependents<ReplicaSet>,
    pods: Dependents<Pod>,
}

pub async fn run(executor: Executor) {
    let (sets, pods) = (executor.caches.of::<ReplicaSet>(), executor.caches.of::<Pod>());
    tokio::join!(sets.synced(), pods.synced());
    let (queue, sets_by_owner) = (WorkQueue::default(), Dependents::new(&sets));
    let this = Arc::new(Controller { executor, queue, sets, sets_by_owner, pods: Dependents::new(&pods) });

    let queue = this.queue.clone();
    this.sets.on_change(move |_, new| new.into_iter().for_each(|set| queue.add(set.metadata.key())));
    let (queue, sets) = (this.queue.clone(), this.sets.clone());
    pods.on_change(move |old, new| {
        if old.zip(new).is_none_or(|(old, new)| counts_differently(old, new)) {
            let keys = old.into_iter().chain(new).flat_map(|pod| ownership::concerned(&sets, &pod.metadata));
            keys.for_each(|key| queue.add(key));
        }
    });
    this.queue.run(this.executor.name, WORKERS, |key| this.clone().reconcile(key)).await;
}

/// Most changes of a pod, such as its binding, cannot alter a plan.
fn counts_differently(old: &Pod, new: &Pod) -> bool {
    old.is_active() != new.is_active()
        || plan::ready_since(old) != plan::ready_since(new)
        || old.metadata.labels != new.metadata.labels
        || old.metadata.owner_references != new.metadata.owner_references
}

impl Controller {
    async fn reconcile(self: Arc<Self>, key: ObjectKey) -> ApiResult<()> {
        let Some(set) = self.sets.get(&key) else { return Ok(()) };
        let mut pods = self.active_pods(&set);
        let mut strays = self.pods.strays(&key.namespace);
        strays.retain(|pod| pod.is_active());
        let claims = ownership::claim(&*set, &pods, &strays);
        if !claims.is_empty() {
            return self.executor.execute(claims).await;
        }

        let scaling = plan::scale(&set, &pods, || self.sibling_pods(&set));
        let (scales, reason) = (!scaling.is_empty(), plan::failure_reason(&set, &pods));
        let outcome = self.executor.execute(scaling).await;
        let failure = (outcome.as_ref().err())
            .filter(|error| !error.has_cause("NamespaceTerminating") && !error.is_conflict())
            .map(|error| Failure { reason, message: error.0.message.clone() });
        if let Some(Failure { reason, message }) = &failure {
            self.executor.events.warning(&*set, reason, message);
        }
        if scales {
            pods = self.active_pods(&set);
        }
        let reported =
            self.executor.execute_for(&self.queue, key, plan::report(&set, &pods, failure, Time::now())).await;
        outcome.and(reported)
    }

    fn active_pods(&self, set: &ReplicaSet) -> Vec<Arc<Pod>> {
        let mut pods = self.pods.of(&set.metadata);
        pods.retain(|pod| pod.is_active());
        pods
    }

    /// The pods of the other ReplicaSets of the same Deployment.
    fn sibling_pods(&self, set: &ReplicaSet) -> Vec<Arc<Pod>> {
        let Some(owner) = set.metadata.controller() else { return Vec::new() };
        let siblings = self.sets_by_owner.of_uid(&set.metadata.namespace, &owner.uid);
        let others = siblings.iter().filter(|sibling| sibling.metadata.uid != set.metadata.uid);
        others.flat_map(|sibling| self.active_pods(sibling)).collect()
    }
}
