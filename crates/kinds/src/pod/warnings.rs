//! What is allowed in a pod but is probably a mistake, or will not do what its author hopes.

use keelson_api::core::v1::*;

use super::annotations;
use crate::prelude::*;

const RENAMED_LABELS: [(&str, &str); 5] = [
    ("beta.kubernetes.io/arch", "kubernetes.io/arch"),
    ("beta.kubernetes.io/os", "kubernetes.io/os"),
    ("beta.kubernetes.io/instance-type", "node.kubernetes.io/instance-type"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
];

/// `path` leads to the template and ends with a dot. Only a new or changed template is looked at.
pub fn template(path: &str, template: &PodTemplateSpec, old: Option<&PodTemplateSpec>, warnings: &mut Vec<String>) {
    if old != Some(template) {
        pod(path, &template.metadata.annotations, &template.spec, warnings);
    }
}

pub fn pod(path: &str, annotations: &Map<Str>, spec: &PodSpec, warnings: &mut Vec<String>) {
    annotations::warn(path, annotations, spec, warnings);
    let mut warn = |text: std::fmt::Arguments<'_>| warnings.push(format!("{path}spec.{text}"));
    if !spec.resource_claims.is_empty() {
        warn(format_args!(
            "resourceClaims: Keelson does not allocate devices to claims yet, so the pod will stay pending"
        ));
    }
    for (old, new) in RENAMED_LABELS.iter().filter(|(old, _)| spec.node_selector.contains_key(old)) {
        warn(format_args!("nodeSelector[{old}]: deprecated; use {new:?}"));
    }
    if spec.termination_grace_period_seconds.is_some_and(|seconds| seconds < 0) {
        warn(format_args!("terminationGracePeriodSeconds: a negative value counts as 1"));
    }
    for (index, volume) in spec.volumes.iter().enumerate() {
        let source = &volume.volume_source;
        let claim = source.ephemeral.as_ref().and_then(|own| own.volume_claim_template.as_ref());
        if claim.is_some_and(|claim| crate::core::claim::has_attributes_class(&claim.spec)) {
            warn(format_args!("volumes[{index}].ephemeral: {}", crate::core::claim::ATTRIBUTES_CLASS_WARNING));
        }
        if source.git_repo.is_some() {
            warn(format_args!(
                "volumes[{index}].gitRepo: no longer works; clone into an emptyDir from an init container"
            ));
        }
    }
    for (index, _) in
        spec.topology_spread_constraints.iter().enumerate().filter(|(_, own)| own.label_selector.is_none())
    {
        warn(format_args!("topologySpreadConstraints[{index}].labelSelector: without one, no pod is counted"));
    }
    let mut ports = Seen::new();
    for (field, containers) in [("initContainers", &spec.init_containers), ("containers", &spec.containers)] {
        for (index, container) in containers.iter().enumerate() {
            for (list, amounts) in
                [("limits", &container.resources.limits), ("requests", &container.resources.requests)]
            {
                for (name, amount) in amounts.iter().filter(|(name, amount)| *name != "cpu" && !amount.is_whole()) {
                    warn(format_args!("{field}[{index}].resources.{list}[{name}]: {amount} is a fraction of a byte"));
                }
            }
            let mut variables = Seen::new();
            for (position, EnvVar { name, value, .. }) in container.env.iter().enumerate() {
                if !variables.insert(name) && !value.contains(&format!("$({name})")) {
                    warn(format_args!("{field}[{index}].env[{position}]: hides an earlier definition of {name:?}"));
                }
            }
            for (position, port) in container.ports.iter().enumerate() {
                if !ports.insert((port.container_port, &port.protocol, port.host_port, &port.host_ip)) {
                    warn(format_args!("{field}[{index}].ports[{position}]: repeats port {}", port.container_port));
                }
            }
        }
    }
}
