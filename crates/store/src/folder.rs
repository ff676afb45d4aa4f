//! The data folder: its format version, and the lock that keeps a second server out.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::StoreError;

const FORMAT: &str = "1";
const FORMAT_FILE: &str = "format";
const DATABASE_FILE: &str = "state.db";

pub struct DataFolder {
    path: PathBuf,
    /// The lock is on the folder itself, so taking it writes nothing, and it ends with the process.
    handle: File,
}

impl DataFolder {
    /// Opens the folder, or makes it, beside any server that runs on it. One of an unknown format is left untouched.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let unusable = |cause: io::Error| StoreError::Folder { path: path.into(), cause: cause.to_string() };
        let unknown = |found: &str| StoreError::UnknownFormat { path: path.into(), found: found.into() };
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unusable)?;
        match fs::read(path.join(FORMAT_FILE)) {
            Ok(found) if found.trim_ascii() == FORMAT.as_bytes() => {}
            Ok(found) => return Err(unknown(String::from_utf8_lossy(&found).trim())),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(unusable(error)),
            Err(_) if path.join(DATABASE_FILE).exists() => return Err(unknown("")),
            Err(_) => write_atomically(&path.join(FORMAT_FILE), format!("{FORMAT}\n").as_bytes()).map_err(unusable)?,
        }
        Ok(Self { path: path.canonicalize().map_err(unusable)?, handle: File::open(path).map_err(unusable)? })
    }

    /// Opens the folder for this process alone.
    pub fn claim(path: &Path) -> Result<Self, StoreError> {
        let folder = Self::open(path)?;
        match folder.handle.try_lock() {
            Ok(()) => Ok(folder),
            Err(TryLockError::WouldBlock) => Err(StoreError::InUse(path.into())),
            Err(TryLockError::Error(cause)) => Err(StoreError::Folder { path: path.into(), cause: cause.to_string() }),
        }
    }

    /// An absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.path.join(DATABASE_FILE)
    }
}

/// Replaces a file with one that only its owner can read. After a power cut it is the old one or the new one, whole.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension(format!("{}.new", std::process::id()));
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
