//! Explains objects: [`why`] one is not working, and what its [`history`] shows. Nothing here performs I/O, and every
//! read passes through a [`View`], which knows what the caller may see.

mod explanation;
mod health;
pub mod history;
mod view;
pub mod why;

pub use explanation::{Explanation, NodeGroup, WantedLog, printable};
pub use health::{Health, State};
pub use view::{Rejection, Sight, View};
