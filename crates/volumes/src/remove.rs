//! Deletes a folder without deleting anything through a mount or a link inside it.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::{io, path::Path};

use rustix::fs::{AtFlags, Dir, Mode, OFlags, ResolveFlags, fstat, open, openat, openat2, unlinkat};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

struct Level {
    inode: u64,
    left: Vec<OsString>,
}

/// Unmounts whatever is mounted at or below `path`, and removes what that uncovers. A missing path is fine.
///
/// A container decides how deep its folders go, so the walk holds one descriptor and does not recurse.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let mut here = match open(parent, FOLDER, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(()),
        opened => opened?,
    };
    let mut levels = vec![Level { inode: fstat(&here)?.st_ino, left: vec![name.to_owned()] }];
    while let Some(level) = levels.last_mut() {
        let Some(name) = level.left.last() else {
            levels.pop();
            here = openat(&here, "..", FOLDER, Mode::empty())?;
            let inode = fstat(&here)?.st_ino;
            if levels.last().is_some_and(|above| above.inode != inode) {
                return Err(io::Error::other("a folder was moved during its removal"));
            }
            continue;
        };
        let removed = match unlinkat(&here, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => unlinkat(&here, name, AtFlags::REMOVEDIR),
            other => other,
        };
        match removed {
            Ok(()) | Err(Errno::NOENT) => drop(level.left.pop()),
            Err(Errno::BUSY) => detach(&here, name)?,
            Err(Errno::NOTEMPTY) => {
                here = openat2(&here, name, FOLDER, Mode::empty(), ResolveFlags::NO_XDEV | ResolveFlags::NO_SYMLINKS)?;
                levels.push(Level { inode: fstat(&here)?.st_ino, left: names_in(&here)? });
            }
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

fn names_in(folder: &OwnedFd) -> Result<Vec<OsString>, Errno> {
    let names = Dir::read_from(folder)?.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
    names.filter(|name| !name.as_ref().is_ok_and(|name| name == "." || name == "..")).collect()
}

fn detach(folder: &OwnedFd, name: &OsStr) -> Result<(), Errno> {
    let path = Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name);
    // Otherwise unmounting a copy of one of the host's trees would unmount the original's children too.
    mount_change(&path, MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    unmount(&path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn deep_trees_go_and_link_targets_stay() {
        let root = tempfile::tempdir().unwrap();
        let (doomed, kept) = (root.path().join("doomed"), root.path().join("kept"));
        fs::create_dir_all(kept.join("data")).unwrap();
        fs::create_dir(&doomed).unwrap();
        std::os::unix::fs::symlink(&kept, doomed.join("link")).unwrap();
        let mut here = open(&doomed, FOLDER, Mode::empty()).unwrap();
        for _ in 0..3000 {
            rustix::fs::mkdirat(&here, "deeper", Mode::RWXU).unwrap();
            here = openat(&here, "deeper", FOLDER, Mode::empty()).unwrap();
        }

        remove_tree(&doomed).unwrap();
        remove_tree(&doomed.join("twice")).unwrap();
        assert!(!doomed.exists() && kept.join("data").exists());
    }
}
