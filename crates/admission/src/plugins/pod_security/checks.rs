//! The rules of the baseline and restricted standards, in every version.

use std::fmt::{Display, Write};

use keelson_api::core::v1::*;
use keelson_api::{Map, Str};

use super::labels::{Level, Standard};
use crate::plugins::pods::{self, APP_ARMOR, AnyContainer, CONTAINER_SECCOMP, POD_SECCOMP, SAFE_SYSCTLS};

const USUAL_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const RESTRICTED_VOLUMES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];
/// A pod may have thousands of containers, and a warning must fit in a header.
const LONGEST_DETAIL: usize = 300;

/// Each rule that the pod breaks, with what breaks it.
pub fn violations(standard: Standard, annotations: &Map<Str>, spec: &PodSpec) -> Vec<(&'static str, String)> {
    if standard.level == Level::Privileged {
        return Vec::new();
    }
    let minor = standard.pinned.unwrap_or(u32::MAX);
    let restricts = |since| standard.level == Level::Restricted && minor >= since;
    let is_windows = minor >= 25 && spec.os.as_ref().is_some_and(|os| os.name == "windows");
    let restricts_linux = |since| restricts(since) && !is_windows;
    let mut check = Check { minor, annotations, spec, found: Vec::new() };
    check.host_access();
    check.profiles_and_labels();
    if restricts_linux(8) {
        check.no_escalation();
    }
    if restricts_linux(22) {
        check.no_capabilities()
    } else {
        check.usual_capabilities()
    }
    if restricts(0) {
        check.restricted_volumes();
        check.non_root(restricts(23));
    } else {
        check.no_host_paths();
    }
    if minor >= 19 {
        check.seccomp(restricts_linux(19))
    } else {
        check.seccomp_annotations()
    }
    check.found
}

struct Check<'a> {
    minor: u32,
    annotations: &'a Map<Str>,
    spec: &'a PodSpec,
    found: Vec<(&'static str, String)>,
}

/// A setting that both the pod's security context and a container's have, wherever it is set, with who sets it.
macro_rules! settings {
    ($spec:expr, $field:ident) => {{
        let of_pod = $spec.security_context.iter().flat_map(|context| &context.$field).map(|value| (Who::Pod, value));
        of_pod.chain(
            pods::containers($spec).filter_map(|own| Some((Who::Container(own.name), own.context?.$field.as_ref()?))),
        )
    }};
}

#[derive(Clone, Copy)]
enum Who<'a> {
    Pod,
    Container(&'a str),
}

impl Display for Who<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Pod => formatter.write_str("the pod"),
            Self::Container(name) => write!(formatter, "container {name:?}"),
        }
    }
}

fn is_confined(profile_type: &str) -> bool {
    matches!(profile_type, "RuntimeDefault" | "Localhost")
}

impl<'a> Check<'a> {
    fn report(&mut self, rule: &'static str, detail: impl Display) {
        match self.found.iter_mut().find(|(known, _)| *known == rule) {
            Some((_, held)) if held.len() < LONGEST_DETAIL => _ = write!(held, "; {detail}"),
            Some(_) => {}
            None => self.found.push((rule, detail.to_string())),
        }
    }

    fn containers(&self) -> impl Iterator<Item = (Who<'a>, AnyContainer<'a>)> + use<'a> {
        pods::containers(self.spec).map(|own| (Who::Container(own.name), own))
    }

    fn host_access(&mut self) {
        let spec = self.spec;
        for (field, set) in [("hostNetwork", spec.host_network), ("hostPID", spec.host_pid), ("hostIPC", spec.host_ipc)]
        {
            if set {
                self.report("host namespaces", format_args!("{field}=true"));
            }
        }
        for (who, own) in self.containers() {
            for port in own.ports.iter().filter(|port| port.host_port != 0) {
                self.report("hostPort", format_args!("{who} takes port {}", port.host_port));
            }
            if own.context.is_some_and(|context| context.privileged == Some(true)) {
                self.report("privileged", format_args!("{who} sets securityContext.privileged=true"));
            }
            if let Some(type_) =
                own.context.and_then(|context| context.proc_mount.as_ref()).filter(|own| *own != "Default")
            {
                self.report("procMount", format_args!("{who} sets securityContext.procMount={type_}"));
            }
            if let Some(host) = named_hosts(&own).next().filter(|_| self.minor >= 34) {
                self.report("probe or lifecycle host", format_args!("{who} names the host {host:?}"));
            }
        }
        for (who, _) in settings!(spec, windows_options).filter(|(_, own)| own.host_process == Some(true)) {
            self.report("hostProcess", format_args!("{who} sets securityContext.windowsOptions.hostProcess=true"));
        }
        for Sysctl { name, .. } in spec.security_context.iter().flat_map(|context| &context.sysctls) {
            if !SAFE_SYSCTLS.iter().any(|&(safe, since)| safe == name && self.minor >= since) {
                self.report("forbidden sysctls", name);
            }
        }
    }

    fn profiles_and_labels(&mut self) {
        const RULE: &str = "forbidden AppArmor profile";
        for (key, value) in self.annotations.iter().filter(|(key, _)| key.starts_with(APP_ARMOR)) {
            if !matches!(value.as_str(), "" | "runtime/default") && !value.starts_with("localhost/") {
                self.report(RULE, format_args!("{key}={value}"));
            }
        }
        for (who, own) in settings!(self.spec, app_armor_profile).filter(|(_, own)| !is_confined(&own.type_)) {
            self.report(RULE, format_args!("{who} sets securityContext.appArmorProfile.type={}", own.type_));
        }
        for (who, own) in settings!(self.spec, se_linux_options) {
            let is_usual = matches!(own.type_.as_str(), "" | "container_t" | "container_init_t" | "container_kvm_t");
            if !(is_usual || own.type_ == "container_engine_t" && self.minor >= 31) {
                self.report("seLinuxOptions", format_args!("{who} sets the type {:?}", own.type_));
            }
            if !own.user.is_empty() || !own.role.is_empty() {
                self.report("seLinuxOptions", format_args!("{who} sets a user or a role"));
            }
        }
    }

    fn usual_capabilities(&mut self) {
        self.add_only("non-default capabilities", &USUAL_CAPABILITIES);
    }

    fn no_capabilities(&mut self) {
        const RULE: &str = "unrestricted capabilities";
        for (who, own) in self.containers() {
            if !capabilities(&own).is_some_and(|own| own.drop.iter().any(|name| name == "ALL")) {
                self.report(RULE, format_args!("{who} needs securityContext.capabilities.drop=[\"ALL\"]"));
            }
        }
        self.add_only(RULE, &["NET_BIND_SERVICE"]);
    }

    fn add_only(&mut self, rule: &'static str, allowed: &[&str]) {
        for (who, own) in self.containers() {
            for name in
                capabilities(&own).iter().flat_map(|own| &own.add).filter(|name| !allowed.contains(&name.as_str()))
            {
                self.report(rule, format_args!("{who} adds {name}"));
            }
        }
    }

    fn no_escalation(&mut self) {
        for (who, own) in self.containers() {
            if own.context.and_then(|context| context.allow_privilege_escalation) != Some(false) {
                let detail = format_args!("{who} needs securityContext.allowPrivilegeEscalation=false");
                self.report("allowPrivilegeEscalation != false", detail);
            }
        }
    }

    fn no_host_paths(&mut self) {
        for volume in self.spec.volumes.iter().filter(|volume| volume.volume_source.host_path.is_some()) {
            self.report("hostPath volumes", format_args!("volume {:?}", volume.name));
        }
    }

    fn restricted_volumes(&mut self) {
        for volume in &self.spec.volumes {
            let type_ = pods::volume_type(volume);
            if !RESTRICTED_VOLUMES.contains(&type_) {
                self.report("restricted volume types", format_args!("volume {:?} is of the type {type_}", volume.name));
            }
        }
    }

    fn non_root(&mut self, checks_user: bool) {
        const RULE: &str = "runAsNonRoot != true";
        for (who, _) in settings!(self.spec, run_as_non_root).filter(|(_, value)| !**value) {
            self.report(RULE, format_args!("{who} sets securityContext.runAsNonRoot=false"));
        }
        if self.spec.security_context.as_ref().is_none_or(|context| context.run_as_non_root.is_none()) {
            for (who, _) in
                self.containers().filter(|(_, own)| own.context.is_none_or(|own| own.run_as_non_root.is_none()))
            {
                self.report(RULE, format_args!("the pod or {who} needs securityContext.runAsNonRoot=true"));
            }
        }
        for (who, _) in settings!(self.spec, run_as_user).filter(|(_, user)| checks_user && **user == 0) {
            self.report("runAsUser=0", format_args!("{who} runs as root"));
        }
    }

    fn seccomp(&mut self, is_required: bool) {
        for (who, own) in settings!(self.spec, seccomp_profile).filter(|(_, own)| !is_confined(&own.type_)) {
            self.report("seccompProfile", format_args!("{who} sets securityContext.seccompProfile.type={}", own.type_));
        }
        if is_required && self.spec.security_context.as_ref().is_none_or(|context| context.seccomp_profile.is_none()) {
            for (who, _) in
                self.containers().filter(|(_, own)| own.context.is_none_or(|own| own.seccomp_profile.is_none()))
            {
                let detail = format_args!(
                    "the pod or {who} needs securityContext.seccompProfile.type=RuntimeDefault or Localhost"
                );
                self.report("seccompProfile", detail);
            }
        }
    }

    /// Before the field existed.
    fn seccomp_annotations(&mut self) {
        let keys = self.containers().map(|(_, own)| format!("{CONTAINER_SECCOMP}{}", own.name));
        for key in keys.chain([POD_SECCOMP.to_owned()]) {
            if let Some(value) = self.annotations.get(&key)
                && !matches!(value.as_str(), "runtime/default" | "docker/default")
                && !value.starts_with("localhost/")
            {
                self.report("seccompProfile", format_args!("{key}={value}"));
            }
        }
    }
}

fn capabilities<'a>(container: &AnyContainer<'a>) -> Option<&'a Capabilities> {
    container.context?.capabilities.as_deref()
}

/// The node makes these connections, so a host here would let the pod reach whatever the node can.
fn named_hosts<'a>(container: &AnyContainer<'a>) -> impl Iterator<Item = &'a Str> + use<'a> {
    let probes =
        container.probes.into_iter().flatten().map(|own| (&own.probe_handler.http_get, &own.probe_handler.tcp_socket));
    let hooks = container.lifecycle.into_iter().flat_map(|own| own.post_start.iter().chain(&own.pre_stop));
    let actions = probes.chain(hooks.map(|own| (&own.http_get, &own.tcp_socket)));
    let hosts = actions.flat_map(|(http, tcp)| http.iter().map(|own| &own.host).chain(tcp.iter().map(|own| &own.host)));
    hosts.filter(|host| !host.is_empty())
}
