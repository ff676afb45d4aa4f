//! What decides where a pod may run: affinity, tolerations and topology spread.

use keelson_api::core::v1::*;
use keelson_api::meta::v1::{LabelSelector, LabelSelectorRequirement};

use crate::prelude::*;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
pub const TAINT_EFFECTS: &[&str] = &["NoSchedule", "PreferNoSchedule", "NoExecute"];

pub fn affinity(at: At<'_>, affinity: &Affinity) {
    if let Some((at, own)) = at.some("nodeAffinity", &affinity.node_affinity) {
        at.check_some(REQUIRED, &own.required_during_scheduling_ignored_during_execution, node_selector);
        for (at, term) in at.each(PREFERRED, &own.preferred_during_scheduling_ignored_during_execution) {
            at.within("weight", term.weight, 1..=100);
            node_term(at.field("preference"), &term.preference, syntax::anything);
        }
    }
    if let Some((at, own)) = at.some("podAffinity", &affinity.pod_affinity) {
        at.check_each(REQUIRED, &own.required_during_scheduling_ignored_during_execution, pod_term);
        at.check_each(PREFERRED, &own.preferred_during_scheduling_ignored_during_execution, weighted_term);
    }
    if let Some((at, own)) = at.some("podAntiAffinity", &affinity.pod_anti_affinity) {
        at.check_each(REQUIRED, &own.required_during_scheduling_ignored_during_execution, pod_term);
        at.check_each(PREFERRED, &own.preferred_during_scheduling_ignored_during_execution, weighted_term);
    }
}

pub fn node_selector(at: At<'_>, selector: &NodeSelector) {
    at.not_empty("nodeSelectorTerms", &selector.node_selector_terms);
    at.check_each("nodeSelectorTerms", &selector.node_selector_terms, |at, term| {
        node_term(at, term, names::label_value)
    });
}

fn node_term(at: At<'_>, term: &NodeSelectorTerm, value_syntax: Syntax) {
    for (at, NodeSelectorRequirement { key, operator, values }) in at.each("matchExpressions", &term.match_expressions)
    {
        match operator.as_str() {
            "Gt" | "Lt" if values.len() != 1 => at.required("values", "Gt and Lt need exactly one value"),
            "Gt" | "Lt" => {}
            _ => metadata::set_operator(at, operator, values),
        }
        at.syntax("key", key, names::qualified_name);
        at.check_each("values", values, |at, value| _ = at.syntax("", value, value_syntax));
    }
    for (at, NodeSelectorRequirement { key, operator, values }) in at.each("matchFields", &term.match_fields) {
        if operator != "In" && operator != "NotIn" {
            at.invalid("operator", operator, "must be In or NotIn");
        } else if values.len() != 1 {
            at.required("values", "must have exactly one value");
        }
        if key == "metadata.name" {
            at.check_each("values", values, |at, value| _ = at.syntax("", value, names::dns_subdomain));
        } else {
            at.invalid("key", key, "must be metadata.name");
        }
    }
}

fn weighted_term(at: At<'_>, term: &WeightedPodAffinityTerm) {
    at.within("weight", term.weight, 1..=100);
    pod_term(at.field("podAffinityTerm"), &term.pod_affinity_term);
}

fn pod_term(at: At<'_>, term: &PodAffinityTerm) {
    at.check_some("labelSelector", &term.label_selector, metadata::selector);
    at.check_some("namespaceSelector", &term.namespace_selector, metadata::selector);
    for namespace in &term.namespaces {
        at.syntax("namespace", namespace, names::dns_label);
    }
    at.present("topologyKey", &term.topology_key);
    at.syntax("topologyKey", &term.topology_key, names::qualified_name);
    label_keys(at.field("matchLabelKeys"), &term.match_label_keys, &term.label_selector);
    label_keys(at.field("mismatchLabelKeys"), &term.mismatch_label_keys, &term.label_selector);
    keys_not_in_selector(at, &term.match_label_keys, &term.label_selector);
    let mismatched: Seen<&Str> = term.mismatch_label_keys.iter().collect();
    for (at, key) in at.each("matchLabelKeys", &term.match_label_keys).filter(|(_, key)| mismatched.contains(key)) {
        at.invalid("", key, "is in mismatchLabelKeys too");
    }
}

fn label_keys(at: At<'_>, keys: &[Str], selector: &Option<Box<LabelSelector>>) {
    if selector.is_some() {
        at.check_each("", keys, |at, key| _ = at.syntax("", key, names::qualified_name));
    } else if !keys.is_empty() {
        at.forbidden("", "needs a labelSelector");
    }
}

/// A pod's selector has one expression for each key by now, so a clash shows as a second mention.
fn keys_not_in_selector(at: At<'_>, keys: &[Str], selector: &Option<Box<LabelSelector>>) {
    let Some(selector) = selector.as_ref().filter(|_| !keys.is_empty()) else { return };
    let mut mentioned: Seen<&Str> = selector.match_labels.keys().collect();
    let expressions = selector.match_expressions.iter().map(|expression| &expression.key);
    let repeated: Seen<&Str> = expressions.filter(|key| !mentioned.insert(key)).collect();
    for (at, key) in at.each("", keys).filter(|(_, key)| repeated.contains(key)) {
        at.invalid("", key, "is in both matchLabelKeys and labelSelector");
    }
}

pub fn toleration(at: At<'_>, toleration: &Toleration) {
    let Toleration { key, operator, value, effect, toleration_seconds } = toleration;
    at.optional("key", key, names::qualified_name);
    if key.is_empty() && operator != "Exists" {
        at.invalid("operator", operator, "must be Exists when the key is empty");
    }
    if toleration_seconds.is_some() && effect != "NoExecute" {
        at.invalid("effect", effect, "must be NoExecute when tolerationSeconds is set");
    }
    match operator.as_str() {
        "" | "Equal" => _ = at.syntax("operator", value, names::label_value),
        "Exists" if value.is_empty() => {}
        "Exists" => at.invalid("operator", operator, "takes no value"),
        _ => at.unsupported("operator", operator, &["Equal", "Exists"]),
    }
    if !effect.is_empty() {
        at.one_of("effect", effect, TAINT_EFFECTS);
    }
}

pub fn spread(at: At<'_>, constraints: &[TopologySpreadConstraint]) {
    let mut later = Seen::new();
    for (index, own) in constraints.iter().enumerate().rev() {
        let at = at.index("", index);
        at.at_least("maxSkew", own.max_skew, 1);
        at.present("topologyKey", &own.topology_key);
        at.one_of("whenUnsatisfiable", &own.when_unsatisfiable, &["DoNotSchedule", "ScheduleAnyway"]);
        at.unique("{topologyKey, whenUnsatisfiable}", (&own.topology_key, &own.when_unsatisfiable), &mut later);
        at.at_least("minDomains", own.min_domains, 1);
        if let Some(domains) = own.min_domains.filter(|_| own.when_unsatisfiable != "DoNotSchedule") {
            at.invalid("minDomains", domains, "needs whenUnsatisfiable: DoNotSchedule");
        }
        at.one_of("nodeAffinityPolicy", &own.node_affinity_policy, &["Honor", "Ignore"]);
        at.one_of("nodeTaintsPolicy", &own.node_taints_policy, &["Honor", "Ignore"]);
        label_keys(at.field("matchLabelKeys"), &own.match_label_keys, &own.label_selector);
        keys_not_in_selector(at, &own.match_label_keys, &own.label_selector);
        at.check_some("labelSelector", &own.label_selector, metadata::selector);
    }
}

/// Writes `matchLabelKeys` and `mismatchLabelKeys` into their selectors, with the values of a new pod's labels.
pub fn resolve_label_keys(spec: &mut PodSpec, labels: &Map<Str>) {
    let add = |selector: &mut Option<Box<LabelSelector>>, keys: &[Str], operator: &str| {
        let Some(selector) = selector else { return };
        selector.match_expressions.extend(keys.iter().filter_map(|key| {
            let values = vec![labels.get(key)?.clone()];
            Some(LabelSelectorRequirement { key: key.clone(), operator: operator.into(), values })
        }));
    };
    let resolve = |required: &mut [PodAffinityTerm], preferred: &mut [WeightedPodAffinityTerm]| {
        for term in required.iter_mut().chain(preferred.iter_mut().map(|weighted| &mut weighted.pod_affinity_term)) {
            add(&mut term.label_selector, &term.match_label_keys, "In");
            add(&mut term.label_selector, &term.mismatch_label_keys, "NotIn");
        }
    };
    if let Some(own) = spec.affinity.as_mut().and_then(|affinity| affinity.pod_affinity.as_deref_mut()) {
        resolve(
            &mut own.required_during_scheduling_ignored_during_execution,
            &mut own.preferred_during_scheduling_ignored_during_execution,
        );
    }
    if let Some(own) = spec.affinity.as_mut().and_then(|affinity| affinity.pod_anti_affinity.as_deref_mut()) {
        resolve(
            &mut own.required_during_scheduling_ignored_during_execution,
            &mut own.preferred_during_scheduling_ignored_during_execution,
        );
    }
    for constraint in &mut spec.topology_spread_constraints {
        add(&mut constraint.label_selector, &constraint.match_label_keys, "In");
    }
}
