//! The node agent. It reaches the cluster through a client and containers through a runtime, and knows neither's insides.
//!
//! `node` registers the machine. Each pod gets a worker (`pod`), which looks at the runtime, plans with pure functions
//! and reports. `config` turns a pod's spec into the runtime's terms, and `support` says what of it cannot work yet.
//! `housekeeping` watches memory, disks and logs, and `api` lets others reach in.

mod admission;
mod agent;
mod allotment;
mod api;
mod changes;
mod config;
mod folders;
mod housekeeping;
mod logs;
mod networking;
mod node;
mod plugins;
mod pod;
mod preemption;
mod probe;
mod sources;
mod static_pods;
mod stats;
mod support;
mod tiers;
pub mod tuning;

use std::{collections::BTreeSet, io, net::IpAddr, path::PathBuf, sync::Arc};

pub use agent::Agent;
pub use allotment::parse_cpus;
pub use api::{Body, Door};
pub use changes::Changes;
pub use folders::reset;
use keelson_api::gates::FeatureGates;
pub use keelson_volumes::persistent::reset as reset_storage;
pub use networking::{Connected, Networking};
use tokio::sync::watch;

#[derive(Clone, Debug)]
pub struct NodeConfig {
    pub name: String,
    /// Its first. The others depend on the cluster's families.
    pub address: IpAddr,
    /// Whether its caches may list every ConfigMap and Secret, as they may in the server's process.
    pub sees_all_sources: bool,
    /// What pods with the DNS policy `Default` use, if not the host's usual resolver.
    pub resolver_file: Option<PathBuf>,
    /// Where the agent notes which pods' folders are its own. Made if missing.
    pub state_dir: PathBuf,
    /// For the record of persistent volumes, and those of the built-in class.
    pub storage_dir: PathBuf,
    pub gates: FeatureGates,
    /// That of the node's own API, or 0.
    pub port: u16,
    pub static_pods: Option<PathBuf>,
    /// Turns the static CPU policy on. These are never given to one container.
    pub reserved_cpus: Option<BTreeSet<u32>>,
    pub tuning: watch::Receiver<Arc<tuning::Tuning>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {cause}")]
    Host { action: String, cause: io::Error },
    #[error("the container runtime does not answer: {0}")]
    Runtime(#[from] keelson_runtime::Error),
    #[error("the API server refuses the node {name:?}: {cause}; choose another name with --node-name")]
    Refused { name: String, cause: keelson_api::ApiError },
    #[error("{0}")]
    Storage(#[from] keelson_volumes::Error),
    #[error("{0}")]
    Network(keelson_runtime::NetworkError),
}

/// Runs file system work off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The process is ending.
        Err(Err(_)) => std::future::pending().await,
    }
}
