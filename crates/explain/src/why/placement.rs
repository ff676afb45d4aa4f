//! Why no node takes a pod. The scheduler says which rule each node breaks, and the particulars come from what the caller
//! may read.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use keelson_api::core::v1::{Node, NodeSelectorTerm, Pod, PodSpec};
use keelson_api::placement::NodeTerm;
use keelson_api::{Quantity, Selector, Str};

use crate::explanation::some_of;
use crate::{Explanation, NodeGroup, Rejection, View};

/// Nodes that differ in more ways than this, under one rule, are told as one group.
const MOST_VARIANTS: usize = 4;

pub(super) fn explain(view: &View<'_>, pod: &Arc<Pod>, why: &mut Explanation) {
    if !pod.spec.scheduling_gates.is_empty() {
        let gates = Vec::from_iter(pod.spec.scheduling_gates.iter().map(|gate| &gate.name));
        why.detail(format_args!("It is held by the scheduling gate {}.", some_of(&gates)));
        return why.remedy("see to the controller that lifts it, or remove it from spec.schedulingGates");
    }
    let Some(verdict) = pod.condition("PodScheduled").filter(|own| own.status == "False") else {
        why.detail(format_args!("No scheduler called {} has looked at it yet.", pod.spec.scheduler_name));
        return why.remedy("if this lasts, see that such a scheduler runs, or correct spec.schedulerName");
    };
    if !pod.status.nominated_node_name.is_empty() {
        why.detail(format_args!(
            "Pods of lower priority are making room for it on {}.",
            pod.status.nominated_node_name
        ));
    }
    let (rejections, nodes) = (view.rejections(pod), view.list::<Node>("").unwrap_or_default());
    let nodes: HashMap<&Str, &Node> = nodes.iter().map(|node| (&node.metadata.name, &**node)).collect();
    match rejections.as_deref() {
        Some([]) if nodes.is_empty() => {
            why.fail("The cluster has no nodes.", "run Keelson with the role `node`, or add one with `keelson join`")
        }
        Some([]) => why.detail(&verdict.message),
        Some(rejections) => rejections.iter().for_each(|rejection| add(view, pod, rejection, &nodes, why)),
        None => {
            why.detail(&verdict.message);
            why.detail("You may not list nodes, so they are not named.");
            why.remedy(if why.causes.is_empty() {
                "relax what the pod asks of a node, or ask for a node that fits"
            } else {
                ""
            });
        }
    }
    if why.nodes.is_empty() && why.details.is_empty() && why.causes.is_empty() {
        why.fail(&verdict.message, "correct the node names in the pod's affinity, or add that node");
    }
    why.nodes.sort_by_key(|group| std::cmp::Reverse(group.names.len()));
}

/// Why a DaemonSet wants no pod on any node, which may well be meant.
pub(super) fn explain_absence(view: &View<'_>, spec: &PodSpec, why: &mut Explanation) {
    let mut groups = BTreeMap::<String, Vec<Str>>::new();
    for node in view.list::<Node>("").unwrap_or_default() {
        if let Some(reason) = mismatch(spec, &node).filter(|text| !text.is_empty()).or_else(|| repulsion(spec, &node)) {
            groups.entry(reason).or_default().push(node.metadata.name.clone());
            why.remedy("if it should run there, label the node to match, or give the template a toleration");
        }
    }
    why.nodes.extend(groups.into_iter().map(|(reason, names)| NodeGroup { names, reason }));
}

fn repulsion(spec: &PodSpec, node: &Node) -> Option<String> {
    let taint = node.spec.taints.iter().find(|own| own.effect != "PreferNoSchedule" && !spec.tolerates(own))?;
    let equals = if taint.value.is_empty() { "" } else { "=" };
    Some(format!("has the taint {}{equals}{}:{}", taint.key, taint.value, taint.effect))
}

fn add(
    view: &View<'_>,
    pod: &Pod,
    Rejection { plugin, reason, nodes: names }: &Rejection,
    all: &HashMap<&Str, &Node>,
    why: &mut Explanation,
) {
    if names.is_empty() {
        // Its claims, which are among the causes if the caller may see them.
        if why.causes.is_empty() {
            why.fail(reason, "mend what the message names");
        }
        return;
    }
    let mut nodes = Vec::from_iter(names.iter().filter_map(|name| all.get(name).copied()));
    let general = reason.trim_start_matches("node(s) ").to_owned();
    let each = |tell: &dyn Fn(&Node) -> String| Vec::from_iter(nodes.iter().map(|node| tell(node)));
    let (mut texts, overall, remedy) = match (*plugin, reason.strip_prefix("Insufficient ")) {
        (_, Some(resource)) => {
            let (texts, overall) = shortage(view, pod, resource, &nodes);
            (texts, overall, format!("lower the pod's {resource} request, remove other pods, or add a node"))
        }
        ("NodeAffinity", _) => {
            let texts = each(&|node| mismatch(&pod.spec, node).unwrap_or_else(|| general.clone()));
            (
                texts,
                general,
                "label a node to match, with `kubectl label node`, or relax the pod's nodeSelector and affinity".into(),
            )
        }
        ("TaintToleration", _) => {
            let texts = each(&|node| repulsion(&pod.spec, node).unwrap_or_else(|| general.clone()));
            let is_ill = reason.contains("{node.kubernetes.io/");
            (
                texts,
                general,
                if is_ill {
                    "mend the node; `keelson why node/NAME` says how"
                } else {
                    "give the pod a toleration, or remove the taint"
                }
                .into(),
            )
        }
        _ => {
            let (text, remedy) =
                in_other_words(plugin).unwrap_or((&general, "relax what the pod asks of a node, or add one that fits"));
            (each(&|_| text.into()), general.clone(), remedy.into())
        }
    };
    // A DaemonSet's pod is meant for one node, and that the others are others is no news.
    if texts.iter().any(String::is_empty) {
        (nodes, texts) = nodes.into_iter().zip(texts).filter(|(_, text)| !text.is_empty()).unzip();
    }
    let is_varied = BTreeSet::from_iter(&texts).len() > MOST_VARIANTS;
    let mut groups = BTreeMap::<String, Vec<Str>>::new();
    for (node, text) in nodes.iter().zip(texts) {
        groups.entry(if is_varied { overall.clone() } else { text }).or_default().push(node.metadata.name.clone());
    }
    for (reason, mut names) in groups {
        names.sort();
        why.nodes.push(NodeGroup { names, reason });
        why.remedy(&remedy);
    }
}

fn in_other_words(plugin: &str) -> Option<(&'static str, &'static str)> {
    Some(match plugin {
        "NodeUnschedulable" => ("is cordoned", "let it take pods again, with `kubectl uncordon`"),
        "NodePorts" => ("has a pod on the same hostPort", "drop the hostPort, choose another, or add a node"),
        "NodeResourcesFit" => ("has as many pods as it may", "raise its --max-pods, or add a node"),
        _ => return None,
    })
}

/// For each node, and for all as one.
fn shortage(view: &View<'_>, pod: &Pod, resource: &str, nodes: &[&Node]) -> (Vec<String>, String) {
    let amount = |of: &Pod| of.spec.total_requests().get(resource).copied().unwrap_or_default();
    let needs = format!("needs {} {}", amount(pod), if resource == "cpu" { "CPU" } else { resource });
    let whole = |node: &Node| node.status.allocatable.get(resource).copied().unwrap_or_default();
    // What is free tells of the pods of every namespace.
    let Some(pods) = view.list::<Pod>("") else {
        let texts = nodes.iter().map(|node| format!("{needs}, and less is free of its {}", whole(node)));
        return (texts.collect(), format!("{needs}, and less is free"));
    };
    let mut free: HashMap<&Str, Quantity> = nodes.iter().map(|node| (&node.metadata.name, whole(node))).collect();
    for other in pods.iter().filter(|other| !other.is_finished()) {
        if let Some(left) = free.get_mut(&other.spec.node_name) {
            *left = (*left - amount(other)).max(Quantity::default());
        }
    }
    let most = free.values().max().copied().unwrap_or_default();
    (
        nodes.iter().map(|node| format!("{needs}, {} free", free[&node.metadata.name])).collect(),
        format!("{needs}, at most {most} free"),
    )
}

/// Empty if the pod names other nodes.
fn mismatch(spec: &PodSpec, node: &Node) -> Option<String> {
    let labels = &node.metadata.labels;
    let lacking = spec.node_selector.iter().filter(|(key, value)| labels.get(key) != Some(value));
    let lacking = Vec::from_iter(lacking.map(|(key, value)| format!("{key}={value}")));
    if !lacking.is_empty() {
        return Some(format!("lacks label {}", lacking.join(", ")));
    }
    let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
    let terms = &affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms;
    if terms.iter().filter_map(NodeTerm::parse).any(|term| term.matches(node)) {
        return None;
    }
    let unmet = |term: &NodeSelectorTerm| {
        let rules = term.match_expressions.chunks(1).filter_map(|rule| Selector::from_node_terms(rule).ok());
        rules.filter(|rule| !rule.matches(labels)).map(|rule| rule.to_string()).next()
    };
    let unmet = Vec::from_iter(terms.iter().filter_map(unmet));
    Some(if unmet.is_empty() { String::new() } else { format!("has no labels that match {}", unmet.join(" or ")) })
}
