//! What a policy allows. The pod has been given the policy's defaults by now, so what those ensure is not checked.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;

use keelson_api::core::v1::*;
use keelson_api::policy::v1beta1::{IDRange, PodSecurityPolicy, PodSecurityPolicySpec};
use keelson_api::{Map, Str};

use super::profiles;
use crate::plugins::pods::{self, AnyContainer, SAFE_SYSCTLS};

const MOST_FAULTS: usize = 20;

pub fn faults(policy: &PodSecurityPolicy, pod: &Pod) -> Vec<String> {
    let (annotations, whole) = (&policy.metadata.annotations, pod.spec.security_context.clone().unwrap_or_default());
    let mut check =
        Check { policy: &policy.spec, annotations, pod, whole: &whole, container: None, faults: Vec::new() };
    check.pod();
    pod.spec.volumes.iter().for_each(|volume| check.volume(volume));
    pods::containers(&pod.spec).for_each(|container| check.container(&container));
    check.faults
}

struct Check<'a> {
    policy: &'a PodSecurityPolicySpec,
    annotations: &'a Map<Str>,
    pod: &'a Pod,
    whole: &'a PodSecurityContext,
    /// The one that is being checked.
    container: Option<&'a Str>,
    faults: Vec<String>,
}

fn lists(names: &[Str], name: &str) -> bool {
    names.iter().any(|own| own == "*" || own == name)
}

impl<'a> Check<'a> {
    fn require(&mut self, holds: bool, fault: impl Display) {
        if !holds && self.faults.len() < MOST_FAULTS {
            let place = self.container.map(|name| format!("container {name}: ")).unwrap_or_default();
            self.faults.push(format!("{place}{fault}"));
        }
    }

    fn ids(&mut self, field: &str, ids: &[i64], rule: &str, ranges: &[IDRange]) {
        let is_allowed = |id: &i64| ranges.iter().any(|range| (range.min..=range.max).contains(id));
        let holds = rule == "RunAsAny" || ids.iter().all(is_allowed) && (rule == "MayRunAs" || !ids.is_empty());
        self.require(holds, format_args!("{field}: {ids:?} must be in the ranges {ranges:?}"));
    }

    fn se_linux(&mut self, options: Option<&SELinuxOptions>) {
        // The order of a level's categories means nothing.
        fn meaning(own: &SELinuxOptions) -> ([&str; 4], BTreeSet<&str>) {
            let (sensitivity, categories) = own.level.split_once(':').unwrap_or((&own.level, ""));
            ([&own.user, &own.role, &own.type_, sensitivity], categories.split(',').collect())
        }
        let wanted = self.policy.se_linux.se_linux_options.as_deref();
        let holds =
            self.policy.se_linux.rule == "RunAsAny" || wanted.is_some() && options.map(meaning) == wanted.map(meaning);
        self.require(holds, "seLinuxOptions: must be those of the policy");
    }

    fn profiles(&mut self, container: Option<&AnyContainer<'_>>) {
        if let Some(fault) = profiles::fault(self.annotations, self.pod, container) {
            self.require(false, fault);
        }
    }

    fn pod(&mut self) {
        let (policy, spec, whole) = (self.policy, &self.pod.spec, self.whole);
        let (owner, groups) = (&policy.fs_group, &policy.supplemental_groups);
        self.ids("fsGroup", whole.fs_group.as_slice(), &owner.rule, &owner.ranges);
        self.ids("supplementalGroups", &whole.supplemental_groups, &groups.rule, &groups.ranges);
        self.se_linux(whole.se_linux_options.as_deref());
        self.profiles(None);
        self.require(policy.host_network || !spec.host_network, "hostNetwork: is not allowed");
        self.require(policy.host_pid || !spec.host_pid, "hostPID: is not allowed");
        self.require(policy.host_ipc || !spec.host_ipc, "hostIPC: is not allowed");
        if let Some((classes, name)) = policy.runtime_class.as_ref().zip(spec.runtime_class_name.as_ref()) {
            self.require(
                lists(&classes.allowed_runtime_class_names, name),
                format_args!("runtimeClassName: {name} is not allowed"),
            );
        }
        for name in whole.sysctls.iter().map(|sysctl| sysctl.name.replace('/', ".")) {
            let covers = |pattern: &Str| {
                let pattern = pattern.replace('/', ".");
                pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
            };
            let is_safe = SAFE_SYSCTLS.iter().any(|&(safe, since)| safe == name && since <= 24);
            let holds = (is_safe || policy.allowed_unsafe_sysctls.iter().any(covers))
                && !policy.forbidden_sysctls.iter().any(covers);
            self.require(holds, format_args!("sysctls: {name} is not allowed"));
        }
    }

    fn volume(&mut self, volume: &Volume) {
        let (policy, name, source, type_) =
            (self.policy, &volume.name, &volume.volume_source, pods::volume_type(volume));
        // The token was once mounted from a Secret, and policies of that time must still let it in.
        let is_token =
            lists(&policy.volumes, "secret") && source.projected.as_deref().is_some_and(holds_only_the_token);
        let is_listed = policy.volumes.iter().any(|own| own == "*" || own.eq_ignore_ascii_case(type_));
        self.require(is_listed || is_token, format_args!("volume {name}: {type_} volumes are not allowed"));

        if let Some(path) =
            source.host_path.as_ref().map(|own| &own.path).filter(|_| !policy.allowed_host_paths.is_empty())
        {
            let covering =
                || policy.allowed_host_paths.iter().filter(|own| Path::new(path).starts_with(&own.path_prefix));
            let mut mounts =
                pods::containers(&self.pod.spec).flat_map(|own| own.mounts).filter(|mount| mount.name == name);
            if covering().next().is_none() {
                self.require(false, format_args!("volume {name}: the host path {path} is not allowed"));
            } else if covering().all(|own| own.read_only) {
                self.require(
                    mounts.all(|mount| mount.read_only),
                    format_args!("volume {name}: must be mounted read-only"),
                );
            }
        }
        let flex = source
            .flex_volume
            .as_ref()
            .map(|own| (&own.driver, Vec::from_iter(policy.allowed_flex_volumes.iter().map(|own| &own.driver))));
        let csi = source
            .csi
            .as_ref()
            .map(|own| (&own.driver, Vec::from_iter(policy.allowed_csi_drivers.iter().map(|own| &own.name))));
        for (driver, allowed) in flex.into_iter().chain(csi) {
            self.require(
                allowed.is_empty() || allowed.contains(&driver),
                format_args!("volume {name}: the driver {driver} is not allowed"),
            );
        }
    }

    fn container(&mut self, container: &AnyContainer<'a>) {
        self.container = Some(container.name);
        let (policy, whole, own) = (self.policy, self.whole, container.context.cloned().unwrap_or_default());
        let user = own.run_as_user.or(whole.run_as_user);
        if policy.run_as_user.rule == "MustRunAsNonRoot" {
            let may_be_root = user == Some(0) || own.run_as_non_root.or(whole.run_as_non_root) == Some(false);
            self.require(!may_be_root, "runAsUser: must not be root");
        } else {
            self.ids("runAsUser", user.as_slice(), &policy.run_as_user.rule, &policy.run_as_user.ranges);
        }
        if let Some(group) = &policy.run_as_group {
            self.ids("runAsGroup", own.run_as_group.or(whole.run_as_group).as_slice(), &group.rule, &group.ranges);
        }
        if own.se_linux_options.is_some() {
            self.se_linux(own.se_linux_options.as_deref());
        }
        self.profiles(Some(container));
        self.require(policy.privileged || own.privileged != Some(true), "privileged: is not allowed");
        let escalates =
            own.allow_privilege_escalation == Some(true) && policy.allow_privilege_escalation == Some(false);
        self.require(!escalates, "allowPrivilegeEscalation: is not allowed");
        let is_writable = own.read_only_root_filesystem != Some(true);
        self.require(!(is_writable && policy.read_only_root_filesystem), "readOnlyRootFilesystem: must be true");
        let (proc_mount, types) = (own.proc_mount.as_deref().unwrap_or("Default"), &policy.allowed_proc_mount_types);
        let holds = lists(types, proc_mount) || types.is_empty() && proc_mount == "Default";
        self.require(holds, format_args!("procMount: {proc_mount} is not allowed"));
        for name in own.capabilities.iter().flat_map(|own| &own.add) {
            let holds = lists(&policy.allowed_capabilities, name) || policy.default_add_capabilities.contains(name);
            self.require(holds, format_args!("capabilities: {name} may not be added"));
        }
        for port in container.ports.iter().map(|port| port.host_port).filter(|&port| port > 0) {
            let holds = policy.host_ports.iter().any(|range| (range.min..=range.max).contains(&port));
            self.require(holds, format_args!("hostPort: {port} is not allowed"));
        }
    }
}

fn holds_only_the_token(volume: &ProjectedVolumeSource) -> bool {
    volume.sources.iter().all(|source| {
        let is_namespace = |file: &DownwardAPIVolumeFile| {
            file.path == "namespace"
                && file.field_ref.as_ref().is_some_and(|own| own.field_path == "metadata.namespace")
        };
        source.service_account_token.as_ref().is_some_and(|own| own.path == "token" && own.audience.is_empty())
            || source.config_map.as_ref().is_some_and(|own| own.local_object_reference.name == "kube-root-ca.crt")
            || source.downward_api.as_ref().is_some_and(|own| own.items.iter().all(is_namespace))
    })
}
