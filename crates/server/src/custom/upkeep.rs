//! Gives definitions their names, and removes the objects of one that is being deleted.

use std::sync::Arc;

use futures_util::future::join;
use keelson_api::apiextensions::v1::{CustomResourceDefinition, CustomResourceDefinitionNames};
use keelson_api::{ApiResult, BuiltIn, Cluster, Str, Time};
use keelson_client::{Cache, Client, WorkQueue};
use keelson_kinds::custom::naming::{CLEANUP, status_among};

use crate::pipeline::Pipeline;

pub(crate) async fn run(pipeline: Arc<Pipeline>, client: Client, definitions: Cache<CustomResourceDefinition>) {
    let (groups, leaving) = (WorkQueue::default(), WorkQueue::default());
    let (to_name, to_clear, server) = (groups.clone(), leaving.clone(), pipeline.clone());
    definitions.on_change(move |old, new| {
        let Some(changed) = new.or(old) else { return };
        // Looking a definition up is what retires the endpoints of its former state.
        server.catalog.definitions.versions(&changed.metadata.name);
        to_name.add(changed.spec.group.clone());
        to_clear.add_all(new.filter(|new| new.metadata.is_deleting()).map(|new| new.metadata.name.clone()));
    });
    let naming =
        groups.run("the naming of custom resources", 1, |group| name_all(pipeline.clone(), client.clone(), group));
    // Each may wait for ever on a finalizer, so none must wait for another.
    let clearing = leaving
        .run("the removal of custom resources", usize::MAX, |name| clear(pipeline.clone(), client.clone(), name));
    join(naming, clearing).await;
}

async fn name_all(pipeline: Arc<Pipeline>, client: Client, group: Str) -> ApiResult<()> {
    let cluster: &dyn Cluster = &pipeline.catalog;
    let mut members: Vec<Arc<CustomResourceDefinition>> =
        cluster.list::<CustomResourceDefinition>("").filter(|own| own.spec.group == group).collect();
    members.sort_by_key(|own| (own.metadata.creation_timestamp, own.metadata.revision()));
    let built_in: Vec<_> = BuiltIn::known().filter(|row| row.resource.group == group).map(names_of).collect();
    // One that a webhook refuses must not hold up the others.
    let mut outcome = Ok(());
    for index in 0..members.len() {
        let own = &members[index];
        let others = members.iter().filter(|other| !Arc::ptr_eq(other, own)).map(|other| &other.status.accepted_names);
        let status = status_among(own, &others.chain(&built_in).collect::<Vec<_>>(), Time::now());
        if status != own.status {
            let written = client.update_status(CustomResourceDefinition { status, ..(**own).clone() }).await;
            outcome = outcome.and(written.map(|written| members[index] = written));
        }
    }
    outcome
}

fn names_of(row: &BuiltIn) -> CustomResourceDefinitionNames {
    let (plural, kind) = (row.resource.plural.clone(), row.resource.kind.clone());
    CustomResourceDefinitionNames { plural, kind, singular: row.singular.into(), ..Default::default() }
}

async fn clear(pipeline: Arc<Pipeline>, client: Client, name: Str) -> ApiResult<()> {
    let cluster: &dyn Cluster = &pipeline.catalog;
    let is_held =
        |own: &Arc<CustomResourceDefinition>| own.metadata.is_deleting() && own.metadata.has_finalizer(CLEANUP);
    while let Some(definition) = cluster.get("", &name).filter(is_held) {
        let versions = pipeline.catalog.definitions.versions(&name);
        let Some(endpoint) = versions.first().filter(|own| !own.collection.in_namespace("").is_empty()) else {
            let mut released = Arc::unwrap_or_clone(definition);
            released.metadata.finalizers.retain(|finalizer| finalizer != CLEANUP);
            return client.update(released).await.map(drop);
        };
        pipeline.discard_all(endpoint).await?;
    }
    Ok(())
}
