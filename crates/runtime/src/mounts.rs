//! Questions to the mount table.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::error::Context;
use crate::{Error, Mount, Propagation, Result};

#[derive(Debug, PartialEq)]
struct Entry {
    point: PathBuf,
    shared: bool,
    slave: bool,
}

fn table() -> Result<Vec<Entry>> {
    let text = std::fs::read("/proc/self/mountinfo").context("read the mount table")?;
    Ok(text.split(|byte| *byte == b'\n').filter_map(parse).collect())
}

fn parse(line: &[u8]) -> Option<Entry> {
    let mut fields = line.split(|byte| *byte == b' ').take_while(|field| *field != b"-");
    let point = unescape(fields.nth(4)?);
    let has = |tag: &[u8]| fields.clone().any(|field| field.starts_with(tag));
    Some(Entry { point, shared: has(b"shared:"), slave: has(b"master:") })
}

/// The kernel writes white space and backslashes as three octal digits.
fn unescape(mut text: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    loop {
        let (byte, rest) = match text {
            [b'\\', a @ b'0'..=b'3', b, c, rest @ ..] => ((a & 7) << 6 | (b & 7) << 3 | (c & 7), rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(path).into(),
        };
        path.push(byte);
        text = rest;
    }
}

/// The mount points at or below a canonical path, latest first.
pub fn mounts_under(folder: &Path) -> Result<Vec<PathBuf>> {
    Ok(table()?.into_iter().rev().map(|entry| entry.point).filter(|point| point.starts_with(folder)).collect())
}

pub fn unmount_under(folder: &Path) -> Result<()> {
    use rustix::io::Errno;
    use rustix::mount::{UnmountFlags, unmount};
    for point in mounts_under(folder)? {
        match unmount(&point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            // It went with another one.
            Err(Errno::INVAL | Errno::NOENT) => {}
            result => result.context_at("unmount", &point)?,
        }
    }
    Ok(())
}

/// Checks that the host path exists, and that its mount can propagate as asked.
pub fn check_source(mount: &Mount) -> Result<()> {
    let source = mount.host_path.canonicalize().context_at("mount", &mount.host_path)?;
    if mount.propagation == Propagation::Private {
        return Ok(());
    }
    let holders = table()?.into_iter().filter(|entry| source.starts_with(&entry.point));
    match holders.max_by_key(|entry| entry.point.as_os_str().len()) {
        Some(Entry { point, shared: false, slave }) if !slave || mount.propagation == Propagation::Bidirectional => {
            Err(Error::Invalid(format!(
                "mounts cannot propagate through {}: {1} is not a shared mount; run `mount --make-rshared {1}`",
                source.display(),
                point.display()
            )))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_escapes_and_propagation() {
        let entry = parse(br"36 35 98:0 / /a\040b\134 rw master:1 - tmpfs shared:x rw");
        assert_eq!(entry, Some(Entry { point: r"/a b\".into(), shared: false, slave: true }));
    }
}
