//! Gives a volume to a pod's `fsGroup`. Another pod may be changing it meanwhile, so no path is ever followed.

use std::ffi::CString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::{io, path::Path};

use keelson_api::core::v1::Pod;
use rustix::fs::{
    AtFlags, Dir, FileType, Gid, Mode, OFlags, ResolveFlags, chmod, chownat, fstat, open, openat, openat2,
};
use rustix::io::Errno;

const OF_FILES: u32 = 0o660;
const OF_FOLDERS: u32 = 0o2770;

pub struct Owner {
    group: u32,
    trusts_root: bool,
}

impl Owner {
    pub fn of(pod: &Pod) -> Option<Self> {
        let trusts_root =
            pod.spec.security_context.as_ref()?.fs_group_change_policy.as_deref() == Some("OnRootMismatch");
        Some(Self { group: crate::projection::fs_group(pod)?, trusts_root })
    }

    /// A folder comes after its contents, so that a root which matches stands for a walk that ended.
    pub fn take(&self, root: &Path) -> io::Result<()> {
        let root = open(root, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let facts = fstat(&root)?;
        if self.trusts_root && (facts.st_gid, facts.st_mode & OF_FOLDERS) == (self.group, OF_FOLDERS) {
            return Ok(());
        }
        let mut levels = vec![(names_in(&root)?, root)];
        while let Some((left, here)) = levels.last_mut() {
            let Some(name) = left.pop() else {
                self.change(here)?;
                levels.pop();
                continue;
            };
            match openat2(
                &*here,
                &name,
                OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                Mode::empty(),
                ResolveFlags::NO_XDEV,
            ) {
                Ok(entry) => levels.push((names_in(&entry)?, entry)),
                Err(Errno::NOENT | Errno::XDEV) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    fn change(&self, entry: &OwnedFd) -> Result<(), Errno> {
        let facts = fstat(entry)?;
        chownat(entry, "", None, Some(Gid::from_raw(self.group)), AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW)?;
        let wanted = match FileType::from_raw_mode(facts.st_mode) {
            FileType::Symlink => return Ok(()),
            FileType::Directory => OF_FOLDERS,
            _ => OF_FILES,
        };
        chmod(format!("/proc/self/fd/{}", entry.as_raw_fd()), Mode::from_raw_mode(facts.st_mode | wanted))
    }
}

/// None for what is not a folder.
fn names_in(entry: &OwnedFd) -> Result<Vec<CString>, Errno> {
    let folder = match openat(entry, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()) {
        Err(Errno::NOTDIR | Errno::NOENT) => return Ok(Vec::new()),
        opened => opened?,
    };
    let names = Dir::new(folder)?.map(|entry| Ok(entry?.file_name().to_owned()));
    names.filter(|name| !name.as_ref().is_ok_and(|name: &CString| [c".", c".."].contains(&&**name))).collect()
}
