//! Keeps the status of each ResourceQuota: its limits, and what the namespace's objects use of them.

mod plan;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use keelson_api::core::v1::ResourceQuota;
use keelson_api::{ApiResult, ObjectKey, Resource, Served, Shared, Time};
use keelson_client::{Cache, Selection, Target, WorkQueue};
use keelson_quota::{charge, lapses_at, measures};
use parking_lot::Mutex;

use self::plan::Tally;
use crate::catalog::Catalog;
use crate::executor::{Executor, WORKERS};

struct Accountant {
    executor: Executor,
    catalog: Arc<Catalog>,
    quotas: Cache<ResourceQuota>,
    tallies: Mutex<HashMap<ObjectKey, Arc<Tally>>>,
    queue: WorkQueue<ObjectKey>,
}

pub async fn run(executor: Executor, catalog: Arc<Catalog>) {
    let (quotas, queue) = (executor.caches.of::<ResourceQuota>(), WorkQueue::default());
    let this = Arc::new(Accountant { executor, catalog, quotas, tallies: Mutex::default(), queue });
    let observer = this.clone();
    this.catalog.on_change(move |resource, old, new| observer.observe(resource, old, new));
    this.queue.run(this.executor.name, WORKERS, |key| this.clone().reconcile(key)).await;
}

fn is_measured(quota: &ResourceQuota, resource: &Resource) -> bool {
    quota.spec.hard.keys().any(|name| measures(name, resource))
}

impl Accountant {
    fn observe(&self, resource: &Resource, old: Option<&Shared>, new: Option<&Shared>) {
        let Some(object) = new.or(old).filter(|_| resource.namespaced) else { return };
        // Quotas too are heard of through the catalog, so that none is counted before discovery has answered.
        if resource == ResourceQuota::resource() {
            self.queue.add(object.meta().key());
        }
        for quota in self.quotas.in_namespace(&object.meta().namespace).iter().filter(|own| is_measured(own, resource))
        {
            let (spec, now) = (&quota.spec, Time::now());
            let effect = |object: &Shared| (charge(spec, &spec.hard, resource, &**object, now), lapses_at(&**object));
            if old.map(effect) != new.map(effect) {
                self.queue.add(quota.metadata.key());
            }
        }
    }

    async fn reconcile(self: Arc<Self>, key: ObjectKey) -> ApiResult<()> {
        let Some(quota) = self.quotas.get(&key) else {
            self.tallies.lock().remove(&key);
            return Ok(());
        };
        let entries = self.catalog.entries();
        // From live lists, since a cache that lags would give back what a new object has claimed.
        let mut listed = Vec::new();
        for entry in entries.iter().filter(|entry| entry.cache.is_some() && is_measured(&quota, &entry.resource)) {
            let target = Target::collection(&entry.resource, &key.namespace);
            let listing = self.executor.client.transport().list(target, &Selection::default()).await?;
            listed.push((Resource::clone(&entry.resource), listing.items));
        }
        let last = self.tallies.lock().get(&key).cloned().unwrap_or_default();
        let (plan, tally) = plan::plan(&quota, &listed, &last, Time::now());
        self.executor.execute_for(&self.queue, key.clone(), plan).await?;
        self.tallies.lock().insert(key, Arc::new(tally));
        Ok(())
    }
}
