//! Typed calls, as thin wrappers over a transport.

use std::sync::Arc;

use keelson_api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use keelson_api::meta::v1::{DeleteOptions, ObjectMeta, Preconditions};
use keelson_api::user::User;
use keelson_api::{ApiError, ApiResult, Object, ObjectKey, Served, Shared};

use crate::{Caches, Patch, Selection, Target, Transport};

/// One identity's access to the API.
#[derive(Clone)]
pub struct Client {
    transport: Arc<dyn Transport>,
    fallback: Option<Arc<Caches>>,
}

fn typed<T: Object>(object: Shared) -> ApiResult<Arc<T>> {
    object.downcast_arc().ok_or_else(|| ApiError::internal("the server answered with another kind"))
}

impl Client {
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self { transport, fallback: None }
    }

    /// While the API is out of reach, [`get`](Self::get) gives what a cache of that one object last knew.
    pub fn falling_back_on(self, caches: Caches) -> Self {
        Self { fallback: Some(caches.into()), ..self }
    }

    /// For calls on a kind that is known only at run time.
    pub fn transport(&self) -> &dyn Transport {
        &*self.transport
    }

    pub async fn get<T: Served>(&self, namespace: &str, name: &str) -> ApiResult<Arc<T>> {
        let found = self.transport.get(Target::collection(T::resource(), namespace).named(name)).await;
        match (found, &self.fallback) {
            (Err(error), Some(caches)) if error.code() >= 500 => {
                typed(caches.last_known(T::resource(), &ObjectKey::new(namespace, name)).await.ok_or(error)?)
            }
            (found, _) => typed(found?),
        }
    }

    /// An empty namespace lists all of them.
    pub async fn list<T: Served>(&self, namespace: &str, selection: &Selection) -> ApiResult<Vec<Arc<T>>> {
        let listing = self.transport.list(Target::collection(T::resource(), namespace), selection).await?;
        listing.items.into_iter().map(typed).collect()
    }

    pub async fn create<T: Served>(&self, object: T) -> ApiResult<Arc<T>> {
        let namespace = object.meta().namespace.clone();
        typed(self.transport.create(Target::collection(T::resource(), &namespace), Box::new(object)).await?)
    }

    /// Posts `body` to a subresource of the `T` that `parent` names: a pod's binding, or an account's token.
    pub async fn create_subresource<T: Served, B: Object>(
        &self,
        parent: &ObjectMeta,
        subresource: &str,
        body: B,
    ) -> ApiResult<Arc<B>> {
        typed(
            self.transport
                .create(Target::object(T::resource(), parent).subresource(subresource), Box::new(body))
                .await?,
        )
    }

    /// Asks the API whether somebody else may do this.
    pub async fn is_allowed(&self, user: &User, attributes: ResourceAttributes) -> ApiResult<bool> {
        let (User { username: user, uid, groups, extra }, resource_attributes) =
            (user.clone(), Some(attributes.into()));
        let spec = SubjectAccessReviewSpec { user, uid, groups, extra, resource_attributes, ..Default::default() };
        Ok(self.create(SubjectAccessReview { spec, ..Default::default() }).await?.status.allowed)
    }

    /// The object's UID and resource version, where set, are preconditions.
    pub async fn update<T: Served>(&self, object: T) -> ApiResult<Arc<T>> {
        self.update_subresource("", object).await
    }

    pub async fn update_status<T: Served>(&self, object: T) -> ApiResult<Arc<T>> {
        self.update_subresource("status", object).await
    }

    pub async fn update_subresource<T: Served>(&self, subresource: &str, object: T) -> ApiResult<Arc<T>> {
        let key = object.meta().key();
        let target = Target::collection(T::resource(), &key.namespace).named(&key.name).subresource(subresource);
        typed(self.transport.update(target, Box::new(object)).await?)
    }

    pub async fn patch<T: Served>(&self, meta: &ObjectMeta, subresource: &str, patch: Patch) -> ApiResult<Arc<T>> {
        typed(self.transport.patch(Target::object(T::resource(), meta).subresource(subresource), patch).await?)
    }

    /// Deletes the object with this UID, and never a successor of the same name.
    pub async fn delete<T: Served>(&self, meta: &ObjectMeta, mut options: DeleteOptions) -> ApiResult<Option<Shared>> {
        if !meta.uid.is_empty() {
            let preconditions: &mut Preconditions = options.preconditions.get_or_insert_default();
            preconditions.uid = Some(meta.uid.clone());
        }
        self.transport.delete(Target::object(T::resource(), meta), options).await
    }
}
