//! The node selector, and required and preferred node affinity.

use keelson_api::core::v1::{self, Node, NodeSelectorRequirement, NodeSelectorTerm};
use keelson_api::{Selector, Str};

use crate::{Candidate, Changes, Cluster, Filter, NodeInfo, Plugin, Scorer};

pub struct NodeAffinity;

struct Term<'a> {
    labels: Selector,
    fields: &'a [NodeSelectorRequirement],
}

impl<'a> Term<'a> {
    /// `None` for a term that matches no node: an empty or a malformed one.
    fn parse(term: &'a NodeSelectorTerm) -> Option<Self> {
        let labels = Selector::from_node_terms(&term.match_expressions).ok()?;
        (!labels.is_empty() || !term.match_fields.is_empty()).then_some(Self { labels, fields: &term.match_fields })
    }

    fn matches(&self, node: &Node) -> bool {
        let holds = |field: &NodeSelectorRequirement| {
            field.key == "metadata.name" && field.values.contains(&node.metadata.name) == (field.operator == "In")
        };
        self.fields.iter().all(holds) && self.labels.matches(&node.metadata.labels)
    }
}

fn affinity(candidate: &Candidate) -> Option<&v1::NodeAffinity> {
    candidate.pod.spec.affinity.as_ref()?.node_affinity.as_deref()
}

impl Plugin for NodeAffinity {
    fn filter<'a>(&'a self, candidate: &'a Candidate, _: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        let selector = &candidate.pod.spec.node_selector;
        let required =
            affinity(candidate).and_then(|all| all.required_during_scheduling_ignored_during_execution.as_ref());
        if selector.is_empty() && required.is_none() {
            return Ok(None);
        }
        let terms: Option<Vec<Term>> =
            required.map(|any| any.node_selector_terms.iter().filter_map(Term::parse).collect());
        let passes = move |NodeInfo { node, .. }: &NodeInfo| {
            node.metadata.labels.includes(selector)
                && terms.as_ref().is_none_or(|terms| terms.iter().any(|term| term.matches(node)))
        };
        Ok(Some(Filter::with_reason("node(s) didn't match Pod's node affinity/selector", passes)))
    }

    fn retry_on(&self) -> Changes {
        Changes::LABELS
    }

    fn scorer<'a>(&'a self, candidate: &'a Candidate, _: &'a Cluster) -> Option<Scorer<'a>> {
        let preferred = affinity(candidate)?.preferred_during_scheduling_ignored_during_execution.iter();
        let terms: Vec<(Term, i64)> =
            preferred.filter_map(|wish| Some((Term::parse(&wish.preference)?, wish.weight.into()))).collect();
        Some(Box::new(move |info| {
            terms.iter().filter(|(term, _)| term.matches(&info.node)).map(|(_, weight)| weight).sum()
        }))
    }

    fn normalize(&self, scores: &mut [i64]) {
        super::scale_to_highest(scores);
    }
}
