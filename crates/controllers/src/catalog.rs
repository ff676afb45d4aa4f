//! Every resource that the server has, and the changes to all of their objects.

use std::collections::BTreeMap;
use std::{sync::Arc, time::Duration};

use keelson_api::{ApiResult, BuiltIn, Object, Resource, Shared, Str};
use keelson_client::{Cache, Caches, Client, Discovered, WorkQueue};
use parking_lot::{Mutex, RwLock};

/// How long discovery may lag the object that adds a resource to it.
const DISCOVERY_LAG: Duration = Duration::from_secs(1);

type Observer = Arc<dyn Fn(&Arc<Resource>, Option<&Shared>, Option<&Shared>) + Send + Sync>;

#[derive(Clone)]
pub struct Entry {
    pub resource: Arc<Resource>,
    /// `None` if its objects cannot be watched and deleted, or are Events.
    pub cache: Option<Cache<dyn Object>>,
}

pub struct Catalog {
    caches: Caches,
    /// By group and kind. Observers read it, so it is never held while they run.
    entries: RwLock<BTreeMap<(Str, Str), Entry>>,
    /// Held while observers and caches are introduced to each other, so that each pair meets once.
    observers: Mutex<Vec<Observer>>,
    refreshes: WorkQueue<()>,
}

pub fn supports(found: &Discovered, verbs: &[&str]) -> bool {
    verbs.iter().all(|verb| found.verbs.iter().any(|offered| offered == verb))
}

fn is_followed(found: &Discovered) -> bool {
    let is_event = found.resource.kind == "Event" && found.resource.built_in().is_some();
    !is_event && supports(found, &["list", "watch", "delete"])
}

impl Entry {
    fn report_to(&self, observer: &Observer) {
        let (resource, observer) = (self.resource.clone(), observer.clone());
        if let Some(cache) = &self.cache {
            cache.on_change(move |old, new| observer(&resource, old, new));
        }
    }
}

impl Catalog {
    pub fn new(caches: Caches) -> Arc<Self> {
        Arc::new(Self {
            caches,
            entries: RwLock::default(),
            observers: Mutex::default(),
            refreshes: WorkQueue::default(),
        })
    }

    /// Calls `observer(resource, old, new)` for each object of each followed resource, present and future.
    pub fn on_change(
        &self,
        observer: impl Fn(&Arc<Resource>, Option<&Shared>, Option<&Shared>) + Send + Sync + 'static,
    ) {
        let (observer, mut observers): (Observer, _) = (Arc::new(observer), self.observers.lock());
        self.entries().iter().for_each(|entry| entry.report_to(&observer));
        observers.push(observer);
    }

    pub fn entries(&self) -> Vec<Entry> {
        self.entries.read().values().cloned().collect()
    }

    /// The preferred version of a kind that is named in any.
    pub fn find(&self, api_version: &str, kind: &str) -> Option<Entry> {
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        self.entries.read().get(&(group.into(), kind.into())).cloned()
    }

    /// A built-in kind is known before discovery has answered.
    pub fn resource_of(&self, api_version: &str, kind: &str) -> Option<Resource> {
        let built_in = BuiltIn::of_kind(api_version, kind).map(|row| row.resource.clone());
        built_in.or_else(|| Some(Resource::clone(&self.find(api_version, kind)?.resource)))
    }

    pub fn refresh_soon(&self) {
        self.refreshes.add_after((), DISCOVERY_LAG);
    }

    pub async fn run(self: Arc<Self>, client: Client) {
        let refreshes = self.refreshes.clone();
        self.on_change(move |resource, _, _| {
            if matches!(resource.group.as_str(), "apiextensions.k8s.io" | "apiregistration.k8s.io") {
                refreshes.add(());
                refreshes.add_after((), DISCOVERY_LAG);
            }
        });
        self.refreshes.add(());
        self.refreshes.run("discovery", 1, |()| self.clone().refresh(client.clone())).await;
    }

    async fn refresh(self: Arc<Self>, client: Client) -> ApiResult<()> {
        let discovered = client.transport().discover().await?;
        let observers = self.observers.lock();
        let mut former = self.entries.read().clone();
        let (mut entries, mut added) = (BTreeMap::new(), Vec::new());
        for found in discovered.iter().filter(|found| supports(found, &["get"])) {
            let key = (found.resource.group.clone(), found.resource.kind.clone());
            let same = former.get(&key).is_some_and(|entry| *entry.resource == found.resource);
            let entry = same.then(|| former.remove(&key)).flatten().unwrap_or_else(|| {
                let cache = is_followed(found).then(|| self.caches.of_resource(&found.resource));
                let entry = Entry { resource: Arc::new(found.resource.clone()), cache };
                added.push(entry.clone());
                entry
            });
            entries.insert(key, entry);
        }
        *self.entries.write() = entries;
        // Other components hold the caches of built-in resources.
        let withdrawn = former.values().filter(|entry| entry.resource.built_in().is_none());
        withdrawn.for_each(|entry| self.caches.stop(&entry.resource));
        for entry in added {
            observers.iter().for_each(|observer| entry.report_to(observer));
        }
        Ok(())
    }
}
