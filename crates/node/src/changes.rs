//! Tells when the files in a folder change.

use std::{io, path::Path};

use futures_util::{FutureExt, StreamExt};
use inotify::{EventStream, Inotify, WatchMask};

pub struct Changes(EventStream<[u8; 512]>);

impl Changes {
    /// Files that come, go, or have been written and closed.
    pub fn in_folder(folder: &Path) -> io::Result<Self> {
        Self::of(folder, WatchMask::CLOSE_WRITE | WatchMask::CREATE | WatchMask::DELETE | WatchMask::MOVE)
    }

    pub(crate) fn of(folder: &Path, mask: WatchMask) -> io::Result<Self> {
        let inotify = Inotify::init()?;
        inotify.watches().add(folder, mask)?;
        inotify.into_event_stream([0; 512]).map(Self)
    }

    /// Returns once for all the changes so far.
    pub async fn next(&mut self) {
        if !matches!(self.0.next().await, Some(Ok(_))) {
            return std::future::pending().await;
        }
        while let Some(Some(Ok(_))) = self.0.next().now_or_never() {}
    }
}
