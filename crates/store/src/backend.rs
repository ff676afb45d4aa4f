//! What lies below the store, and what lies above it.

use std::sync::Arc;

use async_trait::async_trait;
use keelson_api::Object;

use crate::{Change, Journal, Revision, StoreError, Write};

/// Turns objects into stored bytes and back.
pub trait Codec: Send + Sync {
    fn encode(&self, object: &dyn Object) -> Result<Vec<u8>, String>;
    fn decode(&self, bytes: &[u8]) -> Result<Box<dyn Object>, String>;
}

/// Chooses collections by name.
pub type Wanted = fn(&str) -> bool;

/// Orders writes and keeps them. It publishes each change to memory, in order, before it acknowledges the write.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Whether other processes write to it too.
    fn is_shared(&self) -> bool;

    /// Compares and swaps. `value` is the encoded object, and empty for a deletion.
    async fn commit(&self, write: Write, value: Vec<u8>) -> Result<Arc<Change>, StoreError>;

    /// Returns once memory shows every write that was acknowledged before the call.
    async fn barrier(&self) -> Result<(), StoreError>;

    /// The first of a collection's changes in `after + 1 ..= until`. None are left if it gives none.
    async fn history(&self, collection: &str, after: Revision, until: Revision)
    -> Result<Vec<Arc<Change>>, StoreError>;

    /// The first of the changes in `after + 1 ..= until` to the collections that are `wanted`, without renewals.
    async fn journal(&self, after: Revision, until: Revision, wanted: Wanted) -> Result<Journal, StoreError>;

    /// Forgets what is needed only to read at, or watch from, a revision before this one.
    async fn compact(&self, revision: Revision) -> Result<(), StoreError>;
}
