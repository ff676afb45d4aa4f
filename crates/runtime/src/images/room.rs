//! Keeps images from filling the disk that the cluster's own writes need.

use std::{io, path::Path};

/// What a file takes on disk beyond its content, roughly.
const FILE_BYTES: u64 = 4096;
/// One part in this many of the disk stays free, up to the size below.
const RESERVED_SHARE: u64 = 50;
const MOST_RESERVED_BYTES: u64 = 256 << 20;

pub(super) struct Room(u64);

impl Room {
    pub(super) fn at(folder: &Path) -> io::Result<Self> {
        let disk = rustix::fs::statvfs(folder)?;
        let [free, all] = [disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize));
        Ok(Self(free.saturating_sub((all / RESERVED_SHARE).min(MOST_RESERVED_BYTES))))
    }

    pub(super) fn take_file(&mut self, bytes: u64) -> io::Result<()> {
        let too_large = || io::Error::other("the image is larger than the room that is left on the disk");
        self.0 = self.0.checked_sub(bytes.saturating_add(FILE_BYTES)).ok_or_else(too_large)?;
        Ok(())
    }
}
