//! Part of a volume, which a running container may be rearranging as we look.
//!
//! The kernel resolves the path beneath the volume, and what it opened is what gets bound.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fchmod, fstat, mkdirat, open, openat, openat2};
use rustix::io::Errno;

use crate::remove_tree;

/// The kernel gives up on a confined lookup that met a rename or mount anywhere on the host.
const LOOKUP_TRIES: usize = 64;

pub fn bind(volume: &Path, sub_path: &Path, target: &Path) -> io::Result<()> {
    let source = open_or_make(volume, sub_path)?;
    remove_tree(target)?;
    if FileType::from_raw_mode(fstat(&source)?.st_mode).is_dir() {
        fs::create_dir_all(target)?;
    } else {
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::File::create(target)?;
    }
    Ok(rustix::mount::mount_bind_recursive(format!("/proc/self/fd/{}", source.as_raw_fd()), target)?)
}

/// Missing folders get the mode of the volume.
fn open_or_make(volume: &Path, sub_path: &Path) -> io::Result<OwnedFd> {
    if !sub_path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(io::Error::other("it must be relative, and free of '..'"));
    }
    let root = open(volume, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let mode = Mode::from_raw_mode(fstat(&root)?.st_mode);
    let (mut reached, mut walked) = (root.try_clone()?, PathBuf::new());
    for name in sub_path {
        walked.push(name);
        let mut next = open_beneath(&root, &walked);
        if matches!(next, Err(Errno::NOENT)) {
            match mkdirat(&reached, name, mode) {
                Ok(()) => {
                    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                    fchmod(openat(&reached, name, flags, Mode::empty())?, mode)?;
                }
                Err(Errno::EXIST) => {}
                Err(errno) => return Err(errno.into()),
            }
            next = open_beneath(&root, &walked);
        }
        reached = next.map_err(|errno| match errno {
            Errno::XDEV => io::Error::other("a symbolic link leads outside the volume"),
            _ => errno.into(),
        })?;
    }
    Ok(reached)
}

fn open_beneath(root: &OwnedFd, path: &Path) -> Result<OwnedFd, Errno> {
    let confined = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
    (0..LOOKUP_TRIES)
        .map(|_| openat2(root, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), confined))
        .find(|result| !matches!(result, Err(Errno::AGAIN)))
        .unwrap_or(Err(Errno::AGAIN))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_may_not_leave_the_volume() {
        let root = tempfile::tempdir().unwrap();
        let (volume, outside) = (root.path().join("volume"), root.path().join("outside"));
        fs::create_dir_all(volume.join("real")).unwrap();
        fs::create_dir(&outside).unwrap();
        symlink("real", volume.join("inner")).unwrap();
        symlink("../outside", volume.join("up")).unwrap();
        symlink(&outside, volume.join("absolute")).unwrap();

        open_or_make(&volume, Path::new("inner/new/deep")).unwrap();
        assert!(volume.join("real/new/deep").is_dir());
        for path in ["up", "up/new", "absolute/new", "../outside", "real/../../outside"] {
            assert!(open_or_make(&volume, Path::new(path)).is_err(), "{path}");
        }
        assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
    }
}
