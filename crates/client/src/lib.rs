//! The API as components see it, the same in process and over HTTPS.

mod cache;
mod caches;
mod client;
mod events;
mod queue;
pub mod remote;
mod transport;

pub use cache::{Cache, Cached, Index};
pub use caches::Caches;
pub use client::Client;
pub use events::Recorder;
pub use queue::WorkQueue;
pub use transport::{Discovered, Listing, Patch, Selection, Target, Transport, Watch, WatchEvent};
