//! The plugins that shape and refuse objects on their way in. They see public API types, and never the store.

mod chain;
mod conditions;
mod inert;
mod matching;
mod notes;
mod plugins;
mod policies;
mod request;
mod review;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod webhooks;

pub use chain::{Chain, PluginError};
pub use inert::inert_warning;
pub use notes::Notes;
pub use policies::type_warnings;
pub use request::{Host, Operation, Request};
