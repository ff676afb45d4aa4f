//! The three encodings, each written once over the types' descriptors.

pub mod json;
mod json_reader;
pub mod protobuf;
mod protobuf_reader;
pub mod yaml;

use std::fmt::Display;

/// How deep objects and lists may nest in any encoding.
pub(crate) const MAX_DEPTH: usize = 100;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl DecodeError {
    pub fn new(message: impl Display) -> Self {
        Self(message.to_string())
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
