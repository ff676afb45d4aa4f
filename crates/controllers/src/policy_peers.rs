//! Publishes the pods that the rules of each NetworkPolicy select, for nodes, which may not list them.

use std::collections::BTreeMap;
use std::sync::Arc;

use keelson_api::addresses::Family;
use keelson_api::core::v1::{Namespace, Pod};
use keelson_api::discovery::v1::{Endpoint, EndpointPort, EndpointSlice};
use keelson_api::meta::v1::{DeleteOptions, LabelSelector, ObjectMeta};
use keelson_api::network_policy::{Direction, PEERS_LABEL, PEERS_NAMESPACE, Rule};
use keelson_api::networking::v1::{NetworkPolicy, NetworkPolicyPeer};
use keelson_api::{Map, ObjectKey, Selector, Served, Str, format_str};
use keelson_client::WorkQueue;

use crate::executor::Executor;
use crate::plan::{Plan, Step};
use crate::selected_pods::MANAGED_BY;

const POLICY: &str = "keelson.internal/network-policy";
const MANAGER: &str = "policy-peers.keelson.internal";
/// kube-proxy does not watch slices that have it.
const HEADLESS: &str = "service.kubernetes.io/headless";
const CAPACITY: usize = 1000;

type NamespaceOf<'a> = &'a dyn Fn(&str) -> Option<Arc<Namespace>>;
/// Protocols and numbers.
type Ports = Vec<(Str, i32)>;

pub async fn run(executor: Executor) {
    let (caches, queue) = (&executor.caches, WorkQueue::<ObjectKey>::default());
    let (policies, slices) = (caches.of::<NetworkPolicy>(), caches.of::<EndpointSlice>());
    let (pods, namespaces) = (caches.of::<Pod>(), caches.of::<Namespace>());
    tokio::join!(policies.synced(), slices.synced(), pods.synced(), namespaces.synced());
    let published =
        slices.index("peers of policy", |slice| Vec::from_iter(policy_of(slice).map(|key| format_str!("{key}"))));
    let keys = queue.clone();
    policies.on_change(move |old, new| keys.add_all(new.or(old).map(|policy| policy.metadata.key())));
    let keys = queue.clone();
    slices.on_change(move |old, new| keys.add_all(old.into_iter().chain(new).filter_map(|slice| policy_of(slice))));
    let (keys, all) = (queue.clone(), policies.clone());
    namespaces.on_change(move |old, new| {
        if old.map(|own| &own.metadata.labels) != new.map(|own| &own.metadata.labels) {
            keys.add_all(all.all().iter().map(|policy| policy.metadata.key()));
        }
    });
    let (keys, all) = (queue.clone(), policies.clone());
    pods.on_change(move |old, new| {
        let facts = |pod: &Arc<Pod>| {
            Some(pod.own_addresses()).filter(|own| !own.is_empty()).map(|own| (own, pod.metadata.labels.clone()))
        };
        let Some(pod) = new.or(old).filter(|_| old.and_then(facts) != new.and_then(facts)) else { return };
        let concerned =
            |policy: &&Arc<NetworkPolicy>| policy.metadata.namespace == pod.metadata.namespace || looks_abroad(policy);
        keys.add_all(all.all().iter().filter(concerned).map(|policy| policy.metadata.key()));
    });
    let plan = move |key: &ObjectKey| {
        let namespace_of = |name: &str| namespaces.get(&ObjectKey::new("", name));
        let wanted = policies.get(key).map(|policy| {
            wanted(&policy, &pods.in_namespace(if looks_abroad(&policy) { "" } else { &key.namespace }), &namespace_of)
        });
        plan(wanted.unwrap_or_default(), &published.get(&key.to_string()))
    };
    executor.drive(&queue, plan).await;
}

fn policy_of(slice: &EndpointSlice) -> Option<ObjectKey> {
    let (namespace, name) = slice.metadata.annotations.get(POLICY)?.split_once('/')?;
    (slice.metadata.namespace == PEERS_NAMESPACE).then(|| ObjectKey::new(namespace, name))
}

fn rules(policy: &NetworkPolicy) -> impl Iterator<Item = Rule<'_>> {
    [Direction::Ingress, Direction::Egress].into_iter().flat_map(|direction| policy.rules(direction))
}

fn looks_abroad(policy: &NetworkPolicy) -> bool {
    rules(policy)
        .any(|rule| rule.names_ports_of_peers() || rule.peers.iter().any(|peer| peer.namespace_selector.is_some()))
}

/// An unreadable selector selects nothing.
fn matcher(selector: Option<&LabelSelector>) -> impl Fn(&Map<Str>) -> bool + use<> {
    let parsed = selector.map(Selector::from_api);
    move |labels| parsed.as_ref().is_none_or(|own| own.as_ref().is_ok_and(|own| own.matches(labels)))
}

fn selected_by<'a>(
    peer: &'a NetworkPolicyPeer,
    home: &'a str,
    namespace_of: NamespaceOf<'a>,
) -> impl Fn(&Pod) -> bool + 'a {
    let (of_pod, of_namespace) = (matcher(peer.pod_selector.as_deref()), matcher(peer.namespace_selector.as_deref()));
    move |Pod { metadata, .. }| {
        let is_in_scope = match peer.namespace_selector {
            Some(_) => namespace_of(&metadata.namespace).is_some_and(|own| of_namespace(&own.metadata.labels)),
            None => metadata.namespace == home,
        };
        peer.ip_block.is_none() && is_in_scope && of_pod(&metadata.labels)
    }
}

/// The addresses of a rule's peers, by family and by the numbers that its named ports have there.
fn members(rule: &Rule, pods: &[Arc<Pod>], namespace_of: NamespaceOf) -> BTreeMap<(Family, Ports), Vec<Str>> {
    let selectors: Vec<_> =
        rule.peers.iter().map(|peer| selected_by(peer, &rule.policy.metadata.namespace, namespace_of)).collect();
    let (mut members, names_ports) = (BTreeMap::<_, Vec<Str>>::new(), rule.names_ports_of_peers());
    for pod in pods {
        let declared = pod.spec.all_containers().flat_map(|container| &container.ports);
        let named =
            declared.filter(|port| names_ports && rule.named_ports().any(|own| own == (&*port.name, &*port.protocol)));
        let ports: Ports = named.map(|port| (port.protocol.clone(), port.container_port)).collect();
        let is_selected = selectors.iter().any(|selects| selects(pod));
        for address in pod.own_addresses() {
            // Nodes match these without help, except for ports that only the pod knows the numbers of.
            let mut blocks = rule.peers.iter().filter_map(|peer| peer.ip_block.as_ref());
            if is_selected
                || (!ports.is_empty() && (rule.peers.is_empty() || blocks.any(|block| block.contains(address))))
            {
                members.entry((Family::of(address), ports.clone())).or_default().push(format_str!("{address}"));
            }
        }
    }
    members
}

fn wanted(policy: &NetworkPolicy, pods: &[Arc<Pod>], namespace_of: NamespaceOf) -> BTreeMap<Str, EndpointSlice> {
    let mut slices = BTreeMap::new();
    for (group, rule) in rules(policy).filter_map(|rule| Some((rule.group()?, rule))) {
        let members = members(&rule, pods, namespace_of);
        let parts =
            members.iter().flat_map(|(kind, addresses)| addresses.chunks(CAPACITY).map(move |part| (kind, part)));
        for (number, ((family, ports), addresses)) in parts.enumerate() {
            let mut metadata =
                ObjectMeta::named(PEERS_NAMESPACE, &format!("peers-{group}-{}-{number}", family.name().to_lowercase()));
            metadata.labels = [(PEERS_LABEL, group.as_str()), (MANAGED_BY, MANAGER), (HEADLESS, "")].into();
            metadata.annotations.insert(POLICY, format_str!("{}", policy.metadata.key()));
            let ports = ports.iter().enumerate().map(|(place, (protocol, port))| EndpointPort {
                name: Some(format_str!("port-{place}")),
                protocol: Some(protocol.clone()),
                port: Some(*port),
                ..EndpointPort::default()
            });
            let endpoints =
                addresses.iter().map(|address| Endpoint { addresses: vec![address.clone()], ..Endpoint::default() });
            let (name, address_type) = (metadata.name.clone(), family.name().into());
            let (ports, endpoints) = (ports.collect(), endpoints.collect());
            slices.insert(name, EndpointSlice { metadata, address_type, ports, endpoints, ..EndpointSlice::default() });
        }
    }
    slices
}

fn plan(mut wanted: BTreeMap<Str, EndpointSlice>, held: &[Arc<EndpointSlice>]) -> Plan {
    let mut steps = Vec::new();
    for held in held {
        steps.extend(match wanted.remove(&held.metadata.name) {
            Some(EndpointSlice { metadata, ports, endpoints, .. }) => {
                let metadata = ObjectMeta { labels: metadata.labels, ..held.metadata.clone() };
                Step::bring_to(
                    EndpointSlice { metadata, ports, endpoints, ..EndpointSlice::clone(held) },
                    Some(&**held),
                )
            }
            None => Some(Step::delete(EndpointSlice::resource(), &held.metadata, DeleteOptions::default())),
        });
    }
    Plan::at_once(steps.into_iter().chain(wanted.into_values().map(Step::create)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::object;

    #[test]
    fn a_rule_lists_the_pods_that_it_selects() {
        let pod = |namespace: &str, app: &str, last: u8, port: u16| {
            let rest = format!(
                "spec: {{containers: [{{ports: [{{name: web, protocol: TCP, containerPort: {port}}}]}}]}}, \
                 status: {{podIPs: [{{ip: 10.0.0.{last}}}]}}"
            );
            object::<Pod>(app, &format!("namespace: {namespace}, labels: {{app: {app}}}"), &rest)
        };
        let pods = [pod("home", "a", 1, 80), pod("home", "b", 2, 80), pod("away", "a", 3, 81)];
        let namespace_of = |name: &str| Some(object(name, &format!("labels: {{name: {name}}}"), ""));
        for (rule, expected) in [
            ("to: [{podSelector: {matchLabels: {app: a}}}]", "10.0.0.1"),
            ("to: [{podSelector: {}}]", "10.0.0.1 10.0.0.2"),
            ("to: [{namespaceSelector: {}, podSelector: {matchLabels: {app: a}}}]", "10.0.0.1 10.0.0.3"),
            ("to: [{namespaceSelector: {matchLabels: {name: away}}}, {ipBlock: {cidr: 10.0.0.0/8}}]", "10.0.0.3"),
            ("to: [{ipBlock: {cidr: 10.0.0.0/8}}]", ""),
            ("ports: [{port: web}]", "80 10.0.0.1 10.0.0.2, 81 10.0.0.3"),
            ("ports: [{port: web}], to: [{ipBlock: {cidr: 10.0.0.2/32}}]", "80 10.0.0.2"),
        ] {
            let policy =
                object("p", "namespace: home", &format!("spec: {{policyTypes: [Egress], egress: [{{{rule}}}]}}"));
            let slices = wanted(&policy, &pods, &namespace_of);
            let describe = |slice: &EndpointSlice| {
                let ports = slice.ports.iter().map(|port| format_str!("{}", port.port.unwrap()));
                ports.chain(slice.endpoints.iter().flat_map(|own| own.addresses.clone())).collect::<Vec<_>>().join(" ")
            };
            assert_eq!(slices.values().map(describe).collect::<Vec<_>>().join(", "), expected, "{rule}");
            let held: Vec<_> = slices.values().cloned().map(Arc::new).collect();
            assert!(plan(slices, &held).is_empty());
        }
    }
}
