//! The store as its users see it, whatever the back end.

use std::{sync::Arc, time::Duration};

use crate::etcd::{self, Etcd, EtcdSettings};
use crate::memory::{Memory, Undo};
use crate::sqlite::Sqlite;
use crate::{
    Backend, Change, Codec, Collection, Cursor, DataFolder, Journal, Mutation, Page, Revision, Scan, StoreError,
    Wanted, Write,
};

/// etcd's limit for a request, less room for the rest of ours, so that what one back end holds fits the other.
const MAX_VALUE_BYTES: usize = 1532 * 1024;

#[derive(Clone)]
pub struct Store {
    memory: Arc<Memory>,
    backend: Arc<dyn Backend>,
    codec: Arc<dyn Codec>,
}

impl Store {
    /// Opens the database in a folder that this process has claimed, and reads the present state into memory.
    pub fn open_sqlite(folder: &DataFolder, codec: Arc<dyn Codec>) -> Result<Self, StoreError> {
        let (backend, memory) = Sqlite::open(&folder.database(), codec.clone())?;
        Ok(Self { memory, backend: Arc::new(backend), codec })
    }

    /// Reads the present state into memory, and follows it for as long as the store lives. An empty etcd becomes ours.
    pub async fn open_etcd(settings: &EtcdSettings, codec: Arc<dyn Codec>) -> Result<Self, StoreError> {
        let (backend, memory) = Etcd::open(settings, codec.clone()).await?;
        Ok(Self { memory, backend: Arc::new(backend), codec })
    }

    /// Copies the present state into an etcd that holds no cluster, and says how many objects that was. Nobody may write
    /// meanwhile.
    pub async fn copy_to_etcd(&self, settings: &EtcdSettings) -> Result<usize, StoreError> {
        etcd::import(settings, &self.memory, &*self.codec).await
    }

    /// Whether other servers write to it too.
    pub fn is_shared(&self) -> bool {
        self.backend.is_shared()
    }

    pub fn collection(&self, name: &str) -> Arc<Collection> {
        self.memory.collection(name)
    }

    pub fn revision(&self) -> Revision {
        self.memory.revision()
    }

    /// Makes the reads that follow linearizable.
    pub async fn barrier(&self) -> Result<(), StoreError> {
        self.backend.barrier().await
    }

    /// Returns once the write is durable and visible. Dropping the future does not take the write back.
    pub async fn write(&self, mut write: Write) -> Result<Arc<Change>, StoreError> {
        let value = match &mut write.mutation {
            Mutation::Put(object) | Mutation::Renew(object) => {
                object.meta_mut().resource_version.clear();
                self.codec.encode(&**object).map_err(StoreError::Encoding)?
            }
            Mutation::Delete => Vec::new(),
        };
        if value.len() > MAX_VALUE_BYTES {
            return Err(StoreError::TooLarge { size: value.len(), limit: MAX_VALUE_BYTES });
        }
        self.backend.commit(write, value).await
    }

    /// Reads at one revision. The past is the present with the changes since undone, so a snapshot holds no memory.
    pub async fn scan(&self, collection: &Collection, scan: Scan<'_>) -> Result<Page, StoreError> {
        let mut undo = Undo::new();
        let Some(at) = scan.at else {
            let state = collection.read();
            return Ok(state.scan(scan, &undo, self.revision()));
        };
        self.require_reached(at)?;
        if at < self.memory.compacted() {
            return Err(StoreError::Compacted { wanted: at, oldest: self.memory.compacted() });
        }
        let mut undone_until = at;
        loop {
            let floor = {
                let state = collection.read();
                if undone_until >= state.floor {
                    state.changes_after(undone_until).for_each(|change| note_undo(&mut undo, change));
                    return Ok(state.scan(scan, &undo, at));
                }
                state.floor
            };
            let changes = self.history(collection, undone_until, floor).await?;
            changes.iter().for_each(|change| note_undo(&mut undo, change));
            undone_until = changes.last().map_or(floor, |last| last.revision);
        }
    }

    pub fn require_reached(&self, wanted: Revision) -> Result<(), StoreError> {
        let current = self.revision();
        if wanted > current { Err(StoreError::FutureRevision { wanted, current }) } else { Ok(()) }
    }

    pub fn watch(&self, collection: Arc<Collection>, after: Revision) -> Cursor {
        Cursor::new(self.clone(), collection, after)
    }

    pub(crate) async fn history(
        &self,
        collection: &Collection,
        after: Revision,
        until: Revision,
    ) -> Result<Vec<Arc<Change>>, StoreError> {
        let oldest = self.memory.compacted().max(collection.read().unrecorded);
        if after < oldest {
            return Err(StoreError::Compacted { wanted: after, oldest });
        }
        self.backend.history(collection.name(), after, until).await
    }

    pub(crate) async fn journal(
        &self,
        after: Revision,
        until: Revision,
        wanted: Wanted,
    ) -> Result<Journal, StoreError> {
        self.backend.journal(after.max(self.memory.compacted()).min(until), until, wanted).await
    }

    pub(crate) fn codec(&self) -> Arc<dyn Codec> {
        self.codec.clone()
    }

    /// Gives up the history before `revision`.
    pub async fn compact(&self, revision: Revision) -> Result<(), StoreError> {
        self.require_reached(revision)?;
        self.memory.compact(revision);
        self.backend.compact(revision).await
    }

    /// Compacts for ever, so that history stays readable for between one and two periods.
    pub async fn compact_every(self, period: Duration) {
        loop {
            let horizon = self.revision();
            tokio::time::sleep(period).await;
            if let Err(error) = self.compact(horizon).await {
                tracing::warn!("cannot compact the history, and will try again: {error}");
            }
        }
    }
}

/// The first change to a key knows what it held before them all.
fn note_undo(undo: &mut Undo, change: &Change) {
    undo.entry(change.key.clone()).or_insert_with(|| change.old.clone());
}
