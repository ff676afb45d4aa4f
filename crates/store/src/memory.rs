//! The present state of every collection, with its latest changes.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use keelson_api::{Object, ObjectKey, Shared, Str};
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::watch;

use crate::{Change, Revision};

/// A collection keeps its latest changes until they are this many, or this large when encoded.
const RECENT_CHANGES: usize = 1024;
const RECENT_BYTES: usize = 1 << 20;

pub(crate) struct Memory {
    collections: RwLock<HashMap<Str, Arc<Collection>>>,
    revision: AtomicU64,
    compacted: AtomicU64,
    /// Where the back end stood when it was opened. Memory holds no change from before.
    start: AtomicU64,
}

/// The objects of one resource.
pub struct Collection {
    name: Str,
    state: RwLock<State>,
    pub(crate) changed: watch::Sender<()>,
}

#[derive(Default)]
pub(crate) struct State {
    objects: BTreeMap<ObjectKey, Shared>,
    recent: VecDeque<Recent>,
    recent_bytes: usize,
    /// `recent` has every change after this revision.
    pub(crate) floor: Revision,
    /// The back end's history lacks renewals up to this revision, so it cannot serve a reader from before.
    pub(crate) unrecorded: Revision,
}

struct Recent {
    change: Arc<Change>,
    bytes: usize,
    durable: bool,
}

/// Which objects of a collection to read, in the order of their keys.
#[derive(Clone, Copy)]
pub struct Scan<'a> {
    /// Empty for all.
    pub namespace: &'a str,
    pub after: Option<&'a ObjectKey>,
    /// The revision to read at, if not the latest.
    pub at: Option<Revision>,
    pub limit: usize,
    pub filter: Option<&'a (dyn Fn(&Shared) -> bool + Sync)>,
}

impl Scan<'_> {
    pub const ALL: Self = Self { namespace: "", after: None, at: None, limit: usize::MAX, filter: None };
}

pub struct Page {
    pub items: Vec<Shared>,
    pub revision: Revision,
    pub more: bool,
    /// How many objects follow, unless a filter makes that costly to know.
    pub remaining: Option<usize>,
}

impl Memory {
    pub(crate) fn new(start: Revision, compacted: Revision) -> Self {
        Self {
            collections: RwLock::default(),
            revision: start.into(),
            compacted: compacted.into(),
            start: start.into(),
        }
    }

    pub(crate) fn revision(&self) -> Revision {
        self.revision.load(Ordering::SeqCst)
    }

    pub(crate) fn compacted(&self) -> Revision {
        self.compacted.load(Ordering::SeqCst)
    }

    pub(crate) fn collection(&self, name: &str) -> Arc<Collection> {
        if let Some(collection) = self.collections.read().get(name) {
            return collection.clone();
        }
        let state = RwLock::new(State { floor: self.start.load(Ordering::SeqCst), ..State::default() });
        let empty = Collection { name: name.into(), state, changed: watch::Sender::new(()) };
        self.collections.write().entry(name.into()).or_insert_with(|| Arc::new(empty)).clone()
    }

    /// Adds an object while the back end is being opened.
    pub(crate) fn load(&self, collection: &str, object: Shared) {
        self.collection(collection).state.write().objects.insert(object.meta().key(), object);
    }

    pub(crate) fn collections(&self) -> Vec<Arc<Collection>> {
        self.collections.read().values().cloned().collect()
    }

    /// Takes the state of `fresh`, after the changes that led there were missed. Every watcher must start again.
    pub(crate) fn reset_to(&self, fresh: &Self) {
        let revision = fresh.revision();
        [&self.start, &self.compacted].iter().for_each(|own| own.store(revision, Ordering::SeqCst));
        fresh.collections().iter().for_each(|loaded| drop(self.collection(loaded.name())));
        for collection in self.collections() {
            let objects = std::mem::take(&mut fresh.collection(collection.name()).state.write().objects);
            *collection.state.write() = State { objects, floor: revision, ..State::default() };
            collection.wake_watchers();
        }
        self.revision.store(revision, Ordering::SeqCst);
    }

    /// Notes that renewals in this collection may have been lost before the start.
    pub(crate) fn mark_unrecorded(&self, collection: &str) {
        self.collection(collection).state.write().unrecorded = self.start.load(Ordering::SeqCst);
    }

    /// Applies the next change. [`Collection::wake_watchers`] follows, once for a batch.
    pub(crate) fn publish(&self, collection: &Collection, change: Arc<Change>, bytes: usize, durable: bool) {
        let mut state = collection.state.write();
        match &change.new {
            Some(object) => state.objects.insert(change.key.clone(), object.clone()),
            None => state.objects.remove(&change.key),
        };
        // Under the lock, so that a reader of this collection sees the revision that belongs to its objects.
        self.revision.store(change.revision, Ordering::SeqCst);
        state.recent.push_back(Recent { change, bytes, durable });
        state.recent_bytes += bytes;
        while state.recent.len() > RECENT_CHANGES || (state.recent_bytes > RECENT_BYTES && state.recent.len() > 1) {
            state.forget_oldest();
        }
    }

    pub(crate) fn compact(&self, revision: Revision) {
        self.compacted.fetch_max(revision, Ordering::SeqCst);
        for collection in self.collections.read().values() {
            let mut state = collection.state.write();
            while state.recent.front().is_some_and(|oldest| oldest.change.revision <= revision) {
                state.forget_oldest();
            }
            state.recent.shrink_to_fit();
        }
    }
}

impl Collection {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What this process has seen of the object. After [`crate::Store::barrier`], that is the latest.
    pub fn get(&self, key: &ObjectKey) -> Option<Shared> {
        self.state.read().objects.get(key).cloned()
    }

    /// The same for all objects of a namespace, or of every one if it is empty.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Shared> {
        self.read().scan(Scan { namespace, ..Scan::ALL }, &BTreeMap::new(), 0).items
    }

    /// Visits every object without copying the list.
    pub fn for_each(&self, visit: &mut dyn FnMut(&dyn Object)) {
        self.read().objects.values().for_each(|object| visit(&**object));
    }

    pub fn count(&self) -> usize {
        self.read().objects.len()
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read()
    }

    pub(crate) fn wake_watchers(&self) {
        self.changed.send_replace(());
    }
}

/// What some keys held at an earlier revision, where that differs from now.
pub(crate) type Undo = BTreeMap<ObjectKey, Option<Shared>>;

impl State {
    fn forget_oldest(&mut self) {
        if let Some(oldest) = self.recent.pop_front() {
            self.recent_bytes -= oldest.bytes;
            self.floor = oldest.change.revision;
            if !oldest.durable {
                self.unrecorded = oldest.change.revision;
            }
        }
    }

    pub(crate) fn changes_after(&self, revision: Revision) -> impl Iterator<Item = &Arc<Change>> {
        let first = self.recent.partition_point(|recent| recent.change.revision <= revision);
        self.recent.range(first..).map(|recent| &recent.change)
    }

    pub(crate) fn scan(&self, scan: Scan<'_>, undo: &Undo, revision: Revision) -> Page {
        let first = ObjectKey::new(scan.namespace, "");
        let from = scan.after.filter(|&after| *after >= first).map_or(Bound::Included(&first), Bound::Excluded);
        let mut present = self.objects.range((from, Bound::Unbounded)).peekable();
        let mut past = undo.range((from, Bound::Unbounded)).peekable();
        let merged = std::iter::from_fn(|| {
            let Some((key, object)) = past.next_if(|(key, _)| present.peek().is_none_or(|next| *key <= next.0)) else {
                return present.next().map(|(key, object)| (key, Some(object)));
            };
            present.next_if(|next| next.0 == key);
            Some((key, object.as_ref()))
        });
        let mut objects = merged
            .take_while(|(key, _)| scan.namespace.is_empty() || key.namespace == scan.namespace)
            .filter_map(|(_, object)| object);
        let wanted = |object: &&Shared| scan.filter.is_none_or(|filter| filter(object));
        let items = objects.by_ref().filter(wanted).take(scan.limit).cloned().collect();
        let more = objects.next().is_some();
        Page { items, revision, more, remaining: (more && scan.filter.is_none()).then(|| objects.count() + 1) }
    }
}
