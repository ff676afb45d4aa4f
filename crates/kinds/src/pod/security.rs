//! Validation of security contexts, and of the settings that an operating system or a user namespace rules out.

use std::ops::RangeInclusive;

use keelson_api::core::v1::*;

use super::each_container;
use crate::prelude::*;

const IDS: RangeInclusive<i64> = 0..=i32::MAX as i64;
const PROFILE_TYPES: &[&str] = &["Localhost", "RuntimeDefault", "Unconfined"];

pub fn container(at: At<'_>, context: &SecurityContext, pod: &PodSpec) {
    at.within("runAsUser", context.run_as_user, IDS);
    at.within("runAsGroup", context.run_as_group, IDS);
    at.one_of("procMount", &context.proc_mount, &["Default", "Unmasked"]);
    if context.proc_mount.as_deref() == Some("Unmasked") && pod.host_users != Some(false) {
        at.invalid("procMount", "Unmasked", "needs hostUsers: false");
    }
    if context.allow_privilege_escalation == Some(false) {
        let is_admin = context.capabilities.iter().flat_map(|own| &own.add).any(|name| name == "CAP_SYS_ADMIN");
        if is_admin || context.privileged == Some(true) {
            at.wrong("", "allowPrivilegeEscalation cannot be false with privileged or with CAP_SYS_ADMIN");
        }
    }
    at.check_some("seccompProfile", &context.seccomp_profile, seccomp);
    at.check_some("appArmorProfile", &context.app_armor_profile, app_armor);
    at.check_some("windowsOptions", &context.windows_options, windows_options);
}

pub fn pod(at: At<'_>, spec: &PodSpec) {
    at.check_some("securityContext", &spec.security_context, |at, context| pod_context(at, context, spec));
    if spec.share_process_namespace == Some(true) && spec.host_pid {
        at.invalid("securityContext.shareProcessNamespace", true, "may not be set along with hostPID");
    }
    if spec.host_users == Some(false) {
        const WHY: &str = "may not be set when hostUsers is false";
        let shared = [("hostNetwork", spec.host_network), ("hostPID", spec.host_pid), ("hostIPC", spec.host_ipc)];
        forbid(at, &shared, WHY);
        each_container(at, spec, |at, own| forbid(at, &[("volumeDevices", !own.volume_devices.is_empty())], WHY));
    }
    host_processes(at, spec);
    if let Some(os) = &spec.os {
        if os.name.is_empty() {
            at.missing("os.name")
        } else {
            _ = at.one_of("os", &os.name, &["linux", "windows"])
        }
        match os.name.as_str() {
            "linux" => linux(at, spec),
            "windows" => windows(at, spec),
            _ => {}
        }
    }
}

fn pod_context(at: At<'_>, context: &PodSecurityContext, spec: &PodSpec) {
    at.within("fsGroup", context.fs_group, IDS);
    at.within("runAsUser", context.run_as_user, IDS);
    at.within("runAsGroup", context.run_as_group, IDS);
    at.check_each("supplementalGroups", &context.supplemental_groups, |at, group| at.within("", *group, IDS));
    at.one_of("fsGroupChangePolicy", &context.fs_group_change_policy, &["Always", "OnRootMismatch"]);
    at.one_of("supplementalGroupsPolicy", &context.supplemental_groups_policy, &["Merge", "Strict"]);
    at.one_of("seLinuxChangePolicy", &context.se_linux_change_policy, &["Recursive"]);
    at.check_some("seccompProfile", &context.seccomp_profile, seccomp);
    at.check_some("appArmorProfile", &context.app_armor_profile, app_armor);
    at.check_some("windowsOptions", &context.windows_options, windows_options);
    let mut names = Seen::new();
    for (at, Sysctl { name, .. }) in at.each("sysctls", &context.sysctls) {
        if at.mandatory("name", name, sysctl_name) {
            at.unique("name", name, &mut names);
        }
        let dotted = name.replace('/', ".");
        let is_ipc = ["kernel.shm", "kernel.msg", "fs.mqueue."].iter().any(|start| dotted.starts_with(start));
        if spec.host_network && dotted.starts_with("net.") || spec.host_ipc && (is_ipc || dotted == "kernel.sem") {
            at.invalid("name", name, "would change the host, whose namespace the pod shares");
        }
    }
}

pub fn sysctl_name(name: &str) -> names::Verdict {
    let is_edge = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    let is_part = |part: &str| {
        part.starts_with(is_edge)
            && part.ends_with(is_edge)
            && part.chars().all(|own| is_edge(own) || "-_".contains(own))
    };
    let sound = name.len() <= 253 && name.split(['.', '/']).all(is_part);
    syntax::holds(sound, "must be a kernel parameter, such as net.core.somaxconn, of at most 253 characters")
}

fn seccomp(at: At<'_>, profile: &SeccompProfile) {
    at.choice("type", &profile.type_, PROFILE_TYPES);
    match (profile.type_ == "Localhost", &profile.localhost_profile) {
        (true, Some(path)) => _ = at.syntax("localhostProfile", path, syntax::descending_path),
        (true, None) => at.required("localhostProfile", "the type Localhost needs it"),
        (false, Some(path)) => at.invalid("localhostProfile", path, "is only for the type Localhost"),
        (false, None) => {}
    }
}

fn app_armor(at: At<'_>, profile: &AppArmorProfile) {
    if !at.choice("type", &profile.type_, PROFILE_TYPES) {
        return;
    }
    if profile.type_ == "Localhost" {
        at.mandatory("localhostProfile", &profile.localhost_profile, syntax::trimmed);
        at.max_bytes("localhostProfile", profile.localhost_profile.as_ref().map_or(0, Str::len), 4095);
    } else if let Some(name) = &profile.localhost_profile {
        at.invalid("localhostProfile", name, "is only for the type Localhost");
    }
}

fn windows_options(at: At<'_>, options: &WindowsSecurityContextOptions) {
    at.syntax("gmsaCredentialSpecName", &options.gmsa_credential_spec_name, names::dns_subdomain);
    if options.gmsa_credential_spec.as_ref().is_some_and(|spec| spec.is_empty() || spec.len() > 64 * 1024) {
        at.wrong("gmsaCredentialSpec", "must be between 1 byte and 64 KiB long");
    }
    at.syntax("runAsUserName", &options.run_as_user_name, windows_user);
}

fn windows_user(text: &str) -> names::Verdict {
    let (domain, user) = text.split_once('\\').unwrap_or(("", text));
    let is_net_bios =
        domain.len() <= 15 && !domain.starts_with('.') && !domain.contains(|own| "/:*?\"<>|".contains(own));
    syntax::printable(text)?;
    syntax::holds(
        domain.len() < 256 && (is_net_bios || syntax::driver_name(domain).is_ok()),
        "has a malformed domain",
    )?;
    let is_plain =
        !user.contains(|own| "\"/\\:;|=,+*?<>@[]".contains(own)) && !user.trim_matches(['.', ' ']).is_empty();
    syntax::holds(user.len() <= 104 && is_plain, "must be a Windows user name, as in USER or DOMAIN\\USER")
}

fn host_processes(at: At<'_>, spec: &PodSpec) {
    let setting = |options: &Option<Box<WindowsSecurityContextOptions>>| options.as_ref()?.host_process;
    let of_pod = spec.security_context.as_ref().and_then(|context| setting(&context.windows_options));
    let (mut some, mut all) = (false, true);
    each_container(at, spec, |at, container| {
        let own = container.security_context.as_ref().and_then(|context| setting(&context.windows_options));
        if let Some((own, _)) = own.zip(of_pod).filter(|(own, of_pod)| own != of_pod) {
            at.invalid("securityContext.windowsOptions.hostProcess", own, "must agree with the pod's setting");
        }
        let is_host_process = own.or(of_pod) == Some(true);
        (some, all) = (some || is_host_process, all && is_host_process);
    });
    if some && !all {
        at.wrong("", "either every container is a host process or none is");
    }
    if some && !spec.host_network {
        at.invalid("hostNetwork", false, "must be true in a pod of host processes");
    }
}

fn forbid(at: At<'_>, fields: &[(&str, bool)], why: &str) {
    fields.iter().filter(|(_, set)| *set).for_each(|(field, _)| at.forbidden(field, why));
}

fn linux(at: At<'_>, spec: &PodSpec) {
    const FIELD: &str = "securityContext.windowsOptions";
    const WHY: &str = "may not be set in a Linux pod";
    forbid(at, &[(FIELD, spec.security_context.as_ref().is_some_and(|own| own.windows_options.is_some()))], WHY);
    each_container(at, spec, |at, container| {
        let set = container.security_context.as_ref().is_some_and(|own| own.windows_options.is_some());
        forbid(at, &[(FIELD, set)], WHY);
    });
}

fn windows(at: At<'_>, spec: &PodSpec) {
    const WHY: &str = "may not be set in a Windows pod";
    let namespaces = [
        ("hostUsers", spec.host_users.is_some()),
        ("hostPID", spec.host_pid),
        ("hostIPC", spec.host_ipc),
        ("shareProcessNamespace", spec.share_process_namespace.is_some()),
        ("resources", spec.resources.is_some()),
    ];
    forbid(at, &namespaces, WHY);
    if let Some((at, own)) = at.some("securityContext", &spec.security_context) {
        let fields = [
            ("appArmorProfile", own.app_armor_profile.is_some()),
            ("seLinuxOptions", own.se_linux_options.is_some()),
            ("seccompProfile", own.seccomp_profile.is_some()),
            ("fsGroup", own.fs_group.is_some()),
            ("fsGroupChangePolicy", own.fs_group_change_policy.is_some()),
            ("sysctls", !own.sysctls.is_empty()),
            ("runAsUser", own.run_as_user.is_some()),
            ("runAsGroup", own.run_as_group.is_some()),
            ("supplementalGroups", !own.supplemental_groups.is_empty()),
            ("supplementalGroupsPolicy", own.supplemental_groups_policy.is_some()),
            ("seLinuxChangePolicy", own.se_linux_change_policy.is_some()),
        ];
        forbid(at, &fields, WHY);
    }
    each_container(at, spec, |at, container| {
        let Some((at, own)) = at.some("securityContext", &container.security_context) else { return };
        let fields = [
            ("appArmorProfile", own.app_armor_profile.is_some()),
            ("seLinuxOptions", own.se_linux_options.is_some()),
            ("seccompProfile", own.seccomp_profile.is_some()),
            ("capabilities", own.capabilities.is_some()),
            ("readOnlyRootFilesystem", own.read_only_root_filesystem.is_some()),
            ("privileged", own.privileged.is_some()),
            ("allowPrivilegeEscalation", own.allow_privilege_escalation.is_some()),
            ("procMount", own.proc_mount.is_some()),
            ("runAsUser", own.run_as_user.is_some()),
            ("runAsGroup", own.run_as_group.is_some()),
        ];
        forbid(at, &fields, WHY);
    });
}
