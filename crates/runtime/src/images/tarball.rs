//! Reads tar archives, which may be compressed.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Read};

use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// The most that the names and attributes of one entry may take.
const MAX_HEADER_BYTES: usize = 1 << 20;
const BLOCK: usize = 512;

/// Undoes gzip or zstd, told by their first bytes; anything else passes through.
pub fn decompress<'a>(mut source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    source.by_ref().take(4).read_to_end(&mut magic)?;
    let source = BufReader::with_capacity(64 << 10, io::Cursor::new(magic.clone()).chain(source));
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Box::new(ZstdFrames { source, frame: FrameDecoder::new() })
        }
        _ => Box::new(source),
    })
}

/// Decodes a run of zstd frames, as `zstd:chunked` layers have, where the library stops after one.
struct ZstdFrames<R> {
    source: R,
    frame: FrameDecoder,
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            let step = if !self.frame.is_finished() {
                self.frame.decode_blocks(&mut self.source, BlockDecodingStrategy::UptoBlocks(1)).map(drop)
            } else if self.source.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.frame.reset(&mut self.source)
            };
            match step {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame { length, .. })) => {
                    io::copy(&mut self.source.by_ref().take(length.into()), &mut io::sink())?;
                }
                step => step.map_err(io::Error::other)?,
            }
        }
        self.frame.read(buffer)
    }
}

/// Keeps a copy of what is read between the contents of entries.
struct Tapped<'a>(&'a mut dyn Read, &'a RefCell<Option<Vec<u8>>>);

impl Read for Tapped<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        if let Some(headers) = &mut *self.1.borrow_mut() {
            headers.extend(&buffer[..count]);
            if headers.len() > MAX_HEADER_BYTES {
                return Err(io::Error::other("an entry's header is larger than 1 MiB"));
            }
        }
        Ok(count)
    }
}

/// The keys and values of an entry's PAX header. The library's reader loses a value that holds a line break, as a file's
/// capabilities can.
pub struct Extensions<'a>(&'a [u8]);

impl<'a> Extensions<'a> {
    /// `headers` starts with the padding of the entry before.
    fn among(headers: &'a [u8]) -> Option<Self> {
        let mut rest = &headers[headers.len() % BLOCK..];
        loop {
            let header = tar::Header::from_byte_slice(rest.split_off(..BLOCK)?);
            let size = usize::try_from(header.entry_size().ok()?).ok()?;
            let content = rest.split_off(..size.checked_next_multiple_of(BLOCK)?)?;
            if header.entry_type().is_pax_local_extensions() {
                return Some(Self(&content[..size]));
            }
        }
    }
}

impl<'a> Iterator for Extensions<'a> {
    type Item = (&'a [u8], &'a [u8]);

    /// A record is `LENGTH KEY=VALUE` and a line break, and its length counts all of that.
    fn next(&mut self) -> Option<Self::Item> {
        let digits = self.0.iter().position(|&byte| byte == b' ')?;
        let length: usize = str::from_utf8(&self.0[..digits]).ok()?.parse().ok()?;
        let mut parts =
            self.0.split_off(..length)?.get(digits + 1..)?.strip_suffix(b"\n")?.splitn(2, |&byte| byte == b'=');
        parts.next().zip(parts.next())
    }
}

pub type Entry<'a, 'b> = tar::Entry<'a, &'b mut dyn Read>;

/// Visits an archive's entries, without letting a header fill the memory.
pub fn each_entry(
    source: &mut dyn Read,
    mut visit: impl FnMut(&mut Entry, Extensions) -> io::Result<()>,
) -> io::Result<()> {
    let tap = RefCell::new(Some(Vec::new()));
    let mut source = Tapped(source, &tap);
    for entry in tar::Archive::new(&mut source as &mut dyn Read).entries()? {
        let (mut entry, headers) = (entry?, tap.take().unwrap_or_default());
        visit(&mut entry, Extensions::among(&headers).unwrap_or(Extensions(&[]))).map_err(|error| {
            io::Error::other(format!("{:.200}: {error}", String::from_utf8_lossy(&entry.path_bytes())))
        })?;
        // Whatever is left in the archive, and not the holes of a sparse file, which can be endless.
        if !entry.header().entry_type().is_gnu_sparse() {
            io::copy(&mut entry, &mut io::sink())?;
        }
        tap.replace(Some(Vec::new()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use keelson_testbed::Compression;

    use super::*;

    #[test]
    fn reads_every_zstd_frame() {
        let skippable = vec![0x50, 0x2a, 0x4d, 0x18, 2, 0, 0, 0, 9, 9];
        let stream = [Compression::Zstd.apply(b"one "), skippable, Compression::Zstd.apply(b"two")].concat();
        assert_eq!(io::read_to_string(decompress(&stream[..]).unwrap()).unwrap(), "one two");
    }
}
