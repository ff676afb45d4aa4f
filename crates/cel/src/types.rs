//! What the checker knows of a value.

use std::{fmt, sync::Arc};

use crate::Shape;

#[derive(Clone, PartialEq)]
pub enum Type {
    /// Known only at run time.
    Dyn,
    Null,
    Bool,
    Int,
    Uint,
    Double,
    String,
    Bytes,
    Duration,
    Timestamp,
    /// The type of types.
    Type,
    /// A library's own type, such as `Quantity`.
    Opaque(&'static str),
    Object(Fields),
    /// `list`, `map` or `optional`, and what it holds.
    Container(Container, Arc<[Type]>),
    /// What the checker has yet to work out.
    Unknown(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Container {
    List,
    Map,
    Optional,
}

/// Each place in a schema is a type of its own, whatever its fields.
#[derive(Clone)]
pub struct Fields(pub(crate) Arc<Shape>);

impl PartialEq for Fields {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Type {
    pub fn list(item: Self) -> Self {
        Self::Container(Container::List, [item].into())
    }

    pub fn map(key: Self, value: Self) -> Self {
        Self::Container(Container::Map, [key, value].into())
    }

    pub fn optional(value: Self) -> Self {
        Self::Container(Container::Optional, [value].into())
    }

    /// The type of what it holds, if it is this kind of container.
    pub(crate) fn held(&self, wanted: Container) -> Option<&Self> {
        match self {
            Self::Container(container, parts) if *container == wanted => parts.last(),
            _ => None,
        }
    }

    pub(crate) fn admits_null(&self) -> bool {
        matches!(self, Self::Null | Self::Duration | Self::Timestamp | Self::Opaque(_) | Self::Object(_))
            || self.held(Container::Optional).is_some()
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Dyn | Self::Unknown(_) => "dyn",
            Self::Null => "null",
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Uint => "uint",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Duration => "duration",
            Self::Timestamp => "timestamp",
            Self::Type => "type",
            Self::Opaque(name) => name,
            Self::Object(_) => "object",
            Self::Container(Container::List, _) => "list",
            Self::Container(Container::Map, _) => "map",
            Self::Container(Container::Optional, _) => "optional",
        })?;
        match self {
            Self::Container(_, parts) => write!(formatter, "({})", listed(parts)),
            _ => Ok(()),
        }
    }
}

pub(crate) fn listed(types: &[Type]) -> String {
    types.iter().map(Type::to_string).collect::<Vec<_>>().join(", ")
}
