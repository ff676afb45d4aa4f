//! Which nodes a pod's selector and affinity allow. The scheduler, DaemonSets and nodes must agree on it.

use crate::core::v1::{Node, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PodSpec};
use crate::{Map, Selector, Str};

/// One term of node affinity, parsed.
pub struct NodeTerm<'a> {
    labels: Selector,
    fields: &'a [NodeSelectorRequirement],
}

impl<'a> NodeTerm<'a> {
    /// `None` for a term that matches no node: an empty or a malformed one.
    pub fn parse(term: &'a NodeSelectorTerm) -> Option<Self> {
        let labels = Selector::from_node_terms(&term.match_expressions).ok()?;
        (!labels.is_empty() || !term.match_fields.is_empty()).then_some(Self { labels, fields: &term.match_fields })
    }

    pub fn matches(&self, node: &Node) -> bool {
        let holds = |field: &NodeSelectorRequirement| {
            field.key == "metadata.name" && field.values.contains(&node.metadata.name) == (field.operator == "In")
        };
        self.fields.iter().all(holds) && self.labels.matches(&node.metadata.labels)
    }
}

/// What a node must be like: it has all the labels, and matches one of the terms if there are any.
pub struct NodeRule<'a> {
    labels: Option<&'a Map<Str>>,
    terms: Option<Vec<NodeTerm<'a>>>,
}

impl<'a> NodeRule<'a> {
    /// From the node selector and the required node affinity.
    pub fn of_pod(spec: &'a PodSpec) -> Self {
        let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
        let required = affinity.and_then(|all| all.required_during_scheduling_ignored_during_execution.as_deref());
        Self { labels: Some(&spec.node_selector).filter(|labels| !labels.is_empty()), ..Self::of_selector(required) }
    }

    pub fn of_selector(selector: Option<&'a NodeSelector>) -> Self {
        let terms = selector.map(|any| any.node_selector_terms.iter().filter_map(NodeTerm::parse).collect());
        Self { labels: None, terms }
    }

    pub fn allows_all(&self) -> bool {
        self.labels.is_none() && self.terms.is_none()
    }

    pub fn allows(&self, node: &Node) -> bool {
        self.labels.is_none_or(|labels| node.metadata.labels.includes(labels))
            && self.terms.as_ref().is_none_or(|terms| terms.iter().any(|term| term.matches(node)))
    }
}
