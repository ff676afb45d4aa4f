//! The one table of pod fields that do not work yet, and what becomes of a pod that sets one.

use keelson_api::core::v1::{AppArmorProfile, Container, Pod, PodSecurityContext, SELinuxOptions, SecurityContext};
use keelson_api::pod::ResourceList;
use keelson_volumes::missing_support;

use Effect::{Refuse, Warn};
use Test::{OfContainer, OfPod};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Without it the pod would be less confined than it asks to be, or lack its data.
    Refuse,
    Warn,
}

enum Test {
    OfPod(fn(&Pod) -> bool),
    OfContainer(fn(&Container) -> bool),
}

const NO_APPARMOR: &str = "AppArmor profiles cannot be applied";
const NO_SELINUX: &str = "SELinux labels cannot be applied";
const NO_DEVICES: &str = "no devices are given to containers";
const NOT_WINDOWS: &str = "it has no effect on Linux";

#[rustfmt::skip]
const TABLE: &[(Effect, &str, &str, Test)] = &[
    (Refuse, "securityContext.appArmorProfile", NO_APPARMOR,
        OfPod(|pod| of_pod(pod, |own| confines(&own.app_armor_profile)))),
    (Refuse, "securityContext.appArmorProfile", NO_APPARMOR,
        OfContainer(|c| of(c, |own| confines(&own.app_armor_profile)))),
    (Refuse, "an AppArmor annotation", NO_APPARMOR, OfPod(has_apparmor_annotation)),
    (Refuse, "securityContext.seLinuxOptions", NO_SELINUX,
        OfPod(|pod| of_pod(pod, |own| labels(&own.se_linux_options)))),
    (Refuse, "securityContext.seLinuxOptions", NO_SELINUX, OfContainer(|c| of(c, |own| labels(&own.se_linux_options)))),
    (Refuse, "hostUsers", "pods cannot have user namespaces", OfPod(|pod| pod.spec.host_users == Some(false))),
    (Refuse, "runtimeClassName", "there is only one runtime", OfPod(|pod| pod.spec.runtime_class_name.is_some())),
    (Refuse, "volumeMounts.recursiveReadOnly", "nested mounts would stay writable",
        OfContainer(needs_recursive_read_only)),
    (Refuse, "volumeDevices", "block volumes cannot be attached", OfContainer(|c| !c.volume_devices.is_empty())),
    (Warn, "securityContext.seLinuxChangePolicy", NO_SELINUX,
        OfPod(|pod| of_pod(pod, |own| own.se_linux_change_policy.is_some()))),
    (Warn, "securityContext.windowsOptions", NOT_WINDOWS,
        OfPod(|pod| of_pod(pod, |own| own.windows_options.is_some()))),
    (Warn, "securityContext.windowsOptions", NOT_WINDOWS, OfContainer(|c| of(c, |own| own.windows_options.is_some()))),
    (Warn, "ephemeralContainers", "they are not started", OfPod(|pod| !pod.spec.ephemeral_containers.is_empty())),
    (Warn, "resourceClaims", NO_DEVICES, OfPod(|pod| !pod.spec.resource_claims.is_empty())),
    (Warn, "resources.claims", NO_DEVICES, OfContainer(|c| !c.resources.claims.is_empty())),
    (Warn, "volumes.emptyDir.sizeLimit", "it holds only for the medium Memory", OfPod(limits_a_disk_folder)),
    (Warn, "a resize", "new amounts apply when the container next restarts", OfPod(is_resized)),
    (Warn, "resizePolicy", "a resize restarts nothing", OfContainer(restarts_on_resize)),
    (Warn, "resources.limits.ephemeral-storage", "disk use is not limited",
        OfContainer(|c| c.resources.limits.contains_key("ephemeral-storage"))),
    (Warn, "ports.hostPort", "the host does not forward it; use a Service or hostNetwork", OfPod(forwards_a_host_port)),
    (Warn, "a gRPC probe", "it is not run, and counts as passed", OfContainer(has_grpc_probe)),
    (Warn, "lifecycle.*.tcpSocket", "the hook fails", OfContainer(has_tcp_hook)),
    (Warn, "env.valueFrom.fileKeyRef", "the variable is not set", OfContainer(reads_a_variable_from_a_file)),
    (Warn, "restartPolicyRules", "the pod's restartPolicy applies",
        OfContainer(|c| !c.restart_policy_rules.is_empty())),
    (Warn, "a container's own restartPolicy", "the pod's applies, except to sidecars", OfPod(overrides_restart_policy)),
    (Warn, "stdin", "the input stays open, but nothing can attach to it", OfContainer(|c| c.stdin)),
    (Warn, "stdinOnce", "the input is never closed", OfContainer(|c| c.stdin_once)),
    (Warn, "tty", "the container gets no terminal", OfContainer(|c| c.tty)),
];

/// One sentence for each field with this effect that the pod sets.
pub fn findings(pod: &Pod, wanted: Effect) -> Vec<String> {
    let mut found = Vec::new();
    for (_, field, consequence, test) in TABLE.iter().filter(|(effect, ..)| *effect == wanted) {
        let say = |owner: &str| format!("{field}{owner} is not supported yet: {consequence}");
        match test {
            OfPod(is_set) => found.extend(is_set(pod).then(|| say(""))),
            OfContainer(is_set) => {
                let containers = pod.spec.all_containers().filter(|container| is_set(container));
                found.extend(containers.map(|container| say(&format!(" of container {:?}", container.name))));
            }
        }
    }
    if wanted == Refuse {
        found.extend(pod.spec.volumes.iter().filter_map(|volume| {
            Some(format!("{} of volume {:?} is not supported yet", missing_support(volume)?, volume.name))
        }));
    }
    found
}

fn of_pod(pod: &Pod, test: fn(&PodSecurityContext) -> bool) -> bool {
    pod.spec.security_context.as_deref().is_some_and(test)
}

fn of(container: &Container, test: fn(&SecurityContext) -> bool) -> bool {
    container.security_context.as_deref().is_some_and(test)
}

fn confines(profile: &Option<Box<AppArmorProfile>>) -> bool {
    profile.as_ref().is_some_and(|profile| profile.type_ != "Unconfined")
}

fn labels(options: &Option<Box<SELinuxOptions>>) -> bool {
    options.as_ref().is_some_and(|options| **options != SELinuxOptions::default())
}

fn has_apparmor_annotation(pod: &Pod) -> bool {
    pod.metadata.annotations.iter().any(|(key, profile)| {
        key.starts_with("container.apparmor.security.beta.kubernetes.io/") && !matches!(&**profile, "" | "unconfined")
    })
}

fn needs_recursive_read_only(container: &Container) -> bool {
    container.volume_mounts.iter().any(|mount| mount.recursive_read_only.as_deref() == Some("Enabled"))
}

fn limits_a_disk_folder(pod: &Pod) -> bool {
    let mut folders = pod.spec.volumes.iter().filter_map(|volume| volume.volume_source.empty_dir.as_ref());
    folders.any(|folder| folder.medium.is_empty() && folder.size_limit.is_some_and(|limit| limit.is_positive()))
}

fn is_resized(pod: &Pod) -> bool {
    let same = |a: &ResourceList, b: &ResourceList| ["cpu", "memory"].iter().all(|name| a.get(name) == b.get(name));
    let statuses = || pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
    pod.spec.all_containers().any(|container| {
        let applied = statuses().find(|status| status.name == container.name).and_then(|it| it.resources.as_ref());
        let wanted = &container.resources;
        applied
            .is_some_and(|applied| !same(&applied.limits, &wanted.limits) || !same(&applied.requests, &wanted.requests))
    })
}

fn restarts_on_resize(container: &Container) -> bool {
    container.resize_policy.iter().any(|policy| policy.restart_policy == "RestartContainer")
}

fn forwards_a_host_port(pod: &Pod) -> bool {
    !pod.spec.host_network && pod.spec.all_containers().flat_map(|each| &each.ports).any(|port| port.host_port != 0)
}

fn has_grpc_probe(container: &Container) -> bool {
    let probes = [&container.startup_probe, &container.readiness_probe, &container.liveness_probe];
    probes.into_iter().flatten().any(|probe| probe.probe_handler.grpc.is_some())
}

fn has_tcp_hook(container: &Container) -> bool {
    let mut hooks = container.lifecycle.iter().flat_map(|hooks| [&hooks.post_start, &hooks.pre_stop]).flatten();
    hooks.any(|hook| hook.tcp_socket.is_some())
}

fn reads_a_variable_from_a_file(container: &Container) -> bool {
    container.env.iter().filter_map(|variable| variable.value_from.as_ref()).any(|from| from.file_key_ref.is_some())
}

fn overrides_restart_policy(pod: &Pod) -> bool {
    let plain_init = pod.spec.init_containers.iter().filter(|container| !container.is_sidecar());
    plain_init.chain(&pod.spec.containers).any(|container| container.restart_policy.is_some())
}

#[cfg(test)]
mod tests {
    use keelson_api::core::v1::{PodSpec, VolumeMount};
    use keelson_api::reflect::Struct;

    use super::*;

    /// Fields that the node honours, if need be with the exceptions of the table, or that are another component's.
    const HANDLED: &str = "volumes initContainers containers restartPolicy terminationGracePeriodSeconds \
        activeDeadlineSeconds dnsPolicy nodeSelector serviceAccountName serviceAccount automountServiceAccountToken \
        nodeName hostNetwork hostPID hostIPC shareProcessNamespace securityContext imagePullSecrets hostname subdomain \
        affinity schedulerName tolerations hostAliases priorityClassName priority dnsConfig readinessGates \
        enableServiceLinks preemptionPolicy overhead topologySpreadConstraints setHostnameAsFQDN os schedulingGates \
        resources hostnameOverride name image command args workingDir ports envFrom env volumeMounts livenessProbe \
        readinessProbe startupProbe lifecycle terminationMessagePath terminationMessagePolicy imagePullPolicy \
        runAsUser runAsGroup runAsNonRoot supplementalGroups supplementalGroupsPolicy fsGroup fsGroupChangePolicy \
        sysctls seccompProfile capabilities privileged readOnlyRootFilesystem allowPrivilegeEscalation procMount \
        readOnly mountPath subPath subPathExpr mountPropagation";

    #[test]
    fn every_field_is_handled_or_in_the_table() {
        let types = [
            PodSpec::default().info(),
            Container::default().info(),
            PodSecurityContext::default().info(),
            SecurityContext::default().info(),
            VolumeMount::default().info(),
        ];
        let listed = TABLE.iter().filter_map(|(_, field, ..)| field.rsplit('.').next());
        let known: Vec<&str> = HANDLED.split_whitespace().chain(listed).collect();
        for field in types.iter().flat_map(|info| info.json_fields()) {
            assert!(known.contains(&field.name), "{}", field.name);
        }
    }

    #[test]
    fn confinement_and_data_refuse_and_the_rest_warns() {
        for (spec, refusals, warnings) in [
            ("securityContext: {appArmorProfile: {type: Unconfined}, seLinuxOptions: {}}", 0, 0),
            ("initContainers: [{securityContext: {appArmorProfile: {type: RuntimeDefault}}}]", 1, 0),
            ("hostUsers: false, securityContext: {seLinuxOptions: {level: s0}}", 2, 0),
            ("volumes: [{nfs: {}}, {emptyDir: {medium: HugePages}}, {emptyDir: {}}, {secret: {}}]", 2, 0),
            ("containers: [{tty: true, ports: [{hostPort: 80}], readinessProbe: {grpc: {port: 1}}}]", 0, 3),
            ("hostNetwork: true, containers: [{ports: [{hostPort: 80}]}]", 0, 0),
        ] {
            let pod = keelson_api::yaml::parse(&format!("spec: {{{spec}}}")).unwrap();
            assert_eq!((findings(&pod, Refuse).len(), findings(&pod, Warn).len()), (refusals, warnings), "{spec}");
        }
    }
}
