//! Serves Services and pods' host ports with nftables.

mod claims;
mod health;
mod host_ports;
mod plan;
mod ports;
mod run;
mod service;
mod table;

pub(crate) use ports::port_number;
pub use ports::{Backends, Changes, Frontend, Protocol};
pub(crate) use run::run;
pub use table::ServiceTable;

pub(crate) fn table(family: keelson_api::addresses::Family) -> String {
    format!("{} keelson-services", crate::nft::ip(family))
}
