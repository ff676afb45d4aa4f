//! What a plugin is told, and what it can ask of the server.

use std::{fmt::Display, sync::Arc, time::Duration};

use async_trait::async_trait;
use keelson_api::admissionregistration::v1::WebhookClientConfig;
use keelson_api::reflect::Struct;
use keelson_api::user::User;
use keelson_api::{ApiError, ApiResult, Cluster, Object, Resource, Served};
use keelson_client::Client;
use serde_json::Value;

use crate::Notes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    Update,
    Delete,
    /// A stream to a pod, or a proxied request. It is only validated, and the object is its target.
    Connect,
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

/// The server, for the few plugins that need more than a look at other objects.
#[async_trait]
pub trait Host: Sync {
    /// The API, as the server itself.
    fn client(&self) -> Client;

    /// The other names and versions under which the same objects are served.
    fn equivalents(&self, resource: &Resource) -> Vec<Resource>;

    fn resource_of(&self, api_version: &str, kind: &str) -> Option<Resource>;

    /// `from` and `to` are equivalent.
    async fn convert(&self, object: &dyn Object, from: &Resource, to: &Resource) -> ApiResult<Box<dyn Object>>;

    /// Reads JSON as the body of a request would be read, and gives it its defaults.
    fn decode(&self, resource: &Resource, subresource: &str, body: &Value) -> ApiResult<Box<dyn Object>>;

    /// Posts JSON to a webhook, and gives its answer or why there is none.
    async fn post(&self, webhook: &WebhookClientConfig, patience: Duration, body: Vec<u8>) -> Result<Vec<u8>, String>;
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub operation: Operation,
    pub resource: &'a Resource,
    pub subresource: &'a str,
    pub namespace: &'a str,
    /// On create, the object's name, or else the prefix of the one that it will get.
    pub name: &'a str,
    pub user: &'a User,
    pub old: Option<&'a dyn Object>,
    pub dry_run: bool,
    pub field_manager: &'a str,
    /// Those of a deletion or of a connection.
    pub options: Option<&'a dyn Struct>,
    pub cluster: &'a dyn Cluster,
    pub host: &'a dyn Host,
    pub notes: &'a Notes,
}

impl Request<'_> {
    /// Whether the request makes a new object, rather than posting to a subresource.
    pub(crate) fn creates(&self) -> bool {
        self.operation == Operation::Create && self.subresource.is_empty()
    }

    /// A new object's name may have been generated, or set by a webhook, since the request began.
    pub(crate) fn name_of<'o>(&'o self, object: &'o dyn Object) -> &'o str {
        if self.creates() { &object.meta().name } else { self.name }
    }

    pub(crate) fn created<'o, T: Object>(&self, object: &'o dyn Object) -> Option<&'o T> {
        object.downcast_ref().filter(|_| self.creates())
    }

    pub(crate) fn created_mut<'o, T: Object>(&self, object: &'o mut dyn Object) -> Option<&'o mut T> {
        object.downcast_mut().filter(|_| self.creates())
    }

    /// The object, if the request creates or updates it through one of these subresources.
    pub(crate) fn written<'o, T: Object>(&self, object: &'o dyn Object, subresources: &[&str]) -> Option<&'o T> {
        object.downcast_ref().filter(|_| self.writes(subresources))
    }

    pub(crate) fn written_mut<'o, T: Object>(
        &self,
        object: &'o mut dyn Object,
        subresources: &[&str],
    ) -> Option<&'o mut T> {
        object.downcast_mut().filter(|_| self.writes(subresources))
    }

    pub(crate) fn writes(&self, subresources: &[&str]) -> bool {
        matches!(self.operation, Operation::Create | Operation::Update) && subresources.contains(&self.subresource)
    }

    pub(crate) fn old<T: Object>(&self) -> Option<&T> {
        self.old?.downcast_ref()
    }

    pub(crate) fn get<T: Served>(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.cluster.get(namespace, name)
    }

    pub(crate) fn all<T: Served>(&self) -> impl Iterator<Item = Arc<T>> + use<T> {
        self.cluster.list("")
    }

    pub(crate) fn forbidden(&self, why: impl Display) -> ApiError {
        ApiError::forbidden(self.resource, self.name, why)
    }
}
