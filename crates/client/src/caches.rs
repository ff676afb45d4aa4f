//! The process's caches, and the tasks that keep them current.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{marker::PhantomData, sync::Arc, time::Duration};

use keelson_api::{ApiResult, Object, ObjectKey, Resource, Served, Shared, Str};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::cache::Contents;
use crate::{Cache, Client, Listing, Selection, Target, memento};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);
/// Saving a cache takes no more than one part in this many of the time.
const SAVING_SHARE: u32 = 20;

/// Starts each cache on first use. All who ask for the same resource and selection share one.
#[derive(Clone)]
pub struct Caches {
    client: Client,
    running: Arc<Mutex<HashMap<Scope, Running>>>,
    mementos: Option<Arc<Path>>,
}

struct Running {
    contents: Arc<Contents>,
    task: AbortHandle,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Scope {
    resource: Resource,
    /// Empty for all.
    namespace: Str,
    selection: Selection,
}

impl Scope {
    fn whole(resource: &Resource) -> Self {
        Self { resource: resource.clone(), namespace: Str::default(), selection: Selection::default() }
    }

    fn single(resource: &Resource, key: &ObjectKey) -> Self {
        let selection = Selection { fields: format!("metadata.name={}", key.name), ..Selection::default() };
        Self { resource: resource.clone(), namespace: key.namespace.clone(), selection }
    }

    fn file_in(&self, folder: &Path) -> PathBuf {
        let mut hash = fnv::FnvHasher::default();
        std::hash::Hash::hash(&(self.namespace.as_str(), &self.selection), &mut hash);
        folder.join(format!("{}-{:016x}", self.resource, std::hash::Hasher::finish(&hash)))
    }
}

impl Caches {
    pub fn new(client: Client) -> Self {
        Self { client, running: Arc::default(), mementos: None }
    }

    /// Each cache is also kept in this folder, and starts from there if the API cannot be reached.
    pub fn remembered_in(self, folder: &Path) -> Self {
        Self { mementos: Some(folder.into()), ..self }
    }

    pub fn of<T: Served>(&self) -> Cache<T> {
        self.selected(Selection::default())
    }

    pub fn selected<T: Served>(&self, selection: Selection) -> Cache<T> {
        Cache(self.contents(Scope { selection, ..Scope::whole(T::resource()) }), PhantomData)
    }

    /// For a user who may read just this object.
    pub fn single<T: Served>(&self, key: &ObjectKey) -> Cache<T> {
        Cache(self.contents(Scope::single(T::resource(), key)), PhantomData)
    }

    pub fn of_resource(&self, resource: &Resource) -> Cache<dyn Object> {
        Cache(self.contents(Scope::whole(resource)), PhantomData)
    }

    /// An empty namespace stands for all.
    pub fn in_namespace(&self, resource: &Resource, namespace: &str) -> Cache<dyn Object> {
        Cache(self.contents(Scope { namespace: namespace.into(), ..Scope::whole(resource) }), PhantomData)
    }

    /// The cache of the whole resource, if something has started it.
    pub fn started(&self, resource: &Resource) -> Option<Cache<dyn Object>> {
        self.started_for(&Scope::whole(resource))
    }

    fn started_for(&self, scope: &Scope) -> Option<Cache<dyn Object>> {
        Some(Cache(self.running.lock().get(scope)?.contents.clone(), PhantomData))
    }

    /// What was last known of an object that has a [`single`](Self::single) cache.
    pub(crate) async fn last_known(&self, resource: &Resource, key: &ObjectKey) -> Option<Shared> {
        let cache = self.started_for(&Scope::single(resource, key))?;
        tokio::time::timeout(SLOWEST_RETRY, cache.synced()).await.ok().and_then(|()| cache.get(key))
    }

    /// Waits until the resource's cache shows every object that the namespace holds now. It is for after a write whose
    /// outcome is unknown.
    pub async fn catch_up(&self, resource: &Resource, namespace: &str) -> ApiResult<()> {
        let Some(cache) = self.started(resource) else { return Ok(()) };
        let target = Target::collection(resource, namespace);
        let listing = self.client.transport().list(target, &Selection::default()).await?;
        // The list's own revision may be that of another resource, which this cache would never reach.
        cache.reached(listing.items.iter().map(|object| object.meta().revision()).max().unwrap_or(0)).await;
        Ok(())
    }

    /// Stops following a resource that is no longer served. Handles on its cache see no more changes.
    pub fn stop(&self, resource: &Resource) {
        self.end(&Scope::whole(resource));
    }

    pub fn stop_single(&self, resource: &Resource, key: &ObjectKey) {
        self.end(&Scope::single(resource, key));
    }

    fn end(&self, scope: &Scope) {
        if let Some(running) = self.running.lock().remove(scope) {
            running.task.abort();
            self.mementos.iter().for_each(|folder| _ = std::fs::remove_file(scope.file_in(folder)));
        }
    }

    fn contents(&self, scope: Scope) -> Arc<Contents> {
        let start = |scope: &Scope| {
            let contents = Arc::new(Contents::new());
            let (client, scope, own) = (self.client.clone(), scope.clone(), contents.clone());
            let task = match self.mementos.as_ref().map(|folder| scope.file_in(folder)) {
                Some(file) => tokio::spawn(async move {
                    tokio::join!(keep_current(&client, &scope, &own, Some(&file)), keep_saved(&own, &file));
                }),
                None => tokio::spawn(async move { keep_current(&client, &scope, &own, None).await }),
            };
            Running { contents, task: task.abort_handle() }
        };
        self.running.lock().entry(scope).or_insert_with_key(start).contents.clone()
    }
}

async fn keep_saved(contents: &Arc<Contents>, file: &Path) {
    Cache::<dyn Object>(contents.clone(), PhantomData).synced().await;
    let changed = Arc::new(Notify::new());
    let signal = changed.clone();
    contents.add_handler(Box::new(move |_, _| signal.notify_one()));
    loop {
        let (began, path, objects) = (Instant::now(), file.to_owned(), contents.select(""));
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || memento::save(&path, &objects)).await {
            tracing::warn!("cannot write {}: {error}", file.display());
        }
        tokio::time::sleep(began.elapsed() * SAVING_SHARE).await;
        changed.notified().await;
    }
}

enum Progress {
    NeedsList,
    At(u64),
}

async fn keep_current(client: &Client, scope: &Scope, contents: &Contents, mut memento: Option<&Path>) {
    let (mut progress, mut pause) = (Progress::NeedsList, FIRST_RETRY);
    loop {
        let began = Instant::now();
        let outcome = follow(client, scope, contents, &mut progress).await;
        if let Some(file) = memento.take().filter(|_| matches!(progress, Progress::NeedsList))
            && let Some(items) = memento::load(file, &scope.resource)
        {
            contents.replace(Listing { items, revision: 0 });
        }
        match outcome {
            Ok(()) => pause = FIRST_RETRY,
            Err(error) if error.is_expired() || error.has_cause("ResourceVersionTooLarge") => {
                progress = Progress::NeedsList;
            }
            Err(error) => {
                // The first failure may be no more than a server's restart.
                if pause == FIRST_RETRY * 2 {
                    tracing::warn!("cannot watch {}, and will keep trying: {error}", scope.resource);
                }
                // After a watch that worked for a good while, this is a new fault.
                let worked = began.elapsed() > SLOWEST_RETRY * 4;
                pause = (if worked { FIRST_RETRY } else { pause } * 2).min(SLOWEST_RETRY);
            }
        }
        tokio::time::sleep(pause).await;
    }
}

/// Runs one watch to its end.
async fn follow(client: &Client, scope: &Scope, contents: &Contents, progress: &mut Progress) -> ApiResult<()> {
    let (transport, target, selection) =
        (client.transport(), Target::collection(&scope.resource, &scope.namespace), &scope.selection);
    let revision = match *progress {
        Progress::At(revision) => revision,
        Progress::NeedsList => {
            let listing = transport.list(target, selection).await?;
            let revision = listing.revision;
            contents.replace(listing);
            revision
        }
    };
    *progress = Progress::At(revision);
    let mut watch = transport.watch(target, selection, revision).await?;
    loop {
        let events = watch.next().await?;
        if events.is_empty() {
            return Ok(());
        }
        *progress = Progress::At(contents.apply(events));
    }
}
