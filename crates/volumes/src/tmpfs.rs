//! Folders that live in memory.

use std::{ffi::CString, fs, io, path::Path};

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
use rustix::mount::{MountFlags, mount};

/// Mounts a tmpfs at `folder`, unless an earlier run has.
pub fn ensure(folder: &Path, bytes: Option<i64>, group: Option<u32>) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let found = statx(CWD, folder, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())?;
    if found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
        return Ok(());
    }
    let mut options = group.map_or_else(|| "mode=1777".into(), |group| format!("mode=3777,gid={group}"));
    options.extend(bytes.map(|bytes| format!(",size={bytes}")));
    Ok(mount("tmpfs", folder, "tmpfs", MountFlags::empty(), &*CString::new(options)?)?)
}
