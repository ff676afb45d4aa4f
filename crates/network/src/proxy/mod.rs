//! Serves Services' cluster IPs with nftables.

mod plan;
mod ports;
mod table;

pub use ports::{Backends, Changes, Frontend, Protocol};
pub use table::ServiceTable;

pub(crate) const TABLE: &str = "ip keelson-services";
