//! The data folder: its format version, and the lock that keeps a second server out.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::StoreError;

const FORMAT: &str = "1";
pub const FORMAT_FILE: &str = "format";
pub const DATABASE_FILE: &str = "state.db";
pub const PURPOSE_FILE: &str = "purpose";

/// Where the objects of a folder's cluster are. Used for another, the folder would start an empty cluster, whose node
/// would remove every pod.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Sqlite,
    Etcd,
    JoinedNode,
}

impl Purpose {
    fn name(self) -> &'static str {
        match self {
            Self::Sqlite => "sqlite",
            Self::Etcd => "etcd",
            Self::JoinedNode => "node",
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::Sqlite => {
                "holds a cluster in SQLite; run `keelson up` without --store, or move it with `keelson migrate`"
            }
            Self::Etcd => "belongs to a cluster in etcd; run `keelson up --store etcd`",
            Self::JoinedNode => "belongs to a node that has joined a cluster; run `keelson join`",
        }
    }
}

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

    /// Whether a server, in this process or another, is using the folder.
    pub fn is_claimed(&self) -> bool {
        File::open(&self.path).is_ok_and(|other| other.try_lock_shared().is_err())
    }

    /// An absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `None` for a folder that is new.
    pub fn purpose(&self) -> Result<Option<Purpose>, StoreError> {
        match fs::read_to_string(self.path.join(PURPOSE_FILE)) {
            Ok(name) => [Purpose::Etcd, Purpose::JoinedNode]
                .into_iter()
                .find(|own| own.name() == name.trim())
                .map(Some)
                .ok_or_else(|| StoreError::UnknownFormat { path: self.path.clone(), found: name.trim().into() }),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok(self.database().exists().then_some(Purpose::Sqlite))
            }
            Err(cause) => Err(StoreError::Folder { path: self.path.clone(), cause: cause.to_string() }),
        }
    }

    pub fn require(&self, wanted: Purpose) -> Result<(), StoreError> {
        let Some(other) = self.purpose()?.filter(|own| *own != wanted) else { return Ok(()) };
        Err(StoreError::Unsuitable(format!("{} {}, or choose another --data-dir", self.path.display(), other.remedy())))
    }

    /// A folder with a database says so by itself.
    pub fn dedicate(&self, purpose: Purpose) -> Result<(), StoreError> {
        if purpose == Purpose::Sqlite || self.purpose()? == Some(purpose) {
            return Ok(());
        }
        write_atomically(&self.path.join(PURPOSE_FILE), format!("{}\n", purpose.name()).as_bytes())
            .map_err(|cause| StoreError::Folder { path: self.path.clone(), cause: cause.to_string() })
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.path.join(DATABASE_FILE)
    }
}

/// Replaces a file with one that only its owner can read. After a power cut it is the old one or the new one, whole.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension(format!("{}.new", std::process::id()));
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(content).and_then(|()| file.sync_all()).inspect_err(|_| drop(fs::remove_file(&draft)))?;
    fs::rename(&draft, path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
