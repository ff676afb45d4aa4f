//! A policy's annotations on seccomp and AppArmor. They name profiles as pods' annotations once did, but what is
//! defaulted and checked here is the field, since that is what the node reads.

use keelson_api::core::v1::{AppArmorProfile, Pod, SeccompProfile};
use keelson_api::{Map, Str, format_str};

use crate::plugins::pods::{self, APP_ARMOR, AnyContainer, CONTAINER_SECCOMP, POD_SECCOMP};

const DEFAULT_SECCOMP: &str = "seccomp.security.alpha.kubernetes.io/defaultProfileName";
const ALLOWED_SECCOMP: &str = "seccomp.security.alpha.kubernetes.io/allowedProfileNames";
const DEFAULT_APP_ARMOR: &str = "apparmor.security.beta.kubernetes.io/defaultProfileName";
const ALLOWED_APP_ARMOR: &str = "apparmor.security.beta.kubernetes.io/allowedProfileNames";

/// The type, and the name of a local profile.
type Profile = (Str, Option<Str>);

fn parse(name: &str) -> Option<Profile> {
    match name {
        "runtime/default" | "docker/default" => Some(("RuntimeDefault".into(), None)),
        "unconfined" => Some(("Unconfined".into(), None)),
        _ => Some(("Localhost".into(), Some(name.strip_prefix("localhost/")?.into()))),
    }
}

fn seccomp_field(name: &str) -> Option<Box<SeccompProfile>> {
    parse(name).map(|(type_, localhost_profile)| Box::new(SeccompProfile { type_, localhost_profile }))
}

/// Kubernetes 1.24 did this for every new pod, so it does not count as a policy's change.
pub fn adopt_seccomp_annotations(Pod { metadata, spec, .. }: &mut Pod) {
    if let Some(profile) = seccomp_field(metadata.annotations.text(POD_SECCOMP)) {
        spec.security_context.get_or_insert_default().seccomp_profile.get_or_insert(profile);
    }
    for container in spec.init_containers.iter_mut().chain(&mut spec.containers) {
        if let Some(profile) =
            seccomp_field(metadata.annotations.text(&format!("{CONTAINER_SECCOMP}{}", container.name)))
        {
            container.security_context.get_or_insert_default().seccomp_profile.get_or_insert(profile);
        }
    }
}

pub fn fill_in(policy: &Map<Str>, pod: &mut Pod) {
    let whole = pod.spec.security_context.get_or_insert_default();
    if let Some(profile) = seccomp_field(policy.text(DEFAULT_SECCOMP)).filter(|_| whole.seccomp_profile.is_none()) {
        whole.seccomp_profile = Some(profile);
        pod.metadata.annotations.insert(POD_SECCOMP, policy.text(DEFAULT_SECCOMP));
    }
    // A new pod's AppArmor annotations become fields after admission has changed it.
    if let Some(default) = policy.get(DEFAULT_APP_ARMOR).filter(|name| !name.is_empty()) {
        let bare = pods::containers(&pod.spec).filter(|own| app_armor(pod, own).is_none());
        let keys: Vec<Str> = bare.map(|own| format_str!("{APP_ARMOR}{}", own.name)).collect();
        pod.metadata.annotations.extend(keys.into_iter().map(|key| (key, default.clone())));
    }
}

fn app_armor(pod: &Pod, container: &AnyContainer<'_>) -> Option<Profile> {
    let read = |own: &AppArmorProfile| (own.type_.clone(), own.localhost_profile.clone());
    let own = container.context.and_then(|context| context.app_armor_profile.as_deref());
    let annotated = || parse(pod.metadata.annotations.text(&format!("{APP_ARMOR}{}", container.name)));
    own.map(read)
        .or_else(annotated)
        .or_else(|| pod.spec.security_context.as_ref()?.app_armor_profile.as_deref().map(read))
}

/// Gives what is wrong with a container's profiles, or with the pod's own.
pub fn fault(policy: &Map<Str>, pod: &Pod, container: Option<&AnyContainer<'_>>) -> Option<String> {
    let is_listed = |list: &str, profile: &Option<Profile>| list.split(',').any(|name| parse(name) == *profile);
    let of_pod = pod.spec.security_context.as_ref().and_then(|context| context.seccomp_profile.as_ref());
    let seccomp = container.and_then(|own| own.context?.seccomp_profile.as_ref()).or(of_pod);
    let seccomp = seccomp.map(|own| (own.type_.clone(), own.localhost_profile.clone()));
    let allowed = policy.text(ALLOWED_SECCOMP);
    if !is_listed(allowed, &seccomp) && !allowed.split(',').any(|name| name == "*") {
        return Some(format!("seccompProfile: must be one of [{allowed}]"));
    }
    let allowed = policy.get(ALLOWED_APP_ARMOR)?;
    (!is_listed(allowed, &app_armor(pod, container?))).then(|| format!("appArmorProfile: must be one of [{allowed}]"))
}
