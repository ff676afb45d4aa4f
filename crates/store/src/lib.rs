//! Durable, ordered, watchable storage of objects. It knows no particular kind.
//!
//! A [`Backend`] gives each write a revision and makes it durable. What it has committed is published to memory, where
//! all reads of the present are answered and the latest changes are kept for watchers. Older changes come from the
//! back end until they are compacted.

mod backend;
mod change;
mod cursor;
mod error;
mod etcd;
mod folder;
mod memory;
mod sqlite;
mod store;

pub use backend::{Backend, Codec};
pub use change::{Change, Mutation, Revision, Write};
pub use cursor::Cursor;
pub use error::StoreError;
pub use etcd::EtcdSettings;
pub use folder::{DataFolder, Purpose, write_atomically};
pub use memory::{Collection, Page, Scan};
pub use store::Store;
