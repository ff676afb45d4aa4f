//! Services.

use std::collections::BTreeSet;

use keelson_api::core::v1::*;

use super::service_addresses as addresses;
use crate::pod::containers::port_or_name;
use crate::prelude::*;

const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const TOPOLOGY_MODE: &str = "service.kubernetes.io/topology-mode";
const TOPOLOGY_HINTS: &str = "service.kubernetes.io/topology-aware-hints";

pub fn is_balanced(spec: &ServiceSpec) -> bool {
    spec.type_ == "LoadBalancer"
}

pub fn has_cluster_ip(spec: &ServiceSpec) -> bool {
    spec.type_ != "ExternalName"
}

pub fn has_node_ports(spec: &ServiceSpec) -> bool {
    spec.type_ == "NodePort" || is_balanced(spec)
}

pub fn has_health_check(spec: &ServiceSpec) -> bool {
    is_balanced(spec) && spec.external_traffic_policy == "Local"
}

pub fn is_external(spec: &ServiceSpec) -> bool {
    has_node_ports(spec) || spec.type_ == "ClusterIP" && !spec.external_ips.is_empty()
}

pub fn is_headless(spec: &ServiceSpec) -> bool {
    spec.cluster_ips == ["None"]
}

impl Strategy for Service {
    const POLICY: Policy = Policy { returns_deleted: true, ..CREATE_ON_UPDATE };
    const NAME: Syntax = names::dns_1035_label;
    const STATUS: Option<Status<Self>> = status!();
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Type", "How the Service is reached.", |own| own.spec.type_.to_string()),
        text("Cluster-IP", "Its address within the cluster.", |own| or_none(&own.spec.cluster_ip)),
        text("External-IP", "Its addresses from outside.", external_addresses),
        text("Port(s)", "Its ports, each with any node port.", |own| {
            or_none(commas(own.spec.ports.iter().map(port_text)))
        }),
        age(),
        wide(text("Selector", "The labels of its pods.", |own| table::labels(&own.spec.selector))),
    ];

    fn set_defaults(&mut self) {
        let spec = &mut self.spec;
        spec.type_.default_to("ClusterIP");
        spec.session_affinity.default_to("None");
        if spec.session_affinity == "None" {
            spec.session_affinity_config = None;
        } else if spec.session_affinity == "ClientIP" {
            let config = spec.session_affinity_config.get_or_insert_default();
            config.client_ip.get_or_insert_default().timeout_seconds.get_or_insert(3 * 3600);
        }
        for port in &mut spec.ports {
            port.protocol.default_to("TCP");
            if port.target_port == IntOrString::Int(0) || port.target_port == IntOrString::Str(Str::default()) {
                port.target_port = IntOrString::Int(port.port);
            }
        }
        if is_external(spec) {
            spec.external_traffic_policy.default_to("Cluster");
        }
        if has_cluster_ip(spec) {
            spec.internal_traffic_policy.default_to("Cluster");
        }
        if is_balanced(spec) {
            spec.allocate_load_balancer_node_ports.get_or_insert(true);
            let by_address = self.status.load_balancer.ingress.iter_mut().filter(|ingress| !ingress.ip.is_empty());
            by_address.for_each(|ingress| ingress.ip_mode.default_to("VIP"));
        }
    }

    fn prepare(&mut self, old: Option<&Self>, context: &Context<'_>) {
        if context.subresource.is_empty() {
            addresses::prepare(&mut self.spec, old.map(|old| &old.spec), context.is_dual_stack);
            if !is_balanced(&self.spec) {
                self.status.load_balancer = LoadBalancerStatus::default();
            }
        }
    }

    fn validate_in(&self, root: At<'_>, context: &Context<'_>) {
        let (at, spec) = (root.field("spec"), &self.spec);
        if !addresses::validate(at, spec, context.is_dual_stack) {
            return;
        }
        at.choice("type", &spec.type_, &["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"]);
        if !has_cluster_ip(spec) {
            let name = spec.external_name.strip_suffix('.').unwrap_or(&spec.external_name);
            at.mandatory("externalName", name, names::dns_subdomain);
        }
        let [mode, hints] = [TOPOLOGY_MODE, TOPOLOGY_HINTS].map(|key| self.metadata.annotations.get(key));
        if let Some((mode, _)) = mode.zip(hints).filter(|(mode, hints)| mode != hints) {
            root.key("metadata.annotations", TOPOLOGY_MODE).invalid(
                "",
                mode,
                format_args!("must agree with {TOPOLOGY_HINTS}"),
            );
        }
        ports(at, spec);
        metadata::labels(at.field("selector"), &spec.selector);
        at.choice("sessionAffinity", &spec.session_affinity, &["ClientIP", "None"]);
        if let Some(config) = spec.session_affinity_config.as_ref().and_then(|own| own.client_ip.as_ref())
            && spec.session_affinity == "ClientIP"
        {
            at.within("sessionAffinityConfig.clientIP.timeoutSeconds", config.timeout_seconds, 1..=86_400);
        }
        at.check_each("externalIPs", &spec.external_ips, |at, address| _ = at.syntax("", address, syntax::routable_ip));
        load_balancer(root, self);
        traffic(at, spec);
    }

    fn validate_status(&self, at: At<'_>) {
        let (at, ingress) = (at.field("status.loadBalancer"), &self.status.load_balancer.ingress);
        if !is_balanced(&self.spec) && !ingress.is_empty() {
            return at.forbidden("ingress", "may only be used when `spec.type` is 'LoadBalancer'");
        }
        for (at, ingress) in at.each("ingress", ingress) {
            at.optional("ip", &ingress.ip, syntax::ip);
            at.optional("hostname", &ingress.hostname, syntax::host_name);
            match &ingress.ip_mode {
                Some(_) if ingress.ip.is_empty() => at.forbidden("ipMode", "needs an ip"),
                mode => _ = at.one_of("ipMode", mode, &["Proxy", "VIP"]),
            }
        }
    }

    fn validate_change(&self, old: &Self, at: At<'_>, context: &Context<'_>) {
        let (at, spec, old) = (at.field("spec"), &self.spec, &old.spec);
        addresses::validate_change(at, spec, old, context.is_dual_stack);
        if is_balanced(spec) && is_balanced(old) {
            at.immutable("loadBalancerClass", &spec.load_balancer_class, &old.load_balancer_class);
        }
        if has_health_check(spec) && has_health_check(old) && spec.health_check_node_port != old.health_check_node_port
        {
            at.forbidden("healthCheckNodePort", "field is immutable");
        }
    }

    fn warn(&self, _old: Option<&Self>, warnings: &mut Vec<String>) {
        let spec = &self.spec;
        let ignored = [
            ("externalName", has_cluster_ip(spec) && !spec.external_name.is_empty(), "unless the type is ExternalName"),
            ("externalIPs", !has_cluster_ip(spec) && !spec.external_ips.is_empty(), "for the type ExternalName"),
            ("externalIPs", is_headless(spec) && !spec.external_ips.is_empty(), "for a headless Service"),
            ("sessionAffinity", is_headless(spec) && spec.session_affinity != "None", "for a headless Service"),
        ];
        warnings.extend(
            ignored.iter().filter(|row| row.1).map(|(field, _, when)| format!("spec.{field} is ignored {when}")),
        );
    }

    fn selectable(&self, field: &str) -> Option<Str> {
        match field {
            "spec.clusterIP" => Some(self.spec.cluster_ip.clone()),
            "spec.type" => Some(self.spec.type_.clone()),
            _ => None,
        }
    }
}

fn ports(at: At<'_>, spec: &ServiceSpec) {
    if !is_headless(spec) && has_cluster_ip(spec) {
        at.not_empty("ports", &spec.ports);
    }
    let (mut port_names, mut numbers, mut node_ports) = (Seen::new(), Seen::new(), Seen::new());
    for (at, port) in at.each("ports", &spec.ports) {
        if spec.ports.len() > 1 && port.name.is_empty() {
            at.required("name", "each port needs a name when there are several");
        } else if !port.name.is_empty() {
            at.syntax("name", &port.name, names::dns_label);
            at.unique("name", &port.name, &mut port_names);
        }
        at.port("port", port.port);
        at.choice("protocol", &port.protocol, PROTOCOLS);
        port_or_name(at.field("targetPort"), &port.target_port);
        at.syntax("appProtocol", &port.app_protocol, names::qualified_name);
        at.unique("", (port.port, &port.protocol), &mut numbers);
        if port.node_port != 0 {
            at.unique("nodePort", (port.node_port, &port.protocol), &mut node_ports);
            if spec.type_ == "ClusterIP" {
                at.forbidden("nodePort", "may not be used when `type` is 'ClusterIP'");
            }
        }
    }
}

fn load_balancer(root: At<'_>, service: &Service) {
    const WHY: &str = "may only be used when `type` is 'LoadBalancer'";
    let (at, spec) = (root.field("spec"), &service.spec);
    if !spec.load_balancer_source_ranges.is_empty() {
        let at = at.field("LoadBalancerSourceRanges");
        if !is_balanced(spec) {
            at.forbidden("", WHY);
        }
        at.check_each("", &spec.load_balancer_source_ranges, |at, range| _ = at.syntax("", range.trim(), syntax::cidr));
    } else if let Some(ranges) = service.metadata.annotations.get(SOURCE_RANGES) {
        let at = root.key("metadata.annotations", SOURCE_RANGES);
        if !is_balanced(spec) {
            at.forbidden("", WHY);
        }
        for range in ranges.split(',').filter(|_| !ranges.trim().is_empty()) {
            at.syntax("", range.trim(), syntax::cidr);
        }
    }
    if is_balanced(spec) {
        at.syntax("loadBalancerClass", &spec.load_balancer_class, names::qualified_name);
        return;
    }
    if spec.load_balancer_class.is_some() {
        at.forbidden("loadBalancerClass", WHY);
    }
    if spec.allocate_load_balancer_node_ports.is_some() {
        at.forbidden("allocateLoadBalancerNodePorts", WHY);
    }
}

fn traffic(at: At<'_>, spec: &ServiceSpec) {
    let policy = &spec.external_traffic_policy;
    if is_external(spec) {
        at.choice("externalTrafficPolicy", policy, &["Cluster", "Local"]);
    } else if !policy.is_empty() {
        at.invalid("externalTrafficPolicy", policy, "may only be set for a Service that is reached from outside");
    }
    if !has_health_check(spec) && spec.health_check_node_port != 0 {
        let why = "needs the type LoadBalancer and externalTrafficPolicy Local";
        at.invalid("healthCheckNodePort", spec.health_check_node_port, why);
    }
    at.one_of("internalTrafficPolicy", &spec.internal_traffic_policy, &["Cluster", "Local"]);
    at.one_of("trafficDistribution", &spec.traffic_distribution, &["PreferClose", "PreferSameZone", "PreferSameNode"]);
}

fn port_text(port: &ServicePort) -> String {
    let node_port = if port.node_port > 0 { format!(":{}", port.node_port) } else { String::new() };
    format!("{}{node_port}/{}", port.port, port.protocol)
}

fn external_addresses(Service { spec, status, .. }: &Service) -> String {
    if !has_cluster_ip(spec) {
        return spec.external_name.to_string();
    }
    let ingress =
        status.load_balancer.ingress.iter().map(|own| if own.ip.is_empty() { &own.hostname } else { &own.ip });
    let assigned: BTreeSet<&Str> = ingress.filter(|address| !address.is_empty()).collect();
    or(commas(assigned.into_iter().chain(&spec.external_ips)), if is_balanced(spec) { "<pending>" } else { "<none>" })
}
