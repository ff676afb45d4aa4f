//! The resources that are served: each a row of facts, its rules and its collection.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use keelson_api::meta::v1::TypeMeta;
use keelson_api::reflect::StructInfo;
use keelson_api::{
    BUILT_INS, BuiltIn, Cluster, Custom, Object, ObjectKey, Resource, Shared, Str, Subresource, format_str, json,
};
use keelson_kinds::Rules;
use keelson_kinds::custom::{Version, naming::version_rank};
use keelson_merge::Schema;
use keelson_store::{Collection, Store};
use serde_json::Value;
use tokio::sync::watch;

use crate::custom::{self, Definitions};

/// Clients resolve an ambiguous name, such as `events`, to the first group that has it. Others follow these.
const LEADING_GROUPS: [&str; 4] = ["", "apiregistration.k8s.io", "apps", "events.k8s.io"];

/// What discovery says of a resource, and the type of its objects.
pub(crate) struct Facts {
    pub singular: Str,
    pub list_kind: Str,
    pub short_names: Vec<Str>,
    pub categories: Vec<Str>,
    pub verbs: &'static [&'static str],
    pub subresources: &'static [Subresource],
    pub info: &'static StructInfo,
}

/// Where a resource's rules come from.
pub(crate) enum Origin {
    BuiltIn(&'static BuiltIn, &'static dyn Rules),
    /// The channel closes once the definition has changed.
    Custom(Box<Version>, watch::Receiver<()>),
}

impl Deref for Origin {
    type Target = dyn Rules;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::BuiltIn(_, rules) => *rules,
            Self::Custom(version, _) => &**version,
        }
    }
}

pub(crate) struct Endpoint {
    pub facts: Facts,
    pub resource: Resource,
    pub type_meta: TypeMeta,
    pub rules: Origin,
    pub collection: Arc<Collection>,
    merging: OnceLock<(Schema, Value)>,
}

impl Endpoint {
    pub(crate) fn new(facts: Facts, resource: Resource, rules: Origin, collection: Arc<Collection>) -> Self {
        Self { facts, type_meta: resource.type_meta(), resource, rules, collection, merging: OnceLock::new() }
    }

    fn built_in(row: &'static BuiltIn, store: &Store) -> Option<Self> {
        let (resource, rules) = (&row.resource, keelson_kinds::rules_for(&row.resource)?);
        let stored_as = rules.conversion().map_or(resource, |conversion| conversion.stored_as);
        let strings = |words: &[&'static str]| words.iter().copied().map(Str::const_new).collect();
        let facts = Facts {
            singular: Str::const_new(row.singular),
            list_kind: format_str!("{}List", resource.kind),
            short_names: strings(row.short_names),
            categories: strings(row.categories),
            verbs: row.verbs,
            subresources: row.subresources,
            info: row.info,
        };
        Some(Self::new(facts, resource.clone(), Origin::BuiltIn(row, rules), store.collection(&stored_as.to_string())))
    }

    pub(crate) fn custom(&self) -> Option<&Version> {
        if let Origin::Custom(version, _) = &self.rules { Some(version) } else { None }
    }

    pub(crate) fn is_served(&self) -> bool {
        self.custom().is_none_or(|version| version.spec().served)
    }

    /// Waits until the resource is no longer what this endpoint says.
    pub(crate) async fn retired(&self) {
        match &self.rules {
            Origin::Custom(_, current) => _ = current.clone().changed().await,
            Origin::BuiltIn(..) => std::future::pending().await,
        }
    }

    /// The unknown and repeated fields of a body that only the resource's schema can tell of.
    pub(crate) fn remarks(&self, body: &dyn Object) -> Result<json::Remarks, String> {
        self.custom().map_or(Ok(Vec::new()), |version| version.remarks(body))
    }

    pub(crate) fn new_object(&self) -> Box<dyn Object> {
        match self.rules {
            Origin::BuiltIn(row, _) => (row.create)(),
            Origin::Custom(..) => Box::<Custom>::default(),
        }
    }

    pub(crate) fn subresource(&self, name: &str) -> Option<&'static Subresource> {
        self.facts.subresources.iter().find(|subresource| subresource.name == name)
    }

    /// The verbs of the resource, or of one of its subresources.
    pub(crate) fn verbs(&self, subresource: &str) -> Option<&'static [&'static str]> {
        if subresource.is_empty() { Some(self.facts.verbs) } else { Some(self.subresource(subresource)?.verbs) }
    }

    pub(crate) fn schema(&self) -> &Schema {
        &self.merging().0
    }

    /// The JSON of an object with nothing set.
    pub(crate) fn zero(&self) -> &Value {
        &self.merging().1
    }

    fn merging(&self) -> &(Schema, Value) {
        self.merging.get_or_init(|| {
            let zero = json::to_value(&*self.new_object());
            let schema = match self.custom() {
                Some(version) => custom::merging::of_root(version.schema()),
                None => crate::schema::of_type(self.facts.info),
            };
            (schema.with_zero(zero.clone()), zero)
        })
    }

    /// A stored object in this resource's version, unless that takes a webhook.
    pub(crate) fn served(&self, stored: &Shared) -> Shared {
        if let Some(version) = self.custom() {
            return version.definition.read_as(stored, &self.type_meta);
        }
        let Some(conversion) = self.rules.conversion() else { return stored.clone() };
        let mut object = (conversion.from_stored)(&**stored);
        *object.type_meta_mut() = self.type_meta.clone();
        object.into()
    }

    /// The other way.
    pub(crate) fn stored(&self, mut object: Box<dyn Object>) -> Box<dyn Object> {
        *object.type_meta_mut() = self.type_meta.clone();
        if let Some((version, object)) = self.custom().zip(object.downcast_mut()) {
            version.definition.recast(object, &version.definition.stored_as());
        } else if let Some(conversion) = self.rules.conversion() {
            object = (conversion.to_stored)(&*object);
            *object.type_meta_mut() = conversion.stored_as.type_meta();
        }
        object
    }
}

pub(crate) struct Catalog {
    built_in: Vec<Arc<Endpoint>>,
    pub definitions: Definitions,
}

impl Catalog {
    /// `extra` are built-in resources that are served only on request.
    pub(crate) fn new(store: &Store, extra: &'static [BuiltIn]) -> Self {
        let rows = BUILT_INS.iter().chain(extra);
        let built_in = rows.filter_map(|row| Endpoint::built_in(row, store)).map(Arc::new).collect();
        Self { built_in, definitions: Definitions::new(store) }
    }

    /// What is served now, in the order of discovery: by group, and the preferred version first.
    pub(crate) fn endpoints(&self) -> Vec<Arc<Endpoint>> {
        let mut endpoints = [self.built_in.clone(), self.definitions.served()].concat();
        endpoints.sort_by_cached_key(|endpoint| {
            let Resource { group, version, .. } = &endpoint.resource;
            let rank = LEADING_GROUPS.iter().position(|leading| leading == group).unwrap_or(LEADING_GROUPS.len());
            let is_added = endpoint.custom().is_some() && !self.built_in.iter().any(|own| own.resource.group == group);
            (is_added, rank, group.clone(), version_rank(version))
        });
        endpoints
    }

    pub(crate) fn find(&self, group: &str, version: &str, plural: &str) -> Option<Arc<Endpoint>> {
        let named = |endpoint: &&Arc<Endpoint>| {
            let own = &endpoint.resource;
            own.plural == plural && own.group == group && own.version == version && endpoint.is_served()
        };
        let added = || self.definitions.versions(&format_str!("{plural}.{group}")).iter().find(named).cloned();
        self.built_in.iter().find(named).cloned().or_else(added)
    }

    pub(crate) fn of_kind(&self, api_version: &str, kind: &str) -> Option<Arc<Endpoint>> {
        let named = |own: &Arc<Endpoint>| own.type_meta.kind == kind && own.type_meta.api_version == api_version;
        self.built_in
            .iter()
            .find(|own| named(own))
            .cloned()
            .or_else(|| self.definitions.served().into_iter().find(named))
    }

    /// The other names and versions under which the endpoint's objects are served.
    pub(crate) fn equivalents(&self, own: &Endpoint) -> Vec<Resource> {
        let added = own.custom().map(|version| self.definitions.versions(&version.definition.source.metadata.name));
        let candidates = added.as_deref().unwrap_or(&self.built_in).iter();
        let others = candidates.filter(|other| Arc::ptr_eq(&other.collection, &own.collection) && other.is_served());
        others.filter(|other| other.resource != own.resource).map(|other| other.resource.clone()).collect()
    }

    pub(crate) fn of(&self, resource: &Resource) -> Option<Arc<Endpoint>> {
        self.find(&resource.group, &resource.version, &resource.plural)
    }
}

/// Splits endpoints that are in the catalog's order by group.
pub(crate) fn groups(endpoints: &[Arc<Endpoint>]) -> impl Iterator<Item = &[Arc<Endpoint>]> {
    endpoints.chunk_by(|left, right| left.resource.group == right.resource.group)
}

/// Splits endpoints that are in the catalog's order by group version.
pub(crate) fn versions(endpoints: &[Arc<Endpoint>]) -> impl Iterator<Item = &[Arc<Endpoint>]> {
    endpoints.chunk_by(|left, right| left.type_meta.api_version == right.type_meta.api_version)
}

impl Cluster for Catalog {
    fn object(&self, resource: &Resource, key: &ObjectKey) -> Option<Shared> {
        let endpoint = self.of(resource)?;
        endpoint.collection.get(key).map(|stored| endpoint.served(&stored))
    }

    fn objects(&self, resource: &Resource, namespace: &str) -> Vec<Shared> {
        let Some(endpoint) = self.of(resource) else { return Vec::new() };
        endpoint.collection.in_namespace(namespace).iter().map(|stored| endpoint.served(stored)).collect()
    }
}
