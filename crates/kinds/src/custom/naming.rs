//! Which names a definition gets, and the conditions that say so.

use std::{cmp::Reverse, collections::HashSet};

use keelson_api::apiextensions::v1::*;

use crate::prelude::*;

pub const APPROVAL: &str = "api-approved.kubernetes.io";
/// Holds a definition until its objects are gone.
pub const CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";

pub fn is_established(definition: &CustomResourceDefinition) -> bool {
    definition.status.conditions.iter().any(|own| own.type_ == "Established" && own.status == "True")
}

/// Groups under Kubernetes' own domains must say where they were reviewed.
pub fn needs_approval(group: &str) -> bool {
    let group = format!(".{group}");
    group.ends_with(".k8s.io") || group.ends_with(".kubernetes.io")
}

pub fn begin_deletion(definition: &mut CustomResourceDefinition, now: Time) {
    if !definition.metadata.has_finalizer(CLEANUP) {
        definition.metadata.finalizers.push(CLEANUP.into());
    }
    let why = ["InstanceDeletionPending", "the definition goes once its objects are gone"];
    set_condition(&mut definition.status, "Terminating", true, why, now);
}

fn set_condition(status: &mut CustomResourceDefinitionStatus, type_: &str, holds: bool, why: [&str; 2], now: Time) {
    let [state, reason, message] = [if holds { "True" } else { "False" }, why[0], why[1]].map(Str::from);
    let mut condition = CustomResourceDefinitionCondition {
        type_: type_.into(),
        status: state,
        reason,
        message,
        last_transition_time: now,
    };
    match status.conditions.iter_mut().find(|held| held.type_ == type_) {
        Some(held) => {
            if held.status == condition.status {
                condition.last_transition_time = held.last_transition_time;
            }
            *held = condition;
        }
        None => status.conditions.push(condition),
    }
}

/// The status of a definition, given the names that the others of its group hold. A name stays with who had it first.
pub fn status_among(
    definition: &CustomResourceDefinition,
    others: &[&CustomResourceDefinitionNames],
    now: Time,
) -> CustomResourceDefinitionStatus {
    let resources: HashSet<&Str> =
        others.iter().flat_map(|own| [&own.plural, &own.singular].into_iter().chain(&own.short_names)).collect();
    let kinds: HashSet<&Str> = others.iter().flat_map(|own| [&own.kind, &own.list_kind]).collect();
    let (wanted, mut status, mut conflict) = (&definition.spec.names, definition.status.clone(), None);
    let held = &mut status.accepted_names;
    for (reason, wanted, held, taken) in [
        ("PluralConflict", &wanted.plural, &mut held.plural, &resources),
        ("SingularConflict", &wanted.singular, &mut held.singular, &resources),
        ("KindConflict", &wanted.kind, &mut held.kind, &kinds),
        ("ListKindConflict", &wanted.list_kind, &mut held.list_kind, &kinds),
    ] {
        if wanted != held && taken.contains(wanted) {
            conflict = Some((reason, wanted));
        } else {
            held.clone_from(wanted);
        }
    }
    match wanted.short_names.iter().find(|name| resources.contains(name) && !held.short_names.contains(name)) {
        Some(name) => _ = conflict.get_or_insert(("ShortNamesConflict", name)),
        None => held.short_names.clone_from(&wanted.short_names),
    }
    held.categories.clone_from(&wanted.categories);

    let mut set = |type_, holds, why: [&str; 2]| set_condition(&mut status, type_, holds, why, now);
    if needs_approval(&definition.spec.group) {
        let (type_, source) = ("KubernetesAPIApprovalPolicyConformant", definition.metadata.annotations.text(APPROVAL));
        match source.starts_with("unapproved") {
            true => set(type_, false, ["UnapprovedAnnotation", &format!("not approved: {source:?}")]),
            false => set(type_, true, ["ApprovedAnnotation", &format!("approved in {source}")]),
        }
    }
    match conflict {
        Some((reason, name)) => set("NamesAccepted", false, [reason, &format!("{name:?} is already in use")]),
        None => set("NamesAccepted", true, ["NoConflicts", "no conflicts found"]),
    }
    match conflict {
        _ if is_established(definition) => {}
        Some(_) => set("Established", false, ["NotAccepted", "another definition in the group has one of the names"]),
        None => set("Established", true, ["InitialNamesAccepted", "the initial names have been accepted"]),
    }
    status
}

/// Sorts the most stable version first and, among those alike, the newest. Other names follow, by the alphabet.
pub fn version_rank(name: &str) -> impl Ord + use<> {
    let parse = || {
        let number = |text: &str| text.parse::<u64>().ok();
        let rest = name.strip_prefix('v')?;
        for (stability, word) in [(1, "beta"), (0, "alpha")] {
            if let Some((major, minor)) = rest.split_once(word) {
                return Some((stability, number(major)?, number(minor)?));
            }
        }
        Some((2, number(rest)?, 0))
    };
    (Reverse(parse()), Str::from(name))
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_sort_by_stability_and_then_by_number() {
        let sorted = ["v10", "v2", "v1", "v11beta2", "v10beta3", "v3beta1", "v12alpha1", "v11alpha2", "foo1", "foo10"];
        assert!(sorted.is_sorted_by_key(|name| super::version_rank(name)));
    }
}
