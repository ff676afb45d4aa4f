//! Reads what a Service and its EndpointSlices ask of the proxy. No I/O.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use keelson_api::Str;
use keelson_api::addresses::Family;
use keelson_api::core::v1::{Service, ServicePort, ServiceSpec};
use keelson_api::discovery::v1::{Endpoint, EndpointSlice};

use super::claims::{Claim, Right};
use super::ports::{Backends, Frontend, Protocol, port_number};
use crate::config::{Ranges, Stack};

const OTHER_PROXY_LABEL: &str = "service.kubernetes.io/service-proxy-name";
const SOURCE_RANGES_ANNOTATION: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const TOPOLOGY_ANNOTATIONS: [&str; 2] =
    ["service.kubernetes.io/topology-mode", "service.kubernetes.io/topology-aware-hints"];
const DEFAULT_AFFINITY_SECONDS: i32 = 3 * 60 * 60;
const LONGEST_AFFINITY_SECONDS: i32 = 24 * 60 * 60;

/// The node that the proxy runs on.
#[derive(Clone, Debug)]
pub struct Here {
    pub node: Str,
    pub zone: Option<Str>,
    pub addresses: BTreeSet<IpAddr>,
    pub stack: Stack,
}

#[derive(Default)]
pub struct Wanted {
    pub claims: Vec<Claim>,
    /// The port on which load balancers ask for this node's ready endpoints, and their number.
    pub health_check: Option<(u16, usize)>,
    /// Those outside the node's ranges.
    pub stray_cluster_ips: Vec<IpAddr>,
}

pub fn wanted(service: &Service, slices: &[Arc<EndpointSlice>], here: &Here) -> Wanted {
    let (spec, mut wanted) = (&service.spec, Wanted::default());
    // Headless and ExternalName Services are a matter for DNS alone.
    if matches!(spec.cluster_ip.as_str(), "" | "None") || service.metadata.labels.contains_key(OTHER_PROXY_LABEL) {
        return wanted;
    }
    let cluster_ips: BTreeSet<IpAddr> =
        spec.cluster_ips.iter().chain([&spec.cluster_ip]).flat_map(|ip| ip.parse()).collect();
    for cluster_ip in cluster_ips {
        let Some(ranges) = here.stack.iter().find(|ranges| ranges.services.contains(&cluster_ip)) else {
            wanted.stray_cluster_ips.push(cluster_ip);
            continue;
        };
        for port in &spec.ports {
            let endpoints = slices.iter().flat_map(|slice| endpoints_of(slice, port, ranges.family())).collect();
            wanted
                .claims
                .extend(Port { service, port, endpoints, here, ranges }.claims(cluster_ip).unwrap_or_default());
        }
    }
    wanted.health_check = port_number(spec.health_check_node_port).map(|port| {
        let first_family =
            slices.iter().filter(|slice| spec.ip_families.first().is_none_or(|own| *own == slice.address_type));
        let local =
            first_family.flat_map(|slice| &slice.endpoints).filter(|it| it.node_name.as_ref() == Some(&here.node));
        let ready = local.filter(|it| it.conditions.ready.unwrap_or(true)).map(|it| &it.addresses);
        (port, ready.collect::<BTreeSet<_>>().len())
    });
    wanted
}

/// One port of a Service, in one family.
struct Port<'a> {
    service: &'a Service,
    port: &'a ServicePort,
    endpoints: Vec<(SocketAddr, &'a Endpoint)>,
    here: &'a Here,
    ranges: &'a Ranges,
}

impl Port<'_> {
    fn claims(&self, cluster_ip: IpAddr) -> Option<Vec<Claim>> {
        let Service { metadata, spec, status, .. } = self.service;
        let (number, protocol) = (port_number(self.port.port)?, Protocol::named(&self.port.protocol)?);
        let claim = |ip, port, right, backends| Claim {
            frontend: Frontend { address: SocketAddr::new(ip, port), protocol },
            right,
            backends,
        };
        let everywhere =
            Backends { endpoints: self.nearest(), affinity_seconds: affinity(spec), ..Backends::default() };
        let local = || self.usable(|endpoint| endpoint.node_name.as_ref() == Some(&self.here.node));

        let mut inside = everywhere.clone();
        if spec.internal_traffic_policy.as_deref() == Some("Local") {
            inside.endpoints = local();
            inside.drop_if_empty = inside.endpoints.is_empty() && !everywhere.endpoints.is_empty();
        }
        let mut claims = vec![claim(cluster_ip, number, Right::Allocated, inside)];

        let outside = Backends { for_outside: (spec.external_traffic_policy == "Local").then(local), ..everywhere };
        let is_usable = |ip: &IpAddr| Family::of(*ip) == self.ranges.family() && !self.ranges.services.contains(ip);
        if let Some(node_port) = port_number(self.port.node_port) {
            let addresses = self.here.addresses.iter().copied().filter(is_usable);
            claims.extend(addresses.map(|ip| claim(ip, node_port, Right::Allocated, outside.clone())));
        }
        let named = Right::Named(metadata.creation_timestamp);
        let external = spec.external_ips.iter().flat_map(|ip| ip.parse()).filter(is_usable);
        claims.extend(external.map(|ip| claim(ip, number, named, outside.clone())));

        // A load balancer that is a proxy sends to node ports, and wants to see even our own pods' connections.
        let ingress = status.load_balancer.ingress.iter().filter(|it| it.ip_mode.as_deref() != Some("Proxy"));
        let balanced = ingress.filter(|_| spec.type_ == "LoadBalancer").flat_map(|it| it.ip.parse()).filter(is_usable);
        claims.extend(
            balanced.map(|ip| claim(ip, number, named, Backends { sources: self.sources(), ..outside.clone() })),
        );
        Some(claims)
    }

    fn sources(&self) -> Option<Vec<IpNet>> {
        let listed = &self.service.spec.load_balancer_source_ranges;
        let annotated = self.service.metadata.annotations.text(SOURCE_RANGES_ANNOTATION).split(',');
        let mut all: Vec<&str> =
            if listed.is_empty() { annotated.collect() } else { listed.iter().map(Str::as_str).collect() };
        all.retain(|range| !range.trim().is_empty());
        let ranges = all.iter().flat_map(|range| range.trim().parse::<IpNet>());
        let of_family = ranges.filter(|range| Family::of(range.addr()) == self.ranges.family());
        (!all.is_empty()).then(|| IpNet::aggregate(&of_family.collect()))
    }

    /// The ready endpoints as close as the Service prefers, or else all that are usable.
    fn nearest(&self) -> BTreeSet<SocketAddr> {
        let is_auto = |name: &&str| self.service.metadata.annotations.text(name).eq_ignore_ascii_case("auto");
        let preference = self.service.spec.traffic_distribution.as_deref();
        let same_node =
            |it: &Endpoint| preference == Some("PreferSameNode") && it.node_name.as_ref() == Some(&self.here.node);
        let by_zone = preference.is_some() || TOPOLOGY_ANNOTATIONS.iter().any(is_auto);
        let same_zone = |it: &Endpoint| by_zone && it.zone.is_some() && it.zone == self.here.zone;
        let close = [self.ready(same_node), self.ready(same_zone)].into_iter().find(|found| !found.is_empty());
        close.unwrap_or_else(|| self.usable(|_| true))
    }

    fn ready(&self, among: impl Fn(&Endpoint) -> bool) -> BTreeSet<SocketAddr> {
        self.addresses(|it| among(it) && it.conditions.ready.unwrap_or(true))
    }

    /// The ready endpoints or, if there are none, those that still serve while they terminate.
    fn usable(&self, among: impl Fn(&Endpoint) -> bool) -> BTreeSet<SocketAddr> {
        let is_draining =
            |it: &Endpoint| it.conditions.serving.unwrap_or(true) && it.conditions.terminating == Some(true);
        let ready = self.ready(&among);
        if ready.is_empty() { self.addresses(|it| among(it) && is_draining(it)) } else { ready }
    }

    fn addresses(&self, keep: impl Fn(&Endpoint) -> bool) -> BTreeSet<SocketAddr> {
        self.endpoints.iter().filter(|(_, endpoint)| keep(endpoint)).map(|(address, _)| *address).collect()
    }
}

fn affinity(spec: &ServiceSpec) -> Option<u32> {
    let seconds = spec.session_affinity_config.as_ref().and_then(|config| config.client_ip.as_ref()?.timeout_seconds);
    let seconds = seconds.unwrap_or(DEFAULT_AFFINITY_SECONDS).clamp(1, LONGEST_AFFINITY_SECONDS).unsigned_abs();
    (spec.session_affinity == "ClientIP").then_some(seconds)
}

/// A slice's port belongs to the Service's port of the same name and protocol.
fn endpoints_of<'a>(
    slice: &'a EndpointSlice,
    port: &ServicePort,
    family: Family,
) -> impl Iterator<Item = (SocketAddr, &'a Endpoint)> {
    let target = slice.ports.iter().find(|target| {
        target.name.as_deref().unwrap_or_default() == port.name
            && Protocol::named(target.protocol.as_deref().unwrap_or_default()) == Protocol::named(&port.protocol)
    });
    let number = target.filter(|_| slice.address_type == family.name()).and_then(|target| port_number(target.port?));
    slice.endpoints.iter().filter_map(move |endpoint| {
        let address = endpoint.addresses.first()?.parse().ok().filter(|ip| Family::of(*ip) == family)?;
        Some((SocketAddr::new(address, number?), endpoint))
    })
}

#[cfg(test)]
mod tests {
    use keelson_api::yaml;

    use super::*;
    use crate::config::tests::dual_stack;

    const READY: &str = "{addresses: [10.42.0.2], nodeName: here}";
    const ELSEWHERE: &str = "{addresses: [10.42.1.2], nodeName: there, conditions: {ready: true}}";
    const NEARBY: &str = "{addresses: [10.42.2.2], nodeName: next, zone: east}";
    const UNREADY: &str = "{addresses: [10.42.0.3], nodeName: here, conditions: {ready: false}}";
    const DRAINING: &str =
        "{addresses: [10.42.0.4], nodeName: here, conditions: {ready: false, serving: true, terminating: true}}";
    const STOPPED: &str = "{addresses: [10.42.0.5], conditions: {ready: false, serving: false, terminating: true}}";

    fn describe(service: &str, slices: &[&str]) -> String {
        let slices: Vec<_> = slices.iter().map(|slice| Arc::new(yaml::parse(slice).unwrap())).collect();
        let addresses = ["192.0.2.1", "2001:db8::1"].map(|ip| ip.parse().unwrap()).into();
        let here = Here { node: "here".into(), zone: Some("east".into()), addresses, stack: dual_stack() };
        let wanted = wanted(&yaml::parse(service).unwrap(), &slices, &here);
        let ports = wanted.claims.iter().map(|Claim { frontend: Frontend { address, protocol }, backends, .. }| {
            let notes = [
                backends.affinity_seconds.map(|seconds| format!(" for {seconds}s")),
                backends.drop_if_empty.then(|| " drop".into()),
                backends.for_outside.as_ref().map(|local| format!(" outside {local:?}")),
                backends.sources.as_ref().map(|sources| format!(" from {sources:?}")),
            ];
            format!(
                "{protocol} {address} {:?}{}",
                Vec::from_iter(&backends.endpoints),
                String::from_iter(notes.into_iter().flatten())
            )
        });
        let health = wanted.health_check.map(|(port, count)| format!("health {port} {count}"));
        let stray = wanted.stray_cluster_ips.iter().map(|ip| format!("not {ip}"));
        ports.chain(health).chain(stray).collect::<Vec<_>>().join("; ")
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
            ("trafficDistribution: PreferClose", &[ELSEWHERE, NEARBY], "[10.42.2.2:8080]"),
            ("trafficDistribution: PreferClose", &[ELSEWHERE, DRAINING], "[10.42.1.2:8080]"),
            ("trafficDistribution: PreferSameNode", &[READY, NEARBY], "[10.42.0.2:8080]"),
            ("trafficDistribution: PreferSameNode", &[ELSEWHERE, NEARBY], "[10.42.2.2:8080]"),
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
            "tcp 10.43.0.9:80 [10.0.0.1:1, 10.0.0.2:2]; udp 10.43.0.9:53 [10.0.0.1:5353]"
        );
    }

    #[test]
    fn each_kind_of_address_is_claimed() {
        for (service, expected) in [
            ("spec: {clusterIP: None, ports: [{port: 80, protocol: SCTP}]}", ""),
            ("spec: {type: ExternalName, externalName: example.test}", ""),
            (
                "{metadata: {labels: {service.kubernetes.io/service-proxy-name: x}}, spec: {clusterIP: 10.43.0.9, ports: [{port: 80}]}}",
                "",
            ),
            (
                "spec: {clusterIP: 10.43.0.9, externalIPs: [192.0.2.7, 10.43.0.1, '::7'], ports: [{port: 80, nodePort: 30080}]}",
                "tcp 10.43.0.9:80 []; tcp 192.0.2.1:30080 []; tcp 192.0.2.7:80 []",
            ),
            (
                "spec: {clusterIP: 'fd43::9', clusterIPs: ['fd43::9', 10.43.0.9], ports: [{port: 80, protocol: SCTP}]}",
                "sctp 10.43.0.9:80 []; sctp [fd43::9]:80 []",
            ),
            ("spec: {clusterIP: 10.96.0.9, ports: [{port: 80}]}", "not 10.96.0.9"),
        ] {
            assert_eq!(describe(service, &[]), expected);
        }
    }

    #[test]
    fn a_load_balancer_keeps_to_its_policy_and_sources() {
        let service = "{spec: {type: LoadBalancer, clusterIP: 10.43.0.9, ports: [{port: 80}], healthCheckNodePort: 30001, \
                       externalTrafficPolicy: Local, loadBalancerSourceRanges: [' 10.0.0.0/8', 10.1.0.0/16, 'fd00::/8']}, \
                       status: {loadBalancer: {ingress: [{ip: 192.0.2.8}, {ip: 192.0.2.9, ipMode: Proxy}]}}}";
        let slice = format!("{{addressType: IPv4, ports: [{{port: 1}}], endpoints: [{READY}, {ELSEWHERE}]}}");
        assert_eq!(
            describe(service, &[&slice]),
            "tcp 10.43.0.9:80 [10.42.0.2:1, 10.42.1.2:1]; \
             tcp 192.0.2.8:80 [10.42.0.2:1, 10.42.1.2:1] outside {10.42.0.2:1} from [10.0.0.0/8]; health 30001 1"
        );
    }
}
