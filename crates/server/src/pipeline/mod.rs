//! The verbs, written once for every kind: authorize, default, admit, validate, store.

mod admission;
mod allocation;
mod call;
mod components;
mod create;
mod custom;
mod delete;
mod edit;
mod eviction;
mod list;
mod ownership;
mod pods;
mod reviews;
mod scale;
mod tokens;
mod update;
mod watch;

use std::sync::{Arc, Weak, atomic::AtomicBool};

use ipnet::IpNet;
use keelson_admission::Chain;
use keelson_api::gates::FeatureGates;
use keelson_api::user::User;
use keelson_api::{ApiError, ApiResult, BuiltIn, Cluster, Object, ObjectKey, Served, Shared};
use keelson_auth::{Access, Authority, TokenSigner};
use keelson_store::{Change, Mutation, Revision, Store, StoreError, Write};

pub(crate) use self::call::{Address, Call, FieldValidation, WriteOptions, invalid_options};
pub(crate) use self::delete::Deletion;
pub(crate) use self::edit::Edit;
pub(crate) use self::list::{ListQuery, Listed};
pub(crate) use self::watch::{Event, EventType, Watcher};
use crate::aggregation::Aggregator;
use crate::catalog::Catalog;
use crate::fairness::Seating;
use crate::nodes::Nodes;
use crate::outbound::Outbound;
use crate::{Auditor, IdentityProvider, Insight};

/// What a server is made of.
pub struct Parts {
    pub store: Store,
    pub insight: Insight,
    pub admission: Chain,
    pub gates: FeatureGates,
    pub tokens: TokenSigner,
    pub identity_provider: Option<IdentityProvider>,
    pub auditor: Option<Arc<Auditor>>,
    /// How many requests over HTTPS are served at once, if there is a limit.
    pub seats: Option<usize>,
    /// How much memory this process may have, of which clients get a share.
    pub memory_bytes: usize,
    /// The cluster's, which nodes and clients believe.
    pub authority: Arc<Authority>,
    /// The authority that aggregated servers believe about who is calling.
    pub front_proxy: Arc<Authority>,
    pub certificate_seconds: i64,
    /// An IPv4 range, and perhaps an IPv6 one.
    pub service_ranges: Vec<IpNet>,
    /// Built-in resources that are served only on request.
    pub extra_resources: &'static [BuiltIn],
}

pub(crate) struct Pipeline {
    pub parts: Parts,
    pub catalog: Catalog,
    pub outbound: Outbound,
    pub nodes: Nodes,
    pub aggregator: Aggregator,
    pub seating: Option<Seating>,
    admits: AtomicBool,
    this: Weak<Self>,
}

impl Pipeline {
    pub(crate) fn new(parts: Parts) -> Arc<Self> {
        let catalog = Catalog::new(&parts.store, parts.extra_resources);
        let aggregator = Aggregator::new(parts.front_proxy.clone(), parts.certificate_seconds);
        let nodes = Nodes::new(parts.authority.clone(), parts.certificate_seconds);
        let seating = parts.seats.map(Seating::new);
        Arc::new_cyclic(|this| Self {
            parts,
            catalog,
            aggregator,
            seating,
            outbound: Outbound::default(),
            nodes,
            admits: AtomicBool::new(false),
            this: this.clone(),
        })
    }

    fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("a pipeline that is in use is alive")
    }

    /// The only way to get a [`Call`], which every verb needs: so none runs unauthorized.
    pub(crate) fn begin(&self, user: &Arc<User>, verb: &str, address: Address<'_>) -> ApiResult<Call> {
        let Address { group, version, plural, namespace, name, subresource, .. } = address;
        Access { user, verb, subject: address.subject() }.require(&self.catalog)?;
        let endpoint = self.catalog.find(group, version, plural).ok_or_else(ApiError::no_such_path)?;
        let verbs = endpoint.verbs(subresource).ok_or_else(ApiError::no_such_path)?;
        let lacks_namespace = endpoint.resource.namespaced && namespace.is_empty();
        let spans_namespaces = matches!(verb, "list" | "watch");
        if (!endpoint.resource.namespaced && !namespace.is_empty())
            || (lacks_namespace && !name.is_empty() && !spans_namespaces)
        {
            return Err(ApiError::no_such_path());
        }
        let misaddressed = match verb {
            "create" => name.is_empty() != subresource.is_empty(),
            "update" | "patch" => name.is_empty(),
            _ => false,
        };
        if !(verbs.contains(&verb) || subresource == "proxy") || misaddressed || (lacks_namespace && !spans_namespaces)
        {
            return Err(ApiError::method_not_allowed(
                "the server does not allow this method on the requested resource",
            ));
        }
        let call = Call::new(user.clone(), endpoint, ObjectKey::new(namespace, name), subresource);
        call.warn(call.endpoint.custom().and_then(|version| version.deprecation()));
        Ok(call)
    }

    pub(crate) async fn get(&self, call: &Call) -> ApiResult<Shared> {
        let object = self.existing(call).await?;
        scale::require_replicas(call, &*object)?;
        call.present(object)
    }

    /// The latest state of the object that the call names, in the call's version.
    pub(crate) async fn current(&self, call: &Call) -> ApiResult<Option<Shared>> {
        self.parts.store.barrier().await.map_err(store_failure)?;
        self.served_if_any(call, call.endpoint.collection.get(&call.key).as_ref()).await
    }

    pub(crate) async fn served_if_any(&self, call: &Call, stored: Option<&Shared>) -> ApiResult<Option<Shared>> {
        let Some(stored) = stored else { return Ok(None) };
        self.served(&call.endpoint, stored).await.map(Some)
    }

    pub(crate) async fn existing(&self, call: &Call) -> ApiResult<Shared> {
        self.current(call).await?.ok_or_else(|| call.not_found())
    }

    /// Another object that a verb depends on.
    fn related<T: Served>(&self, key: &ObjectKey) -> ApiResult<Arc<T>> {
        let found = self.catalog.object(T::resource(), key).and_then(|object| object.downcast_arc());
        found.ok_or_else(|| ApiError::not_found(T::resource(), &key.name))
    }

    /// Stores `object` in place of the revision `expected`. Gives nothing if another write came first.
    async fn put(
        &self,
        call: &Call,
        object: Box<dyn Object>,
        expected: Option<Revision>,
        mutation: fn(Box<dyn Object>) -> Mutation,
    ) -> ApiResult<Option<Shared>> {
        let (endpoint, key) = (&call.endpoint, object.meta().key());
        let mut stored = self.stored(endpoint, object).await?;
        if endpoint.custom().is_some()
            && let Some(held) = endpoint.collection.get(&key).filter(|held| Some(held.meta().revision()) == expected)
            && ownership::changes_nothing(&*held, &mut *stored)
        {
            return self.served_if_any(call, Some(&held)).await;
        }
        if call.options.dry_run {
            let unchallenged = endpoint.collection.get(&key).map(|held| held.meta().revision()) == expected;
            return self.served_if_any(call, unchallenged.then(|| stored.into()).as_ref()).await;
        }
        let (collection, author) = (endpoint.collection.clone(), call.user.username.clone());
        let change = self.swap(Write { collection, key, expected, mutation: mutation(stored), author }).await?;
        self.served_if_any(call, change.as_ref().and_then(|change| change.new.as_ref())).await
    }

    /// Gives nothing if another write came first.
    async fn swap(&self, write: Write) -> ApiResult<Option<Arc<Change>>> {
        match self.parts.store.write(write).await {
            Ok(change) => Ok(Some(change)),
            Err(StoreError::Conflict) => Ok(None),
            Err(error) => Err(store_failure(error)),
        }
    }
}

pub(crate) fn store_failure(error: StoreError) -> ApiError {
    match error {
        StoreError::Compacted { .. } => ApiError::expired(error),
        StoreError::TooLarge { .. } => ApiError::too_large(error),
        StoreError::FutureRevision { .. } => ApiError::new(504, "Timeout", format_args!("Timeout: {error}"))
            .with_cause("ResourceVersionTooLarge", "", "Too large resource version")
            .retry_after(1),
        StoreError::Full => ApiError::new(507, "InsufficientStorage", error),
        StoreError::Unreachable(_) => ApiError::unavailable(error),
        _ => {
            tracing::error!("{error}");
            ApiError::internal(error)
        }
    }
}
