//! The resources that are served: each a row of facts, its rules and its collection.

use std::sync::{Arc, OnceLock};

use keelson_api::meta::v1::TypeMeta;
use keelson_api::{BUILT_INS, BuiltIn, Cluster, Object, ObjectKey, Resource, Shared, Subresource, json};
use keelson_kinds::Rules;
use keelson_merge::Schema;
use keelson_store::{Collection, Store};
use serde_json::Value;

/// Clients resolve an ambiguous name, such as `events`, to the first group that has it. Others follow these.
const LEADING_GROUPS: [&str; 4] = ["", "apiregistration.k8s.io", "apps", "events.k8s.io"];

pub(crate) struct Endpoint {
    pub facts: &'static BuiltIn,
    pub resource: &'static Resource,
    pub type_meta: TypeMeta,
    pub rules: &'static dyn Rules,
    pub collection: Arc<Collection>,
    merging: OnceLock<(Schema, Value)>,
}

impl Endpoint {
    pub(crate) fn new_object(&self) -> Box<dyn Object> {
        (self.facts.create)()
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
    pub(crate) fn new(store: &Store) -> Self {
        let endpoint = |facts: &'static BuiltIn| {
            let (resource, rules) = (&facts.resource, keelson_kinds::rules_for(&facts.resource)?);
            let stored_as = rules.conversion().map_or(resource, |conversion| conversion.stored_as);
            let (collection, type_meta) = (store.collection(&stored_as.to_string()), resource.type_meta());
            Some(Arc::new(Endpoint { facts, resource, type_meta, rules, collection, merging: OnceLock::new() }))
        };
        let mut endpoints: Vec<_> = BUILT_INS.iter().filter_map(endpoint).collect();
        endpoints.sort_by_key(|endpoint| {
            let Resource { group, version, .. } = endpoint.resource;
            let rank = LEADING_GROUPS.iter().position(|leading| leading == group).unwrap_or(LEADING_GROUPS.len());
            (rank, group, std::cmp::Reverse(version))
        });
        Self(endpoints)
    }

    pub(crate) fn endpoints(&self) -> &[Arc<Endpoint>] {
        &self.0
    }

    pub(crate) fn find(&self, group: &str, version: &str, plural: &str) -> Option<&Arc<Endpoint>> {
        let named =
            |resource: &Resource| resource.plural == plural && resource.group == group && resource.version == version;
        self.0.iter().find(|endpoint| named(endpoint.resource))
    }

    pub(crate) fn of(&self, resource: &Resource) -> Option<&Arc<Endpoint>> {
        self.find(&resource.group, &resource.version, &resource.plural)
    }

    /// The endpoints of each group.
    pub(crate) fn groups(&self) -> impl Iterator<Item = &[Arc<Endpoint>]> {
        self.0.chunk_by(|left, right| left.resource.group == right.resource.group)
    }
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
