use std::time::Duration;

/// Why a runtime call failed. Each message is fit to show to a user as it is.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No such sandbox, container or local image.
    #[error("{0} does not exist")]
    NotFound(String),
    #[error("{reference:?} is not a valid image name: {reason}")]
    InvalidImageName { reference: String, reason: String },
    /// A setting that is malformed or that this runtime or host cannot enforce.
    #[error("{0}")]
    Invalid(String),
    #[error("timed out after {0:?}")]
    Timeout(Duration),
    #[error("{0}")]
    Failed(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
