//! The resources that CustomResourceDefinitions add.
//!
//! They are derived from the stored definitions on demand, so whoever has seen a definition established can use it.

mod conversion;
pub(crate) mod merging;
pub(crate) mod upkeep;

use std::collections::HashMap;
use std::sync::Arc;

use keelson_api::apiextensions::v1::CustomResourceDefinition;
use keelson_api::{BuiltIn, Custom, ObjectKey, Served, Str, Subresource};
use keelson_kinds::custom::naming::is_established;
use keelson_kinds::custom::{Definition, Version};
use keelson_store::{Collection, Store};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::catalog::{Endpoint, Facts, Origin};

const VERBS: &[&str] = &["delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"];
/// An empty kind stands for the resource's own.
static SUBRESOURCES: [Subresource; 2] = [
    Subresource { name: "status", group: "", version: "", kind: "", verbs: &["get", "patch", "update"] },
    Subresource {
        name: "scale",
        group: "autoscaling",
        version: "v1",
        kind: "Scale",
        verbs: &["get", "patch", "update"],
    },
];

pub(crate) struct Definitions {
    store: Store,
    stored: Arc<Collection>,
    derived: Mutex<HashMap<Str, Derived>>,
}

struct Derived {
    /// The latest revision that was found to describe these endpoints.
    source: Arc<CustomResourceDefinition>,
    endpoints: Arc<[Arc<Endpoint>]>,
    /// Dropping it ends the endpoints' watches.
    _current: watch::Sender<()>,
}

/// A definition of that name would share the built-in resource's objects and its access rules.
pub(crate) fn shadows_built_in(definition: &CustomResourceDefinition) -> bool {
    let spec = &definition.spec;
    BuiltIn::known().any(|row| row.resource.plural == spec.names.plural && row.resource.group == spec.group)
}

impl Definitions {
    pub(crate) fn new(store: &Store) -> Self {
        let stored = store.collection(&CustomResourceDefinition::resource().to_string());
        Self { store: store.clone(), stored, derived: Mutex::default() }
    }

    /// An endpoint for each version of the definition, served or not.
    pub(crate) fn versions(&self, name: &str) -> Arc<[Arc<Endpoint>]> {
        // Read under the lock, so that an older revision never replaces a newer one.
        let mut derived = self.derived.lock();
        let stored = self.stored.get(&ObjectKey::new("", name)).and_then(|stored| stored.downcast_arc());
        let Some(source) = stored.filter(|source| is_established(source) && !shadows_built_in(source)) else {
            derived.remove(name);
            return Arc::default();
        };
        if let Some(known) = derived.get_mut(name).filter(|known| describes_the_same(&known.source, &source)) {
            known.source = source;
            return known.endpoints.clone();
        }
        let (collection, current) = (self.store.collection(name), watch::Sender::new(()));
        let versions = Definition::versions(source.clone()).into_iter();
        let endpoints: Arc<[_]> = versions.map(|own| endpoint(own, collection.clone(), current.subscribe())).collect();
        derived.insert(name.into(), Derived { source, endpoints: endpoints.clone(), _current: current });
        endpoints
    }

    pub(crate) fn served(&self) -> Vec<Arc<Endpoint>> {
        let all = self.stored.in_namespace("").into_iter().flat_map(|own| self.versions(&own.meta().name).to_vec());
        all.filter(|endpoint| endpoint.is_served()).collect()
    }
}

fn describes_the_same(one: &Arc<CustomResourceDefinition>, other: &Arc<CustomResourceDefinition>) -> bool {
    Arc::ptr_eq(one, other)
        || (one.metadata.uid == other.metadata.uid
            && one.status.accepted_names == other.status.accepted_names
            && one.spec == other.spec)
}

fn endpoint(version: Version, collection: Arc<Collection>, current: watch::Receiver<()>) -> Arc<Endpoint> {
    let names = version.definition.source.status.accepted_names.clone();
    let facts = Facts {
        singular: names.singular,
        list_kind: names.list_kind,
        short_names: names.short_names,
        categories: names.categories,
        verbs: VERBS,
        subresources: &SUBRESOURCES[usize::from(!version.has_status())..=usize::from(version.has_scale())],
        info: Custom::INFO,
    };
    Arc::new(Endpoint::new(facts, version.resource(), Origin::Custom(Box::new(version), current), collection))
}
