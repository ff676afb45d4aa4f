//! Which nodes get a DaemonSet's pod, and how the scheduler is made to put it there.

use keelson_api::apps::v1::DaemonSet;
use keelson_api::core::v1::{Node, NodeSelectorRequirement, NodeSelectorTerm, Pod, PodSpec, Toleration};
use keelson_api::format_str;
use keelson_api::placement::NodeRule;

use crate::history::REVISION_LABEL;
use crate::pods;

const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";
const GENERATION_LABEL: &str = "pod-template-generation";
const NODE_NAME: &str = "metadata.name";
/// A daemon may be what makes a node healthy.
const TOLERATED: [(&str, &str); 6] = [
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
    ("disk-pressure", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("pid-pressure", "NoSchedule"),
    ("unschedulable", "NoSchedule"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Welcome {
    Wanted,
    /// A pod that is there may stay, but none is made.
    Suffered,
    Unwanted,
}

/// The pod for any node.
pub fn prototype(set: &DaemonSet, hash: &str) -> Pod {
    let mut pod = pods::from_template(set, &set.spec.template);
    let without_network = pod.spec.host_network.then_some(("network-unavailable", "NoSchedule"));
    for (name, effect) in TOLERATED.into_iter().chain(without_network) {
        let key = format_str!("node.kubernetes.io/{name}");
        let added = Toleration { key, operator: "Exists".into(), effect: effect.into(), ..Toleration::default() };
        pod.spec.tolerations.retain(|held| Toleration { toleration_seconds: None, ..held.clone() } != added);
        pod.spec.tolerations.push(added);
    }
    pod.metadata.labels.insert(REVISION_LABEL, hash);
    let generation = set.metadata.annotations.get(TEMPLATE_GENERATION);
    pod.metadata.labels.extend(generation.map(|generation| (GENERATION_LABEL, generation.clone())));
    pod
}

pub fn welcome(spec: &PodSpec, rule: &NodeRule, node: &Node) -> Welcome {
    let repels = |effect| node.spec.taints.iter().any(|taint| taint.effect == effect && !spec.tolerates(taint));
    let names_another = !spec.node_name.is_empty() && spec.node_name != node.metadata.name;
    if names_another || !rule.allows(node) || repels("NoExecute") {
        Welcome::Unwanted
    } else if repels("NoSchedule") {
        Welcome::Suffered
    } else {
        Welcome::Wanted
    }
}

/// The node has passed the template's own required affinity, so its name takes the place of that.
pub fn pinned(prototype: &Pod, node: &str) -> Pod {
    let mut pod = prototype.clone();
    let by_name = NodeSelectorRequirement { key: NODE_NAME.into(), operator: "In".into(), values: vec![node.into()] };
    let affinity = pod.spec.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
    affinity.required_during_scheduling_ignored_during_execution.get_or_insert_default().node_selector_terms =
        vec![NodeSelectorTerm { match_fields: vec![by_name], ..NodeSelectorTerm::default() }];
    pod
}

/// The node that the pod is on, or is pinned to.
pub fn node_of(pod: &Pod) -> Option<&str> {
    if !pod.spec.node_name.is_empty() {
        return Some(&pod.spec.node_name);
    }
    let affinity = pod.spec.affinity.as_ref()?.node_affinity.as_ref()?;
    let terms = &affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms;
    let mut fields = terms.iter().flat_map(|term| &term.match_fields);
    Some(fields.find(|field| field.key == NODE_NAME && field.operator == "In")?.values.first()?)
}
