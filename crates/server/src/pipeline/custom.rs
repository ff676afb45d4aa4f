//! What the deletion of a definition means for its objects.

use futures_util::{StreamExt, TryStreamExt, stream};
use keelson_api::apiextensions::v1::CustomResourceDefinition;
use keelson_api::meta::v1::DeleteOptions;
use keelson_api::{ApiError, ApiResult, Cluster, Shared, Time};
use keelson_store::{Mutation, Write};

use super::delete::{CONCURRENT_DELETIONS, is_free_to_go, mark};
use super::{Pipeline, store_failure};
use crate::bootstrap::IDENTITY;
use crate::catalog::Endpoint;

impl Pipeline {
    /// Refuses a new object of a kind that is going away.
    pub(super) fn require_lasting(&self, endpoint: &Endpoint, name: &str) -> ApiResult<()> {
        let Some(own) = endpoint.custom().map(|version| &version.definition.source.metadata) else { return Ok(()) };
        let cluster: &dyn Cluster = &self.catalog;
        match cluster.get::<CustomResourceDefinition>("", &own.name) {
            Some(held) if held.metadata.uid == own.uid && !held.metadata.is_deleting() => Ok(()),
            _ => {
                let why = "create not allowed while custom resource definition is terminating";
                Err(ApiError::forbidden(&endpoint.resource, name, why))
            }
        }
    }

    /// Takes back an object that was stored just after its definition was deleted, and that the clean-up may have missed.
    pub(super) async fn confirm_lasting(&self, endpoint: &Endpoint, created: &Shared) -> ApiResult<()> {
        let verdict = self.require_lasting(endpoint, &created.meta().name);
        if verdict.is_err() {
            self.write_over(endpoint, created, Mutation::Delete).await?;
        }
        verdict
    }

    /// Deletes every object that no finalizer holds, marks the rest, and waits until one has changed. It calls no
    /// webhook, since those are usually uninstalled together with the definition.
    pub(crate) async fn discard_all(&self, endpoint: &Endpoint) -> ApiResult<()> {
        let store = &self.parts.store;
        let mut changes = store.watch(endpoint.collection.clone(), store.revision());
        let discard = |stored: Shared| async move {
            let marked = mark(&*endpoint.rules, &*stored, &DeleteOptions::default(), Time::now());
            if is_free_to_go(&*marked) {
                self.write_over(endpoint, &stored, Mutation::Delete).await
            } else if stored.meta().is_deleting() {
                Ok(())
            } else {
                self.write_over(endpoint, &stored, Mutation::Put(marked)).await
            }
        };
        let objects = endpoint.collection.in_namespace("");
        if objects.is_empty() {
            return Ok(());
        }
        stream::iter(objects).map(Ok).try_for_each_concurrent(CONCURRENT_DELETIONS, discard).await?;
        changes.next().await.map(drop).map_err(store_failure)
    }

    /// Does nothing if another write came first.
    async fn write_over(&self, endpoint: &Endpoint, old: &Shared, mutation: Mutation) -> ApiResult<()> {
        let (collection, key, expected) = (endpoint.collection.clone(), old.meta().key(), Some(old.meta().revision()));
        self.swap(Write { collection, key, expected, mutation, author: IDENTITY.into() }).await.map(drop)
    }
}
