//! Endpoints, and the EndpointSlices that succeed them.

use keelson_api::core::v1::{EndpointAddress, Endpoints};
use keelson_api::discovery::v1::{Endpoint, EndpointSlice};

use crate::prelude::*;

impl Strategy for Endpoints {
    const POLICY: Policy = CREATE_ON_UPDATE;
    const COLUMNS: &'static [TableColumn<Self>] =
        &[name(), text("Endpoints", "The ready addresses, with their ports.", ready_addresses), age()];

    fn set_defaults(&mut self) {
        self.subsets.iter_mut().flat_map(|subset| &mut subset.ports).for_each(|port| port.protocol.default_to("TCP"));
    }

    fn validate(&self, at: At<'_>) {
        for (at, subset) in at.each("subsets", &self.subsets) {
            if subset.addresses.is_empty() && subset.not_ready_addresses.is_empty() {
                at.required("", "must have addresses or notReadyAddresses");
            }
            at.check_each("addresses", &subset.addresses, address);
            at.check_each("notReadyAddresses", &subset.not_ready_addresses, address);
            for (at, port) in at.each("ports", &subset.ports) {
                if subset.ports.len() > 1 || !port.name.is_empty() {
                    at.mandatory("name", &port.name, names::dns_label);
                }
                at.port("port", port.port);
                at.choice("protocol", &port.protocol, PROTOCOLS);
                at.syntax("appProtocol", &port.app_protocol, names::qualified_name);
            }
        }
    }
}

fn address(at: At<'_>, address: &EndpointAddress) {
    at.syntax("ip", &address.ip, syntax::routable_ip);
    at.optional("hostname", &address.hostname, names::dns_label);
    at.syntax("nodeName", &address.node_name, names::dns_subdomain);
}

fn ready_addresses(endpoints: &Endpoints) -> String {
    let all = endpoints.subsets.iter().flat_map(|subset| {
        let ports = subset.ports.iter().map(|port| Some(port.port)).chain(subset.ports.is_empty().then_some(None));
        ports.flat_map(|port| {
            subset.addresses.iter().map(move |EndpointAddress { ip, .. }| match port {
                Some(port) if ip.contains(':') => format_str!("[{ip}]:{port}"),
                Some(port) => format_str!("{ip}:{port}"),
                None => ip.clone(),
            })
        })
    });
    if endpoints.subsets.is_empty() { or_none("") } else { table::first_few(all) }
}

impl Strategy for EndpointSlice {
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| {
        (&new.endpoints, &new.ports, &new.metadata.labels) == (&old.endpoints, &old.ports, &old.metadata.labels)
    });
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("AddressType", "The kind of address that it holds.", |own| own.address_type.to_string()),
        text("Ports", "The ports of each endpoint.", |own| {
            let ports = own.ports.iter().map(|own| own.port.map(|port| format_str!("{port}")).or(own.name.clone()));
            or(table::first_few(ports.map(|port| port.unwrap_or("*".into()))), "<unset>")
        }),
        text("Endpoints", "The addresses.", |own| {
            or(table::first_few(own.endpoints.iter().flat_map(|endpoint| &endpoint.addresses)), "<unset>")
        }),
        age(),
    ];

    fn set_defaults(&mut self) {
        for port in &mut self.ports {
            port.name.default_to("");
            port.protocol.default_to("TCP");
        }
    }

    fn prepare(&mut self, _old: Option<&Self>, _context: &Context<'_>) {
        self.endpoints.iter_mut().for_each(|endpoint| endpoint.deprecated_topology = Map::new());
    }

    fn validate(&self, at: At<'_>) {
        at.choice("addressType", &self.address_type, &["FQDN", "IPv4", "IPv6"]);
        if at.max_items("endpoints", self.endpoints.len(), 1000) {
            at.check_each("endpoints", &self.endpoints, |at, own| endpoint(at, own, &self.address_type));
        }
        at.max_items("ports", self.ports.len(), 20_000);
        let mut port_names = Seen::new();
        for (at, port) in at.each("ports", &self.ports) {
            at.optional("name", &port.name, names::dns_label);
            at.unique("name", port.name.as_deref().unwrap_or_default(), &mut port_names);
            at.one_of("protocol", &port.protocol, PROTOCOLS);
            at.syntax("appProtocol", &port.app_protocol, names::qualified_name);
        }
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        at.immutable("addressType", &self.address_type, &old.address_type);
    }
}

fn endpoint(at: At<'_>, endpoint: &Endpoint, address_type: &str) {
    at.not_empty("addresses", &endpoint.addresses);
    at.max_items("addresses", endpoint.addresses.len(), 100);
    for (item, address) in at.each("addresses", &endpoint.addresses) {
        match (address_type, syntax::parse_ip(address)) {
            ("FQDN", _) => _ = item.mandatory("", address, syntax::domain_name),
            ("IPv4" | "IPv6", Some(parsed)) if parsed.is_ipv4() != (address_type == "IPv4") => {
                at.invalid("addresses", address, format_args!("must be an {address_type} address"));
            }
            ("IPv4" | "IPv6", _) => _ = item.syntax("", address, syntax::routable_ip),
            _ => {}
        }
    }
    at.syntax("nodeName", &endpoint.node_name, names::dns_subdomain);
    at.syntax("hostname", &endpoint.hostname, names::dns_label);
    if let Some((at, hints)) = at.some("hints", &endpoint.hints) {
        hinted(at.field("forZones"), hints.for_zones.iter().map(|zone| &zone.name), names::label_value);
        hinted(at.field("forNodes"), hints.for_nodes.iter().map(|node| &node.name), names::dns_subdomain);
    }
}

fn hinted<'a>(at: At<'_>, names: impl ExactSizeIterator<Item = &'a Str>, syntax: Syntax) {
    let mut seen = Seen::new();
    if at.max_items("", names.len(), 8) {
        for (index, name) in names.enumerate() {
            at.index("", index).unique("name", name, &mut seen);
            at.index("", index).syntax("name", name, syntax);
        }
    }
}
