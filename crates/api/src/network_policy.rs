//! The rules of a NetworkPolicy, as the controller that resolves their peers and the nodes that enforce them see them.
//!
//! A node may not list other nodes' pods. The controller therefore publishes the addresses that each rule selects as
//! EndpointSlices in [`PEERS_NAMESPACE`], with the rule's [`group`](Rule::group) in the label [`PEERS_LABEL`].

use std::hash::Hasher;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::networking::v1::{IPBlock, NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyPeer, NetworkPolicyPort};
use crate::{IntOrString, Str, format_str, protobuf};

pub const PEERS_NAMESPACE: &str = "kube-system";
pub const PEERS_LABEL: &str = "keelson.internal/policy-peers";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Ingress,
    Egress,
}

pub struct Rule<'a> {
    pub policy: &'a NetworkPolicy,
    pub direction: Direction,
    /// Empty for everyone.
    pub peers: &'a [NetworkPolicyPeer],
    /// Empty for every port and protocol.
    pub ports: &'a [NetworkPolicyPort],
}

impl NetworkPolicy {
    pub fn isolates(&self, direction: Direction) -> bool {
        let name = if direction == Direction::Ingress { "Ingress" } else { "Egress" };
        self.spec.policy_types.iter().any(|listed| listed == name)
    }

    /// None for a direction that it does not isolate.
    pub fn rules(&self, direction: Direction) -> Vec<Rule<'_>> {
        let rule = |peers, ports| Rule { policy: self, direction, peers, ports };
        match direction {
            _ if !self.isolates(direction) => Vec::new(),
            Direction::Ingress => self.spec.ingress.iter().map(|own| rule(&own.from, &own.ports)).collect(),
            Direction::Egress => self.spec.egress.iter().map(|own| rule(&own.to, &own.ports)).collect(),
        }
    }
}

impl Rule<'_> {
    /// Names and protocols. They mean ports of the pod that receives the connection.
    pub fn named_ports(&self) -> impl Iterator<Item = (&str, &str)> {
        self.ports.iter().filter_map(|port| match &port.port {
            Some(IntOrString::Str(name)) => Some((name.as_str(), port.protocol.as_deref().unwrap_or("TCP"))),
            _ => None,
        })
    }

    pub fn names_ports_of_peers(&self) -> bool {
        self.direction == Direction::Egress && self.named_ports().next().is_some()
    }

    /// `None` if the rule needs to know nothing of other pods. It changes with the rule, so that a node never joins a
    /// new rule to the peers of an old one.
    pub fn group(&self) -> Option<Str> {
        if !self.names_ports_of_peers() && self.peers.iter().all(|peer| peer.ip_block.is_some()) {
            return None;
        }
        let ports = if self.names_ports_of_peers() { self.ports.to_vec() } else { Vec::new() };
        let (mut bytes, mut hash) = (Vec::new(), fnv::FnvHasher::default());
        protobuf::write(&mut bytes, &NetworkPolicyEgressRule { ports, to: self.peers.to_vec() });
        hash.write(&bytes);
        Some(format_str!("{}-{:016x}", self.policy.metadata.uid, hash.finish()))
    }
}

impl IPBlock {
    /// The range and its exceptions. `None` if any is unreadable, so that a fault never lets more through.
    pub fn ranges(&self) -> Option<(IpNet, Vec<IpNet>)> {
        let parse = |text: &Str| text.parse::<IpNet>().ok().map(|range| range.trunc());
        Some((parse(&self.cidr)?, self.except.iter().map(parse).collect::<Option<_>>()?))
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.ranges()
            .is_some_and(|(range, except)| range.contains(&address) && !except.iter().any(|not| not.contains(&address)))
    }
}
