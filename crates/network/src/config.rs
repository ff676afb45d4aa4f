use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use ipnet::IpNet;
use keelson_api::addresses::{Family, gateway};
pub use keelson_api::network_settings::Routing;

use crate::Error;

/// The addresses of a node and its cluster. Each list has one entry for each family in use.
#[derive(Clone, Debug)]
pub struct NetworkConfig {
    pub node_name: String,
    pub node_addresses: Vec<IpAddr>,
    /// This node's share of `cluster_cidrs`.
    pub pod_cidrs: Vec<IpNet>,
    /// The pods of all nodes.
    pub cluster_cidrs: Vec<IpNet>,
    pub service_cidrs: Vec<IpNet>,
    pub routing: Routing,
    /// Whether the cluster's DNS address leads to this node's own server.
    pub serves_dns: bool,
    /// Where address assignments are kept. Made if missing.
    pub state_dir: PathBuf,
}

/// One family's ranges, checked against each other.
#[derive(Clone, Copy, Debug)]
pub struct Ranges {
    pub pods: IpNet,
    pub cluster: IpNet,
    pub services: IpNet,
}

impl Ranges {
    pub fn new(pods: IpNet, cluster: IpNet, services: IpNet) -> Result<Self, Error> {
        let (pods, cluster, services) = (pods.trunc(), cluster.trunc(), services.trunc());
        let fault = if pods.max_prefix_len() - pods.prefix_len() < 2 {
            format!("the node's pod CIDR {pods} has no room for a pod")
        } else if !cluster.contains(&pods) {
            format!(
                "the node's pod CIDR {pods} is outside the cluster's, {cluster}; pass a --cluster-cidr that holds it"
            )
        } else if cluster.contains(&services) || services.contains(&cluster) {
            format!(
                "pods ({cluster}) and Services ({services}) overlap; change --cluster-cidr or --service-cluster-ip-range"
            )
        } else {
            return Ok(Self { pods, cluster, services });
        };
        Err(Error::Config(fault))
    }

    pub fn family(&self) -> Family {
        Family::of(self.pods.addr())
    }

    /// The bridge's address.
    pub fn gateway(&self) -> IpAddr {
        gateway(self.pods)
    }
}

/// The ranges of every family that the node has pod addresses of. IPv4 is always there.
#[derive(Clone, Copy, Debug)]
pub struct Stack {
    pub v4: Ranges,
    pub v6: Option<Ranges>,
}

impl Stack {
    pub fn iter(&self) -> impl Iterator<Item = &Ranges> {
        [&self.v4].into_iter().chain(&self.v6)
    }

    /// A pod has the same place in both of its node's ranges, so one lease covers both addresses.
    pub(crate) fn addresses(&self, leased: Ipv4Addr) -> Vec<IpAddr> {
        let IpAddr::V4(start) = self.v4.pods.network() else { return Vec::new() };
        let offset = leased.to_bits().wrapping_sub(start.to_bits());
        self.iter().filter_map(|ranges| keelson_api::addresses::nth(ranges.pods, offset.into())).collect()
    }
}

impl NetworkConfig {
    pub fn stack(&self) -> Result<Stack, Error> {
        let ranges = |family: Family| {
            let of_family = |all: &[IpNet]| all.iter().copied().find(|range| Family::of(range.addr()) == family);
            let Some(pods) = of_family(&self.pod_cidrs) else { return Ok(None) };
            match (of_family(&self.cluster_cidrs), of_family(&self.service_cidrs)) {
                (Some(cluster), Some(services)) => Ranges::new(pods, cluster, services).map(Some),
                _ => Err(Error::Config(format!(
                    "the node has the pod CIDR {pods}, so --cluster-cidr and --service-cluster-ip-range need {family} ranges"
                ))),
            }
        };
        let v4 = ranges(Family::V4)?.ok_or_else(|| Error::Config("the node has no IPv4 pod CIDR".into()))?;
        Ok(Stack { v4, v6: ranges(Family::V6)? })
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    fn parse(pods: &str, cluster: &str, services: &str) -> Result<Ranges, Error> {
        Ranges::new(pods.parse().unwrap(), cluster.parse().unwrap(), services.parse().unwrap())
    }

    pub fn ranges() -> Ranges {
        parse("10.42.0.0/24", "10.42.0.0/16", "10.43.0.0/16").unwrap()
    }

    pub fn dual_stack() -> Stack {
        Stack { v4: ranges(), v6: parse("fd42::/64", "fd42::/56", "fd43::/112").ok() }
    }

    #[test]
    fn unusable_ranges_are_refused() {
        for (pods, cluster, services, cause) in [
            ("10.42.0.0/31", "10.42.0.0/16", "10.43.0.0/16", "no room"),
            ("10.44.0.0/24", "10.42.0.0/16", "10.43.0.0/16", "outside"),
            ("10.42.0.0/24", "10.42.0.0/16", "10.0.0.0/8", "overlap"),
            ("10.42.0.0/24", "10.42.0.0/16", "10.42.9.0/24", "overlap"),
            ("fd42::/64", "fd42::/56", "fd42:0:0:1::/112", "overlap"),
        ] {
            let message = parse(pods, cluster, services).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn one_lease_gives_an_address_of_each_family() {
        assert_eq!(format!("{:?}", dual_stack().addresses(Ipv4Addr::new(10, 42, 0, 17))), "[10.42.0.17, fd42::11]");
    }
}
