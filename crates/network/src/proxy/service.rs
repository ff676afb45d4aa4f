//! Reads what a Service and its EndpointSlices ask of the proxy. No I/O.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use ipnet::Ipv4Net;
use keelson_api::core::v1::{Service, ServicePort, ServiceSpec};
use keelson_api::discovery::v1::{Endpoint, EndpointSlice};

use super::ports::{Backends, Frontend, Ports, Protocol};

const OTHER_PROXY_LABEL: &str = "service.kubernetes.io/service-proxy-name";
const TOPOLOGY_ANNOTATIONS: [&str; 2] =
    ["service.kubernetes.io/topology-mode", "service.kubernetes.io/topology-aware-hints"];
const DEFAULT_AFFINITY_SECONDS: i32 = 3 * 60 * 60;
const LONGEST_AFFINITY_SECONDS: i32 = 24 * 60 * 60;

#[derive(Debug, Default)]
pub struct Wanted {
    pub ports: Ports,
    /// What the Service asks for and does not get.
    pub not_served: Vec<&'static str>,
}

pub fn wanted(service: &Service, slices: &[Arc<EndpointSlice>], node: &str, range: Ipv4Net) -> Wanted {
    let spec = &service.spec;
    // Headless and ExternalName Services are a matter for DNS alone.
    if matches!(spec.cluster_ip.as_str(), "" | "None") || service.metadata.labels.contains_key(OTHER_PROXY_LABEL) {
        return Wanted::default();
    }
    let ipv4 = spec.cluster_ips.iter().chain([&spec.cluster_ip]).find_map(|ip| ip.parse::<Ipv4Addr>().ok());
    let cluster_ip = ipv4.filter(|ip| range.contains(ip));
    let serve = |port: &ServicePort| {
        let address = SocketAddrV4::new(cluster_ip?, port_number(port.port)?);
        Some((Frontend { address, protocol: protocol(&port.protocol)? }, backends(spec, port, slices, node)))
    };

    let annotated =
        |name: &&str| service.metadata.annotations.get(name).is_some_and(|mode| mode.eq_ignore_ascii_case("auto"));
    let asked = [
        ("node ports", spec.ports.iter().any(|port| port.node_port != 0) || spec.type_ == "NodePort"),
        ("load balancers", spec.type_ == "LoadBalancer" && spec.load_balancer_class.is_none()),
        ("external IPs", !spec.external_ips.is_empty()),
        ("IPv6", spec.cluster_ips.iter().chain([&spec.cluster_ip]).any(|ip| ip.contains(':'))),
        ("cluster IPs outside --service-cluster-ip-range", ipv4 != cluster_ip),
        ("SCTP", spec.ports.iter().any(|port| port.protocol == "SCTP")),
        ("topology-aware routing", spec.traffic_distribution.is_some() || TOPOLOGY_ANNOTATIONS.iter().any(annotated)),
    ];
    Wanted {
        ports: spec.ports.iter().filter_map(serve).collect(),
        not_served: asked.into_iter().filter_map(|(feature, asked)| asked.then_some(feature)).collect(),
    }
}

fn protocol(name: &str) -> Option<Protocol> {
    match name {
        "" | "TCP" => Some(Protocol::Tcp),
        "UDP" => Some(Protocol::Udp),
        _ => None,
    }
}

fn port_number(port: i32) -> Option<u16> {
    u16::try_from(port).ok().filter(|port| *port != 0)
}

fn backends(spec: &ServiceSpec, port: &ServicePort, slices: &[Arc<EndpointSlice>], node: &str) -> Backends {
    let all: Vec<_> = slices.iter().flat_map(|slice| endpoints_of(slice, port)).collect();
    let local_only = spec.internal_traffic_policy.as_deref() == Some("Local");
    let endpoints = usable(all.iter().filter(|(_, it)| !local_only || it.node_name.as_deref() == Some(node)));
    let affinity_seconds = (spec.session_affinity == "ClientIP").then(|| {
        let seconds =
            spec.session_affinity_config.as_ref().and_then(|config| config.client_ip.as_ref()?.timeout_seconds);
        seconds.unwrap_or(DEFAULT_AFFINITY_SECONDS).clamp(1, LONGEST_AFFINITY_SECONDS).unsigned_abs()
    });
    Backends { drop_if_empty: endpoints.is_empty() && !usable(all.iter()).is_empty(), endpoints, affinity_seconds }
}

/// A slice's port belongs to the Service's port of the same name and protocol.
fn endpoints_of<'a>(
    slice: &'a EndpointSlice,
    port: &ServicePort,
) -> impl Iterator<Item = (SocketAddrV4, &'a Endpoint)> {
    let target = slice.ports.iter().find(|target| {
        target.name.as_deref().unwrap_or_default() == port.name
            && protocol(target.protocol.as_deref().unwrap_or_default()) == protocol(&port.protocol)
    });
    let number = target.filter(|_| slice.address_type == "IPv4").and_then(|target| port_number(target.port?));
    slice.endpoints.iter().filter_map(move |endpoint| {
        Some((SocketAddrV4::new(endpoint.addresses.first()?.parse().ok()?, number?), endpoint))
    })
}

/// The ready endpoints or, if there are none, those that still serve while they terminate.
fn usable<'a>(endpoints: impl Iterator<Item = &'a (SocketAddrV4, &'a Endpoint)>) -> BTreeSet<SocketAddrV4> {
    let (mut ready, mut draining) = (BTreeSet::new(), BTreeSet::new());
    for (address, Endpoint { conditions, .. }) in endpoints {
        if conditions.ready.unwrap_or(true) {
            ready.insert(*address);
        } else if conditions.serving.unwrap_or(true) && conditions.terminating.unwrap_or(false) {
            draining.insert(*address);
        }
    }
    if ready.is_empty() { draining } else { ready }
}

#[cfg(test)]
mod tests {
    use keelson_api::yaml;

    use super::*;

    const READY: &str = "{addresses: [10.42.0.2], nodeName: here}";
    const ELSEWHERE: &str = "{addresses: [10.42.1.2], nodeName: there, conditions: {ready: true}}";
    const UNREADY: &str = "{addresses: [10.42.0.3], nodeName: here, conditions: {ready: false}}";
    const DRAINING: &str =
        "{addresses: [10.42.0.4], nodeName: here, conditions: {ready: false, serving: true, terminating: true}}";
    const STOPPED: &str = "{addresses: [10.42.0.5], conditions: {ready: false, serving: false, terminating: true}}";

    fn describe(service: &str, slices: &[&str]) -> String {
        let slices: Vec<_> = slices.iter().map(|slice| Arc::new(yaml::parse(slice).unwrap())).collect();
        let wanted = wanted(&yaml::parse(service).unwrap(), &slices, "here", "10.43.0.0/16".parse().unwrap());
        let ports = wanted.ports.iter().map(|(Frontend { address, protocol }, backends)| {
            let sticky = backends.affinity_seconds.map(|seconds| format!(" for {seconds}s")).unwrap_or_default();
            let drop = if backends.drop_if_empty { " drop" } else { "" };
            format!("{protocol} {address} {:?}{sticky}{drop}", Vec::from_iter(&backends.endpoints))
        });
        ports.chain(wanted.not_served.iter().map(|feature| format!("no {feature}"))).collect::<Vec<_>>().join("; ")
    }

    #[test]
    fn endpoints_are_chosen_by_condition_and_policy() {
        let local = "internalTrafficPolicy: Local";
        let timeout = "sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: 5}}";
        for (spec, endpoints, expected) in [
            ("", &[READY, READY, ELSEWHERE, UNREADY, DRAINING][..], "[10.42.0.2:8080, 10.42.1.2:8080]"),
            ("", &[UNREADY, DRAINING, STOPPED], "[10.42.0.4:8080]"),
            ("", &[UNREADY, "{addresses: []}", "{addresses: ['1.1.1.1 }; flush ruleset']}"], "[]"),
            (local, &[READY, ELSEWHERE], "[10.42.0.2:8080]"),
            (local, &[DRAINING, ELSEWHERE], "[10.42.0.4:8080]"),
            (local, &[ELSEWHERE], "[] drop"),
            (local, &[UNREADY], "[]"),
            ("sessionAffinity: ClientIP", &[READY], "[10.42.0.2:8080] for 10800s"),
            (timeout, &[READY], "[10.42.0.2:8080] for 5s"),
        ] {
            let service = format!("spec: {{clusterIP: 10.43.0.9, ports: [{{port: 80}}], {spec}}}");
            let slice = format!("{{addressType: IPv4, ports: [{{port: 8080}}], endpoints: [{}]}}", endpoints.join(","));
            assert_eq!(describe(&service, &[&slice]), format!("tcp 10.43.0.9:80 {expected}"));
        }
    }

    #[test]
    fn ports_match_by_name_and_protocol_across_slices() {
        let service =
            "spec: {clusterIP: 10.43.0.9, ports: [{name: web, port: 80}, {name: dns, port: 53, protocol: UDP}]}";
        let slices = [
            "{addressType: IPv4, ports: [{name: dns, port: 5353, protocol: UDP}, {name: web, port: 1}], endpoints: [{addresses: [10.0.0.1]}]}",
            "{addressType: IPv4, ports: [{name: dns, port: 53}, {name: web, port: 2}], endpoints: [{addresses: [10.0.0.2]}]}",
            "{addressType: IPv4, ports: [{name: web}], endpoints: [{addresses: [10.0.0.3]}]}",
            "{addressType: FQDN, ports: [{name: web, port: 4}], endpoints: [{addresses: [10.0.0.4]}]}",
        ];
        assert_eq!(
            describe(service, &slices),
            "udp 10.43.0.9:53 [10.0.0.1:5353]; tcp 10.43.0.9:80 [10.0.0.1:1, 10.0.0.2:2]"
        );
    }

    #[test]
    fn what_is_not_served_is_named() {
        for (service, expected) in [
            ("spec: {clusterIP: None, ports: [{port: 80, protocol: SCTP}]}", ""),
            ("spec: {type: ExternalName, externalName: example.test}", ""),
            (
                "{metadata: {labels: {service.kubernetes.io/service-proxy-name: x}}, spec: {clusterIP: 10.43.0.9, ports: [{port: 80}]}}",
                "",
            ),
            (
                "spec: {type: LoadBalancer, clusterIP: 10.43.0.9, externalIPs: [192.0.2.1], ports: [{port: 80, nodePort: 30080}]}",
                "tcp 10.43.0.9:80 []; no node ports; no load balancers; no external IPs",
            ),
            (
                "spec: {clusterIP: 'fd00::9', clusterIPs: ['fd00::9', 10.43.0.9], ports: [{port: 80}]}",
                "tcp 10.43.0.9:80 []; no IPv6",
            ),
            ("spec: {clusterIP: 10.96.0.9, ports: [{port: 80}]}", "no cluster IPs outside --service-cluster-ip-range"),
            (
                "spec: {clusterIP: 10.43.0.9, trafficDistribution: PreferClose, ports: [{port: 80, protocol: SCTP}]}",
                "no SCTP; no topology-aware routing",
            ),
        ] {
            assert_eq!(describe(service, &[]), expected);
        }
    }
}
