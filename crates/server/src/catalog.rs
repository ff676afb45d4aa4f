//! The resources that are served: each a row of facts, its rules and its collection.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use keelson_api::meta::v1::TypeMeta;
use keelson_api::reflect::StructInfo;
use keelson_api::{
    BUILT_INS, BuiltIn, Cluster, Object, ObjectKey, Resource, Shared, Str, Subresource, format_str, json,
};
use keelson_kinds::Rules;
use keelson_merge::Schema;
use keelson_store::{Collection, Store};
use serde_json::Value;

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
}

impl Deref for Origin {
    type Target = dyn Rules;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::BuiltIn(_, rules) => *rules,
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
        Some(Self {
            facts,
            resource: resource.clone(),
            type_meta: resource.type_meta(),
            rules: Origin::BuiltIn(row, rules),
            collection: store.collection(&stored_as.to_string()),
            merging: OnceLock::new(),
        })
    }

    pub(crate) fn new_object(&self) -> Box<dyn Object> {
        match self.rules {
            Origin::BuiltIn(row, _) => (row.create)(),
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
            (crate::schema::of_type(self.facts.info).with_zero(zero.clone()), zero)
        })
    }

    pub(crate) fn is_stored_as_served(&self) -> bool {
        self.rules.conversion().is_none()
    }

    /// A stored object in this resource's version.
    pub(crate) fn served(&self, stored: &Shared) -> Shared {
        let Some(conversion) = self.rules.conversion() else { return stored.clone() };
        let mut object = (conversion.from_stored)(&**stored);
        *object.type_meta_mut() = self.type_meta.clone();
        object.into()
    }

    pub(crate) fn stored(&self, mut object: Box<dyn Object>) -> Box<dyn Object> {
        *object.type_meta_mut() = self.type_meta.clone();
        if let Some(conversion) = self.rules.conversion() {
            object = (conversion.to_stored)(&*object);
            *object.type_meta_mut() = conversion.stored_as.type_meta();
        }
        object
    }
}

/// In the order of discovery: by group, the preferred version first, then by name.
pub(crate) struct Catalog(Vec<Arc<Endpoint>>);

impl Catalog {
    /// `extra` are built-in resources that are served only on request.
    pub(crate) fn new(store: &Store, extra: &'static [BuiltIn]) -> Self {
        let rows = BUILT_INS.iter().chain(extra);
        let mut endpoints: Vec<_> = rows.filter_map(|row| Endpoint::built_in(row, store)).map(Arc::new).collect();
        endpoints.sort_by_cached_key(|endpoint| {
            let Resource { group, version, .. } = endpoint.resource.clone();
            let rank = LEADING_GROUPS.iter().position(|leading| *leading == group).unwrap_or(LEADING_GROUPS.len());
            (rank, group, std::cmp::Reverse(version))
        });
        Self(endpoints)
    }

    /// What is served now.
    pub(crate) fn endpoints(&self) -> Vec<Arc<Endpoint>> {
        self.0.clone()
    }

    pub(crate) fn find(&self, group: &str, version: &str, plural: &str) -> Option<Arc<Endpoint>> {
        let named =
            |resource: &Resource| resource.plural == plural && resource.group == group && resource.version == version;
        self.0.iter().find(|endpoint| named(&endpoint.resource)).cloned()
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
