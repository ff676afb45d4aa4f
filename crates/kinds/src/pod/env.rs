//! Validation of a container's environment, and of the references to its own pod that it shares with volumes.

use keelson_api::Quantity;
use keelson_api::core::v1::*;

use crate::prelude::*;

pub const VOLUME_FIELDS: &[&str] =
    &["metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid"];
const VARIABLE_FIELDS: &[&str] = &[
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];
const RESOURCES: &[&str] = &[
    "limits.cpu",
    "limits.ephemeral-storage",
    "limits.memory",
    "requests.cpu",
    "requests.ephemeral-storage",
    "requests.memory",
];

pub fn variable(at: At<'_>, variable: &EnvVar) {
    at.mandatory("name", &variable.name, syntax::variable_name);
    let Some((at, source)) = at.some("valueFrom", &variable.value_from) else { return };
    at.check_some("fieldRef", &source.field_ref, |at, own| field_ref(at, own, VARIABLE_FIELDS));
    at.check_some("resourceFieldRef", &source.resource_field_ref, |at, own| {
        resource_name(at, own);
        divisor(at, own);
    });
    let config =
        source.config_map_key_ref.as_ref().map(|own| ("configMapKeyRef", &own.local_object_reference, &own.key));
    let secret = source.secret_key_ref.as_ref().map(|own| ("secretKeyRef", &own.local_object_reference, &own.key));
    for (kind, reference, key) in config.into_iter().chain(secret) {
        let at = at.field(kind);
        at.syntax("name", &reference.name, names::dns_subdomain);
        at.mandatory("key", key, syntax::data_key);
    }
    let set = [source.field_ref.is_some(), source.resource_field_ref.is_some(), config.is_some(), secret.is_some()];
    if set.into_iter().filter(|set| *set).count() != 1 {
        at.wrong("", "must have exactly one of fieldRef, resourceFieldRef, configMapKeyRef and secretKeyRef");
    } else if !variable.value.is_empty() {
        at.wrong("", "may not be specified when `value` is not empty");
    }
}

pub fn sources(list: At<'_>, sources: &[EnvFromSource]) {
    for (at, source) in list.each("", sources) {
        at.optional("prefix", &source.prefix, syntax::variable_name);
        let config = source.config_map_ref.as_ref().map(|own| ("configMapRef.name", &own.local_object_reference));
        let secret = source.secret_ref.as_ref().map(|own| ("secretRef.name", &own.local_object_reference));
        for (field, reference) in config.into_iter().chain(secret) {
            // Kubernetes checks these names as if they were prefixes.
            at.mandatory(field, &reference.name, |name| names::dns_subdomain(name.strip_suffix('-').unwrap_or(name)));
        }
        if config.is_some() == secret.is_some() {
            list.wrong("", "each source must have exactly one of configMapRef and secretRef");
        }
    }
}

pub fn field_ref(at: At<'_>, selector: &ObjectFieldSelector, supported: &[&str]) {
    if !at.present("apiVersion", &selector.api_version) || !at.present("fieldPath", &selector.field_path) {
        return;
    }
    let path = if selector.field_path == "spec.host" { "spec.nodeName" } else { &selector.field_path };
    let is_known = VOLUME_FIELDS.contains(&path)
        || VARIABLE_FIELDS.contains(&path)
        || matches!(path, "spec.restartPolicy" | "spec.schedulerName" | "status.phase");
    match path.strip_suffix("']").and_then(|rest| rest.split_once("['")) {
        _ if selector.api_version != "v1" => at.invalid("fieldPath", path, "can only be read with apiVersion v1"),
        Some(("metadata.labels", key)) => _ = at.syntax("", key, names::qualified_name),
        Some(("metadata.annotations", key)) => _ = at.syntax("", key.to_lowercase().as_str(), names::qualified_name),
        None if is_known => _ = at.one_of("fieldPath", path, supported),
        _ => at.invalid("fieldPath", path, format_args!("must be a label, an annotation or one of {supported:?}")),
    }
}

fn is_huge_pages(resource: &str) -> bool {
    resource.starts_with("limits.hugepages-") || resource.starts_with("requests.hugepages-")
}

pub fn resource_name(at: At<'_>, selector: &ResourceFieldSelector) {
    if !is_huge_pages(&selector.resource) {
        at.choice("resource", &selector.resource, RESOURCES);
    }
}

pub fn divisor(at: At<'_>, selector: &ResourceFieldSelector) {
    let resource = selector.resource.as_str();
    let units: &[&str] = match resource {
        _ if selector.divisor == Quantity::default() => return,
        "limits.cpu" | "requests.cpu" => &["1m", "1"],
        _ if RESOURCES.contains(&resource) || is_huge_pages(resource) => {
            &["1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"]
        }
        _ => return,
    };
    if !units.contains(&format_str!("{}", selector.divisor).as_str()) {
        at.invalid("divisor", selector.divisor, format_args!("must be one of {} for {resource}", units.join(", ")));
    }
}
