//! The cluster as one caller may see it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::{rc::Rc, sync::Arc};

use keelson_api::core::v1::{Event, Pod};
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::{Cluster, ObjectKey, Resource, Served, Shared, Str, Time};

/// One of the scheduler's reasons against a pod.
pub struct Rejection {
    pub plugin: &'static str,
    pub reason: Str,
    /// Empty if it holds whatever the node.
    pub nodes: Vec<Str>,
}

/// What the server knows, whoever asks.
pub trait Sight {
    fn cluster(&self) -> &dyn Cluster;
    /// An empty name stands for the whole collection, and an empty namespace for all of them.
    fn allows(&self, verb: &str, resource: &Resource, namespace: &str, name: &str) -> bool;
    /// One version of each.
    fn resources(&self) -> Vec<Resource>;
    fn rejections(&self, pod: &Arc<Pod>) -> Vec<Rejection>;
}

pub(crate) enum Lookup<T> {
    Found(Arc<T>),
    Missing,
    /// The caller may not know which.
    Hidden,
}

impl<T> Lookup<T> {
    pub(crate) fn found(self) -> Option<Arc<T>> {
        if let Self::Found(object) = self { Some(object) } else { None }
    }
}

type Listing = Option<Rc<[Shared]>>;

pub struct View<'a> {
    sight: &'a dyn Sight,
    listings: RefCell<HashMap<(Resource, Str), Listing>>,
    pub(crate) now: Time,
}

impl<'a> View<'a> {
    pub fn new(sight: &'a dyn Sight, now: Time) -> Self {
        Self { sight, listings: RefCell::default(), now }
    }

    pub(crate) fn get<T: Served>(&self, namespace: &str, name: &str) -> Lookup<T> {
        let (sight, resource) = (self.sight, T::resource());
        if !sight.allows("get", resource, namespace, name) && !sight.allows("list", resource, namespace, "") {
            return Lookup::Hidden;
        }
        let object = sight.cluster().object(resource, &ObjectKey::new(namespace, name));
        object.and_then(|own| own.downcast_arc()).map_or(Lookup::Missing, Lookup::Found)
    }

    /// `None` if the caller may not.
    pub(crate) fn objects(&self, resource: &Resource, namespace: &str) -> Listing {
        let read = || {
            self.sight
                .allows("list", resource, namespace, "")
                .then(|| self.sight.cluster().objects(resource, namespace).into())
        };
        self.listings.borrow_mut().entry((resource.clone(), namespace.into())).or_insert_with(read).clone()
    }

    pub(crate) fn list<T: Served>(&self, namespace: &str) -> Option<Vec<Arc<T>>> {
        Some(self.objects(T::resource(), namespace)?.iter().filter_map(|own| own.clone().downcast_arc()).collect())
    }

    /// Those that the caller may list.
    pub(crate) fn everything_in(&self, namespace: &str) -> Vec<Shared> {
        let resources = self.sight.resources().into_iter().filter(|own| own.namespaced && own.plural != "events");
        resources.filter_map(|own| self.objects(&own, namespace)).flat_map(|all| all.to_vec()).collect()
    }

    /// The newest first.
    pub(crate) fn events(&self, about: &ObjectMeta) -> Vec<Arc<Event>> {
        let mut events = self
            .list::<Event>(if about.namespace.is_empty() { "default" } else { &about.namespace })
            .unwrap_or_default();
        events.retain(|event| event.involved_object.uid == about.uid);
        events.sort_by_key(|event| std::cmp::Reverse((event.last_timestamp, event.metadata.revision())));
        events
    }

    pub(crate) fn warnings(&self, about: &ObjectMeta) -> impl Iterator<Item = Arc<Event>> + use<> {
        self.events(about).into_iter().filter(|event| event.type_ == "Warning")
    }

    /// They name nodes, so they take the right to list those.
    pub(crate) fn rejections(&self, pod: &Arc<Pod>) -> Option<Vec<Rejection>> {
        let nodes = keelson_api::core::v1::Node::resource();
        self.sight.allows("list", nodes, "", "").then(|| self.sight.rejections(pod))
    }
}
