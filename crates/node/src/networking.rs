//! What the agent needs of the pod network.

use std::{net::IpAddr, sync::Arc};

use async_trait::async_trait;
use keelson_api::core::v1::{Node, Pod};
use keelson_client::Cache;
use keelson_runtime::NetworkError;

pub struct Connected {
    /// The node's, one of each family.
    pub addresses: Vec<IpAddr>,
    pub cluster_dns: Vec<IpAddr>,
}

#[async_trait]
pub trait Networking: Send + Sync {
    /// Called once, when the node has its ranges. `pods` are the node's own.
    async fn start(&self, node: &Node, pods: Cache<Pod>) -> Result<Connected, NetworkError>;

    /// Returns once NetworkPolicies apply to the pod's addresses.
    async fn cover(&self, pod: Arc<Pod>, addresses: &[IpAddr]) -> Result<(), NetworkError>;
}
