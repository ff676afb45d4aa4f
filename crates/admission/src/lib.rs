//! The plugins that shape and refuse objects on their way in. They see public API types, and never the store.

mod chain;
mod inert;
mod plugins;
mod request;
#[cfg(test)]
mod tests;

pub use chain::{Chain, PluginError};
pub use inert::inert_warning;
pub use request::{Cluster, Operation, Request};
