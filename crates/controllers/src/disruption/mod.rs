//! Works out how many evictions each PodDisruptionBudget allows. The API server spends them.

pub mod leftovers;
mod plan;

use std::{collections::BTreeMap, sync::Arc};

use keelson_api::apps::v1::{Deployment, ReplicaSet};
use keelson_api::core::v1::Pod;
use keelson_api::meta::v1::OwnerReference;
use keelson_api::policy::v1::PodDisruptionBudget;
use keelson_api::{ApiError, ApiResult, Kind, ObjectKey, Time};
use keelson_client::{Cache, WorkQueue};

use crate::catalog::Catalog;
use crate::executor::{Executor, WORKERS};
use crate::ownership::{self, parse_selector};
use crate::{pods, scale};

struct Controller {
    executor: Executor,
    catalog: Arc<Catalog>,
    queue: WorkQueue<ObjectKey>,
    budgets: Cache<PodDisruptionBudget>,
    pods: Cache<Pod>,
    replica_sets: Cache<ReplicaSet>,
}

pub async fn run(executor: Executor, catalog: Arc<Catalog>) {
    let (budgets, pods, replica_sets) = (executor.caches.of(), executor.caches.of(), executor.caches.of());
    tokio::join!(budgets.synced(), pods.synced(), replica_sets.synced());
    let this = Arc::new(Controller { executor, catalog, queue: WorkQueue::default(), budgets, pods, replica_sets });
    ownership::follow(&this.budgets, &this.queue);
    let (queue, budgets) = (this.queue.clone(), this.budgets.clone());
    this.pods.on_change(move |old, new| {
        if old.zip(new).is_none_or(|(old, new)| pods::counts_differently(old, new)) {
            for pod in old.into_iter().chain(new) {
                let mut guarding = budgets.in_namespace(&pod.metadata.namespace);
                guarding.retain(|budget| {
                    parse_selector(budget.spec.selector.as_deref()).is_some_and(|all| all.matches(&pod.metadata.labels))
                });
                queue.add_all(guarding.iter().map(|budget| budget.metadata.key()));
            }
        }
    });
    // An object of any kind may be what says how many pods there should be.
    let (queue, budgets) = (this.queue.clone(), this.budgets.clone());
    this.catalog.on_change(move |resource, old, new| {
        let rescaled = old.filter(|old| new.is_none_or(|new| new.meta().generation != old.meta().generation));
        if let Some(object) =
            rescaled.filter(|old| resource.namespaced && old.meta().generation > 0 && resource.kind != Pod::KIND)
        {
            queue.add_all(budgets.in_namespace(&object.meta().namespace).iter().map(|budget| budget.metadata.key()));
        }
    });
    this.queue.run(this.executor.name, WORKERS, |key| this.clone().reconcile(key)).await;
}

impl Controller {
    async fn reconcile(self: Arc<Self>, key: ObjectKey) -> ApiResult<()> {
        let Some(budget) = self.budgets.get(&key) else { return Ok(()) };
        let selector = parse_selector(budget.spec.selector.as_deref());
        let mut pods = self.pods.in_namespace(&key.namespace);
        pods.retain(|pod| selector.as_ref().is_some_and(|selector| selector.matches(&pod.metadata.labels)));
        let scale = if plan::goes_by_scale(&budget) { self.total_scale(&key.namespace, &pods).await } else { Ok(0) };
        let plan = match &scale {
            Ok(scale) => plan::plan(&budget, &pods, *scale, Time::now()),
            Err(error) => plan::fail_safe(&budget, error, Time::now()),
        };
        self.executor.execute_for(&self.queue, key, plan).await.and(scale.map(drop))
    }

    /// How many pods the controllers of these pods ask for.
    async fn total_scale(&self, namespace: &str, pods: &[Arc<Pod>]) -> ApiResult<i32> {
        let owners =
            pods.iter().filter_map(|pod| pod.metadata.controller()).map(|owner| self.topmost(namespace, owner));
        let mut total = 0_i32;
        for (uid, owner) in owners.map(|owner| (owner.uid.clone(), owner)).collect::<BTreeMap<_, _>>() {
            let (kind, key) =
                ((owner.api_version.as_str(), owner.kind.as_str()), ObjectKey::new(namespace, &owner.name));
            let unknown = |why: &dyn std::fmt::Display| {
                ApiError::new(404, "NotFound", format_args!("cannot read the scale of {} {key}: {why}", owner.kind))
            };
            let (_, scale) =
                scale::read(&self.executor.client, &self.catalog, kind, &key).await.map_err(|error| unknown(&error))?;
            if scale.metadata.uid != uid {
                return Err(unknown(&"it has been replaced"));
            }
            total = total.saturating_add(scale.spec.replicas);
        }
        Ok(total)
    }

    /// A Deployment stands for its ReplicaSets, whose sizes add up to more during a rollout.
    fn topmost(&self, namespace: &str, owner: &OwnerReference) -> OwnerReference {
        let set =
            self.replica_sets.get(&ObjectKey::new(namespace, &owner.name)).filter(|set| set.metadata.uid == owner.uid);
        let above =
            set.as_ref().and_then(|set| set.metadata.controller()).filter(|above| above.kind == Deployment::KIND);
        above.unwrap_or(owner).clone()
    }
}
