//! The ways to change a stored object: JSON patch, merge patch, strategic merge patch and server-side apply,
//! with the record of who owns which field.
//!
//! Everything here is a pure function of JSON values and a [`Schema`]. Nothing knows a particular kind, reads a
//! clock, or sees `metadata.managedFields`, which callers take out of the values and pass as [`Entry`] lists.

mod apply;
mod combine;
mod diff;
mod entry;
mod field_set;
mod fields_v1;
mod json;
mod last_applied;
mod patch;
mod prune;
mod schema;
mod step;
mod strategic;
mod update;
mod validate;

pub use apply::{Applied, ApplyError, Conflict, apply};
pub use entry::{Entry, Operation, Writer, same_but_for_times};
pub use field_set::FieldSet;
pub use patch::{MAX_COPIED_BYTES, MAX_DEPTH, MAX_OPERATIONS, PatchError, json_patch, merge_patch};
pub use schema::Schema;
pub use strategic::strategic_patch;
pub use update::track_update;
pub use validate::Fault;
