//! PodSecurityPolicies, as Kubernetes 1.24 had them.

use keelson_api::core::v1::VolumeSource;
use keelson_api::policy::v1beta1::*;
use keelson_api::reflect::Struct;

use crate::pod::{annotations, disks, security};
use crate::prelude::*;

const GROUP_RULES: &[&str] = &["MayRunAs", "MustRunAs", "RunAsAny"];

impl Strategy for PodSecurityPolicy {
    const POLICY: Policy = RETURNS_DELETED;
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Priv", "Whether containers may be privileged.", |own| own.spec.privileged.to_string()),
        text("Caps", "The capabilities that may be added.", |own| commas(&own.spec.allowed_capabilities)),
        text("SELinux", "The rule for SELinux labels.", |own| own.spec.se_linux.rule.to_string()),
        text("RunAsUser", "The rule for user IDs.", |own| own.spec.run_as_user.rule.to_string()),
        text("FsGroup", "The rule for the group of volumes.", |own| own.spec.fs_group.rule.to_string()),
        text("SupGroup", "The rule for further groups.", |own| own.spec.supplemental_groups.rule.to_string()),
        text("ReadOnlyRootFs", "Whether root file systems must be read-only.", |own| {
            own.spec.read_only_root_filesystem.to_string()
        }),
        text("Volumes", "The types of volume that are allowed.", |own| commas(&own.spec.volumes)),
    ];

    fn set_defaults(&mut self) {
        self.spec.allow_privilege_escalation.get_or_insert(true);
    }

    fn validate(&self, root: At<'_>) {
        let (at, spec) = (root.field("spec"), &self.spec);
        profiles(root.field("metadata.annotations"), &self.metadata.annotations);
        identities(at, spec);
        capabilities(root, spec);
        volumes(at, spec);
        sysctls(at, spec);
        at.check_some("runtimeClass", &spec.runtime_class, runtime_classes);
        at.check_each("allowedProcMountTypes", &spec.allowed_proc_mount_types, |at, type_| {
            at.one_of("", type_, &["Default", "Unmasked"]);
        });
        if spec.default_allow_privilege_escalation == Some(true) && spec.allow_privilege_escalation == Some(false) {
            at.invalid("defaultAllowPrivilegeEscalation", true, "needs allowPrivilegeEscalation");
        }
    }
}

fn profiles(at: At<'_>, given: &Map<Str>) {
    for (key, value) in given.iter().filter(|(_, value)| !value.is_empty()) {
        let Some((domain, field @ ("allowedProfileNames" | "defaultProfileName"))) = key.split_once('/') else {
            continue;
        };
        let is_list = field == "allowedProfileNames";
        for name in value.split(|letter| is_list && letter == ',') {
            let sound = match domain {
                "apparmor.security.beta.kubernetes.io" => name.is_empty() || annotations::profile(name).is_some(),
                "seccomp.security.alpha.kubernetes.io" if is_list && name == "*" => true,
                "seccomp.security.alpha.kubernetes.io" => annotations::seccomp_profile(name)
                    .is_some_and(|(_, path)| syntax::descending_path(path.unwrap_or_default()).is_ok()),
                _ => true,
            };
            if !sound {
                at.key("", key).invalid("", name, annotations::PROFILES);
            }
        }
    }
}

fn identities(at: At<'_>, spec: &PodSecurityPolicySpec) {
    let strategy = |at: At<'_>, rule: &Str, rules: &[&str], ranges: &[IDRange]| {
        at.one_of("rule", rule, rules);
        for (at, range) in at.each("ranges", ranges) {
            at.within("min", range.min, 0..=range.max);
            at.non_negative("max", range.max);
        }
    };
    let PodSecurityPolicySpec { run_as_user: user, supplemental_groups: groups, fs_group, .. } = spec;
    strategy(at.field("runAsUser"), &user.rule, &["MustRunAs", "MustRunAsNonRoot", "RunAsAny"], &user.ranges);
    strategy(at.field("supplementalGroups"), &groups.rule, GROUP_RULES, &groups.ranges);
    strategy(at.field("fsGroup"), &fs_group.rule, GROUP_RULES, &fs_group.ranges);
    if let Some((at, group)) = at.some("runAsGroup", &spec.run_as_group) {
        strategy(at, &group.rule, GROUP_RULES, &group.ranges);
        if GROUP_RULES.contains(&group.rule.as_str()) && (group.rule == "RunAsAny") != group.ranges.is_empty() {
            at.invalid("ranges", &group.ranges, "RunAsAny takes no ranges, and the other rules need one");
        }
    }
    at.one_of("seLinux.rule", &spec.se_linux.rule, &["MustRunAs", "RunAsAny"]);
}

/// Kubernetes reports these fields without `spec`.
fn capabilities(at: At<'_>, spec: &PodSecurityPolicySpec) {
    let dropped = &spec.required_drop_capabilities;
    if !dropped.is_empty() && spec.allowed_capabilities.iter().any(|name| name == "*") {
        at.invalid("requiredDropCapabilities", dropped, "must be empty when every capability is allowed");
    }
    let dropped: Seen<&Str> = dropped.iter().collect();
    for (field, names) in [
        ("defaultAddCapabilities", &spec.default_add_capabilities),
        ("allowedCapabilities", &spec.allowed_capabilities),
    ] {
        for name in names.iter().filter(|name| dropped.contains(name)) {
            at.invalid(field, name, "is in requiredDropCapabilities too");
        }
    }
}

fn volumes(at: At<'_>, spec: &PodSecurityPolicySpec) {
    // A type has the name of its field in a pod, but for one.
    let fields = VolumeSource::default().info().fields.iter();
    let types: Vec<&str> = fields.map(|field| if field.name == "cephfs" { "cephFS" } else { field.name }).collect();
    for type_ in spec.volumes.iter().filter(|type_| *type_ != "*") {
        at.one_of("volumes", type_, &types);
    }
    at.check_each("allowedHostPaths", &spec.allowed_host_paths, |at, own| {
        at.mandatory("", &own.path_prefix, syntax::no_backsteps);
    });
    at.check_each("allowedFlexVolumes.allowedFlexVolumes", &spec.allowed_flex_volumes, |at, own| {
        at.present("driver", &own.driver);
    });
    at.check_each("allowedCSIDrivers.allowedCSIDriver", &spec.allowed_csi_drivers, |at, own| {
        disks::csi_driver(at.field("name"), &own.name);
    });
}

fn sysctls(at: At<'_>, spec: &PodSecurityPolicySpec) {
    let (allowed, forbidden) = (&spec.allowed_unsafe_sysctls, &spec.forbidden_sysctls);
    for (field, patterns) in [("allowedUnsafeSysctls", allowed), ("forbiddenSysctls", forbidden)] {
        for (at, pattern) in at.each(field, patterns) {
            let example = pattern.strip_suffix('*').map(|prefix| format!("{prefix}a"));
            if security::sysctl_name(example.as_deref().unwrap_or(pattern)).is_err() {
                at.invalid("", pattern, "must be a kernel parameter, or the start of one followed by *");
            }
        }
        if patterns.len() > 1 && patterns.iter().any(|pattern| pattern == "*") {
            at.forbidden(field, "* must be the only entry");
        }
    }
    let (names, prefixes): (Vec<&Str>, Vec<&Str>) = forbidden.iter().partition(|pattern| !pattern.ends_with('*'));
    let names: Seen<&str> = names.into_iter().map(Str::as_str).collect();
    let prefixes: Seen<&str> = prefixes.into_iter().map(|pattern| pattern.trim_end_matches('*')).collect();
    for (at, pattern) in at.each("allowedUnsafeSysctls", allowed) {
        let mut starts = (0..=pattern.len().min(253)).filter_map(|length| pattern.get(..length));
        if names.contains(pattern) || starts.any(|start| prefixes.contains(start)) {
            at.invalid("", pattern, "is in forbiddenSysctls too");
        }
    }
}

fn runtime_classes(at: At<'_>, options: &RuntimeClassStrategyOptions) {
    let (allowed, mut seen) = (&options.allowed_runtime_class_names, Seen::new());
    for (at, name) in at.each("allowedRuntimeClassNames", allowed) {
        if name != "*" {
            at.syntax("", name, names::dns_subdomain);
        }
        at.unique("", name.as_str(), &mut seen);
    }
    if seen.contains("*") && allowed.len() > 1 {
        at.invalid("allowedRuntimeClassNames", allowed, "* must be the only entry");
    }
    if let Some(default) = &options.default_runtime_class_name {
        at.syntax("defaultRuntimeClassName", default, names::dns_subdomain);
        if !seen.contains("*") && !seen.contains(default) {
            at.required("allowedRuntimeClassNames", format_args!("must include the default, {default:?}"));
        }
    }
}
