//! What a plugin is told.

use std::{fmt::Display, sync::Arc};

use keelson_api::user::User;
use keelson_api::{ApiError, Object, ObjectKey, Resource, Served, Shared};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    Update,
    Delete,
}

/// A read-only view of the objects that this server has seen.
pub trait Cluster: Sync {
    fn get(&self, resource: &Resource, key: &ObjectKey) -> Option<Shared>;
    fn all(&self, resource: &Resource) -> Vec<Shared>;
}

pub struct Request<'a> {
    pub operation: Operation,
    pub resource: &'a Resource,
    pub subresource: &'a str,
    pub namespace: &'a str,
    /// On create, the object's name, or else the prefix of the one that it will get.
    pub name: &'a str,
    pub user: &'a User,
    pub old: Option<&'a dyn Object>,
    pub cluster: &'a dyn Cluster,
}

impl Request<'_> {
    /// Whether the request makes a new object, rather than posting to a subresource.
    pub(crate) fn creates(&self) -> bool {
        self.operation == Operation::Create && self.subresource.is_empty()
    }

    pub(crate) fn created<'o, T: Object>(&self, object: &'o dyn Object) -> Option<&'o T> {
        object.downcast_ref().filter(|_| self.creates())
    }

    pub(crate) fn created_mut<'o, T: Object>(&self, object: &'o mut dyn Object) -> Option<&'o mut T> {
        object.downcast_mut().filter(|_| self.creates())
    }

    pub(crate) fn get<T: Served>(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.cluster.get(T::resource(), &ObjectKey::new(namespace, name))?.downcast_arc()
    }

    pub(crate) fn all<T: Served>(&self) -> impl Iterator<Item = Arc<T>> + use<T> {
        self.cluster.all(T::resource()).into_iter().filter_map(|object| object.downcast_arc())
    }

    pub(crate) fn forbidden(&self, why: impl Display) -> ApiError {
        ApiError::forbidden(self.resource, self.name, why)
    }
}
