//! Serves Services of type LoadBalancer on the nodes' own addresses, by naming those in their status.

use std::collections::{BTreeSet, HashMap};
use std::{net::IpAddr, sync::Arc};

use keelson_api::addresses::Family;
use keelson_api::core::v1::{LoadBalancerIngress, Node, Service};
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::{ObjectKey, Served, Str, format_str};
use keelson_client::WorkQueue;
use parking_lot::Mutex;

use crate::executor::Executor;
use crate::plan::{Plan, Step};

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Taking it would lock the administrator out of every node.
const SSH_PORT: u16 = 22;

/// What each Service that cannot be served has been told, by its UID.
type Told = HashMap<Str, String>;
type SlicesOf<'a> = &'a dyn Fn(&ObjectKey) -> Vec<Arc<EndpointSlice>>;

pub async fn run(executor: Executor, reserved: Vec<u16>) {
    let (caches, queue) = (&executor.caches, WorkQueue::default());
    let (services, nodes, slices) = (caches.of::<Service>(), caches.of::<Node>(), caches.of::<EndpointSlice>());
    tokio::join!(services.synced(), nodes.synced(), slices.synced());
    let balanced = services.index("load balancers", |service| Vec::from_iter(is_ours(service).then(Str::default)));
    let by_service = slices.index("service", EndpointSlice::service_index);
    let wake = queue.clone();
    services.on_change(move |old, new| {
        if old.into_iter().chain(new).any(|service| is_ours(service)) {
            wake.add(());
        }
    });
    let wake = queue.clone();
    nodes.on_change(move |old, new| {
        let facts = |node: &Arc<Node>| (serves(node), node.status.addresses.clone());
        if old.map(facts) != new.map(facts) {
            wake.add(());
        }
    });
    let wake = queue.clone();
    slices.on_change(move |old, new| {
        let service = new.or(old).and_then(|slice| services.get(&slice.service()?));
        if service.is_some_and(|service| is_ours(&service) && is_local(&service)) {
            wake.add(());
        }
    });
    let told = Mutex::new(Told::new());
    let plan = move |(): &()| {
        plan(balanced.get(""), &nodes.all(), &|key| by_service.get(&key.to_string()), &reserved, &mut told.lock())
    };
    executor.drive(&queue, plan).await;
}

fn is_ours(service: &Service) -> bool {
    service.spec.type_ == "LoadBalancer" && service.spec.load_balancer_class.is_none()
}

fn is_local(service: &Service) -> bool {
    service.spec.external_traffic_policy == "Local"
}

fn serves(node: &Node) -> bool {
    node.runs_keelson() && node.is_ready() && node.metadata.labels.get(EXCLUDED).is_none()
}

fn plan(
    mut services: Vec<Arc<Service>>,
    nodes: &[Arc<Node>],
    slices: SlicesOf,
    reserved: &[u16],
    told: &mut Told,
) -> Plan {
    if !nodes.iter().any(|node| node.runs_keelson()) {
        return Plan::default();
    }
    // Of two that want one port, the one that is being served keeps it, and else the older gets it.
    services.sort_by_key(|own| (own.status.load_balancer.ingress.is_empty(), own.metadata.creation_timestamp));
    let kept = reserved
        .iter()
        .chain([&SSH_PORT])
        .map(|&port| ((i32::from(port), "TCP".into()), "the nodes themselves".into()));
    let (mut holders, told_before): (HashMap<(i32, Str), String>, _) = (kept.collect(), std::mem::take(told));
    let mut steps = Vec::new();
    for service in services {
        let (meta, ports) =
            (&service.metadata, || service.spec.ports.iter().map(|own| (own.port, own.protocol.clone())));
        let taken =
            ports().find_map(|port| Some(format!("Port {}/{} is in use by {}", port.0, port.1, holders.get(&port)?)));
        let addresses = addresses(&service, nodes, slices);
        let missing = (addresses.is_empty() && !service.spec.load_balancer_ip.is_empty())
            .then(|| format!("No ready node has the address {} of spec.loadBalancerIP", service.spec.load_balancer_ip));
        let mut wanted = Service::clone(&service);
        wanted.status.load_balancer.ingress.clear();
        if let Some(fault) = taken.or(missing) {
            if told_before.get(&meta.uid) != Some(&fault) {
                steps.push(Step::warn(Service::resource(), meta, "SyncLoadBalancerFailed", &fault));
            }
            told.insert(meta.uid.clone(), fault);
        } else {
            holders.extend(ports().map(|port| (port, format!("the Service {}", meta.key()))));
            wanted.status.load_balancer.ingress.extend(addresses.iter().map(|address| LoadBalancerIngress {
                ip: format_str!("{address}"),
                ip_mode: Some("VIP".into()),
                ..LoadBalancerIngress::default()
            }));
        }
        steps.extend((wanted.status != service.status).then(|| Step::update_status(wanted)));
    }
    Plan::at_once(steps)
}

fn addresses(service: &Service, nodes: &[Arc<Node>], slices: SlicesOf) -> BTreeSet<IpAddr> {
    let slices = if is_local(service) { slices(&service.metadata.key()) } else { Vec::new() };
    // One that is terminating still counts, so that the address outlasts the connections that it has.
    let endpoints =
        || slices.iter().flat_map(|slice| &slice.endpoints).filter(|own| own.conditions.serving != Some(false));
    let has_endpoint =
        |node: &Node| endpoints().any(|endpoint| endpoint.node_name.as_ref() == Some(&node.metadata.name));
    let serving = nodes.iter().filter(|node| serves(node) && (!is_local(service) || has_endpoint(node)));
    let families =
        [Family::V4, Family::V6].into_iter().filter(|family| service.spec.ip_families.contains(&family.name().into()));
    let of_node = |node: &Arc<Node>, family| node.address("ExternalIP", family).or(node.address("InternalIP", family));
    let asked = &service.spec.load_balancer_ip;
    let all = serving.flat_map(|node| families.clone().filter_map(move |family| of_node(node, family)));
    all.filter(|address| asked.is_empty() || asked.parse() == Ok(*address)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{describe, object};

    fn check(services: &[(&str, &str)], expected: [&str; 2]) {
        let node = |name: &str, last: u8, metadata: &str, ready: &str| {
            let status = format!(
                "status: {{nodeInfo: {{kubeletVersion: v1+keelson}}, conditions: [{{type: Ready, status: '{ready}'}}], \
                 addresses: [{{type: InternalIP, address: 10.0.0.{last}}}]}}"
            );
            object::<Node>(name, metadata, &status)
        };
        let excluded = format!("labels: {{{EXCLUDED}: ''}}");
        let nodes = [
            node("a", 1, "", "True"),
            node("b", 2, "", "True"),
            node("c", 3, "", "Unknown"),
            node("d", 4, &excluded, "True"),
        ];
        let service = |(name, spec): &(&str, &str)| object(name, "", &format!("spec: {{ipFamilies: [IPv4], {spec}}}"));
        let (slices, mut told) = (|_: &ObjectKey| vec![object("s", "", "endpoints: [{nodeName: b}]")], Told::new());
        let served = |written: &dyn keelson_api::Object| {
            let ingress = &written.downcast_ref::<Service>().unwrap().status.load_balancer.ingress;
            ingress.iter().map(|own| own.ip.as_str()).collect::<Vec<_>>().join(" ")
        };
        let run =
            |()| describe(&plan(services.iter().map(service).collect(), &nodes, &slices, &[6443], &mut told), served);
        assert_eq!([(); 2].map(run), expected);
    }

    #[test]
    fn the_addresses_are_those_of_the_nodes_that_can_serve() {
        check(&[("web", "ports: []")], ["status web 10.0.0.1 10.0.0.2"; 2]);
        check(&[("web", "externalTrafficPolicy: Local")], ["status web 10.0.0.2"; 2]);
        check(&[("web", "loadBalancerIP: 10.0.0.1")], ["status web 10.0.0.1"; 2]);
        check(&[("web", "loadBalancerIP: 10.0.0.3")], ["warn web SyncLoadBalancerFailed", ""]);
    }

    #[test]
    fn a_port_has_one_holder_and_the_others_are_told_once() {
        let (web, served) = ("ports: [{port: 80, protocol: TCP}]", "status a 10.0.0.1 10.0.0.2");
        check(&[("a", web), ("b", web)], [&format!("{served}, warn b SyncLoadBalancerFailed"), served]);
        check(&[("a", "ports: [{port: 6443, protocol: TCP}]")], ["warn a SyncLoadBalancerFailed", ""]);
    }
}
