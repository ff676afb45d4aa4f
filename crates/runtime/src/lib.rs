//! Runs containers. [`Runtime`] is the interface, shaped like the Container Runtime Interface
//! and free of Kubernetes API types. [`EmbeddedRuntime`] implements it with no daemon.

mod cgroup;
mod embedded;
mod error;
mod files;
mod images;
mod interface;
mod mounts;
mod supervisor;
mod sys;

pub use embedded::{EmbeddedRuntime, preflight, reset};
use error::Context;
pub use error::{Error, Result};
pub use images::ImageStore;
pub use interface::*;
pub use supervisor::run_helper_if_invoked;

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("finish the operation")?
}
