//! Turns NetworkPolicies into rules for this node's pods. No I/O, and nothing but addresses and numbers in the result.
//!
//! Both chains see a connection's first packet as the host forwards it, after a Service's address has been
//! translated. What passes between a pod and its own node is not forwarded, and is always allowed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use keelson_api::addresses::Family;
use keelson_api::core::v1::Pod;
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::network_policy::{Direction, Rule};
use keelson_api::networking::v1::{NetworkPolicy, NetworkPolicyPort};
use keelson_api::{IntOrString, Selector};

use crate::nft;
use crate::proxy::{Protocol, port_number};

pub struct Inputs<'a> {
    pub pods: &'a BTreeMap<IpAddr, Arc<Pod>>,
    pub policies: &'a [Arc<NetworkPolicy>],
    /// The slices of a rule's group.
    pub peers: &'a dyn Fn(&str) -> Vec<Arc<EndpointSlice>>,
}

/// The table's chains, or `None` if no pod here is isolated.
pub fn chains(inputs: &Inputs) -> Option<String> {
    let (egress, ingress) = (rules(inputs, Direction::Egress), rules(inputs, Direction::Ingress));
    let chain = |name: &str, priority: i32, rules: &[String]| {
        let rules: String = rules.iter().map(|rule| format!("    {rule}\n")).collect();
        format!(
            "chain {name} {{\n    type filter hook forward priority {priority};\n    ct state established,related accept\n{rules}}}\n"
        )
    };
    (!egress.is_empty() || !ingress.is_empty())
        .then(|| chain("from-pods", -6, &egress) + &chain("to-pods", -5, &ingress))
}

fn rules(inputs: &Inputs, direction: Direction) -> Vec<String> {
    let mut rules = Vec::new();
    for family in [Family::V4, Family::V6] {
        let (ip, mut isolated) = (nft::ip(family), BTreeSet::new());
        let (own, other) = if direction == Direction::Ingress { ("daddr", "saddr") } else { ("saddr", "daddr") };
        let side = Side { family, own: format!("{ip} {own}"), other: format!("{ip} {other}") };
        for policy in inputs.policies.iter().filter(|policy| policy.isolates(direction)) {
            let selector = Selector::from_api(&policy.spec.pod_selector);
            let is_selected = |pod: &Pod| {
                pod.metadata.namespace == policy.metadata.namespace
                    && selector.as_ref().map_or(true, |selector| selector.matches(&pod.metadata.labels))
            };
            let all = inputs.pods.iter().map(|(address, pod)| (*address, &**pod));
            let selected: Vec<_> =
                all.filter(|(address, pod)| Family::of(*address) == family && is_selected(pod)).collect();
            isolated.extend(selected.iter().map(|(address, _)| *address));
            for rule in policy.rules(direction).iter().filter(|_| !selected.is_empty()) {
                let slices = rule.group().map(|group| (inputs.peers)(&group)).unwrap_or_default();
                rules.extend(side.accepted(rule, &selected, &slices).iter().map(|what| format!("{what} accept")));
            }
        }
        // A pod can always reach itself, also through a Service.
        let hairpins = nft::set(isolated.iter().map(|address| format!("{address} . {address}")));
        rules.extend(hairpins.map(|pairs| format!("{ip} saddr . {ip} daddr {pairs} accept")));
        rules.extend(nft::set(isolated).map(|isolated| format!("{} {isolated} drop", side.own)));
    }
    rules
}

/// How one chain's rules of one family speak of the isolated pod and of its peer.
struct Side {
    family: Family,
    own: String,
    other: String,
}

impl Side {
    fn accepted(&self, rule: &Rule, selected: &[(IpAddr, &Pod)], slices: &[Arc<EndpointSlice>]) -> Vec<String> {
        let own = format!("{} {}", self.own, nft::set(selected.iter().map(|(address, _)| address)).unwrap_or_default());
        let peers = self.peers(rule, slices);
        let ports: Vec<_> =
            if rule.ports.is_empty() { vec![String::new()] } else { rule.ports.iter().filter_map(numbered).collect() };
        let mut targets: Vec<_> = ports.iter().map(|port| format!("{own}{port}")).collect();
        let mut accepted = Vec::new();
        if rule.names_ports_of_peers() {
            for slice in slices {
                let Some(members) = nft::set(self.members(slice).collect::<BTreeSet<_>>()) else { continue };
                let ports = slice.ports.iter().filter_map(|port| single(port.protocol.as_deref()?, port.port?));
                accepted.extend(ports.map(|port| format!("{own}{port} {} {members}", self.other)));
            }
        } else {
            for (address, pod) in selected {
                let all = pod.spec.all_containers().flat_map(|container| &container.ports);
                let named = all.filter(|port| rule.named_ports().any(|own| own == (&*port.name, &*port.protocol)));
                let ports = named.filter_map(|port| single(&port.protocol, port.container_port));
                targets.extend(ports.map(|port| format!("{} {address}{port}", self.own)));
            }
        }
        accepted.extend(targets.iter().flat_map(|target| peers.iter().map(move |peer| format!("{target}{peer}"))));
        accepted
    }

    /// A packet's other end must match one of these.
    fn peers(&self, rule: &Rule, slices: &[Arc<EndpointSlice>]) -> Vec<String> {
        if rule.peers.is_empty() {
            return vec![String::new()];
        }
        let members = nft::set(slices.iter().flat_map(|slice| self.members(slice)).collect::<BTreeSet<_>>());
        let blocks = rule.peers.iter().filter_map(|peer| peer.ip_block.as_ref()?.ranges());
        let blocks = blocks.filter(|(range, _)| Family::of(range.addr()) == self.family).map(|(range, except)| {
            let except: String = except.iter().map(|not| format!(" {} != {not}", self.other)).collect();
            format!("{range}{except}")
        });
        members.into_iter().chain(blocks).map(|peer| format!(" {} {peer}", self.other)).collect()
    }

    fn members<'a>(&'a self, slice: &'a EndpointSlice) -> impl Iterator<Item = IpAddr> + 'a {
        let all = slice.endpoints.iter().flat_map(|endpoint| &endpoint.addresses).flat_map(|address| address.parse());
        all.filter(|address| Family::of(*address) == self.family)
    }
}

fn single(protocol: &str, port: i32) -> Option<String> {
    Some(format!(" {} dport {}", Protocol::named(protocol)?, port_number(port)?))
}

fn numbered(port: &NetworkPolicyPort) -> Option<String> {
    let protocol = port.protocol.as_deref().unwrap_or_default();
    match (&port.port, port.end_port) {
        (None, _) => Some(format!(" meta l4proto {}", Protocol::named(protocol)?)),
        (Some(IntOrString::Int(first)), Some(last)) if last > *first => {
            Some(format!("{}-{}", single(protocol, *first)?, port_number(last)?))
        }
        (Some(IntOrString::Int(number)), _) => single(protocol, *number),
        (Some(IntOrString::Str(_)), _) => None,
    }
}

#[cfg(test)]
mod tests {
    use keelson_api::yaml;

    use super::*;

    /// The rules that accept, for a pod `web` with a port `http`, and peers that have a named port 99.
    fn accepted(direction: Direction, spec: &str) -> Option<String> {
        let pod = "{metadata: {namespace: ns, labels: {app: web}}, \
                    spec: {containers: [{ports: [{name: http, containerPort: 80, protocol: TCP}]}]}}";
        let slice =
            "{ports: [{port: 99, protocol: TCP}], endpoints: [{addresses: [10.42.1.2]}, {addresses: ['fd42::9']}]}";
        let policy = format!("{{metadata: {{namespace: ns}}, spec: {{policyTypes: [{direction:?}], {spec}}}}}");
        let inputs = Inputs {
            pods: &[("10.42.0.2".parse().unwrap(), Arc::new(yaml::parse(pod).unwrap()))].into(),
            policies: &[Arc::new(yaml::parse(&policy).unwrap())],
            peers: &|_| vec![Arc::new(yaml::parse(slice).unwrap())],
        };
        let rules = rules(&inputs, direction);
        let (_, accepting) = rules.split_last()?.1.split_last()?;
        Some(accepting.join("; ").replace(" accept", "").replace("{ 10.42.0.2 }", "web"))
    }

    #[test]
    fn rules_join_peers_and_ports() {
        use Direction::{Egress, Ingress};
        for (direction, spec, expected) in [
            (Ingress, "podSelector: {matchLabels: {app: db}}", None),
            (Ingress, "egress: [{}]", Some("")),
            (Ingress, "ingress: [{}]", Some("ip daddr web")),
            (
                Ingress,
                "ingress: [{from: [{podSelector: {}}], ports: [{port: 1, endPort: 9}, {protocol: UDP}]}]",
                Some(
                    "ip daddr web tcp dport 1-9 ip saddr { 10.42.1.2 }; ip daddr web meta l4proto udp ip saddr { 10.42.1.2 }",
                ),
            ),
            (Ingress, "ingress: [{ports: [{port: http}, {port: none}]}]", Some("ip daddr 10.42.0.2 tcp dport 80")),
            (Ingress, "ingress: [{ports: [{port: http, protocol: UDP}]}]", Some("")),
            (
                Egress,
                "egress: [{to: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}, {ipBlock: {cidr: '::/0'}}]}]",
                Some("ip saddr web ip daddr 10.0.0.0/8 ip daddr != 10.1.0.0/16"),
            ),
            (Egress, "egress: [{to: [{ipBlock: {cidr: '0/0 accept; flush ruleset'}}]}]", Some("")),
            (Egress, "egress: [{ports: [{port: http}]}]", Some("ip saddr web tcp dport 99 ip daddr { 10.42.1.2 }")),
        ] {
            assert_eq!(accepted(direction, spec).as_deref(), expected, "{spec}");
        }
    }
}
