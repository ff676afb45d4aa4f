//! Rules for the metadata of every object, and for the labels, selectors and conditions that kinds share.

use keelson_api::meta::v1::{Condition, LabelSelector, LabelSelectorRequirement, ObjectMeta, OwnerReference};
use keelson_api::{Map, Selector, Str, names};

use crate::faults::{At, Seen, Syntax};
use crate::syntax;

const ANNOTATION_BYTES: usize = 256 * 1024;
const OWN_FINALIZERS: [&str; 3] = ["kubernetes", "orphan", "foregroundDeletion"];
pub const CONDITION_STATES: &[&str] = &["False", "True", "Unknown"];

#[derive(Clone, Copy)]
pub struct MetaRules {
    /// `None` for an object that already has its name.
    pub name: Option<Syntax>,
    pub namespaced: bool,
    pub qualified_finalizers: bool,
}

pub fn validate(at: At<'_>, meta: &ObjectMeta, rules: MetaRules) {
    if let Some(syntax) = rules.name {
        identity(at, meta, syntax, rules.namespaced);
    }
    at.non_negative("generation", meta.generation);
    labels(at.field("labels"), &meta.labels);
    annotations(at.field("annotations"), &meta.annotations);
    owners(at.field("ownerReferences"), &meta.owner_references);
    for (item, finalizer) in at.each("finalizers", &meta.finalizers) {
        at.syntax("finalizers", finalizer, names::qualified_name);
        if rules.qualified_finalizers {
            item.syntax("", finalizer, qualified_finalizer);
        }
    }
    if meta.has_finalizer("orphan") && meta.has_finalizer("foregroundDeletion") {
        at.invalid("finalizers", &meta.finalizers, "may not hold both orphan and foregroundDeletion");
    }
    for (at, entry) in at.each("managedFields", &meta.managed_fields) {
        if !matches!(entry.operation.as_str(), "Apply" | "Update") {
            at.invalid("operation", &entry.operation, "must be Apply or Update");
        }
        if !matches!(entry.fields_type.as_str(), "" | "FieldsV1") {
            at.invalid("fieldsType", &entry.fields_type, "must be FieldsV1");
        }
        at.max_bytes("manager", entry.manager.len(), 128);
        at.syntax("manager", &entry.manager, syntax::printable);
        at.max_bytes("subresource", entry.subresource.len(), 256);
    }
}

fn identity(at: At<'_>, meta: &ObjectMeta, syntax: Syntax, namespaced: bool) {
    if !meta.generate_name.is_empty() {
        // A prefix may end in a dash, since more follows. Kubernetes overlooks the character before that dash too.
        let prefix = &meta.generate_name;
        let stem = prefix.strip_suffix('-').filter(|stem| !stem.is_empty());
        let completed = stem.map(|stem| format!("{}a", &stem[..stem.floor_char_boundary(stem.len() - 1)]));
        if let Err(rule) = syntax(completed.as_deref().unwrap_or(prefix)) {
            at.invalid("generateName", prefix, rule);
        }
    }
    if meta.name.is_empty() {
        at.required("name", "name or generateName is required");
    } else if at.syntax("name", &meta.name, syntax) {
        at.syntax("name", &meta.name, names::path_segment);
    }
    if namespaced {
        at.mandatory("namespace", &meta.namespace, names::dns_label);
    } else if !meta.namespace.is_empty() {
        at.forbidden("namespace", "objects of this kind belong to no namespace");
    }
}

pub fn qualified_finalizer(name: &str) -> names::Verdict {
    syntax::holds(name.contains('/') || OWN_FINALIZERS.contains(&name), "must have a domain, as in example.com/name")
}

pub fn drop_repeated_owners(meta: &mut ObjectMeta) {
    if meta.owner_references.len() > 1 {
        let mut first = std::collections::HashMap::new();
        meta.owner_references.retain(|owner| first.insert(owner.uid.clone(), owner.clone()).as_ref() != Some(owner));
    }
}

fn owners(at: At<'_>, owners: &[OwnerReference]) {
    for owner in owners {
        if syntax::group_and_version(&owner.api_version).is_none_or(|(_, version)| version.is_empty()) {
            at.invalid("apiVersion", &owner.api_version, "must name a version");
        }
        for (name, value) in [("kind", &owner.kind), ("name", &owner.name), ("uid", &owner.uid)] {
            if value.is_empty() {
                at.invalid(name, value, "must not be empty");
            }
        }
        if owner.api_version == "v1" && owner.kind == "Event" {
            at.invalid("", owner, "an Event cannot own anything");
        }
    }
    if owners.iter().filter(|owner| owner.controller == Some(true)).count() > 1 {
        at.invalid("", owners, "only one owner can be the controller");
    }
}

pub fn validate_change(at: At<'_>, meta: &ObjectMeta, old: &ObjectMeta) {
    if old.is_deleting() {
        let known: Seen<&Str> = old.finalizers.iter().collect();
        let added: Vec<&Str> = meta.finalizers.iter().filter(|name| !known.contains(name)).collect();
        if !added.is_empty() {
            let why = format_args!("no new finalizers can be added if the object is being deleted, found {added:?}");
            at.forbidden("finalizers", why);
        }
    }
    if meta.generation < old.generation {
        at.invalid("generation", meta.generation, "must not decrease");
    }
    at.immutable("name", &meta.name, &old.name);
    at.immutable("namespace", &meta.namespace, &old.namespace);
    at.immutable("uid", &meta.uid, &old.uid);
    at.immutable("creationTimestamp", &meta.creation_timestamp, &old.creation_timestamp);
    at.immutable("deletionTimestamp", &meta.deletion_timestamp, &old.deletion_timestamp);
    let grace = (&meta.deletion_grace_period_seconds, &old.deletion_grace_period_seconds);
    at.immutable("deletionGracePeriodSeconds", grace.0, grace.1);
}

pub fn warn(meta: &ObjectMeta, old: Option<&ObjectMeta>, warnings: &mut Vec<String>) {
    let known: Seen<&Str> = old.iter().flat_map(|old| &old.finalizers).collect();
    for name in meta.finalizers.iter().filter(|name| !known.contains(name) && qualified_finalizer(name).is_err()) {
        warnings.push(format!("metadata.finalizers: {name:?} could clash with another tool's; give it a domain"));
    }
}

pub fn labels(at: At<'_>, labels: &Map<Str>) {
    for (key, value) in labels {
        at.syntax("", key, names::qualified_name);
        at.syntax("", value, names::label_value);
    }
}

pub fn annotations(at: At<'_>, annotations: &Map<Str>) {
    // Unlike a label's, the prefix may have capitals.
    for key in annotations.keys().filter(|key| names::qualified_name(key).is_err()) {
        if let Err(rule) = names::qualified_name(&key.to_ascii_lowercase()) {
            at.invalid("", key, rule);
        }
    }
    at.max_bytes("", annotations.iter().map(|(key, value)| key.len() + value.len()).sum(), ANNOTATION_BYTES);
}

/// The metadata of an object yet to be made, which has only labels and annotations.
pub fn template(at: At<'_>, meta: &ObjectMeta) {
    labels(at.field("labels"), &meta.labels);
    annotations(at.field("annotations"), &meta.annotations);
    for (name, set) in [
        ("name", !meta.name.is_empty()),
        ("generateName", !meta.generate_name.is_empty()),
        ("namespace", !meta.namespace.is_empty()),
        ("selfLink", !meta.self_link.is_empty()),
        ("uid", !meta.uid.is_empty()),
        ("resourceVersion", !meta.resource_version.is_empty()),
        ("generation", meta.generation != 0),
        ("creationTimestamp", meta.creation_timestamp.is_set()),
        ("deletionTimestamp", meta.deletion_timestamp.is_some()),
        ("deletionGracePeriodSeconds", meta.deletion_grace_period_seconds.is_some()),
        ("ownerReferences", !meta.owner_references.is_empty()),
        ("finalizers", !meta.finalizers.is_empty()),
        ("managedFields", !meta.managed_fields.is_empty()),
    ] {
        if set {
            at.forbidden(name, "a template may have only labels and annotations");
        }
    }
}

pub fn selector(at: At<'_>, selector: &LabelSelector) {
    labels(at.field("matchLabels"), &selector.match_labels);
    at.check_each("matchExpressions", &selector.match_expressions, selector_requirement);
}

pub fn selector_requirement(at: At<'_>, requirement: &LabelSelectorRequirement) {
    set_operator(at, &requirement.operator, &requirement.values);
    at.syntax("key", &requirement.key, names::qualified_name);
    for (at, value) in at.each("values", &requirement.values) {
        at.syntax("", value, names::label_value);
    }
}

/// The four operators on sets, with the values that each takes.
pub fn set_operator(at: At<'_>, operator: &str, values: &[Str]) {
    match operator {
        "In" | "NotIn" if values.is_empty() => at.required("values", "In and NotIn need values"),
        "Exists" | "DoesNotExist" if !values.is_empty() => {
            at.forbidden("values", "Exists and DoesNotExist take no values");
        }
        "In" | "NotIn" | "Exists" | "DoesNotExist" => {}
        _ => at.invalid("operator", operator, "must be In, NotIn, Exists or DoesNotExist"),
    }
}

pub fn selects_everything(selector: &LabelSelector) -> bool {
    selector.match_labels.is_empty() && selector.match_expressions.is_empty()
}

/// The selector as text, or nothing if it is absent or malformed.
pub fn selector_text(selector: Option<&LabelSelector>) -> Str {
    let parsed = selector.and_then(|selector| Selector::from_api(selector).ok());
    parsed.map(|selector| selector.to_string().into()).unwrap_or_default()
}

pub fn conditions(at: At<'_>, conditions: &[Condition]) {
    let mut types = Seen::new();
    for (at, condition) in at.each("", conditions) {
        at.unique("type", &condition.type_, &mut types);
        at.syntax("type", &condition.type_, names::qualified_name);
        at.one_of("status", &condition.status, CONDITION_STATES);
        at.non_negative("observedGeneration", condition.observed_generation);
        if !condition.last_transition_time.is_set() {
            at.missing("lastTransitionTime");
        }
        at.mandatory("reason", &condition.reason, syntax::condition_reason);
        at.max_bytes("reason", condition.reason.len(), 1024);
        at.max_bytes("message", condition.message.len(), 32 * 1024);
    }
}
