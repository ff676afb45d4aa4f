//! A node's network: links and addresses for pods, and the proxy behind Services' cluster IPs.
//!
//! Everything acts on the network namespace of the process. Pods' namespaces arrive as paths, so
//! nothing here knows which runtime made them.

mod config;
mod error;
mod host;
mod netlink;
mod nft;
mod pods;
pub mod proxy;

use std::path::Path;

pub use config::NetworkConfig;
pub use error::Error;
pub use host::node_address;
pub use pods::PodNetwork;
pub use proxy::run_proxy;

/// Removes every link, route, rule and address assignment that this crate made. Safe to repeat.
pub async fn reset(state_dir: &Path) -> Result<(), Error> {
    let state_dir = state_dir.to_owned();
    blocking(move || {
        host::require_privilege()?;
        pods::remove_all(&state_dir)?;
        match nft::apply(&[pods::TABLE, proxy::TABLE].map(nft::remove_table).concat()) {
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
