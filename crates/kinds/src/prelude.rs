//! What nearly every kind's module needs.

pub use keelson_api::{IntOrString, Map, Str, Time, format_str, names};

pub use crate::faults::{At, Seen, Syntax};
pub(crate) use crate::strategy::status;
pub use crate::strategy::{
    CREATE_ON_UPDATE, FieldPaths, NEEDS_VERSION, PLAIN, RETURNS_DELETED, SPEC_AND_METADATA, Status, Strategy, Unset,
};
pub use crate::table::{TableColumn, age, boolean, commas, count, integer, name, or, or_none, text, timed, wide};
pub use crate::{Context, Policy};
pub(crate) use crate::{metadata, resources, syntax, table};

pub const PROTOCOLS: &[&str] = &["SCTP", "TCP", "UDP"];
