//! What may change in the spec of a pod that exists: directly, through `resize` and through `ephemeralcontainers`.

use std::collections::HashMap;

use keelson_api::core::v1::*;
use keelson_api::json;
use keelson_api::pod::ResourceList;

use super::annotations;
use crate::prelude::*;

pub fn update(at: At<'_>, spec: &PodSpec, old: &PodSpec) {
    if spec == old {
        return;
    }
    let lists = [
        ("containers", &spec.containers, &old.containers),
        ("initContainers", &spec.init_containers, &old.init_containers),
    ];
    if let Some((field, ..)) = lists.iter().find(|(_, new, old)| new.len() != old.len()) {
        return at.forbidden(field, "pod updates may not add or remove containers");
    }
    match (spec.active_deadline_seconds, old.active_deadline_seconds) {
        (Some(new), _) if !(0..=i32::MAX.into()).contains(&new) => return,
        (Some(new), Some(old)) if new > old => return at.invalid("activeDeadlineSeconds", new, "may only decrease"),
        (None, Some(_)) => at.wrong("activeDeadlineSeconds", "may not be removed once it is set"),
        _ => {}
    }
    let tolerations: Seen<_> = spec.tolerations.iter().map(what_is_tolerated).collect();
    if !old.tolerations.iter().all(|toleration| tolerations.contains(what_is_tolerated(toleration))) {
        at.forbidden("tolerations", "an existing toleration may change only its tolerationSeconds");
    }
    let gates: Seen<&Str> = old.scheduling_gates.iter().map(|gate| &gate.name).collect();
    for (at, gate) in at.each("schedulingGates", &spec.scheduling_gates).filter(|(_, gate)| !gates.contains(&gate.name))
    {
        at.forbidden("name", format_args!("scheduling gates can only be removed, and {:?} is new", gate.name));
    }

    // With the permitted changes undone, nothing may differ.
    let mut rest = spec.clone();
    for (container, old) in rest.init_containers.iter_mut().chain(&mut rest.containers).zip(old.all_containers()) {
        container.image = old.image.clone();
    }
    rest.active_deadline_seconds = old.active_deadline_seconds;
    rest.tolerations = old.tolerations.clone();
    rest.scheduling_gates = old.scheduling_gates.clone();
    if !old.scheduling_gates.is_empty() {
        narrow_placement(at, &mut rest, old);
    }
    if rest != *old {
        let why = format_args!(
            "pod updates may not change fields other than container images, activeDeadlineSeconds, added \
             tolerations and removed scheduling gates, and this one changes {}",
            differing_fields(&rest, old)
        );
        at.forbidden("", why);
    }
}

fn what_is_tolerated(toleration: &Toleration) -> [&Str; 4] {
    [&toleration.key, &toleration.operator, &toleration.value, &toleration.effect]
}

fn differing_fields(spec: &PodSpec, old: &PodSpec) -> String {
    let (new, old) = (json::to_value(spec), json::to_value(old));
    let keys = [&new, &old].into_iter().filter_map(|value| value.as_object()).flat_map(|object| object.keys());
    let changed: std::collections::BTreeSet<_> = keys.filter(|key| new.get(key) != old.get(key)).collect();
    changed.into_iter().map(|key| format!("spec.{key}")).collect::<Vec<_>>().join(", ")
}

/// While a pod is gated, its choice of nodes may shrink. Checks that, and undoes the change in `spec`.
fn narrow_placement(at: At<'_>, spec: &mut PodSpec, old: &PodSpec) {
    const TERMS: &str = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
    fn terms(spec: &PodSpec) -> Option<&[NodeSelectorTerm]> {
        let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
        Some(&affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms)
    }
    if !spec.node_selector.includes(&old.node_selector) {
        at.invalid("nodeSelector", &spec.node_selector, "may only gain entries");
    }
    let (new_terms, old_terms) = (terms(spec).unwrap_or_default(), terms(old).unwrap_or_default());
    if !old_terms.is_empty() && new_terms.len() != old_terms.len() {
        at.invalid(TERMS, new_terms, "may not gain or lose terms");
    } else {
        for ((at, new), old) in at.each(TERMS, new_terms).zip(old_terms) {
            let extends = new.match_expressions.starts_with(&old.match_expressions)
                && new.match_fields.starts_with(&old.match_fields);
            if !extends || *old == NodeSelectorTerm::default() && new != old {
                at.invalid("", new, "may only gain requirements");
            }
        }
    }
    spec.node_selector = old.node_selector.clone();
    spec.affinity.get_or_insert_default().node_affinity =
        old.affinity.as_ref().and_then(|own| own.node_affinity.clone());
    spec.affinity.take_if(|affinity| old.affinity.is_none() && **affinity == Affinity::default());
}

pub fn ephemeral_containers(at: At<'_>, pod: &Pod, old: &Pod) {
    if annotations::is_mirror(pod) {
        return at.forbidden("", "a static pod cannot have ephemeral containers");
    }
    let by_name: HashMap<&Str, &EphemeralContainer> =
        pod.spec.ephemeral_containers.iter().map(|own| (&own.ephemeral_container_common.name, own)).collect();
    for old in &old.spec.ephemeral_containers {
        let name = &old.ephemeral_container_common.name;
        if by_name.get(name) != Some(&old) {
            at.forbidden("ephemeralContainers", format_args!("{name:?} may not be changed or removed"));
        }
    }
}

/// The stored spec with the sizes of `wanted`. Where the containers do not line up, validation refuses the result.
pub fn resized(wanted: PodSpec, old: &PodSpec) -> PodSpec {
    let mut spec = old.clone();
    for (list, wanted) in
        [(&mut spec.containers, wanted.containers), (&mut spec.init_containers, wanted.init_containers)]
    {
        if !list.iter().map(|own| &own.name).eq(wanted.iter().map(|own| &own.name)) {
            *list = wanted;
            continue;
        }
        for (container, wanted) in list.iter_mut().zip(wanted) {
            (container.resources, container.resize_policy) = (wanted.resources, wanted.resize_policy);
        }
    }
    spec
}

pub fn resize(at: At<'_>, pod: &Pod, old: &Pod) {
    let spec = &pod.spec;
    if annotations::is_mirror(old) || old.spec.os.as_ref().is_some_and(|os| os.name == "windows") {
        return at.forbidden("", "static pods and Windows pods cannot be resized");
    }
    if spec.resources.is_some() {
        return at.forbidden("", "a pod with resources of its own cannot be resized");
    }
    if spec.qos_class() != old.spec.qos_class() {
        at.invalid(
            "",
            spec.qos_class(),
            format_args!("a resize may not change the QoS class {}", old.spec.qos_class()),
        );
    }
    let running = old.status.container_statuses.iter().find(|status| status.state.running.is_some());
    if running.is_some_and(|status| status.resources.is_none()) {
        at.forbidden("", "the pod's node does not resize pods");
    }
    let fixed = |list: &ResourceList| {
        let mut list = list.clone();
        list.retain(|name, _| name != "cpu" && name != "memory");
        list
    };
    let lists = [
        ("containers", &spec.containers, &old.spec.containers),
        ("initContainers", &spec.init_containers, &old.spec.init_containers),
    ];
    for (field, containers, old) in lists {
        if containers.len() != old.len() {
            at.forbidden(field, "a resize may not add or remove containers");
            continue;
        }
        for ((item, container), old) in at.each(field, containers).zip(old) {
            if container.name != old.name {
                item.forbidden("name", "a resize may not rename or reorder containers");
            }
            let (new, old) = (&container.resources, &old.resources);
            if field == "initContainers" && !container.is_sidecar() && new != old {
                at.forbidden("", "among init containers, only sidecars can be resized");
                continue;
            }
            for (field, new, old) in
                [("resources.requests", &new.requests, &old.requests), ("resources.limits", &new.limits, &old.limits)]
            {
                if old.keys().any(|name| !new.contains_key(name)) {
                    item.forbidden(field, "a resize may not remove a resource");
                }
                if fixed(new) != fixed(old) {
                    at.forbidden("", "only cpu and memory resources are mutable");
                }
            }
            if new.claims != old.claims {
                at.forbidden("", "only cpu and memory resources are mutable");
            }
        }
    }
}
