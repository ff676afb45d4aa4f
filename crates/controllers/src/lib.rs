//! The controllers. Each module turns what the caches show into a [`plan::Plan`], without I/O, and one
//! [`executor::Executor`] carries plans out. A plan is never resumed: after a failure or a crash, the next one starts
//! from what is stored.

mod autoscaler;
mod catalog;
mod certificates;
mod cluster_network;
mod config_restart;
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

use std::{pin::Pin, sync::Arc, time::Duration};

use keelson_api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use keelson_api::core::v1::ReplicationController;
use keelson_api::network_settings::NetworkSettings;
use keelson_client::{Caches, Client, contained};
use tokio::task::JoinSet;

use crate::catalog::Catalog;
pub use crate::certificates::Signer;
use crate::executor::Executor;
pub use crate::ownership::Dependents;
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
    let catalog = Catalog::new(caches.clone());
    let mut all = Running { connect, caches, shared: Arc::new(Common { config, catalog }), tasks: JoinSet::new() };
    all.add("service-account-controller", |own, _| namespace_defaults::keep_accounts(own));
    all.add("tokens-controller", |own, Common { config, .. }| {
        token_secrets::run(own, config.sign_token.clone(), config.root_ca_pem.clone())
    });
    all.add("root-ca-cert-publisher", |own, it| namespace_defaults::keep_root_ca(own, it.config.root_ca_pem.clone()));
    all.add("certificate-controller", |own, it| certificates::run(own, it.config.signer.clone()));
    all.add("clusterrole-aggregation-controller", |own, _| role_aggregation::run(own));
    all.add("node-controller", |own, it| node_lifecycle::run(own, it.config.node_monitor_grace_period));
    all.add("node-controller", |own, it| pod_ranges::run(own, it.config.network.cluster_cidrs.clone()));
    all.add("cluster-network-controller", |own, it| cluster_network::run(own, it.config.network.clone()));
    all.add("policy-peers-controller", |own, _| policy_peers::run(own));
    if let Some(reserved) = all.shared.config.load_balancer.clone() {
        all.add("service-controller", move |own, _| load_balancer::run(own, reserved.clone()));
    }
    all.add("replicaset-controller", |own, _| replica_set::run::<ReplicaSet>(own));
    all.add("replication-controller", |own, _| replica_set::run::<ReplicationController>(own));
    all.add("daemon-set-controller", |own, _| daemon_set::run(own));
    all.add("statefulset-controller", |own, _| stateful_set::run(own));
    all.add("job-controller", |own, _| job::run(own));
    all.add("ttl-after-finished-controller", |own, _| job::expiry::run(own));
    all.add("cronjob-controller", |own, _| cron_job::run(own));
    all.add("horizontal-pod-autoscaler", |own, it| autoscaler::run(own, it.catalog.clone()));
    all.add("disruption-controller", |own, it| disruption::run(own, it.catalog.clone()));
    all.add("disruption-controller", |own, _| disruption::leftovers::run(own));
    all.add("endpoint-controller", |own, _| endpoints::run(own));
    all.add("endpointslicemirroring-controller", |own, _| endpoints::mirroring::run(own));
    all.add("deployment-controller", |own, _| deployment::run(own));
    all.add("config-restart-controller", |own, _| config_restart::run::<Deployment>(own));
    all.add("config-restart-controller", |own, _| config_restart::run::<StatefulSet>(own));
    all.add("config-restart-controller", |own, _| config_restart::run::<DaemonSet>(own));
    all.add("endpointslice-controller", |own, _| endpoint_slice::run(own));
    all.add("pod-garbage-collector", |own, _| pod_cleanup::run(own));
    all.add("event-expiry-controller", |own, _| event_expiry::run(own));
    all.add("persistent-volume-binder", |own, _| storage::binding::run(own));
    all.add("attachdetach-controller", |own, _| storage::attachment::run(own));
    all.add("ephemeral-volume-controller", |own, _| storage::ephemeral::run(own));
    all.add("local-volume-controller", |own, it| storage::local::run(own, it.config.has_local_class));
    all.add("pvc-protection-controller", |own, _| storage_protection::claims(own));
    all.add("pv-protection-controller", |own, _| storage_protection::volumes(own));
    all.add("volumeattributesclass-protection-controller", |own, _| storage_protection::classes(own));
    all.add("namespace-controller", |own, it| namespace::run(own, it.catalog.clone()));
    all.add("resourcequota-controller", |own, it| quota::run(own, it.catalog.clone()));
    all.add("generic-garbage-collector", |own, it| garbage::run(own, it.catalog.clone()));
    all.add("generic-garbage-collector", |own, it| it.catalog.clone().run(own.client));
    all.tasks.join_all().await;
}

struct Common {
    config: Config,
    catalog: Arc<Catalog>,
}

struct Running<C> {
    connect: C,
    caches: Caches,
    shared: Arc<Common>,
    tasks: JoinSet<()>,
}

impl<C: Fn(&str) -> Client> Running<C> {
    fn add<F>(&mut self, name: &'static str, start: impl Fn(Executor, &Common) -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (executor, shared) = (Executor::new(name, (self.connect)(name), self.caches.clone()), self.shared.clone());
        let start: Box<dyn FnMut() -> Pin<Box<dyn Future<Output = ()> + Send>> + Send> =
            Box::new(move || Box::pin(start(executor.clone(), &shared)));
        self.tasks.spawn(contained(name, start));
    }
}
