//! What one pod is to one Service, in EndpointSlices and Endpoints alike.

use std::net::IpAddr;

use keelson_api::core::v1::{ObjectReference, Pod, Service, ServicePort};
use keelson_api::discovery::v1::{
    Endpoint, EndpointConditions, EndpointHints, EndpointPort, EndpointSlice, ForNode, ForZone,
};
use keelson_api::{IntOrString, Map, ObjectKey, Str, format_str};
use keelson_client::{Cache, WorkQueue};

pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
pub const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const HEADLESS: &str = "service.kubernetes.io/headless";

/// Queues the Services that a change of a pod concerns.
pub fn follow(pods: &Cache<Pod>, services: &Cache<Service>, queue: &WorkQueue<ObjectKey>) {
    let (services, queue) = (services.clone(), queue.clone());
    pods.on_change(move |old, new| {
        if old.zip(new).is_none_or(|(old, new)| differ(old, new)) {
            for pod in old.into_iter().chain(new).filter(|pod| is_reachable(pod)) {
                let all = services.in_namespace(&pod.metadata.namespace);
                queue.add_all(all.iter().filter(|service| selects(service, pod)).map(|service| service.metadata.key()));
            }
        }
    });
}

/// The Service for which `manager` keeps the slice.
pub fn service_of(slice: &EndpointSlice, manager: &str) -> Option<ObjectKey> {
    let labels = &slice.metadata.labels;
    let name = labels.get(SERVICE_NAME).filter(|_| labels.text(MANAGED_BY) == manager)?;
    Some(ObjectKey::new(&slice.metadata.namespace, name))
}

pub fn inherited_labels(service: &Service) -> Map<Str> {
    let mut labels = service.metadata.labels.clone();
    labels.remove(HEADLESS);
    labels.extend((service.spec.cluster_ip == "None").then_some((HEADLESS, "")));
    labels
}

pub fn has_selector(service: &Service) -> bool {
    !service.spec.selector.is_empty() && service.spec.type_ != "ExternalName"
}

pub fn selects(service: &Service, pod: &Pod) -> bool {
    has_selector(service) && pod.metadata.labels.includes(&service.spec.selector)
}

pub fn is_reachable(pod: &Pod) -> bool {
    !pod.is_finished() && (!pod.status.pod_ip.is_empty() || !pod.status.pod_ips.is_empty())
}

/// Whether a change of a pod can show in a slice.
fn differ(old: &Pod, new: &Pod) -> bool {
    let state = |pod: &Pod| (pod.is_ready(), pod.is_finished(), pod.metadata.is_deleting());
    state(old) != state(new)
        || (&old.status.pod_ip, &old.status.pod_ips) != (&new.status.pod_ip, &new.status.pod_ips)
        || old.spec.node_name != new.spec.node_name
        || old.metadata.labels != new.metadata.labels
}

/// The pod's address of the family `IPv4` or `IPv6`.
pub fn address(pod: &Pod, family: &str) -> Option<IpAddr> {
    let texts = pod.status.pod_ips.iter().map(|entry| &entry.ip).chain([&pod.status.pod_ip]);
    texts.filter_map(|text| text.parse::<IpAddr>().ok()).find(|address| address.is_ipv6() == (family == "IPv6"))
}

pub fn endpoint(service: &Service, pod: &Pod, address: IpAddr, zone: Option<Str>) -> Endpoint {
    let (serving, terminating) = (pod.is_ready(), pod.metadata.is_deleting());
    let ready = service.spec.publish_not_ready_addresses || (serving && !terminating);
    let given = |text: &Str| Some(text.clone()).filter(|text| !text.is_empty());
    let node_name = given(&pod.spec.node_name);
    let target = ObjectReference {
        kind: "Pod".into(),
        namespace: pod.metadata.namespace.clone(),
        name: pod.metadata.name.clone(),
        uid: pod.metadata.uid.clone(),
        ..ObjectReference::default()
    };
    Endpoint {
        addresses: vec![format_str!("{address}")],
        conditions: EndpointConditions { ready: Some(ready), serving: Some(serving), terminating: Some(terminating) },
        hostname: given(&pod.spec.hostname).filter(|_| pod.spec.subdomain == service.metadata.name),
        target_ref: Some(Box::new(target)),
        hints: hints(service, zone.as_ref(), node_name.as_ref()),
        node_name,
        zone,
        ..Endpoint::default()
    }
}

fn hints(service: &Service, zone: Option<&Str>, node: Option<&Str>) -> Option<Box<EndpointHints>> {
    let node = match service.spec.traffic_distribution.as_deref()? {
        "PreferClose" | "PreferSameZone" => None,
        "PreferSameNode" => node,
        _ => return None,
    };
    let for_zones = zone.into_iter().map(|name| ForZone { name: name.clone() }).collect();
    let for_nodes = node.into_iter().map(|name| ForNode { name: name.clone() }).collect();
    zone.or(node).map(|_| Box::new(EndpointHints { for_zones, for_nodes }))
}

/// The Service's ports as this pod numbers them. A name that the pod lacks is left out.
pub fn ports(service: &Service, pod: &Pod) -> Vec<EndpointPort> {
    let resolve = |port: &ServicePort| {
        Some(EndpointPort {
            name: Some(port.name.clone()),
            protocol: Some(port.protocol.clone()),
            port: Some(number(port, pod)?),
            app_protocol: port.app_protocol.clone(),
        })
    };
    service.spec.ports.iter().filter_map(resolve).collect()
}

fn number(port: &ServicePort, pod: &Pod) -> Option<i32> {
    match &port.target_port {
        IntOrString::Int(number) => Some(*number),
        IntOrString::Str(name) => {
            let sidecars = pod.spec.init_containers.iter().filter(|container| container.is_sidecar());
            let mut offered = pod.spec.containers.iter().chain(sidecars).flat_map(|container| &container.ports);
            Some(offered.find(|offer| offer.name == name && offer.protocol == port.protocol)?.container_port)
        }
    }
}
