//! The node selector, and required and preferred node affinity: the pod's own, and what its profile adds.

use keelson_api::Str;
use keelson_api::core::v1::{self, NodeSelector, NodeSelectorTerm};
use keelson_api::placement::{NodeRule, NodeTerm};
use serde::Deserialize;

use super::arguments::{Api, Arguments, require};
use crate::{Candidate, Changes, Cluster, Filter, NodeInfo, Plugin};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct NodeAffinity {
    added_affinity: Api<v1::NodeAffinity>,
}

fn own(candidate: &Candidate) -> Option<&v1::NodeAffinity> {
    candidate.pod.spec.affinity.as_ref()?.node_affinity.as_deref()
}

fn required(affinity: &v1::NodeAffinity) -> Option<&NodeSelector> {
    affinity.required_during_scheduling_ignored_during_execution.as_deref()
}

/// The nodes that the terms allow, if each names some, as that of a DaemonSet's pod does.
fn named_nodes(selector: &NodeSelector) -> Option<Vec<&str>> {
    let mut names = Vec::new();
    for term in &selector.node_selector_terms {
        names.extend(term.match_fields.iter().find(|field| field.operator == "In")?.values.iter().map(Str::as_str));
    }
    Some(names)
}

impl Arguments for NodeAffinity {
    fn check(&self) -> Result<(), String> {
        let Api(added) = &self.added_affinity;
        let wishes = added.preferred_during_scheduling_ignored_during_execution.iter().map(|wish| &wish.preference);
        let mut terms = required(added).into_iter().flat_map(|any| &any.node_selector_terms).chain(wishes);
        let is_sound = |term: &NodeSelectorTerm| NodeTerm::parse(term).is_some();
        require(terms.all(is_sound), "a term of addedAffinity is empty, or has a bad key, operator or value")
    }
}

impl Plugin for NodeAffinity {
    fn filter<'a>(&'a self, candidate: &'a Candidate, _: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        let (rule, added) =
            (NodeRule::of_pod(&candidate.pod.spec), NodeRule::of_selector(required(&self.added_affinity.0)));
        if rule.allows_all() && added.allows_all() {
            return Ok(None);
        }
        let filter = Filter::objecting(move |trial| {
            if !added.allows(&trial.info.node) {
                return Some("node(s) didn't match scheduler-enforced node affinity");
            }
            (!rule.allows(&trial.info.node)).then_some("node(s) didn't match Pod's node affinity/selector")
        });
        Ok(Some(filter.reusable().only(own(candidate).and_then(required).and_then(named_nodes))))
    }

    fn retry_on(&self, _: &Candidate) -> Changes {
        Changes::LABELS
    }

    fn score(&self, candidate: &Candidate, _: &Cluster, nodes: &[&NodeInfo]) -> Option<Vec<i64>> {
        let affinities = own(candidate).into_iter().chain([&self.added_affinity.0]);
        let wishes = affinities.flat_map(|affinity| &affinity.preferred_during_scheduling_ignored_during_execution);
        let terms: Vec<(NodeTerm, i64)> =
            wishes.filter_map(|wish| Some((NodeTerm::parse(&wish.preference)?, wish.weight.into()))).collect();
        let weight = |info: &&NodeInfo| {
            terms.iter().filter(|(term, _)| term.matches(&info.node)).map(|(_, weight)| weight).sum()
        };
        super::highest_best(nodes.iter().map(weight))
    }
}
