//! The controllers. Each module turns what the caches show into a [`plan::Plan`], without I/O, and one
//! [`executor::Executor`] carries plans out. A plan is never resumed: after a failure or a crash, the next one starts
//! from what is stored.

mod autoscaler;
mod catalog;
mod certificates;
mod cluster_network;
mod cron_job;
mod daemon_set;
mod deployment;
mod disruption;
mod endpoint_slice;
mod endpoints;
mod event_expiry;
mod executor;
mod garbage;
mod history;
mod job;
mod load_balancer;
mod memory;
mod namespace;
mod namespace_defaults;
mod node_lifecycle;
mod ownership;
mod plan;
mod pod_cleanup;
mod pod_ranges;
mod pods;
mod policy_peers;
mod quota;
mod replica_set;
mod role_aggregation;
mod scale;
mod selected_pods;
mod stateful_set;
mod storage;
mod storage_protection;
#[cfg(test)]
mod testing;
mod token_secrets;

pub use self::ownership::Dependents;
use std::time::Duration;

use keelson_api::network_settings::NetworkSettings;
use keelson_api::{apps::v1::ReplicaSet, core::v1::ReplicationController};
use keelson_client::{Caches, Client};
use tokio::task::JoinSet;

use crate::catalog::Catalog;
pub use crate::certificates::Signer;
use crate::executor::Executor;
pub use crate::token_secrets::SignToken;

#[derive(Clone)]
pub struct Config {
    pub network: NetworkSettings,
    /// `None` leaves Services of type LoadBalancer to another controller. Otherwise, the ports that they may not have.
    pub load_balancer: Option<Vec<u16>>,
    /// Whether there is a default StorageClass, on the nodes' own disks.
    pub has_local_class: bool,
    /// The authority by which pods verify the API server.
    pub root_ca_pem: String,
    /// Only a process that also runs the API has the key.
    pub signer: Option<Signer>,
    pub sign_token: SignToken,
    /// How long a node may be silent before its state counts as unknown.
    pub node_monitor_grace_period: Duration,
}

/// Runs every controller until the future is dropped. `connect` gives a client under the named controller's identity.
pub async fn run(config: Config, connect: impl Fn(&str) -> Client, caches: Caches) {
    let executor = |name| Executor::new(name, connect(name), caches.clone());
    let catalog = Catalog::new(caches.clone());
    let (collector, nodes) = (executor("generic-garbage-collector"), executor("node-controller"));
    let budgets = executor("disruption-controller");

    let mut tasks = JoinSet::new();
    tasks.spawn(namespace_defaults::keep_accounts(executor("service-account-controller")));
    tasks.spawn(token_secrets::run(executor("tokens-controller"), config.sign_token, config.root_ca_pem.clone()));
    tasks.spawn(namespace_defaults::keep_root_ca(executor("root-ca-cert-publisher"), config.root_ca_pem));
    tasks.spawn(certificates::run(executor("certificate-controller"), config.signer));
    tasks.spawn(role_aggregation::run(executor("clusterrole-aggregation-controller")));
    tasks.spawn(node_lifecycle::run(nodes.clone(), config.node_monitor_grace_period));
    tasks.spawn(pod_ranges::run(nodes, config.network.cluster_cidrs.clone()));
    tasks.spawn(cluster_network::run(executor("cluster-network-controller"), config.network));
    tasks.spawn(policy_peers::run(executor("policy-peers-controller")));
    if let Some(reserved) = config.load_balancer {
        tasks.spawn(load_balancer::run(executor("service-controller"), reserved));
    }
    tasks.spawn(replica_set::run::<ReplicaSet>(executor("replicaset-controller")));
    tasks.spawn(replica_set::run::<ReplicationController>(executor("replication-controller")));
    tasks.spawn(daemon_set::run(executor("daemon-set-controller")));
    tasks.spawn(stateful_set::run(executor("statefulset-controller")));
    tasks.spawn(job::run(executor("job-controller")));
    tasks.spawn(job::expiry::run(executor("ttl-after-finished-controller")));
    tasks.spawn(cron_job::run(executor("cronjob-controller")));
    tasks.spawn(autoscaler::run(executor("horizontal-pod-autoscaler"), catalog.clone()));
    tasks.spawn(disruption::run(budgets.clone(), catalog.clone()));
    tasks.spawn(disruption::leftovers::run(budgets));
    tasks.spawn(endpoints::run(executor("endpoint-controller")));
    tasks.spawn(endpoints::mirroring::run(executor("endpointslicemirroring-controller")));
    tasks.spawn(deployment::run(executor("deployment-controller")));
    tasks.spawn(endpoint_slice::run(executor("endpointslice-controller")));
    tasks.spawn(pod_cleanup::run(executor("pod-garbage-collector")));
    tasks.spawn(event_expiry::run(executor("event-expiry-controller")));
    tasks.spawn(storage::binding::run(executor("persistent-volume-binder")));
    tasks.spawn(storage::attachment::run(executor("attachdetach-controller")));
    tasks.spawn(storage::ephemeral::run(executor("ephemeral-volume-controller")));
    tasks.spawn(storage::local::run(executor("local-volume-controller"), config.has_local_class));
    tasks.spawn(storage_protection::claims(executor("pvc-protection-controller")));
    tasks.spawn(storage_protection::volumes(executor("pv-protection-controller")));
    tasks.spawn(storage_protection::classes(executor("volumeattributesclass-protection-controller")));
    tasks.spawn(namespace::run(executor("namespace-controller"), catalog.clone()));
    tasks.spawn(quota::run(executor("resourcequota-controller"), catalog.clone()));
    tasks.spawn(garbage::run(collector.clone(), catalog.clone()));
    tasks.spawn(catalog.run(collector.client));
    while let Some(ended) = tasks.join_next().await {
        if let Err(error) = ended {
            tracing::error!("a controller has stopped: {error}");
        }
    }
}
