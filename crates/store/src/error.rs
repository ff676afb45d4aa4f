use std::path::PathBuf;

use crate::Revision;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    #[error("the object is no longer at the expected revision")]
    Conflict,
    #[error("too old resource version: {wanted} ({oldest})")]
    Compacted { wanted: Revision, oldest: Revision },
    #[error("Too large resource version: {wanted}, current: {current}")]
    FutureRevision { wanted: Revision, current: Revision },
    #[error("the object takes {size} bytes, and the most that can be stored is {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("the object cannot be encoded: {0}")]
    Encoding(String),
    #[error("the database failed: {0}")]
    Database(String),
    #[error("the disk that holds the cluster's data is full; writes resume as soon as you free some space on it")]
    Full,
    /// Opening a database turns this into [`Self::Unsuitable`], with its path and the remedy.
    #[error("the database is damaged: {0}")]
    Damaged(String),
    /// A write that ends so may have been made all the same.
    #[error("etcd does not answer: {0}")]
    Unreachable(String),
    #[error("{0}")]
    Unsuitable(String),
    #[error("another Keelson is using {}; stop it, or choose another --data-dir", .0.display())]
    InUse(PathBuf),
    #[error(
        "{} has data format {found:?}, which this Keelson does not know; \
         run the version that wrote it, or choose another --data-dir", .path.display()
    )]
    UnknownFormat { path: PathBuf, found: String },
    #[error("cannot use {}: {cause}; check its owner, or choose another --data-dir", .path.display())]
    Folder { path: PathBuf, cause: String },
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::{Error, ErrorCode, ffi};
        match &error {
            Error::SqliteFailure(failure, _) => match failure.code {
                ErrorCode::DiskFull => Self::Full,
                ErrorCode::SystemIoFailure if failure.extended_code.get() == ffi::SQLITE_IOERR_SHMSIZE => Self::Full,
                ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase => Self::Damaged(error.to_string()),
                _ => Self::Database(error.to_string()),
            },
            Error::InvalidColumnType(..) | Error::FromSqlConversionFailure(..) | Error::Utf8Error(..) => {
                Self::Damaged(error.to_string())
            }
            _ => Self::Database(error.to_string()),
        }
    }
}
