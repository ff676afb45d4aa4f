//! The settings of the network that hold for a whole cluster. Joined nodes read them from a ConfigMap.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::{Map, ObjectKey, Str, addresses};

/// How a packet gets from a node to a pod on another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    /// Inside UDP, which works wherever the nodes reach each other.
    Vxlan,
    /// As it is, which needs the nodes on one link.
    Direct,
    /// Something else sees to it.
    External,
}

impl Routing {
    pub fn name(self) -> &'static str {
        match self {
            Self::Vxlan => "vxlan",
            Self::Direct => "direct",
            Self::External => "external",
        }
    }

    pub fn named(name: &str) -> Result<Self, &'static str> {
        [Self::Vxlan, Self::Direct, Self::External]
            .into_iter()
            .find(|own| own.name() == name)
            .ok_or("write vxlan, direct or external")
    }
}

/// Each list of ranges has an IPv4 one, and then perhaps an IPv6 one.
#[derive(Clone, Debug, PartialEq)]
pub struct NetworkSettings {
    pub cluster_cidrs: Vec<IpNet>,
    pub service_cidrs: Vec<IpNet>,
    pub routing: Routing,
    /// Servers to use in place of the built-in DNS.
    pub other_dns: Vec<IpAddr>,
}

fn joined<T: ToString>(items: &[T]) -> Str {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(",").into()
}

fn split<T: std::str::FromStr>(text: &str) -> Option<Vec<T>> {
    text.split_terminator(',').map(|item| item.parse().ok()).collect()
}

impl NetworkSettings {
    pub fn config_map() -> ObjectKey {
        ObjectKey::new("kube-public", "keelson-network")
    }

    /// The address of the built-in DNS, unless that is off.
    pub fn own_dns(&self) -> Option<IpAddr> {
        self.service_cidrs.first().filter(|_| self.other_dns.is_empty()).copied().map(addresses::cluster_dns)
    }

    /// Under the names of the flags.
    pub fn to_data(&self) -> Map<Str> {
        Map::from([
            ("cluster-cidr", joined(&self.cluster_cidrs)),
            ("service-cluster-ip-range", joined(&self.service_cidrs)),
            ("pod-routing", self.routing.name().into()),
            ("cluster-dns", joined(&self.other_dns)),
        ])
    }

    pub fn from_data(data: &Map<Str>) -> Option<Self> {
        Some(Self {
            cluster_cidrs: split(data.get("cluster-cidr")?)?,
            service_cidrs: split(data.get("service-cluster-ip-range")?)?,
            routing: Routing::named(data.text("pod-routing")).ok()?,
            other_dns: split(data.text("cluster-dns"))?,
        })
    }
}
