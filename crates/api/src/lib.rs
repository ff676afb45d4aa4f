//! Kubernetes types and their encodings. Nothing here performs I/O.
//!
//! The types are generated from `api-facts.json`, in modules such as [`core::v1`] and [`apps::v1`]. They mirror Go's
//! model: a field is an `Option` only where absent differs from zero. Each carries a descriptor ([`reflect`]), and the
//! codecs are written once against that, which keeps the binary small and the build short.

pub mod addresses;
mod cluster;
mod codec;
pub mod cron;
mod custom;
mod error;
pub mod gates;
mod metadata;
pub mod names;
pub mod network_policy;
pub mod network_settings;
mod object;
pub mod placement;
pub mod pod;
mod pod_references;
pub mod reflect;
mod selector;
mod served;
pub mod user;
mod value;
pub mod volumes;

#[allow(unused_variables, non_upper_case_globals, clippy::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/generated.rs"));
}

pub use cluster::{Cluster, Snapshot};
pub use codec::{DecodeError, json, protobuf, yaml};
pub use compact_str::{CompactString as Str, format_compact as format_str};
pub use custom::{Custom, Mark};
pub use error::{ApiError, ApiResult};
pub use generated::*;
pub use metadata::ObjectKey;
pub use object::{Kind, Object, Served, Shared};
pub use pod_references::CONFIG_DIGESTS;
pub use selector::{FieldSelector, Selector, SelectorError};
pub use served::{BuiltIn, Resource, Subresource};
pub use value::{ByteString, IntOrString, Map, MicroTime, Quantity, QuantityError, QuantityFormat, RawJson, Time};
