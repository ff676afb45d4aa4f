//! Which objects a quota with scopes is about.

use keelson_api::core::v1::{PersistentVolumeClaim, Pod, PodSpec, ResourceQuotaSpec};
use keelson_api::{Object, Str};

/// Whether the object is in every scope of the quota. Only pods and claims are in any.
pub fn in_scope(spec: &ResourceQuotaSpec, object: &dyn Object) -> bool {
    let mut expressions = spec.scope_selector.iter().flat_map(|selector| &selector.match_expressions);
    spec.scopes.iter().all(|scope| matches(object, scope, "Exists", &[]))
        && expressions.all(|own| matches(object, &own.scope_name, &own.operator, &own.values))
}

fn matches(object: &dyn Object, scope: &str, operator: &str, values: &[Str]) -> bool {
    let selects = |class: Option<&Str>| match operator {
        "Exists" => class.is_some(),
        "DoesNotExist" => class.is_none(),
        _ => class.is_some_and(|class| values.contains(class)) == (operator == "In"),
    };
    if let Some(Pod { spec, .. }) = object.downcast_ref() {
        return match scope {
            "Terminating" => spec.active_deadline_seconds.is_some(),
            "NotTerminating" => spec.active_deadline_seconds.is_none(),
            "BestEffort" => spec.qos_class() == "BestEffort",
            "NotBestEffort" => spec.qos_class() != "BestEffort",
            "PriorityClass" => selects(Some(&spec.priority_class_name).filter(|name| !name.is_empty())),
            "CrossNamespacePodAffinity" => looks_at_other_namespaces(spec),
            _ => false,
        };
    }
    let Some(PersistentVolumeClaim { spec, status, .. }) = object.downcast_ref() else { return false };
    let target = status.modify_volume_status.as_ref().map(|change| &change.target_volume_attributes_class_name);
    let named =
        [spec.volume_attributes_class_name.as_ref(), status.current_volume_attributes_class_name.as_ref(), target];
    let mut classes = named.into_iter().flatten().filter(|name| !name.is_empty());
    scope == "VolumeAttributesClass" && (selects(classes.next()) || classes.any(|class| selects(Some(class))))
}

fn looks_at_other_namespaces(spec: &PodSpec) -> bool {
    macro_rules! terms {
        ($field:ident) => {
            spec.affinity.iter().flat_map(|affinity| &affinity.$field).flat_map(|own| {
                let preferred = own.preferred_during_scheduling_ignored_during_execution.iter();
                preferred
                    .map(|term| &term.pod_affinity_term)
                    .chain(&own.required_during_scheduling_ignored_during_execution)
            })
        };
    }
    terms!(pod_affinity)
        .chain(terms!(pod_anti_affinity))
        .any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some())
}
