//! Publishes what nodes and tools need to know of the network: its settings, and the Service of the built-in DNS.
//!
//! A cluster that has never had a node of Keelson's own has neither.

use std::net::IpAddr;
use std::sync::Arc;

use keelson_api::addresses::{NODE_DNS_PORT, SERVICE_NAME_LABEL, gateway};
use keelson_api::core::v1::{ConfigMap, Node, Service, ServicePort};
use keelson_api::discovery::v1::{Endpoint, EndpointPort, EndpointSlice};
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::network_settings::NetworkSettings;
use keelson_api::{IntOrString, ObjectKey, Served, format_str};
use keelson_client::{Cache, WorkQueue};

use crate::executor::Executor;
use crate::plan::{Plan, Step};
use crate::selected_pods::MANAGED_BY;

const MANAGER: &str = "cluster-network.keelson.internal";
const DNS_PORTS: [(&str, &str); 2] = [("dns", "UDP"), ("dns-tcp", "TCP")];
/// Any node's server can answer, so a few are enough for those who read the slice.
const MOST_ENDPOINTS: usize = 100;

fn dns_key() -> ObjectKey {
    ObjectKey::new("kube-system", "kube-dns")
}

pub async fn run(executor: Executor, settings: NetworkSettings) {
    let (nodes, queue) = (executor.caches.of::<Node>(), WorkQueue::default());
    let maps = followed::<ConfigMap>(&executor, &queue, NetworkSettings::config_map()).await;
    let services = followed::<Service>(&executor, &queue, dns_key()).await;
    let slices = followed::<EndpointSlice>(&executor, &queue, dns_key()).await;
    let wake = queue.clone();
    nodes.synced().await;
    nodes.on_change(move |old, new| {
        let facts = |node: &Arc<Node>| (node.runs_keelson(), dns_server(node));
        if old.map(facts) != new.map(facts) {
            wake.add(());
        }
    });
    let plan = move |(): &()| {
        let nodes = nodes.all();
        if !nodes.iter().any(|node| node.runs_keelson()) {
            return Plan::default();
        }
        let published = Plan::at_once(publish(&settings, maps.get(&NetworkSettings::config_map()).as_deref()));
        let (service, slice) = (services.get(&dns_key()), slices.get(&dns_key()));
        published.then(
            settings
                .own_dns()
                .into_iter()
                .flat_map(|address| dns(address, &nodes, service.as_deref(), slice.as_deref())),
        )
    };
    executor.drive(&queue, plan).await;
}

async fn followed<T: Served>(executor: &Executor, queue: &WorkQueue<()>, key: ObjectKey) -> Cache<T> {
    let (cache, wake) = (executor.caches.of::<T>(), queue.clone());
    cache.synced().await;
    cache.on_change(move |old, _| old.filter(|old| old.meta().key() == key).into_iter().for_each(|_| wake.add(())));
    cache
}

fn publish(settings: &NetworkSettings, held: Option<&ConfigMap>) -> Option<Step> {
    let ObjectKey { namespace, name } = NetworkSettings::config_map();
    let empty = || ConfigMap { metadata: ObjectMeta::named(&namespace, &name), ..ConfigMap::default() };
    Step::bring_to(ConfigMap { data: settings.to_data(), ..held.cloned().unwrap_or_else(empty) }, held)
}

fn dns_server(node: &Node) -> Option<IpAddr> {
    node.pod_ranges().first().copied().filter(|_| node.runs_keelson() && node.is_ready()).map(gateway)
}

/// Keelson's nodes answer their own pods whatever these say. They are for kube-proxy, and for tools that look for them.
fn dns(address: IpAddr, nodes: &[Arc<Node>], service: Option<&Service>, slice: Option<&EndpointSlice>) -> Vec<Step> {
    let ObjectKey { namespace, name } = dns_key();
    let mut wanted = Service { metadata: ObjectMeta::named(&namespace, &name), ..Service::default() };
    wanted.metadata.labels =
        [("k8s-app", "kube-dns"), ("kubernetes.io/cluster-service", "true"), ("kubernetes.io/name", "KubeDNS")].into();
    wanted.spec.cluster_ip = format_str!("{address}");
    let target_port = IntOrString::Int(NODE_DNS_PORT.into());
    wanted.spec.ports = Vec::from(DNS_PORTS.map(|(name, protocol)| ServicePort {
        name: name.into(),
        protocol: protocol.into(),
        port: 53,
        target_port: target_port.clone(),
        ..ServicePort::default()
    }));

    let servers = nodes.iter().filter_map(|node| Some((dns_server(node)?, node.metadata.name.clone())));
    let endpoints = servers.take(MOST_ENDPOINTS).map(|(address, node)| {
        let mut endpoint =
            Endpoint { addresses: vec![format_str!("{address}")], node_name: Some(node), ..Endpoint::default() };
        endpoint.conditions.ready = Some(true);
        endpoint
    });
    let ports = DNS_PORTS.map(|(name, protocol)| EndpointPort {
        name: Some(name.into()),
        protocol: Some(protocol.into()),
        port: Some(NODE_DNS_PORT.into()),
        ..EndpointPort::default()
    });
    let fresh = || {
        let labels = [(SERVICE_NAME_LABEL, name.as_str()), (MANAGED_BY, MANAGER)].into();
        let metadata = ObjectMeta { labels, ..ObjectMeta::named(&namespace, &name) };
        EndpointSlice { metadata, address_type: "IPv4".into(), ..EndpointSlice::default() }
    };
    let listed =
        EndpointSlice { endpoints: endpoints.collect(), ports: ports.into(), ..slice.cloned().unwrap_or_else(fresh) };
    service.is_none().then(|| Step::create(wanted)).into_iter().chain(Step::bring_to(listed, slice)).collect()
}
