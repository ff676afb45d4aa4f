//! The log files that runtimes write: on each line a time, a stream, `F` or `P` for a full or partial line, and text.

use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::{fs::File, path::Path, str};

use jiff::Timestamp;

use crate::folders::rotated_logs;

const BLOCK: usize = 64 * 1024;
/// Runtimes split lines at 16 KiB, so a longer record is damage.
const LONGEST_RECORD: usize = 1024 * 1024;

#[derive(Default)]
pub struct Filter {
    pub since: Option<Timestamp>,
    /// `stdout` or `stderr`; absent for both.
    pub stream: Option<&'static str>,
    pub timestamps: bool,
}

pub struct Reader {
    file: File,
    offset: u64,
    filter: Filter,
    unfinished: Vec<u8>,
    within_line: bool,
}

impl Reader {
    pub fn new(file: File, tail: Option<u64>, filter: Filter) -> io::Result<Self> {
        let offset = tail.map_or(Ok(0), |lines| start_of_tail(&file, lines))?;
        Ok(Self { file, offset, filter, unfinished: Vec::new(), within_line: false })
    }

    /// The output in the next block of the file, which may be none. `None` at the file's present end.
    pub fn read(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut block = vec![0; BLOCK];
        let count = self.file.read_at(&mut block, self.offset)?;
        if count == 0 {
            return Ok(None);
        }
        self.offset += count as u64;
        let mut output = Vec::new();
        for piece in block[..count].split_inclusive(|&byte| byte == b'\n') {
            self.unfinished.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.unfinished.len() > LONGEST_RECORD {
                let record = std::mem::take(&mut self.unfinished);
                self.render(&record, &mut output);
            }
        }
        Ok(Some(output))
    }

    /// The same, but goes on at the start of a new file that has taken this one's place at `path`.
    pub fn read_through_rotation(&mut self, path: Option<&Path>) -> io::Result<Option<Vec<u8>>> {
        // Looked for first: once it exists, nothing more is written to the old one.
        let successor = path.map(|path| self.successor(path)).transpose()?.flatten();
        match (self.read()?, successor) {
            (None, Some(next)) => {
                (self.file, self.offset) = (next, 0);
                Ok(Some(Vec::new()))
            }
            (output, _) => Ok(output),
        }
    }

    /// A slow reader may be several files behind.
    fn successor(&self, path: &Path) -> io::Result<Option<File>> {
        let own = self.file.metadata()?.ino();
        let is_newer = |file: &File| file.metadata().is_ok_and(|facts| facts.ino() != own);
        let Some(newest) = File::open(path).ok().filter(is_newer) else { return Ok(None) };
        let between = rotated_logs(path).into_iter().rev().flat_map(File::open).take_while(is_newer);
        Ok(between.last().or(Some(newest)))
    }

    /// Skips a record that is filtered out or malformed.
    fn render(&mut self, record: &[u8], output: &mut Vec<u8>) -> Option<()> {
        let mut parts = record.strip_suffix(b"\n")?.splitn(4, |&byte| byte == b' ');
        let (time, stream, tag) = (parts.next()?, parts.next()?, parts.next()?);
        let time: Timestamp = str::from_utf8(time).ok()?.parse().ok()?;
        let Filter { since, stream: wanted, timestamps } = self.filter;
        if since.is_some_and(|since| time < since) || wanted.is_some_and(|wanted| wanted.as_bytes() != stream) {
            return None;
        }
        if timestamps && !self.within_line {
            write!(output, "{time:.9} ").ok()?;
        }
        output.extend_from_slice(parts.next().unwrap_or_default());
        self.within_line = tag.starts_with(b"P");
        output.extend((!self.within_line).then_some(b'\n'));
        Some(())
    }
}

/// Where the last `lines` complete records begin.
fn start_of_tail(file: &File, lines: u64) -> io::Result<u64> {
    let (mut end, mut seen, mut block) = (file.metadata()?.len(), 0, vec![0; BLOCK]);
    while end > 0 {
        let start = end.saturating_sub(BLOCK as u64);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        for (index, _) in block.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n') {
            if seen == lines {
                return Ok(start + index as u64 + 1);
            }
            seen += 1;
        }
        end = start;
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(content: &[u8], tail: Option<u64>, filter: Filter) -> String {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(content).unwrap();
        let mut reader = Reader::new(file, tail, filter).unwrap();
        String::from_utf8_lossy(&std::iter::from_fn(|| reader.read().unwrap()).flatten().collect::<Vec<u8>>()).into()
    }

    #[test]
    fn records_become_lines() {
        let log = b"2030-01-01T00:00:01Z stdout F one\ndamage\n2030-01-01T00:00:02.5Z stderr P tw\n\
            2030-01-01T00:00:03Z stderr F o\n2030-01-01T00:00:04Z stdout F \n2030-01-01T00:00:05Z stdout F unfini";
        let since = "2030-01-01T00:00:02Z".parse().ok();
        assert_eq!(read(log, None, Filter::default()), "one\ntwo\n\n");
        assert_eq!(read(log, Some(0), Filter::default()), "");
        assert_eq!(read(log, Some(3), Filter::default()), "two\n\n");
        assert_eq!(read(log, None, Filter { stream: Some("stdout"), ..Filter::default() }), "one\n\n");
        assert_eq!(
            read(log, None, Filter { since, stream: Some("stderr"), timestamps: true }),
            "2030-01-01T00:00:02.500000000Z two\n"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 40, ..ProptestConfig::default() })]

        #[test]
        fn a_tail_is_the_last_lines_across_blocks(lengths in prop::collection::vec(0..16_000usize, 0..20), tail in 0..24usize) {
            let lines: Vec<String> = lengths.iter().map(|&length| "x".repeat(length) + "\n").collect();
            let log: String = lines.iter().map(|line| format!("2030-01-01T00:00:01Z stdout F {line}")).collect();
            let expected = lines[lines.len().saturating_sub(tail)..].concat();
            prop_assert!(read(log.as_bytes(), Some(tail as u64), Filter::default()) == expected);
        }
    }
}
