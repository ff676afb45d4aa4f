//! Writes a container's output in the CRI log format: `TIME STREAM F|P TEXT`, where `P` marks a
//! line that goes on in the next record.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::Result;
use crate::error::Context;

const MAX_RECORD_BYTES: usize = 16 << 10;
/// A pipe that has any room takes this much whole.
const READ_BYTES: usize = rustix::pipe::PIPE_BUF;
/// The most that a pipe holds, and so the most that a dead container has left to say.
const MAX_PIPE_BYTES: usize = 1 << 20;

pub struct Log {
    path: PathBuf,
    file: File,
    streams: Vec<Stream>,
}

struct Stream {
    source: OwnedFd,
    lines: Lines,
    /// The pipes of attached clients. One that is full holds the container up, so that it misses nothing.
    copies: Vec<OwnedFd>,
}

impl Stream {
    fn awaited(&self) -> PollFd<'_> {
        let full = self.copies.iter().find(|copy| !is_ready(copy, PollFlags::OUT));
        full.map_or(PollFd::new(&self.source, PollFlags::IN), |full| PollFd::new(full, PollFlags::OUT))
    }
}

fn is_ready(file: &OwnedFd, to: PollFlags) -> bool {
    poll(&mut [PollFd::new(file, to)], Some(&Timespec::default())) != Ok(0)
}

impl Log {
    pub fn open(path: PathBuf) -> Result<Self> {
        Ok(Self { file: open(&path)?, path, streams: Vec::new() })
    }

    pub fn reopen(&mut self) -> Result<()> {
        self.file = open(&self.path)?;
        Ok(())
    }

    pub fn add(&mut self, stream: &'static str, source: OwnedFd) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&source, true)?;
        self.streams.push(Stream { source, lines: Lines { stream, unfinished: Vec::new() }, copies: Vec::new() });
        Ok(())
    }

    pub fn copy_to(&mut self, stream: &str, copy: OwnedFd) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&copy, true)?;
        // A terminal comes after the pipes that it replaces.
        if let Some(found) = self.streams.iter_mut().rfind(|own| own.lines.stream == stream) {
            found.copies.push(copy);
        }
        Ok(())
    }

    pub fn awaited(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.streams.iter().map(Stream::awaited)
    }

    pub fn copy_some(&mut self) {
        self.read_each(true);
    }

    /// Reads each stream once, without waiting. Returns whether any had output.
    fn read_each(&mut self, waits_for_clients: bool) -> bool {
        let mut buffer = [0; READ_BYTES];
        let mut had_output = false;
        self.streams.retain_mut(|Stream { source, lines, copies }| {
            let is_held_up = waits_for_clients && !copies.iter().all(|copy| is_ready(copy, PollFlags::OUT));
            // Even a non-blocking read waits while a writer that splices holds the pipe's lock.
            if is_held_up || !is_ready(source, PollFlags::IN) {
                return true;
            }
            let (records, open) = match rustix::io::read(&source, &mut buffer) {
                Err(Errno::AGAIN | Errno::INTR) => return true,
                Ok(count @ 1..) => {
                    copies.retain(|copy| rustix::io::write(copy, &buffer[..count]).is_ok());
                    (lines.push(&now(), &buffer[..count]), true)
                }
                Ok(0) | Err(_) => (lines.finish(&now()), false),
            };
            had_output |= open;
            // On a full disk output is lost, which is better than a container that blocks.
            let _ = self.file.write_all(&records);
            open
        });
        had_output
    }

    pub fn finish(&mut self) {
        for copy in self.streams.iter().flat_map(|stream| &stream.copies) {
            // Room for the last words, which cannot wait.
            let _ = rustix::pipe::fcntl_setpipe_size(copy, MAX_PIPE_BYTES);
        }
        (0..MAX_PIPE_BYTES / READ_BYTES).take_while(|_| self.read_each(false)).for_each(drop);
        for Stream { mut lines, .. } in self.streams.drain(..) {
            let _ = self.file.write_all(&lines.finish(&now()));
        }
    }
}

fn open(path: &Path) -> Result<File> {
    let path = if path.as_os_str().is_empty() { Path::new("/dev/null") } else { path };
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder.and_then(|()| File::options().create(true).append(true).mode(0o640).open(path)).context_at("open", path)
}

fn now() -> String {
    format!("{:.9}", jiff::Timestamp::now())
}

/// Cuts one stream into records.
struct Lines {
    stream: &'static str,
    unfinished: Vec<u8>,
}

impl Lines {
    fn push(&mut self, time: &str, output: &[u8]) -> Vec<u8> {
        let mut records = Vec::new();
        for piece in output.split_inclusive(|byte| *byte == b'\n') {
            let whole = piece.strip_suffix(b"\n");
            self.unfinished.extend(whole.unwrap_or(piece));
            while self.unfinished.len() > MAX_RECORD_BYTES {
                self.emit(time, " P ", MAX_RECORD_BYTES, &mut records);
            }
            if whole.is_some() {
                self.emit(time, " F ", self.unfinished.len(), &mut records);
            }
        }
        records
    }

    /// Output that ends without a newline is marked `P`, so that readers add none.
    fn finish(&mut self, time: &str) -> Vec<u8> {
        let mut records = Vec::new();
        if !self.unfinished.is_empty() {
            self.emit(time, " P ", self.unfinished.len(), &mut records);
        }
        records
    }

    fn emit(&mut self, time: &str, tag: &str, length: usize, records: &mut Vec<u8>) {
        [time, " ", self.stream, tag].iter().for_each(|part| records.extend(part.as_bytes()));
        records.extend(self.unfinished.drain(..length));
        records.push(b'\n');
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 40, ..Default::default() })]
        #[test]
        fn records_join_up_to_the_output(
            lengths in prop::collection::vec(prop_oneof![0..3usize, 16_383..16_386usize, 0..50_000usize], 0..5),
            read in 1..READ_BYTES,
        ) {
            let output = lengths.iter().map(|length| "x".repeat(*length)).collect::<Vec<_>>().join("\n");
            let mut lines = Lines { stream: "stdout", unfinished: Vec::new() };
            let mut records: Vec<u8> = output.as_bytes().chunks(read).flat_map(|c| lines.push("T", c)).collect();
            records.extend(lines.finish("T"));
            let mut joined = String::new();
            for record in String::from_utf8(records).unwrap().lines() {
                let (tag, text) = record.strip_prefix("T stdout ").unwrap().split_once(' ').unwrap();
                prop_assert!(text.len() <= MAX_RECORD_BYTES);
                joined.extend([text, if tag == "F" { "\n" } else { "" }]);
            }
            prop_assert!(joined == output);
        }
    }
}
