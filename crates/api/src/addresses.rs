//! The addresses that servers and nodes each work out for themselves, and must agree on.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::core::v1::{Node, Pod};
use crate::discovery::v1::EndpointSlice;
use crate::{ObjectKey, Str, format_str};

pub const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";
pub const CLUSTER_DOMAIN: &str = "cluster.local";
/// Where a node's DNS server listens, on its gateway. The host's own may have port 53 on every address.
pub const NODE_DNS_PORT: u16 = 10053;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    /// As the API spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::V4 => "IPv4",
            Self::V6 => "IPv6",
        }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

/// The address `offset` places after the range's first, if the range is that long.
pub fn nth(range: IpNet, offset: u128) -> Option<IpAddr> {
    let address: IpAddr = match range.network() {
        IpAddr::V4(first) => Ipv4Addr::from_bits(first.to_bits().checked_add(offset.try_into().ok()?)?).into(),
        IpAddr::V6(first) => Ipv6Addr::from_bits(first.to_bits().checked_add(offset)?).into(),
    };
    range.contains(&address).then_some(address)
}

/// A node's own address among its pods'. In the range of Services, the same place is the API's.
pub fn gateway(range: IpNet) -> IpAddr {
    nth(range, 1).unwrap_or(range.network())
}

/// The tenth address, by custom, or the sixth of a range that is too short for that.
pub fn cluster_dns(services: IpNet) -> IpAddr {
    nth(services, 10).or(nth(services, 6)).unwrap_or(services.network())
}

/// What the server asks of a node's certificate. No DNS knows it, and it is the one name that a node cannot lie about.
pub fn node_server_name(node: &str) -> String {
    format!("{node}.node.keelson.internal")
}

impl Node {
    pub fn runs_keelson(&self) -> bool {
        self.status.node_info.kubelet_version.ends_with("+keelson")
    }

    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True")
    }

    pub fn pod_ranges(&self) -> Vec<IpNet> {
        let listed = if self.spec.pod_cidrs.is_empty() {
            std::slice::from_ref(&self.spec.pod_cidr)
        } else {
            &self.spec.pod_cidrs
        };
        listed.iter().filter_map(|range| range.parse().ok()).collect()
    }

    /// The first, as it is written. Empty if it has none.
    pub fn internal_address(&self) -> &str {
        self.status.addresses.iter().find(|own| own.type_ == "InternalIP").map_or("", |own| &own.address)
    }

    /// `kind` is `InternalIP` or `ExternalIP`.
    pub fn address(&self, kind: &str, family: Family) -> Option<IpAddr> {
        let of_kind = self.status.addresses.iter().filter(|address| address.type_ == kind);
        of_kind.filter_map(|address| address.address.parse().ok()).find(|ip| Family::of(*ip) == family)
    }
}

impl EndpointSlice {
    pub fn service(&self) -> Option<ObjectKey> {
        self.metadata.labels.get(SERVICE_NAME_LABEL).map(|name| ObjectKey::new(&self.metadata.namespace, name))
    }

    /// For an index by the text of [`service`](Self::service).
    pub fn service_index(&self) -> Vec<Str> {
        self.service().iter().map(|key| format_str!("{key}")).collect()
    }
}

impl Pod {
    /// Those that it holds on the pod network. A pod that has finished still shows the ones that it gave back.
    pub fn own_addresses(&self) -> Vec<IpAddr> {
        if self.spec.host_network || self.is_finished() {
            return Vec::new();
        }
        self.status.pod_ips.iter().filter_map(|address| address.ip.parse().ok()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn well_known_addresses_stay_inside_their_range() {
        for (range, first, dns) in [
            ("10.43.0.0/16", "10.43.0.1", "10.43.0.10"),
            ("10.43.0.8/29", "10.43.0.9", "10.43.0.14"),
            ("fd43::/112", "fd43::1", "fd43::a"),
        ] {
            let range = range.parse().unwrap();
            assert_eq!((gateway(range).to_string().as_str(), cluster_dns(range).to_string().as_str()), (first, dns));
        }
        assert_eq!(nth("255.255.255.0/24".parse().unwrap(), 256), None);
    }
}
