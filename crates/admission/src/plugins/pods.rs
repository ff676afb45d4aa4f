//! Readings of a pod that several plugins share.

use keelson_api::Str;
use keelson_api::core::v1::*;

/// What init, main and ephemeral containers have in common, as far as policies look.
pub(super) struct AnyContainer<'a> {
    pub name: &'a Str,
    pub image: &'a Str,
    pub pull_policy: &'a Str,
    pub ports: &'a [ContainerPort],
    pub mounts: &'a [VolumeMount],
    pub probes: [&'a Option<Box<Probe>>; 3],
    pub lifecycle: Option<&'a Lifecycle>,
    pub context: Option<&'a SecurityContext>,
}

pub(super) fn containers(spec: &PodSpec) -> impl Iterator<Item = AnyContainer<'_>> {
    macro_rules! view {
        ($own:expr) => {
            AnyContainer {
                name: &$own.name,
                image: &$own.image,
                pull_policy: &$own.image_pull_policy,
                ports: &$own.ports,
                mounts: &$own.volume_mounts,
                probes: [&$own.liveness_probe, &$own.readiness_probe, &$own.startup_probe],
                lifecycle: $own.lifecycle.as_deref(),
                context: $own.security_context.as_deref(),
            }
        };
    }
    let ephemeral = spec.ephemeral_containers.iter().map(|own| view!(own.ephemeral_container_common));
    spec.all_containers().map(|own| view!(own)).chain(ephemeral)
}

/// Whether an update would run something that the pod did not run before.
pub(super) fn runs_new_image(spec: &PodSpec, old: &PodSpec) -> bool {
    !containers(spec).map(|own| own.image).eq(containers(old).map(|own| own.image))
}

/// The name of the field that the volume sets, such as `hostPath`.
pub(super) fn volume_type(volume: &Volume) -> &'static str {
    use keelson_api::reflect::Struct;
    let source = &volume.volume_source;
    let set = source.info().fields.iter().enumerate().find(|(index, _)| !source.field(*index).is_zero());
    set.map_or("unknown", |(_, field)| field.name)
}

/// The kernel parameters that affect only their own pod, each with the minor version of Kubernetes that says so.
pub(super) const SAFE_SYSCTLS: [(&str, u32); 12] = [
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_wmem", 32),
];

/// Annotations that name a profile. Those that end in a slash go on with a container's name.
pub(super) const APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";
pub(super) const POD_SECCOMP: &str = "seccomp.security.alpha.kubernetes.io/pod";
pub(super) const CONTAINER_SECCOMP: &str = "container.seccomp.security.alpha.kubernetes.io/";
