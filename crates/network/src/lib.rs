//! A node's network: links and addresses for pods, the ways to other nodes, Services and NetworkPolicies.
//!
//! Everything acts on the network namespace of the process. Pods' namespaces arrive as paths, so
//! nothing here knows which runtime made them.

mod cluster;
mod config;
mod error;
mod firewall;
mod host;
mod netlink;
mod nft;
mod peers;
mod pods;
mod policy;
pub mod proxy;
mod upkeep;

use std::path::Path;

use keelson_api::addresses::Family;

pub use cluster::ClusterNetwork;
pub use config::{NetworkConfig, Ranges, Routing, Stack};
pub use error::Error;
pub use firewall::obstacles;
pub use host::node_address;
pub use pods::PodNetwork;

/// Removes every link, route, rule and address assignment that this crate made. Safe to repeat.
pub async fn reset(state_dir: &Path) -> Result<(), Error> {
    let state_dir = state_dir.to_owned();
    blocking(move || {
        host::require_privilege()?;
        pods::remove_all(&state_dir)?;
        peers::remove_routes()?;
        let of_families =
            [Family::V4, Family::V6].into_iter().flat_map(|it| [pods::rules::table(it), proxy::table(it)]);
        let tables = of_families.chain([peers::TABLE, policy::TABLE].map(String::from));
        let script: String = tables.map(|table| nft::remove_table(&table)).collect();
        match nft::apply(&script).and_then(|()| firewall::close()) {
            // Without nft there was no way to make the tables.
            Err(Error::NftMissing) => Ok(()),
            result => result,
        }
    })
    .await
}

/// The kernel does a netlink request's work, waits for RCU included, inside the call that sends it.
/// An asynchronous socket would stall the runtime, so all of it happens on the blocking pool.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await?
}
