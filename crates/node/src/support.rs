//! The one table of pod fields that do not work yet, and what becomes of a pod that sets one.

use keelson_api::core::v1::{Container, Pod, PodSecurityContext, SELinuxOptions, SecurityContext};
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

const NO_SELINUX: &str = "SELinux labels cannot be applied";
const NO_DEVICES: &str = "dynamic resource allocation gives containers no devices";
const NOT_WINDOWS: &str = "it has no effect on Linux";

#[rustfmt::skip]
const TABLE: &[(Effect, &str, &str, Test)] = &[
    (Refuse, "securityContext.seLinuxOptions", NO_SELINUX,
        OfPod(|pod| of_pod(pod, |own| labels(&own.se_linux_options)))),
    (Refuse, "securityContext.seLinuxOptions", NO_SELINUX, OfContainer(|c| of(c, |own| labels(&own.se_linux_options)))),
    (Warn, "securityContext.seLinuxChangePolicy", NO_SELINUX,
        OfPod(|pod| of_pod(pod, |own| own.se_linux_change_policy.is_some()))),
    (Warn, "securityContext.windowsOptions", NOT_WINDOWS,
        OfPod(|pod| of_pod(pod, |own| own.windows_options.is_some()))),
    (Warn, "securityContext.windowsOptions", NOT_WINDOWS, OfContainer(|c| of(c, |own| own.windows_options.is_some()))),
    (Warn, "resourceClaims", NO_DEVICES, OfPod(|pod| !pod.spec.resource_claims.is_empty())),
    (Warn, "resources.claims", NO_DEVICES, OfContainer(|c| !c.resources.claims.is_empty())),
    (Warn, "lifecycle.*.tcpSocket", "the hook fails", OfContainer(has_tcp_hook)),
    (Warn, "env.valueFrom.fileKeyRef", "the variable is not set", OfContainer(reads_a_variable_from_a_file)),
    (Warn, "restartPolicyRules", "the pod's restartPolicy applies",
        OfContainer(|c| !c.restart_policy_rules.is_empty())),
    (Warn, "a container's own restartPolicy", "the pod's applies, except to sidecars", OfPod(overrides_restart_policy)),
];

/// One sentence for each field with this effect that the pod sets.
pub fn findings(pod: &Pod, ephemeral: &[Container], wanted: Effect) -> Vec<String> {
    let mut found = Vec::new();
    for (_, field, consequence, test) in TABLE.iter().filter(|(effect, ..)| *effect == wanted) {
        let say = |owner: &str| format!("{field}{owner} is not supported yet: {consequence}");
        match test {
            OfPod(is_set) => found.extend(is_set(pod).then(|| say(""))),
            OfContainer(is_set) => {
                let containers = pod.spec.all_containers().chain(ephemeral).filter(|container| is_set(container));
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

fn labels(options: &Option<Box<SELinuxOptions>>) -> bool {
    options.as_ref().is_some_and(|options| **options != SELinuxOptions::default())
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
        resources hostnameOverride name image command args workingDir ports envFrom env volumeMounts volumeDevices livenessProbe \
        readinessProbe startupProbe lifecycle terminationMessagePath terminationMessagePolicy imagePullPolicy \
        runAsUser runAsGroup runAsNonRoot supplementalGroups supplementalGroupsPolicy fsGroup fsGroupChangePolicy \
        sysctls seccompProfile capabilities privileged readOnlyRootFilesystem allowPrivilegeEscalation procMount \
        readOnly mountPath subPath subPathExpr mountPropagation recursiveReadOnly appArmorProfile hostUsers runtimeClassName \
        ephemeralContainers resizePolicy stdin stdinOnce tty";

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
            ("initContainers: [{securityContext: {seLinuxOptions: {type: a}}}]", 1, 0),
            ("hostUsers: false, securityContext: {seLinuxOptions: {level: s0}}", 1, 0),
            ("volumes: [{rbd: {}}, {nfs: {}}, {emptyDir: {medium: Tape}}, {emptyDir: {}}, {secret: {}}]", 2, 0),
            ("containers: [{tty: true, ports: [{hostPort: 80}], lifecycle: {preStop: {tcpSocket: {port: 1}}}}]", 0, 1),
        ] {
            let pod = keelson_api::yaml::parse(&format!("spec: {{{spec}}}")).unwrap();
            assert_eq!(
                (findings(&pod, &[], Refuse).len(), findings(&pod, &[], Warn).len()),
                (refusals, warnings),
                "{spec}"
            );
        }
    }
}
