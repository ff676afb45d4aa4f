//! Keeps chosen changes for days, where the store keeps all of them for minutes.
//!
//! It is no part of a write. It reads the back end's journal now and then, and before it answers a question, so it
//! costs a writer nothing and misses nothing in a crash.

mod table;

use std::path::PathBuf;
use std::{sync::Arc, time::Duration};

use keelson_api::{MicroTime, Object, ObjectKey, Shared, Str};
use tokio::sync::Mutex;

use self::table::Table;
use crate::change::stamped;
use crate::{Codec, DataFolder, Entry, Revision, Store, StoreError, Wanted, sqlite};

const FILE: &str = "history.db";

#[derive(Clone, Copy)]
pub struct Retention {
    pub age: Duration,
    pub bytes: u64,
}

/// What is worth keeping.
#[derive(Clone, Copy)]
pub struct Selection {
    pub collections: Wanted,
    /// An object without whatever changes by itself, if anything is left.
    pub essence: fn(&dyn Object) -> Option<Box<dyn Object>>,
}

/// One change to an object's essence. Both states show the revision that they were written at.
pub struct Record {
    pub revision: Revision,
    pub author: Str,
    pub time: MicroTime,
    pub old: Option<Shared>,
    pub new: Option<Shared>,
}

#[derive(Clone)]
pub struct Chronicle {
    store: Store,
    path: PathBuf,
    selection: Selection,
    retention: Retention,
    /// How far the journal has been read, once that is known. The file may say less, if nothing was kept since.
    position: Arc<Mutex<Option<Revision>>>,
}

impl Chronicle {
    /// Its file is opened only while it is used.
    pub fn new(store: Store, folder: &DataFolder, selection: Selection, retention: Retention) -> Self {
        Self { store, path: folder.path().join(FILE), selection, retention, position: Arc::default() }
    }

    /// Runs for ever. `period` must be shorter than that of the store's compaction.
    pub async fn keep_up(self, period: Duration) {
        loop {
            tokio::time::sleep(period).await;
            if let Err(error) = self.catch_up().await {
                tracing::warn!("cannot record the latest changes, and will try again: {error}");
            }
        }
    }

    /// The latest `limit` changes to an object before `before`, the newest first, and whether there are more.
    pub async fn of(
        &self,
        collection: &str,
        key: &ObjectKey,
        before: Revision,
        limit: usize,
    ) -> Result<(Vec<Record>, bool), StoreError> {
        self.store.barrier().await?;
        self.catch_up().await?;
        let (collection, key) = (Str::from(collection), key.clone());
        self.with_table(move |table, codec| table.records(codec, &collection, &key, before, limit)).await
    }

    async fn catch_up(&self) -> Result<(), StoreError> {
        let (until, mut known) = (self.store.revision(), self.position.lock().await);
        let mut position = match *known {
            Some(position) => position,
            None => self.with_table(move |table, _| table.position(until)).await?,
        };
        let Self { selection, retention, .. } = *self;
        while position < until {
            let journal = self.store.journal(position, until, selection.collections).await?;
            position = journal.reached.max(position + 1);
            self.with_table(move |table, codec| {
                let kept = journal.entries.into_iter().filter_map(|entry| record(entry, selection));
                table.add(codec, kept, position).and_then(|()| table.trim(retention))
            })
            .await?;
            *known = Some(position);
        }
        self.with_table(move |table, _| table.trim(retention)).await
    }

    async fn with_table<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Table, &dyn Codec) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (path, codec) = (self.path.clone(), self.store.codec());
        let outcome = tokio::task::spawn_blocking(move || work(&mut Table::open(&path)?, &*codec)).await;
        outcome.map_err(sqlite::stopped)?.map_err(|error| match error {
            StoreError::Damaged(why) => {
                StoreError::Unsuitable(format!("{} is damaged: {why}; delete it to start anew", self.path.display()))
            }
            other => other,
        })
    }
}

fn record(Entry { collection, author, time, change }: Entry, selection: Selection) -> Option<(Str, Record)> {
    let essence =
        |state: &Option<Shared>| state.as_ref().map_or(Some(None), |own| (selection.essence)(&**own).map(Some));
    let (old, new) = (essence(&change.old)?, essence(&change.new)?);
    if old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| old.equals(&**new)) {
        return None;
    }
    let old = old.zip(change.old.as_ref()).map(|(essence, whole)| stamped(essence, whole.meta().revision()));
    let new = new.map(|essence| stamped(essence, change.revision));
    Some((collection, Record { revision: change.revision, author, time, old, new }))
}
