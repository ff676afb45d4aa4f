//! Serves Services' cluster IPs with nftables.

mod plan;
mod ports;
mod run;
mod service;
mod table;

pub use ports::{Backends, Changes, Frontend, Protocol};
pub use run::run_proxy;
pub use table::ServiceTable;

pub(crate) const TABLE: &str = "ip keelson-services";
