//! Empties a namespace that is being deleted, and then lets it go.

mod plan;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use keelson_api::apiregistration::v1::APIService;
use keelson_api::core::v1::{Namespace, Pod};
use keelson_api::{ApiError, ApiResult, ObjectKey, Resource, Served, Time, events};
use keelson_client::{Cache, Discovered, Selection, Target, WorkQueue};

use self::plan::Census;
use crate::catalog::{Catalog, supports};
use crate::executor::{Executor, WORKERS};

pub async fn run(executor: Executor, catalog: Arc<Catalog>) {
    let (namespaces, queue) = (executor.caches.of::<Namespace>(), WorkQueue::default());
    let keys = queue.clone();
    namespaces.on_change(move |old, new| {
        if let Some(new) = new.filter(|new| plan::is_due(new) && !old.is_some_and(|old| plan::is_due(old))) {
            keys.add(new.metadata.key());
        }
    });
    let (keys, known) = (queue.clone(), namespaces.clone());
    catalog.on_change(move |resource, old, new| {
        let Some(meta) = new.or(old).map(|object| object.meta()).filter(|_| resource.namespaced) else { return };
        let key = ObjectKey::new("", &meta.namespace);
        if (new.is_none() || meta.is_deleting()) && known.get(&key).is_some_and(|namespace| plan::is_due(&namespace)) {
            keys.add(key);
        }
    });
    queue.run(executor.name, WORKERS, |key| reconcile(executor.clone(), namespaces.clone(), queue.clone(), key)).await;
}

async fn reconcile(
    executor: Executor,
    namespaces: Cache<Namespace>,
    queue: WorkQueue<ObjectKey>,
    key: ObjectKey,
) -> ApiResult<()> {
    let Some(namespace) = namespaces.get(&key).filter(|namespace| plan::is_due(namespace)) else { return Ok(()) };
    let mut census = take_census(&executor, &key.name).await;
    let sweep = plan::sweep(&namespace, &census);
    if !sweep.is_empty() {
        match executor.execute(sweep).await {
            Ok(()) => {
                queue.add(key);
                return Ok(());
            }
            Err(error) if error.is_conflict() => return Err(error),
            Err(error) => census.content_failure = Some(error),
        }
    }
    executor.execute_for(&queue, key, plan::conclude(&namespace, &census, Time::now())).await?;
    census.discovery_failure.or(census.content_failure).map_or(Ok(()), Err)
}

/// From live lists, since a cache may lack an object that was made a moment ago.
async fn take_census(executor: &Executor, namespace: &str) -> Census {
    let mut census = Census::default();
    count(executor, Pod::resource(), namespace, &mut census).await;
    // Pods go before all else, so that none runs on without the policies that confine it.
    if !census.contents.is_empty() || census.content_failure.is_some() {
        return census;
    }
    match executor.client.transport().discover().await {
        Ok(discovered) => {
            // Both groups of Events serve the same objects.
            let held = discovered.iter().filter(|found| found.resource != *events::v1::Event::resource());
            for found in held.filter(|found| found.resource.namespaced && supports(found, &["list", "delete"])) {
                count(executor, &found.resource, namespace, &mut census).await;
            }
            census.discovery_failure = check_aggregated_servers(executor, &discovered).await.err();
        }
        Err(error) => census.discovery_failure = Some(error),
    }
    census
}

async fn count(executor: &Executor, resource: &Resource, namespace: &str, census: &mut Census) {
    match executor.client.transport().list(Target::collection(resource, namespace), &Selection::default()).await {
        Ok(listing) if listing.items.is_empty() => {}
        Ok(listing) => census.contents.push((resource.clone(), listing.items)),
        Err(error) if error.is_not_found() => {}
        Err(error) => census.content_failure = Some(error),
    }
}

/// Discovery leaves out a server that is down, though it may hold objects of the namespace.
async fn check_aggregated_servers(executor: &Executor, discovered: &[Discovered]) -> ApiResult<()> {
    if !discovered.iter().any(|found| found.resource == *APIService::resource()) {
        return Ok(());
    }
    let is_down = |server: &&Arc<APIService>| {
        server.status.conditions.iter().any(|condition| condition.type_ == "Available" && condition.status == "False")
    };
    match executor.client.list::<APIService>("", &Selection::default()).await?.iter().find(is_down) {
        Some(server) => Err(ApiError::unavailable(format_args!(
            "the APIService {} is not available; repair or delete it",
            server.metadata.name
        ))),
        None => Ok(()),
    }
}
