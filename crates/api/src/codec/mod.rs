//! The three encodings, each written once over the types' descriptors.

pub mod json;
mod json_reader;
mod json_writer;
pub mod protobuf;
mod protobuf_reader;
pub mod yaml;
mod yaml_outline;

use std::{cell::Cell, fmt::Display};

use crate::reflect::{List, Reflect};

/// How deep objects and lists may nest in any encoding.
pub(crate) const MAX_DEPTH: usize = 100;

/// How much memory the items of one message's lists may take. Two bytes can encode an item of hundreds.
const MAX_ITEM_BYTES: usize = 32 << 20;

const OUT_OF_RANGE: &str = "the number does not fit in 32 bits";

/// What is left of the memory for list items.
struct Room(Cell<usize>);

impl Room {
    fn bounded() -> Self {
        Self(MAX_ITEM_BYTES.into())
    }

    fn push<'a>(&self, list: &'a mut dyn List) -> Result<&'a mut dyn Reflect, DecodeError> {
        let item = list.push_default();
        let full =
            || DecodeError(format!("its lists have too many items: they may take {MAX_ITEM_BYTES} bytes in all"));
        self.0.set(self.0.get().checked_sub(size_of_val(item)).ok_or_else(full)?);
        Ok(item)
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl DecodeError {
    pub fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }

    /// If the fault is a number that is too large for its field, the path of that field.
    pub fn overflowed_field(&self) -> Option<&str> {
        self.0.split_once(OUT_OF_RANGE)?.0.strip_suffix(": ")
    }

    pub(crate) fn too_deep() -> Self {
        Self(format!("the value nests more than {MAX_DEPTH} levels deep"))
    }
}

impl From<serde_json::Error> for DecodeError {
    fn from(error: serde_json::Error) -> Self {
        Self::new(error)
    }
}
