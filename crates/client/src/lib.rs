//! The API as components see it, the same in process and over HTTPS.

mod cache;
mod caches;
mod client;
pub mod clock;
mod containment;
mod election;
mod events;
mod memento;
mod queue;
pub mod remote;
mod transport;

pub use cache::{Cache, Cached, Index};
pub use caches::Caches;
pub use client::Client;
pub use containment::contained;
pub use election::{Election, Sightings};
pub use events::Recorder;
pub use queue::WorkQueue;
pub use transport::{Discovered, Listing, Patch, Selection, Target, Transport, Watch, WatchEvent};
