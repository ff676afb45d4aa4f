//! Folders that live in memory.

use std::{ffi::CString, fs, io, path::Path};

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount};

pub fn ensure(folder: &Path, bytes: Option<i64>, group: Option<u32>) -> io::Result<()> {
    mount_once(folder, "tmpfs", bytes.map(|bytes| format!(",size={bytes}")).unwrap_or_default(), group)
}

pub fn ensure_huge(folder: &Path, page_bytes: i64, group: Option<u32>) -> io::Result<()> {
    mount_once(folder, "hugetlbfs", format!(",pagesize={page_bytes}"), group)
}

/// It does not ask the file system, which may be a server that is away.
pub fn is_mount_point(path: &Path) -> io::Result<bool> {
    match statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_DONT_SYNC, StatxFlags::empty()) {
        Ok(found) => Ok(found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)),
        Err(Errno::NOENT) => Ok(false),
        // Only something that is mounted can be broken in these ways.
        Err(Errno::STALE | Errno::IO | Errno::NOTCONN) => Ok(true),
        Err(errno) => Err(errno.into()),
    }
}

/// Leaves what an earlier run has mounted.
fn mount_once(folder: &Path, kind: &str, more_options: String, group: Option<u32>) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    if is_mount_point(folder)? {
        return Ok(());
    }
    let options = group.map_or_else(|| "mode=1777".into(), |group| format!("mode=3777,gid={group}")) + &more_options;
    Ok(mount(kind, folder, kind, MountFlags::empty(), &*CString::new(options)?)?)
}
