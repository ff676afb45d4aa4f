//! The annotations that stand for settings of a pod, most of them from before the setting had a field.

use keelson_api::core::v1::*;
use keelson_api::json;

use super::{defaults, each_container};
use crate::prelude::*;

const MIRROR: &str = "kubernetes.io/config.mirror";
const TOLERATIONS: &str = "scheduler.alpha.kubernetes.io/tolerations";
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";
const POD_SECCOMP: &str = "seccomp.security.alpha.kubernetes.io/pod";
const CONTAINER_SECCOMP: &str = "container.seccomp.security.alpha.kubernetes.io/";
pub const PROFILES: &str = "must be runtime/default, unconfined or localhost/NAME";

/// The type and the local profile that an annotation's value stands for.
pub fn profile(value: &str) -> Option<(&'static str, Option<&str>)> {
    match value {
        "runtime/default" => Some(("RuntimeDefault", None)),
        "unconfined" => Some(("Unconfined", None)),
        _ => Some(("Localhost", Some(value.strip_prefix("localhost/")?))),
    }
}

pub fn seccomp_profile(value: &str) -> Option<(&'static str, Option<&str>)> {
    profile(if value == "docker/default" { "runtime/default" } else { value })
}

fn is_seccomp(key: &str) -> bool {
    key == POD_SECCOMP || key.starts_with(CONTAINER_SECCOMP)
}

pub fn is_mirror(pod: &Pod) -> bool {
    pod.metadata.annotations.contains_key(MIRROR)
}

pub fn validate(at: At<'_>, annotations: &Map<Str>, spec: &PodSpec) {
    let mut containers: Option<Seen<&str>> = None;
    for (key, value) in annotations {
        if key == MIRROR && spec.node_name.is_empty() {
            at.key("", key).invalid("", value, "a mirror pod must have spec.nodeName");
        } else if key == TOLERATIONS && !value.is_empty() {
            match json::parse::<PodSpec>(format!(r#"{{"tolerations": {value}}}"#).as_bytes()) {
                Ok(read) => at.check_each(key, &read.tolerations, super::placement::toleration),
                Err(_) => at.invalid("", key, "must be a JSON list of tolerations"),
            }
        } else if key == DELETION_COST {
            let padded = value.starts_with('+') || value.starts_with('0') && value != "0";
            if padded || value.parse::<i32>().is_err() {
                at.key("", key).invalid("", value, "must be a 32-bit integer");
            }
        } else if is_seccomp(key) {
            match seccomp_profile(value) {
                Some((_, path)) => _ = at.syntax(key, path.unwrap_or_default(), syntax::descending_path),
                None => at.invalid(key, value, PROFILES),
            }
        } else if let Some(container) = key.strip_prefix(APP_ARMOR) {
            let ephemeral = spec.ephemeral_containers.iter().map(|own| &own.ephemeral_container_common.name);
            let names = spec.all_containers().map(|own| &own.name).chain(ephemeral).map(Str::as_str);
            if !containers.get_or_insert_with(|| names.collect()).contains(container) {
                at.key("", key).invalid("", container, "the pod has no such container");
            }
            if !value.is_empty() && profile(value).is_none() {
                at.key("", key).invalid("", value, PROFILES);
            }
        }
    }
}

/// Where a profile is given both as an annotation and as a field, the two must agree.
pub fn validate_agreement(at: At<'_>, annotations: &Map<Str>, spec: &PodSpec) {
    if !annotations.keys().any(|key| is_seccomp(key) || key.starts_with(APP_ARMOR)) {
        return;
    }
    let agree = |at: At<'_>, annotated: Option<(&str, Option<&str>)>, type_: &str, local: &Option<Str>| match annotated
    {
        _ if !matches!(type_, "Localhost" | "RuntimeDefault" | "Unconfined") => {}
        Some((same, path)) if same == type_ && path.is_some() && path != local.as_deref() => {
            at.forbidden("localhostProfile", "must agree with the annotation");
        }
        Some((same, _)) if same == type_ => {}
        _ => at.forbidden("type", "must agree with the annotation"),
    };
    let seccomp = |at: At<'_>, key: &str, field: Option<&SeccompProfile>| {
        if let Some((value, field)) = annotations.get(key).zip(field) {
            let at = at.field("securityContext.seccompProfile");
            agree(at, seccomp_profile(value), &field.type_, &field.localhost_profile);
        }
    };
    let of_pod = spec.security_context.as_deref();
    seccomp(at, POD_SECCOMP, of_pod.and_then(|own| own.seccomp_profile.as_deref()));
    each_container(at, spec, |at, Container { name, security_context: context, .. }| {
        let context = context.as_deref();
        seccomp(at, &format!("{CONTAINER_SECCOMP}{name}"), context.and_then(|own| own.seccomp_profile.as_deref()));
        let field = context.and_then(|own| own.app_armor_profile.as_ref());
        let field = field.or(of_pod.and_then(|own| own.app_armor_profile.as_ref())).filter(|_| !is_windows(spec));
        if let Some((value, field)) = annotations.get(&format!("{APP_ARMOR}{name}")).zip(field) {
            agree(at.field("securityContext.appArmorProfile"), profile(value), &field.type_, &field.localhost_profile);
        }
    });
}

fn is_windows(spec: &PodSpec) -> bool {
    spec.os.as_ref().is_some_and(|os| os.name == "windows")
}

/// Turns each AppArmor annotation into the field, which is what the node reads.
pub fn adopt_app_armor(Pod { metadata, spec, .. }: &mut Pod) {
    if is_windows(spec) || !metadata.annotations.keys().any(|key| key.starts_with(APP_ARMOR)) {
        return;
    }
    let of_pod = spec.security_context.as_ref().and_then(|context| context.app_armor_profile.clone());
    defaults::edit_containers(spec, |container| {
        let annotated = profile(metadata.annotations.text(&format!("{APP_ARMOR}{}", container.name)));
        let usable = |name: &str| !name.is_empty() && name.trim() == name && name.len() <= 4095;
        if let Some((type_, local)) = annotated.filter(|(_, local)| local.is_none_or(usable)) {
            let field = Box::new(AppArmorProfile { type_: type_.into(), localhost_profile: local.map(Str::from) });
            if of_pod.as_ref() != Some(&field) {
                container.security_context.get_or_insert_default().app_armor_profile.get_or_insert(field);
            }
        }
    });
}

pub fn validate_change(at: At<'_>, annotations: &Map<Str>, old: &Map<Str>) {
    let fixed = annotations.keys().chain(old.keys()).filter(|key| *key == MIRROR || key.starts_with(APP_ARMOR));
    for key in fixed.filter(|key| annotations.get(key) != old.get(key)) {
        at.key("", key).forbidden("", "may not be added, changed or removed once the pod exists");
    }
}

pub fn warn(path: &str, annotations: &Map<Str>, spec: &PodSpec, warnings: &mut Vec<String>) {
    let has_field = spec.security_context.as_ref().is_some_and(|context| context.seccomp_profile.is_some());
    for key in annotations.keys() {
        if is_seccomp(key) && !has_field {
            warnings.push(format!("{path}metadata.annotations[{key}]: has no effect; use the seccompProfile field"));
        } else if key.starts_with(APP_ARMOR) {
            warnings.push(format!("{path}metadata.annotations[{key}]: deprecated; use the appArmorProfile field"));
        } else if key == "scheduler.alpha.kubernetes.io/critical-pod" {
            warnings.push(format!("{path}metadata.annotations[{key}]: has no effect; use priorityClassName"));
        }
    }
}
