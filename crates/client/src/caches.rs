//! The process's caches, and the tasks that keep them current.

use std::collections::HashMap;
use std::{marker::PhantomData, sync::Arc, time::Duration};

use keelson_api::{ApiResult, Object, Resource, Served};
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use crate::cache::Contents;
use crate::{Cache, Client, Selection, Target};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);

/// Starts each cache on first use. All who ask for the same resource and selection share one.
#[derive(Clone)]
pub struct Caches {
    client: Client,
    running: Arc<Mutex<HashMap<Scope, Running>>>,
}

struct Running {
    contents: Arc<Contents>,
    task: AbortHandle,
}

type Scope = (Resource, Selection);

impl Caches {
    pub fn new(client: Client) -> Self {
        Self { client, running: Arc::default() }
    }

    pub fn of<T: Served>(&self) -> Cache<T> {
        self.selected(Selection::default())
    }

    pub fn selected<T: Served>(&self, selection: Selection) -> Cache<T> {
        Cache(self.contents((T::resource().clone(), selection)), PhantomData)
    }

    pub fn of_resource(&self, resource: &Resource) -> Cache<dyn Object> {
        Cache(self.contents((resource.clone(), Selection::default())), PhantomData)
    }

    /// The cache of the whole resource, if something has started it.
    pub fn started(&self, resource: &Resource) -> Option<Cache<dyn Object>> {
        let running = self.running.lock();
        Some(Cache(running.get(&(resource.clone(), Selection::default()))?.contents.clone(), PhantomData))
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
        if let Some(running) = self.running.lock().remove(&(resource.clone(), Selection::default())) {
            running.task.abort();
        }
    }

    fn contents(&self, scope: Scope) -> Arc<Contents> {
        let start = |scope: &Scope| {
            let contents = Arc::new(Contents::new());
            let task = tokio::spawn(keep_current(self.client.clone(), scope.clone(), contents.clone())).abort_handle();
            Running { contents, task }
        };
        self.running.lock().entry(scope).or_insert_with_key(start).contents.clone()
    }
}

enum Progress {
    NeedsList,
    At(u64),
}

async fn keep_current(client: Client, scope: Scope, contents: Arc<Contents>) {
    let (mut progress, mut pause) = (Progress::NeedsList, FIRST_RETRY);
    loop {
        match follow(&client, &scope, &contents, &mut progress).await {
            Ok(()) => pause = FIRST_RETRY,
            Err(error) if error.is_expired() || error.has_cause("ResourceVersionTooLarge") => {
                progress = Progress::NeedsList;
            }
            Err(error) => {
                tracing::warn!("cannot watch {}, and will try again: {error}", scope.0);
                pause = (pause * 2).min(SLOWEST_RETRY);
            }
        }
        tokio::time::sleep(pause).await;
    }
}

/// Runs one watch to its end.
async fn follow(client: &Client, scope: &Scope, contents: &Contents, progress: &mut Progress) -> ApiResult<()> {
    let (transport, target, selection) = (client.transport(), Target::collection(&scope.0, ""), &scope.1);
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
