//! Runs containers. [`Runtime`] is the interface, shaped like the Container Runtime Interface
//! and free of Kubernetes API types.

mod error;
mod interface;

pub use error::{Error, Result};
pub use interface::*;
