//! The cluster's DNS. Every node answers its own pods from its caches, and passes other names to the host's resolver.

mod directory;
mod forwarder;
mod server;
mod stream;
mod zone;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use ipnet::IpNet;

pub use server::Server;

pub struct Config {
    pub listen: SocketAddr,
    /// The address by which pods know this server. Nothing is forwarded to it.
    pub address: IpAddr,
    /// Those of all pods. Nobody else gets an answer.
    pub cluster_cidrs: Vec<IpNet>,
    pub service_cidrs: Vec<IpNet>,
    /// Names the servers for everything outside the cluster.
    pub resolver_file: PathBuf,
}
