//! A local, indexed copy of one resource.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{marker::PhantomData, sync::Arc};

use keelson_api::{Object, ObjectKey, Shared, Str};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use crate::{Listing, WatchEvent};

type Handler = Box<dyn Fn(Option<&Shared>, Option<&Shared>) + Send + Sync>;
type Indexer = Box<dyn Fn(&dyn Object) -> Vec<Str> + Send + Sync>;

/// The objects are the store's own in process, so an entry costs a key and a pointer.
pub(crate) struct Contents {
    state: RwLock<State>,
    /// Held while a change is applied and announced, so that a new handler sees each object exactly once.
    handlers: Mutex<Vec<Handler>>,
    /// `None` until the first list is in.
    revision: watch::Sender<Option<u64>>,
}

#[derive(Default)]
struct State {
    objects: BTreeMap<ObjectKey, Shared>,
    indexes: Vec<IndexState>,
}

struct IndexState {
    name: &'static str,
    indexer: Indexer,
    /// Each list is ordered by key. It holds the objects themselves, so a lookup costs the same in a cache of any size.
    entries: HashMap<Str, Vec<Shared>>,
}

impl IndexState {
    fn update(&mut self, key: &ObjectKey, old: Option<&Shared>, new: Option<&Shared>) {
        let index = |object: &Shared| catch_unwind(AssertUnwindSafe(|| (self.indexer)(&**object))).ok();
        let values = |object: Option<&Shared>| object.and_then(index).unwrap_or_default();
        let (before, after) = (values(old), values(new));
        let place = |list: &[Shared]| list.binary_search_by(|held| held.meta().key().cmp(key));
        for value in before.iter().filter(|value| !after.contains(value)) {
            let Some(list) = self.entries.get_mut(value) else { continue };
            if let Ok(at) = place(list) {
                list.remove(at);
            }
            if list.is_empty() {
                self.entries.remove(value);
            }
        }
        let Some(new) = new else { return };
        for value in after {
            let list = self.entries.entry(value).or_insert_with(|| Vec::with_capacity(1));
            match place(list) {
                Ok(at) => list[at] = new.clone(),
                Err(at) => list.insert(at, new.clone()),
            }
        }
    }
}

impl State {
    fn set(&mut self, key: ObjectKey, new: Option<&Shared>) -> Option<Shared> {
        let old = match new {
            Some(object) => self.objects.insert(key.clone(), object.clone()),
            None => self.objects.remove(&key),
        };
        self.indexes.iter_mut().for_each(|index| index.update(&key, old.as_ref(), new));
        old
    }
}

impl Contents {
    pub(crate) fn new() -> Self {
        Self { state: RwLock::default(), handlers: Mutex::default(), revision: watch::Sender::new(None) }
    }

    /// Takes a fresh list in one step, and announces how it differs from what was held.
    pub(crate) fn replace(&self, listing: Listing) {
        let handlers = self.handlers.lock();
        let mut changes = Vec::new();
        {
            let mut state = self.state.write();
            let mut missing = state.objects.clone();
            for new in listing.items {
                let key = new.meta().key();
                if missing.remove(&key).is_none_or(|old| old.meta().resource_version != new.meta().resource_version) {
                    changes.push((state.set(key, Some(&new)), Some(new)));
                }
            }
            changes.extend(missing.into_keys().map(|key| (state.set(key, None), None)));
        }
        for (old, new) in &changes {
            announce(&handlers, old.as_ref(), new.as_ref());
        }
        self.revision.send_replace(Some(listing.revision));
    }

    /// Returns the revision reached.
    pub(crate) fn apply(&self, events: Vec<WatchEvent>) -> u64 {
        let handlers = self.handlers.lock();
        let mut revision = self.revision.borrow().unwrap_or(0);
        for event in events {
            revision = match event {
                WatchEvent::Added(new) | WatchEvent::Modified(new) => {
                    let old = self.state.write().set(new.meta().key(), Some(&new));
                    announce(&handlers, old.as_ref(), Some(&new));
                    new.meta().revision()
                }
                WatchEvent::Deleted(last) => {
                    self.state.write().set(last.meta().key(), None);
                    announce(&handlers, Some(&last), None);
                    last.meta().revision()
                }
                WatchEvent::Bookmark(revision) => revision,
            };
        }
        self.revision.send_replace(Some(revision));
        revision
    }

    pub(crate) fn select(&self, namespace: &str) -> Vec<Shared> {
        let state = self.state.read();
        let from = state.objects.range(ObjectKey::new(namespace, "")..);
        from.take_while(|(key, _)| namespace.is_empty() || key.namespace == namespace)
            .map(|(_, object)| object.clone())
            .collect()
    }

    pub(crate) fn add_handler(&self, handler: Handler) {
        let mut handlers = self.handlers.lock();
        self.select("").iter().for_each(|object| handler(None, Some(object)));
        handlers.push(handler);
    }

    fn add_index(&self, name: &'static str, indexer: Indexer) -> usize {
        let mut state = self.state.write();
        state.indexes.iter().position(|index| index.name == name).unwrap_or_else(|| {
            let mut index = IndexState { name, indexer, entries: HashMap::new() };
            state.objects.iter().for_each(|(key, object)| index.update(key, None, Some(object)));
            state.indexes.push(index);
            state.indexes.len() - 1
        })
    }

    fn look_up(&self, index: usize, value: &str) -> Vec<Shared> {
        self.state.read().indexes[index].entries.get(value).cloned().unwrap_or_default()
    }
}

/// An object replaced by another of the same name while nobody watched shows as a deletion and a creation.
fn announce(handlers: &[Handler], old: Option<&Shared>, new: Option<&Shared>) {
    if old.zip(new).is_some_and(|(old, new)| old.meta().uid != new.meta().uid) {
        announce(handlers, old, None);
        announce(handlers, None, new);
    } else {
        // One component's panic, which has been logged, must not freeze the cache for all.
        handlers.iter().for_each(|handler| drop(catch_unwind(AssertUnwindSafe(|| handler(old, new)))));
    }
}

/// What a cache can hold: one kind, or `dyn Object` for a kind that is known only at run time.
pub trait Cached: Send + Sync + 'static {
    fn of_shared(object: Shared) -> Option<Arc<Self>>;
    fn of_ref(object: &dyn Object) -> Option<&Self>;
}

impl<T: Object> Cached for T {
    fn of_shared(object: Shared) -> Option<Arc<Self>> {
        object.downcast_arc()
    }

    fn of_ref(object: &dyn Object) -> Option<&Self> {
        object.downcast_ref()
    }
}

impl Cached for dyn Object {
    fn of_shared(object: Shared) -> Option<Arc<Self>> {
        Some(object)
    }

    fn of_ref(object: &dyn Object) -> Option<&Self> {
        Some(object)
    }
}

/// A handle on a cache that all components of the process share. It lags the API a little.
pub struct Cache<T: ?Sized>(pub(crate) Arc<Contents>, pub(crate) PhantomData<Arc<T>>);

impl<T: ?Sized> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T: Cached + ?Sized> Cache<T> {
    /// Waits for the first list.
    pub async fn synced(&self) {
        self.reached(0).await;
    }

    /// Waits until the cache and its handlers have seen the write that made `revision`. The write must be to an
    /// object that this cache selects. A controller that waits like this never plans from before its own writes.
    pub async fn reached(&self, revision: u64) {
        // The sender lives in `self`, so the wait cannot fail.
        let _ = self.0.revision.subscribe().wait_for(|seen| *seen >= Some(revision)).await;
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Arc<T>> {
        self.0.state.read().objects.get(key).cloned().and_then(T::of_shared)
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.in_namespace("")
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<T>> {
        self.0.select(namespace).into_iter().filter_map(T::of_shared).collect()
    }

    /// Calls `handler(old, new)` for each object held now and then for each change, in order, once the cache shows
    /// it. A handler must not block: it reads caches and adds keys to queues.
    pub fn on_change(&self, handler: impl Fn(Option<&Arc<T>>, Option<&Arc<T>>) + Send + Sync + 'static) {
        let typed = |object: Option<&Shared>| object.cloned().and_then(T::of_shared);
        self.0.add_handler(Box::new(move |old, new| handler(typed(old).as_ref(), typed(new).as_ref())));
    }

    /// Indexes the objects by the values that `indexer` gives. Components that use one name share one index.
    pub fn index(&self, name: &'static str, indexer: fn(&T) -> Vec<Str>) -> Index<T> {
        let erased = Box::new(move |object: &dyn Object| T::of_ref(object).map(indexer).unwrap_or_default());
        Index { position: self.0.add_index(name, erased), cache: self.clone() }
    }
}

pub struct Index<T: ?Sized> {
    cache: Cache<T>,
    position: usize,
}

impl<T: ?Sized> Clone for Index<T> {
    fn clone(&self) -> Self {
        Self { cache: self.cache.clone(), position: self.position }
    }
}

impl<T: Cached + ?Sized> Index<T> {
    /// The objects with this value, ordered by key.
    pub fn get(&self, value: &str) -> Vec<Arc<T>> {
        self.cache.0.look_up(self.position, value).into_iter().filter_map(T::of_shared).collect()
    }
}

#[cfg(test)]
mod tests {
    use keelson_api::core::v1::Pod;

    use super::*;

    fn pod(name: &str, uid: &str, revision: u64, node: &str) -> Shared {
        let text = format!(
            "{{metadata: {{namespace: ns, name: {name}, uid: {uid}, resourceVersion: '{revision}'}}, \
              spec: {{nodeName: {node}}}}}"
        );
        Arc::new(keelson_api::yaml::parse::<Pod>(&text).unwrap())
    }

    #[test]
    fn a_panic_in_one_handler_or_index_stops_no_other() {
        let cache: Cache<Pod> = Cache(Arc::new(Contents::new()), PhantomData);
        let (seen, _) = (Arc::new(Mutex::new(0)), cache.index("faulty", |_| panic!("on purpose")));
        let count = seen.clone();
        cache.on_change(|_, _| panic!("on purpose"));
        cache.on_change(move |_, _| *count.lock() += 1);
        cache.0.apply(vec![WatchEvent::Added(pod("a", "a1", 1, "n1")), WatchEvent::Added(pod("b", "b1", 2, "n1"))]);
        assert_eq!((*seen.lock(), cache.all().len()), (2, 2));
    }

    #[tokio::test]
    async fn a_relist_announces_only_differences_and_keeps_indexes() {
        let cache: Cache<Pod> = Cache(Arc::new(Contents::new()), PhantomData);
        let first = vec![pod("a", "a1", 1, "n1"), pod("b", "b1", 2, "n1"), pod("c", "c1", 3, "n1")];
        cache.0.replace(Listing { items: first, revision: 3 });
        let by_node = cache.index("node", |pod| vec![pod.spec.node_name.clone()]);
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        cache.on_change(move |old, new| {
            let uid = |pod: Option<&Arc<Pod>>| pod.map_or("-".into(), |pod| pod.metadata.uid.clone());
            log.lock().push(format!("{}>{}", uid(old), uid(new)));
        });

        cache.0.replace(Listing { items: vec![pod("a", "a1", 1, "n1"), pod("b", "b2", 6, "n2")], revision: 6 });
        cache
            .0
            .apply(vec![WatchEvent::Modified(pod("a", "a1", 7, "n2")), WatchEvent::Deleted(pod("b", "b2", 8, "n2"))]);

        cache.reached(8).await;
        assert_eq!(*seen.lock(), ["->a1", "->b1", "->c1", "b1>-", "->b2", "c1>-", "a1>a1", "b2>-"]);
        assert_eq!((by_node.get("n1").len(), by_node.get("n2").len(), cache.in_namespace("n").len()), (0, 1, 0));
    }
}
