//! The API for components in this process: the whole pipeline, with no encoding.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use keelson_api::audit::v1 as audit;
use keelson_api::meta::v1::DeleteOptions;
use keelson_api::user::User;
use keelson_api::{ApiError, ApiResult, FieldSelector, Object, Shared, Str};
use keelson_auth::Access;
use keelson_client::remote::Remote;
use keelson_client::{Discovered, Listing, Patch, Selection, Target, Transport, Watch, WatchEvent};

use crate::audit::Trail;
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

    fn elsewhere(&self, verb: &str, target: Target<'_>) -> ApiResult<Option<Remote>> {
        let Target { resource, namespace, name, subresource } = target;
        let address = Address { name, subresource, ..Address::of(resource, namespace) };
        self.pipeline.elsewhere(&self.user, &self.manager, verb, address)
    }

    fn begin(&self, verb: &str, target: Target<'_>) -> ApiResult<Call> {
        self.begin_selected(verb, target, None)
    }

    fn begin_selected(&self, verb: &str, target: Target<'_>, fields: Option<&FieldSelector>) -> ApiResult<Call> {
        let Target { resource, namespace, name, subresource } = target;
        let address = Address { name, subresource, fields, ..Address::of(resource, namespace) };
        let trail = self.pipeline.parts.auditor.as_ref().and_then(|auditor| {
            let access = Access { user: &self.user, verb, subject: address.subject() };
            let origin = || audit::Event {
                request_uri: path_of(target),
                user_agent: self.manager.clone(),
                ..Default::default()
            };
            auditor
                .begin(access, &resource.version, origin)
                .inspect(|trail| trail.decided(access.is_allowed(&self.pipeline.catalog)))
        });
        let begun = self.pipeline.begin(&self.user, verb, address);
        let mut call =
            begun.inspect_err(|refusal| trail.iter().for_each(|trail| trail.refused(refusal)))?.recorded_in(trail);
        call.options.manager = self.manager.clone();
        Ok(call)
    }

    fn begin_with_body(&self, verb: &str, target: Target<'_>, body: &dyn Object) -> ApiResult<Call> {
        let call = self.begin(verb, target)?;
        let (sent, wanted) = (body.info().name, call.new_body().info().name);
        if sent == wanted { Ok(call) } else { Err(ApiError::bad_request(format_args!("sent a {sent} for a {wanted}"))) }
    }
}

/// The path that the request would have over HTTPS.
fn path_of(target: Target<'_>) -> Str {
    let Target { resource, namespace, name, subresource } = target;
    let prefix = resource.path_prefix();
    let parts = [
        prefix.as_str(),
        if namespace.is_empty() { "" } else { "namespaces" },
        namespace,
        resource.plural.as_str(),
        name,
        subresource,
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/").into()
}

/// Tells the audit log what came of a call.
fn concluded<T>(call: &Call, code: u16, outcome: ApiResult<T>, tell: impl FnOnce(&Trail, &T)) -> ApiResult<T> {
    call.record(|trail| match &outcome {
        Ok(answer) => {
            tell(trail, answer);
            trail.answered(code);
        }
        Err(refusal) => trail.refused(refusal),
    });
    outcome
}

fn concluded_with(call: &Call, code: u16, outcome: ApiResult<Shared>) -> ApiResult<Shared> {
    concluded(call, code, outcome, |trail, object| trail.answered_object(&**object))
}

fn query(selection: &Selection) -> ApiResult<ListQuery> {
    Ok(ListQuery { labels: selection.labels.parse()?, fields: selection.fields.parse()?, ..ListQuery::default() })
}

#[async_trait]
impl Transport for Local {
    async fn get(&self, target: Target<'_>) -> ApiResult<Shared> {
        if let Some(remote) = self.elsewhere("get", target)? {
            return remote.get(target).await;
        }
        let call = self.begin("get", target)?;
        concluded_with(&call, 200, self.pipeline.get(&call).await)
    }

    async fn list(&self, target: Target<'_>, selection: &Selection) -> ApiResult<Listing> {
        if let Some(remote) = self.elsewhere("list", target)? {
            return remote.list(target, selection).await;
        }
        let query = query(selection)?;
        let call = self.begin_selected("list", target, Some(&query.fields))?;
        let listed = self.pipeline.list(&call, &query).await;
        let listed = concluded(&call, 200, listed, |trail, listed| trail.answered_list(&listed.items))?;
        Ok(Listing { items: listed.items, revision: listed.metadata.resource_version.parse().unwrap_or(0) })
    }

    async fn watch(&self, target: Target<'_>, selection: &Selection, revision: u64) -> ApiResult<Box<dyn Watch>> {
        if let Some(remote) = self.elsewhere("watch", target)? {
            return remote.watch(target, selection, revision).await;
        }
        let query = ListQuery { version: Some(revision), ..query(selection)? };
        let call = self.begin_selected("watch", target, Some(&query.fields))?;
        Ok(Box::new(concluded(&call, 200, self.pipeline.watch(&call, &query).await, |_, _| ())?))
    }

    async fn create(&self, target: Target<'_>, object: Box<dyn Object>) -> ApiResult<Shared> {
        let call = self.begin_with_body("create", target, &*object)?;
        concluded_with(&call, 201, self.pipeline.create(&call, object).await)
    }

    async fn update(&self, target: Target<'_>, object: Box<dyn Object>) -> ApiResult<Shared> {
        if let Some(remote) = self.elsewhere("update", target)? {
            return remote.update(target, object).await;
        }
        let call = self.begin_with_body("update", target, &*object)?;
        concluded_with(
            &call,
            200,
            self.pipeline.update(&call, &Edit::Replace(object)).await.map(|updated| updated.object),
        )
    }

    async fn patch(&self, target: Target<'_>, patch: Patch) -> ApiResult<Shared> {
        if let Some(remote) = self.elsewhere("patch", target)? {
            return remote.patch(target, patch).await;
        }
        let (call, is_apply) = (self.begin("patch", target)?, matches!(patch, Patch::Apply { .. }));
        let updated = self.pipeline.update(&call, &patch.into()).await.map(|updated| updated.object);
        // What is applied in process comes from a user's manifest, and the log is the only way back to them.
        for warning in
            call.take_warnings().iter().filter(|_| is_apply && self.user.username != crate::bootstrap::IDENTITY)
        {
            tracing::warn!("{} {}: {warning}", target.resource.kind, call.key);
        }
        concluded_with(&call, 200, updated)
    }

    async fn delete(&self, target: Target<'_>, options: DeleteOptions) -> ApiResult<Option<Shared>> {
        if let Some(remote) = self.elsewhere("delete", target)? {
            return remote.delete(target, options).await;
        }
        let mut call = self.begin("delete", target)?;
        call.options.dry_run = !options.dry_run.is_empty();
        concluded_with(&call, 200, self.pipeline.delete(&call, &options).await.map(|deletion| deletion.object))
            .map(Some)
    }

    async fn discover(&self) -> ApiResult<Vec<Discovered>> {
        let (endpoints, mut seen) = (self.pipeline.catalog.endpoints(), HashSet::new());
        // Following a custom resource in the version that is stored takes no conversion.
        let stored = endpoints.iter().filter(|one| one.custom().is_some_and(|version| version.spec().storage));
        let verbs = |verbs: &[&str]| verbs.iter().map(|&verb| verb.into()).collect();
        let own = stored
            .chain(&endpoints)
            .map(|one| Discovered { resource: one.resource.clone(), verbs: verbs(one.facts.verbs) });
        let all = own.chain(self.pipeline.remote_resources());
        Ok(all.filter(|one| seen.insert((one.resource.group.clone(), one.resource.plural.clone()))).collect())
    }

    async fn read_path(&self, segments: &[&str], query: &[(&str, &str)]) -> ApiResult<serde_json::Value> {
        let ["apis", group, version, "namespaces", namespace, plural, rest @ ..] = segments else {
            return Err(ApiError::no_such_path());
        };
        let [name, subresource] = [0, 1].map(|at| rest.get(at).copied().unwrap_or_default());
        let address = Address { group, version, plural, namespace, name, subresource, ..Address::default() };
        let verb = if name.is_empty() { "list" } else { "get" };
        if self.pipeline.serves_metrics_at(group, version) {
            Access { user: &self.user, verb, subject: address.subject() }.require(&self.pipeline.catalog)?;
            let labels = query.iter().find(|(name, _)| *name == "labelSelector").map_or("", |(_, text)| text);
            return self.pipeline.resource_metrics(address, &labels.parse()?, &FieldSelector::default()).await;
        }
        let remote = self.pipeline.elsewhere(&self.user, &self.manager, verb, address)?;
        let unserved = || ApiError::new(404, "NotFound", format_args!("no APIService provides {group}/{version}"));
        remote.ok_or_else(unserved)?.read_path(segments, query).await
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
