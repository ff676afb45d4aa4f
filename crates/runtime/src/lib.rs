//! Runs containers. [`Runtime`] is the interface, shaped like the Container Runtime Interface
//! and free of Kubernetes API types. [`EmbeddedRuntime`] implements it with no daemon, and
//! [`CriRuntime`] with one such as containerd.

mod cgroup;
mod cri;
mod embedded;
mod error;
mod files;
mod images;
mod interface;
mod mounts;
mod supervisor;
mod sys;

pub use cgroup::Cgroup;
pub use cri::CriRuntime;
pub use embedded::{EmbeddedRuntime, cgroup_fault, kernel_fault, preflight, privilege_fault, reset};
use error::Context;
pub use error::{Error, Result};
pub use files::bytes_under;
pub use images::{ImageStore, Registries, unpack_layer};
pub use interface::*;
pub use supervisor::run_helper_if_invoked;

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("finish the operation")?
}
