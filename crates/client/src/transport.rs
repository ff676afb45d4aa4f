//! The calls that a way of reaching the API must carry. None of them knows a particular kind.

use async_trait::async_trait;
use keelson_api::meta::v1::{DeleteOptions, ObjectMeta};
use keelson_api::{ApiError, ApiResult, Object, Resource, Shared, Str};
use serde_json::Value;

/// What a call is about. Parts that do not apply are empty.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub resource: &'a Resource,
    pub namespace: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
}

impl<'a> Target<'a> {
    pub fn collection(resource: &'a Resource, namespace: &'a str) -> Self {
        Self { resource, namespace, name: "", subresource: "" }
    }

    pub fn object(resource: &'a Resource, meta: &'a ObjectMeta) -> Self {
        Self::collection(resource, &meta.namespace).named(&meta.name)
    }

    pub fn named(self, name: &'a str) -> Self {
        Self { name, ..self }
    }

    pub fn subresource(self, subresource: &'a str) -> Self {
        Self { subresource, ..self }
    }
}

/// Label and field selectors, as text. The default selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selection {
    pub labels: String,
    pub fields: String,
}

pub struct Listing {
    pub items: Vec<Shared>,
    pub revision: u64,
}

#[derive(Clone, Debug)]
pub enum Patch {
    Json(Value),
    Merge(Value),
    Strategic(Value),
    Apply { configuration: Value, force: bool },
}

#[derive(Clone, Debug)]
pub enum WatchEvent {
    Added(Shared),
    Modified(Shared),
    /// The last state, with the revision of the deletion.
    Deleted(Shared),
    Bookmark(u64),
}

pub struct Discovered {
    pub resource: Resource,
    pub verbs: Vec<Str>,
}

#[async_trait]
pub trait Watch: Send {
    /// Waits for more events. An empty batch means that the stream has ended and may be resumed.
    async fn next(&mut self) -> ApiResult<Vec<WatchEvent>>;
}

/// Reads are linearizable. Writes return the object as stored.
#[async_trait]
pub trait Transport: Send + Sync {
    async fn get(&self, target: Target<'_>) -> ApiResult<Shared>;
    async fn list(&self, target: Target<'_>, selection: &Selection) -> ApiResult<Listing>;
    /// The changes after `revision`.
    async fn watch(&self, target: Target<'_>, selection: &Selection, revision: u64) -> ApiResult<Box<dyn Watch>>;
    /// A subresource that answers with a bare status, such as a pod's binding, gives back what was sent.
    async fn create(&self, target: Target<'_>, object: Box<dyn Object>) -> ApiResult<Shared>;
    async fn update(&self, target: Target<'_>, object: Box<dyn Object>) -> ApiResult<Shared>;
    async fn patch(&self, target: Target<'_>, patch: Patch) -> ApiResult<Shared>;
    /// Gives the object as the deletion left it, unless the server answers with a bare status.
    async fn delete(&self, target: Target<'_>, options: DeleteOptions) -> ApiResult<Option<Shared>>;
    /// Every resource that is served, in the preferred version of its group.
    async fn discover(&self) -> ApiResult<Vec<Discovered>>;
    /// The JSON at a path, for an API whose kinds have no types here, such as those of metrics.
    async fn read_path(&self, _segments: &[&str], _query: &[(&str, &str)]) -> ApiResult<Value> {
        Err(ApiError::no_such_path())
    }
}
