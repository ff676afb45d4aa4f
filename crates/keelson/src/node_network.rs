//! Starts a node's pod network, Services, policies and DNS, once the node has its ranges.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use keelson_api::addresses::{Family, NODE_DNS_PORT};
use keelson_api::core::v1::{ConfigMap, Node, Pod};
use keelson_api::network_settings::NetworkSettings;
use keelson_client::{Cache, Caches, Client, Recorder};
use keelson_network::{ClusterNetwork, NetworkConfig};
use keelson_node::{Connected, Networking};
use keelson_runtime::NetworkError;
use tokio::sync::{SetOnce, watch};

use crate::node_role::Membership;
use crate::node_runtime::NodeRuntime;
use crate::service::Tasks;
use crate::settings::HostSettings;

pub struct NodeNetwork {
    host: HostSettings,
    state_dir: PathBuf,
    settings: Option<NetworkSettings>,
    client: Client,
    caches: Caches,
    runtime: Arc<NodeRuntime>,
    cluster: SetOnce<ClusterNetwork>,
}

pub fn state_dir(data_dir: &Path) -> PathBuf {
    data_dir.join("network")
}

impl NodeNetwork {
    pub fn new(
        host: &HostSettings,
        data_dir: &Path,
        membership: &Membership,
        runtime: Arc<NodeRuntime>,
        tasks: &mut Tasks,
    ) -> Arc<Self> {
        let this = Arc::new(Self {
            host: host.clone(),
            state_dir: state_dir(data_dir),
            settings: membership.network.clone(),
            client: membership.proxy.clone(),
            caches: membership.caches.clone(),
            runtime,
            cluster: SetOnce::new(),
        });
        let running = this.clone();
        tasks.spawn_fallible("the network", async move { match running.cluster.wait().await.run().await? {} });
        this
    }

    async fn published_settings(&self) -> anyhow::Result<NetworkSettings> {
        let (latest, mut seen) = watch::channel(None);
        self.caches.single::<ConfigMap>(&NetworkSettings::config_map()).on_change(move |_, new| {
            let Some(new) = new.and_then(|map| NetworkSettings::from_data(&map.data)) else { return };
            if latest.send_replace(Some(new.clone())).is_some_and(|old| old != new) {
                tracing::warn!("the cluster's network settings have changed; restart this node to use them");
            }
        });
        seen.wait_for(Option::is_some).await?.clone().context("the cluster has no network settings")
    }

    async fn serve_dns(&self, config: &NetworkConfig, address: IpAddr) -> anyhow::Result<()> {
        let listen = SocketAddr::new(config.stack()?.v4.gateway(), NODE_DNS_PORT);
        let resolver_file = self.host.node.resolv_conf.clone().unwrap_or_else(|| "/etc/resolv.conf".into());
        let (cluster_cidrs, service_cidrs) = (config.cluster_cidrs.clone(), config.service_cidrs.clone());
        let server = keelson_dns::Server::bind(keelson_dns::Config {
            listen,
            address,
            cluster_cidrs,
            service_cidrs,
            resolver_file,
        });
        let server = server.await.map_err(|error| anyhow::anyhow!("cannot serve DNS on {listen}: {error}"))?;
        tokio::spawn(server.serve(self.caches.clone()));
        Ok(())
    }
}

#[async_trait]
impl Networking for NodeNetwork {
    async fn start(&self, node: &Node, pods: Cache<Pod>) -> Result<Connected, NetworkError> {
        let settings = match &self.settings {
            Some(settings) => settings.clone(),
            None => self.published_settings().await?,
        };
        let (pod_cidrs, mut addresses) = (node.pod_ranges(), vec![self.host.node_address(Family::V4)?]);
        if pod_cidrs.len() > 1 {
            let second = self.host.node_address(Family::V6);
            addresses.extend(second.inspect_err(|error| tracing::warn!("IPv6 stays inside the cluster: {error}")));
        } else if settings.cluster_cidrs.len() > 1 {
            tracing::warn!(
                "this node has no IPv6 range, as it is older than dual stack here; drain, reset and delete it to get one"
            );
        }
        let config = NetworkConfig {
            node_name: node.metadata.name.to_string(),
            node_addresses: addresses.clone(),
            pod_cidrs,
            cluster_cidrs: settings.cluster_cidrs.clone(),
            service_cidrs: settings.service_cidrs.clone(),
            routing: settings.routing,
            serves_dns: settings.own_dns().is_some(),
            state_dir: self.state_dir.clone(),
        };
        let network = self.runtime.start_network(config.clone()).await?;
        if let Some(address) = settings.own_dns() {
            self.serve_dns(&config, address).await?;
        }
        let recorder = Recorder::new(self.client.clone(), "kube-proxy", &config.node_name);
        let _ = self.cluster.set(ClusterNetwork::new(config, network, self.caches.clone(), pods, recorder)?);
        Ok(Connected { addresses, cluster_dns: settings.own_dns().into_iter().chain(settings.other_dns).collect() })
    }

    async fn cover(&self, pod: Arc<Pod>, addresses: &[IpAddr]) -> Result<(), NetworkError> {
        Ok(self.cluster.wait().await.cover(pod, addresses).await?)
    }
}
