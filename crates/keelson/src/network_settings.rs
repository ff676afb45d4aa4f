//! The flags for the network of the whole cluster.

use std::net::IpAddr;

use anyhow::{bail, ensure};
use ipnet::IpNet;
use keelson_api::network_settings::{NetworkSettings, Routing};

#[derive(Clone, Debug, PartialEq, clap::Args)]
#[command(next_help_heading = "Network")]
pub struct NetworkFlags {
    /// The addresses of pods: an IPv4 range, and for dual stack an IPv6 one. Each node gets a /24 and a /64.
    #[arg(
        long,
        env = "KEELSON_CLUSTER_CIDR",
        value_name = "RANGES",
        value_delimiter = ',',
        default_value = "10.42.0.0/16"
    )]
    cluster_cidr: Vec<IpNet>,

    /// The addresses of Services, in the same families.
    #[arg(
        long,
        env = "KEELSON_SERVICE_CLUSTER_IP_RANGE",
        value_name = "RANGES",
        value_delimiter = ',',
        default_value = "10.43.0.0/16"
    )]
    pub service_cluster_ip_range: Vec<IpNet>,

    /// How pods reach other nodes: vxlan, direct for nodes on one link, or external if something else routes them.
    #[arg(long, env = "KEELSON_POD_ROUTING", value_name = "WAY", default_value = "vxlan", value_parser = Routing::named)]
    pod_routing: Routing,

    /// DNS servers for pods to use in place of the built-in one.
    #[arg(long, env = "KEELSON_CLUSTER_DNS", value_name = "IP", value_delimiter = ',')]
    cluster_dns: Vec<IpAddr>,

    /// Whether Services of type LoadBalancer are served on the nodes' addresses. Turn it off for another controller.
    #[arg(long, env = "KEELSON_SERVICE_LOAD_BALANCER", value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pub service_load_balancer: bool,
}

impl NetworkFlags {
    pub fn settings(&self) -> NetworkSettings {
        NetworkSettings {
            cluster_cidrs: self.cluster_cidr.clone(),
            service_cidrs: self.service_cluster_ip_range.clone(),
            routing: self.pod_routing,
            other_dns: self.cluster_dns.clone(),
        }
    }

    pub fn check(&self) -> anyhow::Result<()> {
        let (pods, services) = (&self.cluster_cidr, &self.service_cluster_ip_range);
        let lengths = [[(8, 24), (32, 64)], [(8, 29), (108, 125)]];
        for ((flag, ranges), lengths) in
            [("--cluster-cidr", pods), ("--service-cluster-ip-range", services)].into_iter().zip(lengths)
        {
            ensure!(
                matches!(ranges[..], [IpNet::V4(_)] | [IpNet::V4(_), IpNet::V6(_)]),
                "{flag} must be an IPv4 range, and may add an IPv6 one after a comma"
            );
            for (range, (shortest, longest)) in ranges.iter().zip(lengths) {
                ensure!(*range == range.trunc(), "{flag} {range} does not start its range; write {}", range.trunc());
                ensure!(
                    (shortest..=longest).contains(&range.prefix_len()),
                    "{flag} {range} must be between /{shortest} and /{longest}"
                );
            }
        }
        ensure!(
            pods.len() == services.len(),
            "dual stack needs an IPv6 range in both --cluster-cidr and --service-cluster-ip-range"
        );
        if let Some((pods, services)) =
            pods.iter().zip(services).find(|(one, other)| one.contains(*other) || other.contains(*one))
        {
            bail!("--cluster-cidr {pods} overlaps --service-cluster-ip-range {services}; move one of them");
        }
        Ok(())
    }

    pub fn check_outside(&self, address: IpAddr) -> anyhow::Result<()> {
        ensure!(
            !self.cluster_cidr.iter().chain(&self.service_cluster_ip_range).any(|range| range.contains(&address)),
            "this node's address {address} lies in the range of pods or of Services; \
             move --cluster-cidr or --service-cluster-ip-range"
        );
        Ok(())
    }
}
