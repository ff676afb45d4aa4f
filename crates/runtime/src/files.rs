//! File-system chores that the image store and the runtime share.

use std::collections::HashSet;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::error::Context;

pub fn make_private_dir(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).context_at("make", path)
}

/// The names in a folder; none if it is missing.
pub fn names_in(folder: &Path) -> Vec<String> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect()
}

pub fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Removes a folder if it exists. One that has a mount inside is refused, so that nothing is
/// ever deleted through a mount.
pub fn remove_tree(path: &Path) -> Result<()> {
    if let Some(mount) = crate::mounts::mounts_under(path)?.first() {
        return Err(format!("{} is still mounted", mount.display())).context_at("remove", path);
    }
    unless_missing(fs::remove_dir_all(path)).context_at("remove", path)
}

/// Writes a file that readers see whole or not at all. It is not flushed to the disk.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let partial = path.with_extension("partial");
    let bytes = serde_json::to_vec(value).context_at("encode", path)?;
    fs::write(&partial, bytes).and_then(|()| fs::rename(&partial, path)).context_at("write", path)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&fs::read(path).context_at("read", path)?).context_at("read", path)
}

/// A path that names an open file.
pub fn path_of(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// A folder inside which the kernel resolves paths as if it were `/`, so that no `..` or
/// symbolic link leads out of it.
pub struct Root(OwnedFd);

impl Root {
    pub fn new(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    pub fn open(&self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        loop {
            match rustix::fs::openat2(
                &self.0,
                Path::new(".").join(path),
                flags | OFlags::CLOEXEC,
                Mode::empty(),
                resolve,
            ) {
                // A rename or a mount elsewhere on the machine raced with the lookup.
                Err(Errno::AGAIN) => {}
                result => return result,
            }
        }
    }

    /// Opens a folder, first making what is missing of it.
    pub fn make_dirs(&self, path: &Path) -> io::Result<OwnedFd> {
        self.make_dirs_with(path, |_| Ok(()))
    }

    /// The same, and gives each new folder to `prepare`.
    pub fn make_dirs_with(&self, path: &Path, prepare: fn(&Path) -> io::Result<()>) -> io::Result<OwnedFd> {
        match self.open(path, OFlags::DIRECTORY) {
            Err(Errno::NOENT) => {}
            result => return Ok(result?),
        }
        let mut reached = PathBuf::new();
        let mut folder = self.0.try_clone()?;
        for part in path {
            reached.push(part);
            folder = match self.open(&reached, OFlags::DIRECTORY) {
                Err(Errno::NOENT) => {
                    rustix::fs::mkdirat(&folder, part, Mode::RWXU)?;
                    let made = self.open(&reached, OFlags::DIRECTORY)?;
                    rustix::fs::fchmod(&made, Mode::from_raw_mode(0o755))?;
                    prepare(&path_of(&made))?;
                    made
                }
                result => result?,
            };
        }
        Ok(folder)
    }
}

/// The disk space that a folder takes, on its own file system. Links are not followed, and what vanishes counts as nothing.
pub fn bytes_under(folder: &Path) -> u64 {
    let Ok(top) = fs::symlink_metadata(folder) else { return 0 };
    let (mut total, mut unread, mut linked) = (0, vec![folder.to_owned()], HashSet::new());
    while let Some(folder) = unread.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Some(facts) = entry.metadata().ok().filter(|facts| facts.dev() == top.dev()) else { continue };
            if facts.is_dir() {
                unread.push(entry.path());
            }
            if facts.is_dir() || facts.nlink() == 1 || linked.insert(facts.ino()) {
                total += facts.blocks() * 512;
            }
        }
    }
    total
}
