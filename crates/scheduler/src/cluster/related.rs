//! The objects other than pods and nodes that plugins consult.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;

use keelson_api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim, Service};
use keelson_api::{Map, Object, ObjectKey, Shared, Str};

use super::Cluster;
use crate::plugin::Changes;

pub(super) type Related = BTreeMap<(TypeId, ObjectKey), Shared>;

fn key(object: &dyn Object) -> (TypeId, ObjectKey) {
    ((object as &dyn Any).type_id(), object.meta().key())
}

/// What of an object decides which pods a term or a default constraint is about.
fn grouping(object: &dyn Object) -> Option<&Map<Str>> {
    let of_namespace = object.downcast_ref::<Namespace>().map(|namespace| &namespace.metadata.labels);
    of_namespace.or_else(|| Some(&object.downcast_ref::<Service>()?.spec.selector))
}

fn is_storage(object: &dyn Object) -> bool {
    object.type_meta().api_version.starts_with("storage.k8s.io/")
        || object.downcast_ref::<PersistentVolume>().is_some()
        || object.downcast_ref::<PersistentVolumeClaim>().is_some()
}

impl Cluster {
    pub fn get<T: Object>(&self, namespace: &str, name: &str) -> Option<&T> {
        self.related.get(&(TypeId::of::<T>(), ObjectKey::new(namespace, name)))?.downcast_ref()
    }

    pub fn list<T: Object>(&self, namespace: &str) -> impl Iterator<Item = &T> {
        let from = self.related.range((TypeId::of::<T>(), ObjectKey::new(namespace, ""))..);
        from.map_while(move |((_, key), object)| object.downcast_ref().filter(|_| key.namespace == namespace))
    }

    /// In every namespace.
    pub fn all<T: Object>(&self) -> impl Iterator<Item = &T> {
        self.related.range((TypeId::of::<T>(), ObjectKey::default())..).map_while(|(_, object)| object.downcast_ref())
    }

    pub(crate) fn set_related(&mut self, object: Shared) -> Changes {
        let old = self.related.insert(key(&*object), object.clone());
        Changes::GROUPS.when(old.as_deref().and_then(grouping) != grouping(&*object))
            | Changes::STORAGE.when(is_storage(&*object))
    }

    pub(crate) fn remove_related(&mut self, object: &dyn Object) -> Changes {
        self.related.remove(&key(object));
        Changes::GROUPS.when(grouping(object).is_some()) | Changes::STORAGE.when(is_storage(object))
    }
}
