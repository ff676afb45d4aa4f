//! Pods' volumes, as folders of the host. Nothing here knows which runtime binds them into containers.

mod atomic;
pub mod downward;
mod empty_dir;
mod host_path;
pub mod persistent;
mod pod;
mod projection;
mod remove;
mod sources;
mod sub_path;
mod tmpfs;
mod tokens;

use std::{fmt::Display, io, path::Path};

pub use pod::{Fault, PodVolumes, Report, missing_support, must_be_read_only};
pub use remove::remove_tree;
pub use sources::{Reference, Sources, volume_references};

/// Why a volume cannot be used, in words fit for an event.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }

    fn at<E: Into<io::Error>>(action: &str, path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| Self(format!("cannot {action} {}: {}", path.display(), cause.into()))
    }
}

type Result<T, E = Error> = std::result::Result<T, E>;

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::new)?
}

fn allow_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
