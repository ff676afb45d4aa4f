//! Follows one collection's changes.

use std::sync::Arc;

use tokio::sync::watch;

use crate::{Change, Collection, Revision, Store, StoreError};

const BATCH: usize = 256;

/// A watcher is only a position. Nothing queues for it, so a slow one costs nothing and delays no writer.
pub struct Cursor {
    store: Store,
    collection: Arc<Collection>,
    position: Revision,
    changed: watch::Receiver<()>,
}

impl Cursor {
    pub(crate) fn new(store: Store, collection: Arc<Collection>, position: Revision) -> Self {
        Self { changed: collection.changed.subscribe(), store, collection, position }
    }

    /// Waits for the next changes, which come in order and each once. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Vec<Arc<Change>>, StoreError> {
        loop {
            self.changed.mark_unchanged();
            let (floor, mut changes) = {
                let state = self.collection.read();
                (state.floor, state.changes_after(self.position).take(BATCH).cloned().collect::<Vec<_>>())
            };
            let behind = self.position < floor;
            if behind {
                changes = self.store.history(&self.collection, self.position, floor).await?;
            }
            match changes.last() {
                Some(last) => {
                    self.position = last.revision;
                    return Ok(changes);
                }
                None if behind => self.position = floor,
                // The collection holds the sender, so the wait cannot fail.
                None => _ = self.changed.changed().await,
            }
        }
    }

    /// Whether more changes are waiting than one call gives.
    pub fn has_backlog(&self) -> bool {
        let state = self.collection.read();
        self.position < state.floor || state.changes_after(self.position).nth(BATCH).is_some()
    }

    /// The latest revision from which a new cursor would miss nothing that this one has yet to give.
    pub fn bookmark(&mut self) -> Revision {
        let state = self.collection.read();
        if self.position >= state.floor && state.changes_after(self.position).next().is_none() {
            self.position = self.position.max(self.store.revision());
        }
        self.position
    }
}
