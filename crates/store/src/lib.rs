//! Durable, ordered, watchable storage of objects. It knows no particular kind.
//!
//! A [`Backend`] gives each write a revision and makes it durable. What it has committed is published to memory, where
//! all reads of the present are answered and the latest changes are kept for watchers. Older changes come from the
//! back end until they are compacted.

mod backend;
mod change;
mod chronicle;
mod cursor;
mod error;
mod etcd;
mod folder;
mod memory;
pub mod snapshot;
mod sqlite;
mod store;

pub use backend::{Backend, Codec, Wanted};
pub use change::{Change, Entry, Journal, Mutation, Revision, Write};
pub use chronicle::{Chronicle, Record, Retention, Selection};
pub use cursor::Cursor;
pub use error::StoreError;
pub use etcd::EtcdSettings;
pub use folder::{DATABASE_FILE, DataFolder, FORMAT_FILE, PURPOSE_FILE, Purpose, write_atomically};
pub use memory::{Collection, Page, Scan};
pub use store::Store;
