//! The records of the Kubernetes DNS specification, version 1.1.0. No I/O.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use hickory_proto::rr::rdata::{CNAME, PTR, SOA, SRV, TXT};
use hickory_proto::rr::{Name, RData};
use ipnet::IpNet;
use keelson_api::ObjectKey;
use keelson_api::addresses::CLUSTER_DOMAIN;
use keelson_api::core::v1::Service;
use keelson_api::discovery::v1::EndpointSlice;

use crate::directory::Directory;

const SPECIFICATION: &str = "1.1.0";
/// The server is on the pod's own node, so asking again is cheap.
pub const TTL: u32 = 5;

pub enum Lookup {
    /// All records of the name, of any type. A name that only has others below it has none.
    Found(Vec<RData>),
    NoSuchName,
    /// It is for other servers to answer.
    Foreign,
}

pub struct Zone {
    pub directory: Box<dyn Directory>,
    /// Whose reverse names are ours.
    pub ranges: Vec<IpNet>,
}

/// A ready endpoint.
struct Member<'a> {
    hostname: String,
    address: IpAddr,
    slice: &'a EndpointSlice,
}

pub fn apex() -> Name {
    name(CLUSTER_DOMAIN).unwrap_or_default()
}

pub fn start_of_authority() -> RData {
    let within = |label: &str| name(&format!("{label}.{CLUSTER_DOMAIN}")).unwrap_or_default();
    RData::SOA(SOA::new(within("kube-dns.kube-system.svc"), within("hostmaster"), 1, 7200, 1800, 86400, TTL))
}

/// `None` for one that is too long.
fn name(text: &str) -> Option<Name> {
    Name::from_labels(text.trim_end_matches('.').split('.').map(str::as_bytes)).ok()
}

fn dashed(address: IpAddr) -> String {
    address.to_string().replace(['.', ':'], "-")
}

fn undashed(label: &str) -> Option<IpAddr> {
    [".", ":"].iter().find_map(|separator| label.replace('-', separator).parse().ok())
}

fn full_name(service: &ObjectKey) -> String {
    format!("{}.{}.svc.{CLUSTER_DOMAIN}", service.name, service.namespace)
}

fn cluster_ips(service: &Service) -> Vec<IpAddr> {
    service.spec.cluster_ips.iter().flat_map(|text| text.parse()).collect()
}

fn members(slices: &[Arc<EndpointSlice>]) -> impl Iterator<Item = Member<'_>> {
    slices.iter().flat_map(|slice| {
        slice.endpoints.iter().filter(|endpoint| endpoint.conditions.ready != Some(false)).filter_map(move |endpoint| {
            let address = endpoint.addresses.first()?.parse().ok()?;
            let hostname = endpoint.hostname.as_ref().map_or_else(|| dashed(address), ToString::to_string);
            Some(Member { hostname, address, slice })
        })
    })
}

fn address_records(addresses: impl IntoIterator<Item = IpAddr>) -> Vec<RData> {
    BTreeSet::from_iter(addresses).into_iter().map(RData::from).collect()
}

impl Zone {
    pub fn look_up(&self, asked: &Name) -> Lookup {
        let labels: Vec<_> = asked.iter().map(|label| String::from_utf8_lossy(label).to_ascii_lowercase()).collect();
        let labels: Vec<_> = labels.iter().map(String::as_str).collect();
        let Some(within) = labels.strip_suffix(&Vec::from_iter(CLUSTER_DOMAIN.split('.'))[..]) else {
            return self.reverse(asked);
        };
        let records = match *within {
            [] => vec![start_of_authority()],
            ["dns-version"] => {
                TXT::try_new([SPECIFICATION.as_bytes()].into_iter()).into_iter().map(RData::TXT).collect()
            }
            ["svc" | "pod"] => return Lookup::Found(Vec::new()),
            [namespace, "svc" | "pod"] if self.directory.has_services(namespace) => return Lookup::Found(Vec::new()),
            [address, _, "pod"] => address_records(undashed(address)),
            [ref below @ .., service, namespace, "svc"] => self.of_service(&ObjectKey::new(namespace, service), below),
            _ => Vec::new(),
        };
        if records.is_empty() { Lookup::NoSuchName } else { Lookup::Found(records) }
    }

    fn of_service(&self, key: &ObjectKey, below: &[&str]) -> Vec<RData> {
        let Some(service) = self.directory.service(key) else { return Vec::new() };
        if service.spec.type_ == "ExternalName" {
            let target = name(&service.spec.external_name).filter(|_| below.is_empty());
            return Vec::from_iter(target.map(|target| RData::CNAME(CNAME(target))));
        }
        let (own, slices) = (cluster_ips(&service), self.directory.slices(key));
        match *below {
            [] => {
                let addresses = if own.is_empty() { members(&slices).map(|it| it.address).collect() } else { own };
                [address_records(addresses), ports(&service, &slices, |_, _| true)].concat()
            }
            [hostname] => {
                let named =
                    members(&slices).filter(|it| it.hostname == hostname || Some(it.address) == undashed(hostname));
                address_records(named.map(|it| it.address))
            }
            [port, protocol] => ports(&service, &slices, |own_port, own_protocol| {
                port.strip_prefix('_').is_some_and(|port| !port.is_empty() && port == own_port)
                    && protocol.strip_prefix('_').is_some_and(|protocol| protocol.eq_ignore_ascii_case(own_protocol))
            }),
            _ => Vec::new(),
        }
    }

    fn reverse(&self, asked: &Name) -> Lookup {
        let whole = asked.parse_arpa_name().ok().filter(|range| range.prefix_len() == range.max_prefix_len());
        let Some(address) = whole.map(|range| range.addr()) else { return Lookup::Foreign };
        let mut names = BTreeSet::new();
        for key in self.directory.services_at(address) {
            if self.directory.service(&key).is_some_and(|service| cluster_ips(&service).contains(&address)) {
                names.insert(full_name(&key));
            }
            let slices = self.directory.slices(&key);
            names.extend(
                members(&slices)
                    .filter(|it| it.address == address)
                    .map(|it| format!("{}.{}", it.hostname, full_name(&key))),
            );
        }
        let records: Vec<_> = names.iter().filter_map(|text| name(text)).map(|name| RData::PTR(PTR(name))).collect();
        match records.is_empty() {
            false => Lookup::Found(records),
            true if self.ranges.iter().any(|range| range.contains(&address)) => Lookup::NoSuchName,
            true => Lookup::Foreign,
        }
    }
}

/// The SRV records of the ports whose name and protocol are wanted. A headless Service has one for each endpoint.
fn ports(service: &Service, slices: &[Arc<EndpointSlice>], is_wanted: impl Fn(&str, &str) -> bool) -> Vec<RData> {
    let (full, mut targets) = (full_name(&service.metadata.key()), BTreeSet::new());
    if cluster_ips(service).is_empty() {
        for member in members(slices) {
            let wanted = member.slice.ports.iter().filter(|port| {
                is_wanted(port.name.as_deref().unwrap_or_default(), port.protocol.as_deref().unwrap_or("TCP"))
            });
            let numbers: Vec<_> = wanted.filter_map(|port| port.port).collect();
            // Peers of a StatefulSet find each other like this, even where the Service has no port.
            let portless = (member.slice.ports.is_empty() && is_wanted("", "")).then_some(0);
            targets
                .extend(numbers.into_iter().chain(portless).map(|port| (format!("{}.{full}", member.hostname), port)));
        }
    } else {
        let wanted = service.spec.ports.iter().filter(|port| is_wanted(&port.name, &port.protocol));
        targets.extend(wanted.map(|port| (full.clone(), port.port)));
    }
    let record =
        |(target, port): (String, i32)| Some(RData::SRV(SRV::new(0, 100, port.try_into().ok()?, name(&target)?)));
    targets.into_iter().filter_map(record).collect()
}

#[cfg(test)]
pub(crate) mod tests {
    use keelson_api::yaml;

    use super::*;

    struct Example;

    impl Directory for Example {
        fn service(&self, key: &ObjectKey) -> Option<Arc<Service>> {
            let spec = match key.to_string().as_str() {
                "ns/web" => "clusterIPs: [10.43.0.9, 'fd43::9'], ports: [{name: http, port: 80, protocol: TCP}]",
                "ns/db" | "ns/idle" => "clusterIPs: [None]",
                "ns/alias" => "type: ExternalName, externalName: web.ns.svc.cluster.local",
                "ns/loop" => "type: ExternalName, externalName: loop.ns.svc.cluster.local.",
                _ => return None,
            };
            Some(Arc::new(
                yaml::parse(&format!("{{metadata: {{namespace: ns, name: {}}}, spec: {{{spec}}}}}", key.name)).unwrap(),
            ))
        }

        fn has_services(&self, namespace: &str) -> bool {
            namespace == "ns"
        }

        fn slices(&self, service: &ObjectKey) -> Vec<Arc<EndpointSlice>> {
            let slice = "{ports: [{name: sql, port: 5432}], endpoints: [{addresses: [10.42.0.2], hostname: db-0}, \
                         {addresses: [10.42.0.3]}, {addresses: [10.42.0.4], hostname: db-2, conditions: {ready: false}}]}";
            Vec::from_iter((service.name == "db").then(|| Arc::new(yaml::parse(slice).unwrap())))
        }

        fn services_at(&self, _: IpAddr) -> Vec<ObjectKey> {
            ["web", "db"].map(|name| ObjectKey::new("ns", name)).into()
        }
    }

    pub fn example() -> Zone {
        Zone { directory: Box::new(Example), ranges: vec!["10.42.0.0/15".parse().unwrap()] }
    }

    #[test]
    fn names_have_the_records_of_the_specification() {
        for (asked, expected) in [
            ("dns-version.@", "1.1.0"),
            ("WEB.ns.svc.@", "10.43.0.9, fd43::9, 0 100 80 web.ns.svc.@"),
            ("_http._tcp.web.ns.svc.@", "0 100 80 web.ns.svc.@"),
            ("_http._udp.web.ns.svc.@", "no such name"),
            ("_sql._tcp.db.ns.svc.@", "0 100 5432 10-42-0-3.db.ns.svc.@, 0 100 5432 db-0.db.ns.svc.@"),
            ("db.ns.svc.@", "10.42.0.2, 10.42.0.3, 0 100 5432 10-42-0-3.db.ns.svc.@, 0 100 5432 db-0.db.ns.svc.@"),
            ("db-0.db.ns.svc.@", "10.42.0.2"),
            ("10-42-0-3.db.ns.svc.@", "10.42.0.3"),
            ("db-2.db.ns.svc.@", "no such name"),
            ("idle.ns.svc.@", "no such name"),
            ("alias.ns.svc.@", "web.ns.svc.@"),
            ("10-42-7-7.ns.pod.@", "10.42.7.7"),
            ("fd42--7.ns.pod.@", "fd42::7"),
            ("ns.svc.@", ""),
            ("example.svc.@", "no such name"),
            ("example.test.ns.svc.@", "no such name"),
            ("9.0.43.10.in-addr.arpa.", "web.ns.svc.@"),
            ("2.0.42.10.in-addr.arpa.", "db-0.db.ns.svc.@"),
            ("4.0.42.10.in-addr.arpa.", "no such name"),
            ("1.2.0.192.in-addr.arpa.", "foreign"),
            ("example.test.", "foreign"),
        ] {
            let found = match example().look_up(&name(&asked.replace('@', "cluster.local.")).unwrap()) {
                Lookup::Found(records) => records.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
                Lookup::NoSuchName => "no such name".into(),
                Lookup::Foreign => "foreign".into(),
            };
            assert_eq!(found.replace("cluster.local.", "@"), expected, "{asked}");
        }
    }
}
