use std::path::Path;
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

/// Turns any error into [`Error::Failed`], saying what was being done and giving every cause.
pub(crate) trait Context<T>: Sized {
    fn context_with(self, doing: impl FnOnce() -> String) -> Result<T>;

    fn context(self, doing: &str) -> Result<T> {
        self.context_with(|| doing.to_owned())
    }

    fn context_at(self, verb: &str, path: &Path) -> Result<T> {
        self.context_with(|| format!("{verb} {}", path.display()))
    }
}

impl<T, E: Into<Box<dyn std::error::Error + Send + Sync>>> Context<T> for Result<T, E> {
    fn context_with(self, doing: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            let mut message = format!("cannot {}: {error}", doing());
            for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
                if !message.contains(&cause) {
                    message = format!("{message}: {cause}");
                }
            }
            Error::Failed(message)
        })
    }
}
