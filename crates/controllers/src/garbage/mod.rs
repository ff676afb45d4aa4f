//! Deletes objects of any kind whose owners have gone, and serves foreground and orphaning deletion.
//!
//! The caches only say where to look. Nothing is deleted, and no owner let go, but on the evidence of live reads.

mod graph;
mod plan;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use keelson_api::meta::v1::{ObjectMeta, OwnerReference};
use keelson_api::{ApiError, ApiResult, ObjectKey, Resource, Shared};
use keelson_client::{Selection, Target, WorkQueue};
use parking_lot::RwLock;

use self::graph::{Graph, Item};
use self::plan::{FOREGROUND, Found, ORPHAN, Owner, awaits};
use crate::catalog::Catalog;
use crate::executor::{self, Executor};

/// Each worker makes one write, and the store commits them in groups.
const WORKERS: usize = 64;

struct Collector {
    executor: Executor,
    catalog: Arc<Catalog>,
    graph: RwLock<Graph>,
    queue: WorkQueue<Item>,
}

pub async fn run(executor: Executor, catalog: Arc<Catalog>) {
    let this = Arc::new(Collector { executor, catalog, graph: RwLock::default(), queue: WorkQueue::default() });
    let observer = this.clone();
    this.catalog.on_change(move |resource, old, new| {
        observer.observe(resource, old.map(|old| old.meta()), new.map(|new| new.meta()));
    });
    this.queue.run(this.executor.name, WORKERS, |item| this.clone().reconcile(item)).await;
}

fn owners(meta: Option<&ObjectMeta>) -> &[OwnerReference] {
    meta.map_or(&[], |meta| &meta.owner_references)
}

impl Collector {
    fn observe(&self, resource: &Arc<Resource>, old: Option<&ObjectMeta>, new: Option<&ObjectMeta>) {
        let Some(meta) = new.or(old) else { return };
        let item = || Item { resource: resource.clone(), key: meta.key() };
        if owners(old) != owners(new) {
            // Linking comes first: then either this sees that an owner has gone, or that owner's deletion sees this.
            self.graph.write().relink(&item(), owners(old), owners(new));
            if owners(new).iter().any(|owner| self.cached_state(owner, meta) != Owner::Present) {
                self.queue.add(item());
            }
        }
        if new.is_none() || owners(old) != owners(new) {
            let waiting = owners(old).iter().filter(|owner| self.cached_state(owner, meta) == Owner::Waiting);
            waiting.filter_map(|owner| self.locate(owner, meta)).for_each(|owner| self.queue.add(owner));
        }
        if new.is_some_and(|new| awaits(new, ORPHAN) || awaits(new, FOREGROUND)) {
            self.queue.add(item());
        }
        if new.is_none_or(|new| awaits(new, FOREGROUND) && !old.is_some_and(|old| awaits(old, FOREGROUND))) {
            self.graph.read().dependents(&meta.uid).for_each(|dependent| self.queue.add(dependent.clone()));
        }
    }

    /// `None` if no such kind is served.
    fn locate(&self, owner: &OwnerReference, dependent: &ObjectMeta) -> Option<Item> {
        let resource = self.catalog.find(&owner.api_version, &owner.kind)?.resource;
        let namespace = if resource.namespaced { dependent.namespace.as_str() } else { "" };
        Some(Item { key: ObjectKey::new(namespace, &owner.name), resource })
    }

    fn cached(&self, item: &Item) -> Option<Found> {
        let object = self.executor.caches.started(&item.resource)?.get(&item.key)?;
        Some(Found { resource: item.resource.clone(), object })
    }

    fn cached_state(&self, owner: &OwnerReference, dependent: &ObjectMeta) -> Owner {
        let found = self.locate(owner, dependent).and_then(|item| self.cached(&item));
        Owner::of(owner, found.as_ref().map(|found| &found.object))
    }

    async fn live_state(&self, owner: &OwnerReference, dependent: &ObjectMeta) -> ApiResult<Owner> {
        let Some(Item { resource, key }) = self.locate(owner, dependent) else {
            self.catalog.refresh_soon();
            let OwnerReference { api_version, kind, .. } = owner;
            return Err(ApiError::new(
                404,
                "NotFound",
                format_args!("the owner's kind {api_version} {kind} is not served"),
            ));
        };
        if resource.namespaced && key.namespace.is_empty() {
            return Ok(Owner::Unreachable);
        }
        let target = Target::collection(&resource, &key.namespace).named(&key.name);
        Ok(Owner::of(owner, executor::read(&self.executor.client, target).await?.as_ref()))
    }

    async fn reconcile(self: Arc<Self>, item: Item) -> ApiResult<()> {
        let Some(found) = self.cached(&item) else { return Ok(()) };
        let meta = found.object.meta();
        let plan = if !meta.is_deleting() {
            let mut states = Vec::new();
            for owner in &meta.owner_references {
                states.push(self.live_state(owner, meta).await?);
            }
            let dependents: Vec<Found> =
                self.graph.read().dependents(&meta.uid).filter_map(|item| self.cached(item)).collect();
            plan::collect(&found, &states, &dependents)
        } else if awaits(meta, ORPHAN) || (awaits(meta, FOREGROUND) && !self.is_known_to_be_blocked(meta)) {
            plan::release(&found, &self.live_dependents(meta).await)
        } else {
            return Ok(());
        };
        self.executor.execute(plan).await
    }

    fn is_known_to_be_blocked(&self, owner: &ObjectMeta) -> bool {
        let graph = self.graph.read();
        let in_reach = |item: &&Item| owner.namespace.is_empty() || item.key.namespace == owner.namespace;
        let mut dependents = graph.dependents(&owner.uid).filter(in_reach).filter_map(|item| self.cached(item));
        dependents.any(|dependent| plan::blocks(dependent.object.meta(), owner))
    }

    /// The graph may lack a dependent that was made a moment ago, and orphaning must not miss that one.
    async fn live_dependents(&self, owner: &ObjectMeta) -> Vec<Found> {
        let mut dependents = Vec::new();
        for entry in self.catalog.entries() {
            let Some(cache) = entry.cache.filter(|_| entry.resource.namespaced || owner.namespace.is_empty()) else {
                continue;
            };
            let target = Target::collection(&entry.resource, &owner.namespace);
            // One broken resource must not hold up every such deletion in the cluster.
            let listed = self.executor.client.transport().list(target, &Selection::default()).await;
            let objects = listed.map_or_else(|_| cache.in_namespace(&owner.namespace), |listing| listing.items);
            let depends = |object: &Shared| object.meta().owner_references.iter().any(|named| named.uid == owner.uid);
            let found = |object| Found { resource: entry.resource.clone(), object };
            dependents.extend(objects.into_iter().filter(depends).map(found));
        }
        dependents
    }
}
