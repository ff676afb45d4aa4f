//! The text that `kubectl explain` shows, kept compressed in the binary.

use std::io::Read;
use std::ops::Range;

use flate2::bufread::DeflateDecoder;

/// Records of a name, a space, the text and a zero byte, ordered by name.
static COMPRESSED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptions.deflate"));

pub struct Descriptions {
    records: String,
    /// Where each name and its text lie in `records`.
    index: Vec<(Range<usize>, Range<usize>)>,
}

impl Descriptions {
    pub fn inflate() -> Self {
        let mut records = String::new();
        DeflateDecoder::new(COMPRESSED).read_to_string(&mut records).expect("the build script compressed this text");
        let (mut index, mut start) = (Vec::new(), 0);
        for record in records.split_terminator('\0') {
            let space = start + record.find(' ').unwrap_or_default();
            index.push((start..space, space + 1..start + record.len()));
            start += record.len() + 1;
        }
        Self { records, index }
    }

    pub fn of_type(&self, definition: &str) -> Option<&str> {
        let at = self.index.binary_search_by(|(name, _)| self.records[name.clone()].cmp(definition)).ok()?;
        Some(&self.records[self.index[at].1.clone()])
    }

    pub fn of_field(&self, definition: &str, field: &str) -> Option<&str> {
        self.of_type(&format!("{definition}/{field}"))
    }
}
