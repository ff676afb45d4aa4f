use std::net::Ipv4Addr;
use std::path::PathBuf;

use ipnet::{IpNet, Ipv4Net};

use crate::Error;

/// The address ranges of a node and its cluster.
#[derive(Clone, Debug)]
pub struct NetworkConfig {
    /// Named in errors, and matched against endpoints for `internalTrafficPolicy: Local`.
    pub node_name: String,
    /// This node's share of `cluster_cidr`.
    pub pod_cidr: IpNet,
    /// The pods of all nodes.
    pub cluster_cidr: IpNet,
    pub service_cidr: IpNet,
    /// Where address assignments are kept. Made if missing.
    pub state_dir: PathBuf,
}

/// The ranges of a [`NetworkConfig`], checked against each other.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ranges {
    pub pods: Ipv4Net,
    pub cluster: Ipv4Net,
    pub services: Ipv4Net,
}

impl Ranges {
    pub fn new(pods: IpNet, cluster: IpNet, services: IpNet) -> Result<Self, Error> {
        let ipv4 = |range| match range {
            IpNet::V4(range) => Ok(range.trunc()),
            IpNet::V6(_) => Err(Error::Config(format!("{range} is IPv6, which is not supported yet; use IPv4 ranges"))),
        };
        let (pods, cluster, services) = (ipv4(pods)?, ipv4(cluster)?, ipv4(services)?);
        let fault = if pods.prefix_len() > 30 {
            format!("the node's pod CIDR {pods} has no room for a pod; use a /30 or larger")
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

    /// The bridge's address: the first of the pod range.
    pub fn gateway(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.pods.network().to_bits() + 1)
    }
}

impl NetworkConfig {
    pub(crate) fn ranges(&self) -> Result<Ranges, Error> {
        Ranges::new(self.pod_cidr, self.cluster_cidr, self.service_cidr)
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

    #[test]
    fn unusable_ranges_are_refused() {
        for (pods, cluster, services, cause) in [
            ("10.42.0.0/31", "10.42.0.0/16", "10.43.0.0/16", "no room"),
            ("10.44.0.0/24", "10.42.0.0/16", "10.43.0.0/16", "outside"),
            ("10.42.0.0/24", "10.42.0.0/16", "10.0.0.0/8", "overlap"),
            ("10.42.0.0/24", "10.42.0.0/16", "10.42.9.0/24", "overlap"),
            ("10.42.0.0/24", "10.42.0.0/16", "fd00::/112", "IPv6"),
        ] {
            let message = parse(pods, cluster, services).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
