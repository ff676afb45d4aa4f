//! The controllers. Each module turns what the caches show into a [`plan::Plan`], without I/O, and one
//! [`executor::Executor`] carries plans out. A plan is never resumed: after a failure or a crash, the next one starts
//! from what is stored.

mod catalog;
mod certificates;
mod deployment;
mod endpoint_slice;
mod event_expiry;
mod executor;
mod garbage;
mod namespace;
mod namespace_defaults;
mod node_taints;
mod ownership;
mod plan;
mod pod_cleanup;
mod pod_ranges;
mod replica_set;
mod role_aggregation;
mod storage_protection;
#[cfg(test)]
mod testing;

use ipnet::IpNet;
use keelson_client::{Caches, Client};
use tokio::task::JoinSet;

use crate::catalog::Catalog;
pub use crate::certificates::Signer;
use crate::executor::Executor;

pub struct Config {
    /// The range from which each node gets the addresses of its pods.
    pub cluster_cidr: IpNet,
    /// The authority by which pods verify the API server.
    pub root_ca_pem: String,
    /// Only a process that also runs the API has the key.
    pub signer: Option<Signer>,
}

/// Runs every controller until the future is dropped. `connect` gives a client under the named controller's identity.
pub async fn run(config: Config, connect: impl Fn(&str) -> Client, caches: Caches) {
    let executor = |name| Executor::new(name, connect(name), caches.clone());
    let catalog = Catalog::new(caches.clone());
    let (collector, nodes) = (executor("generic-garbage-collector"), executor("node-controller"));

    let mut tasks = JoinSet::new();
    tasks.spawn(namespace_defaults::keep_accounts(executor("service-account-controller")));
    tasks.spawn(namespace_defaults::keep_root_ca(executor("root-ca-cert-publisher"), config.root_ca_pem));
    tasks.spawn(certificates::run(executor("certificate-controller"), config.signer));
    tasks.spawn(role_aggregation::run(executor("clusterrole-aggregation-controller")));
    tasks.spawn(node_taints::run(nodes.clone()));
    tasks.spawn(pod_ranges::run(nodes, config.cluster_cidr));
    tasks.spawn(replica_set::run(executor("replicaset-controller")));
    tasks.spawn(deployment::run(executor("deployment-controller")));
    tasks.spawn(endpoint_slice::run(executor("endpointslice-controller")));
    tasks.spawn(pod_cleanup::run(executor("pod-garbage-collector")));
    tasks.spawn(event_expiry::run(executor("event-expiry-controller")));
    tasks.spawn(storage_protection::claims(executor("pvc-protection-controller")));
    tasks.spawn(storage_protection::volumes(executor("pv-protection-controller")));
    tasks.spawn(storage_protection::classes(executor("volumeattributesclass-protection-controller")));
    tasks.spawn(namespace::run(executor("namespace-controller"), catalog.clone()));
    tasks.spawn(garbage::run(collector.clone(), catalog.clone()));
    tasks.spawn(catalog.run(collector.client));
    while let Some(ended) = tasks.join_next().await {
        if let Err(error) = ended {
            tracing::error!("a controller has stopped: {error}");
        }
    }
}
