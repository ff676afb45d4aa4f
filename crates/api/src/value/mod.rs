//! The values that have encodings of their own.

mod map;
mod quantity;
mod raw;
mod time;

use std::fmt;

pub use map::Map;
pub use quantity::{Quantity, QuantityError, QuantityFormat};
pub use raw::RawJson;
pub use time::{MicroTime, Time};

use crate::Str;

/// Binary data, which JSON carries as base64.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ByteString(pub Vec<u8>);

impl From<&str> for ByteString {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum IntOrString {
    Int(i32),
    Str(Str),
}

impl Default for IntOrString {
    fn default() -> Self {
        Self::Int(0)
    }
}

impl IntOrString {
    /// The number in a value such as `25%`.
    pub fn percentage(&self) -> Option<i32> {
        match self {
            Self::Int(_) => None,
            Self::Str(text) => text.strip_suffix('%')?.parse().ok(),
        }
    }

    /// The number itself, or that percentage of `total`. `None` for any other string.
    pub fn scaled(&self, total: i32, round_up: bool) -> Option<i32> {
        if let Self::Int(number) = self {
            return Some(*number);
        }
        let hundredths = i64::from(self.percentage()?) * i64::from(total);
        let scaled = (hundredths + if round_up { 99 } else { 0 }).div_euclid(100);
        Some(i32::try_from(scaled).unwrap_or(i32::MAX))
    }
}

impl fmt::Display for IntOrString {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(number) => number.fmt(formatter),
            Self::Str(text) => text.fmt(formatter),
        }
    }
}
