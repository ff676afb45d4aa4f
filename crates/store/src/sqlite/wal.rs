//! Finds damage in SQLite's write-ahead log, whose layout is in section 4 of SQLite's "Database File Format".
//!
//! SQLite takes the first frame that fails its checksum for the torn end of a write, and silently drops all that follows.
//! But every commit here is flushed before the next begins. So a sound frame after a later commit proves that the
//! faulty one had been whole, and acknowledged.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

const HEADER_BYTES: usize = 32;
const FRAME_HEADER_BYTES: usize = 24;
/// Its lowest bit is set if checksums read the log as big-endian.
const MAGIC: u32 = 0x377f_0682;

type Checksum = [u32; 2];

pub(super) fn path(database: &Path) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push("-wal");
    name.into()
}

fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_be_bytes(bytes.as_chunks().0[index])
}

fn extend(from: Checksum, bytes: &[u8], is_big_endian: bool) -> Checksum {
    let read = |word: [u8; 4]| if is_big_endian { u32::from_be_bytes(word) } else { u32::from_le_bytes(word) };
    bytes.as_chunks().0.as_chunks().0.iter().fold(from, |[first, second], &[left, right]| {
        let first = first.wrapping_add(read(left)).wrapping_add(second);
        [first, second.wrapping_add(read(right)).wrapping_add(first)]
    })
}

fn fill(log: &mut impl Read, buffer: &mut [u8]) -> io::Result<bool> {
    match log.read_exact(buffer) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

pub(super) fn is_damaged(path: &Path) -> io::Result<bool> {
    let (mut log, mut header) = (BufReader::with_capacity(64 << 10, File::open(path)?), [0; HEADER_BYTES]);
    if !fill(&mut log, &mut header)? {
        return Ok(false);
    }
    let (is_big_endian, page_bytes) = (word(&header, 0) & 1 == 1, word(&header, 2).min(1 << 16) as usize);
    let mut running = [word(&header, 6), word(&header, 7)];
    if word(&header, 0) & !1 != MAGIC || extend([0, 0], &header[..24], is_big_endian) != running {
        // The header is flushed before any frame is written.
        return fill(&mut log, &mut [0]);
    }
    let (mut frame, mut has_fault, mut follows_commit) = (vec![0; FRAME_HEADER_BYTES + page_bytes], false, false);
    while fill(&mut log, &mut frame)? {
        let (head, page) = frame.split_at(FRAME_HEADER_BYTES);
        let stated = [word(head, 4), word(head, 5)];
        // Frames with other salts are left from before the log started over.
        let is_sound = head[8..16] == header[16..24]
            && extend(extend(running, &head[..8], is_big_endian), page, is_big_endian) == stated;
        if is_sound && has_fault && follows_commit {
            return Ok(true);
        }
        (running, has_fault, follows_commit) = (stated, has_fault || !is_sound, word(head, 1) != 0);
    }
    Ok(false)
}
