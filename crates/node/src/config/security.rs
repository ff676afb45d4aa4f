//! Who a container runs as, and what it may do.

use std::path::{Component, Path};

use keelson_api::core::v1::{AppArmorProfile, Container, Pod, SeccompProfile};
use keelson_runtime::{AppArmor, ImageUser, Seccomp, Security};

use super::strings;
use crate::folders::SECCOMP_PROFILES;

const APPARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";
const MASKED: [&str; 12] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
const READ_ONLY: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

pub fn is_privileged(container: &Container) -> bool {
    container.security_context.as_ref().is_some_and(|context| context.privileged == Some(true))
}

/// A container's own settings go before the pod's.
pub fn security(whole: &Pod, container: &Container, image_user: &ImageUser) -> Result<Security, String> {
    let annotation = whole.metadata.annotations.text(&format!("{APPARMOR_ANNOTATION}{}", container.name));
    let pod = whole.spec.security_context.clone().unwrap_or_default();
    let own = container.security_context.clone().unwrap_or_default();
    let user = own.run_as_user.or(pod.run_as_user).map(id).transpose()?;
    if own.run_as_non_root.or(pod.run_as_non_root) == Some(true) {
        require_non_root(user, image_user)?;
    }
    let capabilities = own.capabilities.unwrap_or_default();
    let masks = own.proc_mount.as_deref() != Some("Unmasked");
    let paths = |all: &[&str]| all.iter().filter(|_| masks).map(|&path| path.into()).collect();
    Ok(Security {
        user,
        group: own.run_as_group.or(pod.run_as_group).map(id).transpose()?,
        supplemental_groups: pod
            .fs_group
            .into_iter()
            .chain(pod.supplemental_groups)
            .map(id)
            .collect::<Result<_, _>>()?,
        strict_supplemental_groups: pod.supplemental_groups_policy.as_deref() == Some("Strict"),
        add_capabilities: strings(&capabilities.add),
        drop_capabilities: strings(&capabilities.drop),
        privileged: is_privileged(container),
        no_new_privileges: own.allow_privilege_escalation == Some(false),
        read_only_root: own.read_only_root_filesystem == Some(true),
        masked_paths: paths(&MASKED),
        read_only_paths: paths(&READ_ONLY),
        seccomp: own.seccomp_profile.or(pod.seccomp_profile).map_or(Ok(Seccomp::Unconfined), |it| seccomp(&it))?,
        apparmor: own.app_armor_profile.map(apparmor).or(annotated(annotation)).or(pod.app_armor_profile.map(apparmor)),
    })
}

#[allow(clippy::boxed_local, reason = "the field is boxed")]
fn apparmor(profile: Box<AppArmorProfile>) -> AppArmor {
    match profile.type_.as_str() {
        "Unconfined" => AppArmor::Unconfined,
        "RuntimeDefault" => AppArmor::RuntimeDefault,
        _ => AppArmor::Localhost(profile.localhost_profile.unwrap_or_default().into()),
    }
}

fn annotated(profile: &str) -> Option<AppArmor> {
    match profile {
        "" => None,
        "unconfined" => Some(AppArmor::Unconfined),
        "runtime/default" => Some(AppArmor::RuntimeDefault),
        name => Some(AppArmor::Localhost(name.trim_start_matches("localhost/").into())),
    }
}

fn id(number: i64) -> Result<u32, String> {
    number.try_into().map_err(|_| format!("{number} is not a user or group id"))
}

fn require_non_root(user: Option<u32>, image_user: &ImageUser) -> Result<(), String> {
    match (user, image_user) {
        (Some(0), _) => Err("container has runAsNonRoot and runAsUser is 0".into()),
        (None, ImageUser::Id(0)) => Err("container has runAsNonRoot and image will run as root; set runAsUser".into()),
        (None, ImageUser::Name(name)) => {
            Err(format!("container has runAsNonRoot and the image's user {name:?} is not a number; set runAsUser"))
        }
        _ => Ok(()),
    }
}

fn seccomp(profile: &SeccompProfile) -> Result<Seccomp, String> {
    let below = |path: &&Path| path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    match (profile.type_.as_str(), profile.localhost_profile.as_deref().map(Path::new).filter(below)) {
        ("Unconfined", _) => Ok(Seccomp::Unconfined),
        ("RuntimeDefault", _) => Ok(Seccomp::RuntimeDefault),
        ("Localhost", Some(path)) => Ok(Seccomp::Localhost(Path::new(SECCOMP_PROFILES).join(path))),
        _ => Err(format!("the seccomp profile must be Unconfined, RuntimeDefault or a file below {SECCOMP_PROFILES}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(pod: &str, own: &str, image_user: ImageUser) -> Result<Security, String> {
        let text = format!("{{securityContext: {{{pod}}}, containers: [{{securityContext: {{{own}}}}}]}}");
        let pod = Pod { spec: keelson_api::yaml::parse(&text).unwrap(), ..Pod::default() };
        security(&pod, &pod.spec.containers[0], &image_user)
    }

    #[test]
    fn a_containers_settings_go_before_the_pods() {
        let pod =
            "runAsUser: 1, runAsGroup: 2, fsGroup: 3, supplementalGroups: [4], seccompProfile: {type: RuntimeDefault}";
        let found = resolve(pod, "runAsUser: 9, allowPrivilegeEscalation: false", ImageUser::Id(0)).unwrap();
        assert_eq!((found.user, found.group, found.supplemental_groups), (Some(9), Some(2), vec![3, 4]));
        assert!(found.no_new_privileges && found.seccomp == Seccomp::RuntimeDefault && !found.masked_paths.is_empty());
        assert!(resolve("", "seccompProfile: {type: Localhost, localhostProfile: ../x}", ImageUser::Id(0)).is_err());
    }

    #[test]
    fn non_root_must_be_provable() {
        for (own, image_user, allowed) in [
            ("", ImageUser::Id(0), false),
            ("", ImageUser::Name("app".into()), false),
            ("", ImageUser::Id(5), true),
            ("runAsUser: 0", ImageUser::Id(5), false),
            ("runAsUser: 5", ImageUser::Id(0), true),
            ("runAsNonRoot: false", ImageUser::Id(0), true),
        ] {
            assert_eq!(resolve("runAsNonRoot: true", own, image_user).is_ok(), allowed, "{own}");
        }
    }
}
