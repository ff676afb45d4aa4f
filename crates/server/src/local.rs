//! The API for components in this process: the whole pipeline, with no encoding.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use keelson_api::meta::v1::DeleteOptions;
use keelson_api::user::User;
use keelson_api::{ApiError, ApiResult, FieldSelector, Object, Shared, Str};
use keelson_client::{Discovered, Listing, Patch, Selection, Target, Transport, Watch, WatchEvent};

use crate::pipeline::{Address, Call, Edit, Event, EventType, ListQuery, Pipeline, Watcher};

pub(crate) struct Local {
    pipeline: Arc<Pipeline>,
    user: Arc<User>,
    manager: Str,
}

impl Local {
    pub(crate) fn new(pipeline: Arc<Pipeline>, user: User, manager: &str) -> Self {
        Self { pipeline, user: Arc::new(user), manager: manager.into() }
    }

    fn begin(&self, verb: &str, target: Target<'_>) -> ApiResult<Call> {
        self.begin_selected(verb, target, None)
    }

    fn begin_selected(&self, verb: &str, target: Target<'_>, fields: Option<&FieldSelector>) -> ApiResult<Call> {
        let Target { resource, namespace, name, subresource } = target;
        let address = Address { name, subresource, fields, ..Address::of(resource, namespace) };
        let mut call = self.pipeline.begin(&self.user, verb, address)?;
        call.options.manager = self.manager.clone();
        Ok(call)
    }

    fn begin_with_body(&self, verb: &str, target: Target<'_>, body: &dyn Object) -> ApiResult<Call> {
        let call = self.begin(verb, target)?;
        let (sent, wanted) = (body.info().name, call.new_body().info().name);
        if sent == wanted { Ok(call) } else { Err(ApiError::bad_request(format_args!("sent a {sent} for a {wanted}"))) }
    }
}

fn query(selection: &Selection) -> ApiResult<ListQuery> {
    Ok(ListQuery { labels: selection.labels.parse()?, fields: selection.fields.parse()?, ..ListQuery::default() })
}

#[async_trait]
impl Transport for Local {
    async fn get(&self, target: Target<'_>) -> ApiResult<Shared> {
        self.pipeline.get(&self.begin("get", target)?).await
    }

    async fn list(&self, target: Target<'_>, selection: &Selection) -> ApiResult<Listing> {
        let query = query(selection)?;
        let listed = self.pipeline.list(&self.begin_selected("list", target, Some(&query.fields))?, &query).await?;
        Ok(Listing { items: listed.items, revision: listed.metadata.resource_version.parse().unwrap_or(0) })
    }

    async fn watch(&self, target: Target<'_>, selection: &Selection, revision: u64) -> ApiResult<Box<dyn Watch>> {
        let query = ListQuery { version: Some(revision), ..query(selection)? };
        Ok(Box::new(self.pipeline.watch(&self.begin_selected("watch", target, Some(&query.fields))?, &query).await?))
    }

    async fn create(&self, target: Target<'_>, object: Box<dyn Object>) -> ApiResult<Shared> {
        self.pipeline.create(&self.begin_with_body("create", target, &*object)?, object).await
    }

    async fn update(&self, target: Target<'_>, object: Box<dyn Object>) -> ApiResult<Shared> {
        let call = self.begin_with_body("update", target, &*object)?;
        Ok(self.pipeline.update(&call, &Edit::Replace(object)).await?.object)
    }

    async fn patch(&self, target: Target<'_>, patch: Patch) -> ApiResult<Shared> {
        let (call, is_apply) = (self.begin("patch", target)?, matches!(patch, Patch::Apply { .. }));
        let updated = self.pipeline.update(&call, &patch.into()).await?;
        // What is applied in process comes from a user's manifest, and the log is the only way back to them.
        for warning in
            call.take_warnings().iter().filter(|_| is_apply && self.user.username != crate::bootstrap::IDENTITY)
        {
            tracing::warn!("{} {}: {warning}", target.resource.kind, call.key);
        }
        Ok(updated.object)
    }

    async fn delete(&self, target: Target<'_>, options: DeleteOptions) -> ApiResult<Option<Shared>> {
        let mut call = self.begin("delete", target)?;
        call.options.dry_run = !options.dry_run.is_empty();
        Ok(Some(self.pipeline.delete(&call, &options).await?.object))
    }

    async fn discover(&self) -> ApiResult<Vec<Discovered>> {
        let (endpoints, mut seen) = (self.pipeline.catalog.endpoints(), HashSet::new());
        let preferred = endpoints.iter().filter(|one| seen.insert((&one.resource.group, &one.resource.plural)));
        let verbs = |verbs: &[&str]| verbs.iter().map(|&verb| verb.into()).collect();
        Ok(preferred.map(|one| Discovered { resource: one.resource.clone(), verbs: verbs(one.facts.verbs) }).collect())
    }
}

#[async_trait]
impl Watch for Watcher {
    async fn next(&mut self) -> ApiResult<Vec<WatchEvent>> {
        let convert = |Event { type_, object, .. }| match type_ {
            EventType::Added => WatchEvent::Added(object),
            EventType::Modified => WatchEvent::Modified(object),
            EventType::Deleted => WatchEvent::Deleted(object),
        };
        Ok(Watcher::next(self).await?.into_iter().map(convert).collect())
    }
}
