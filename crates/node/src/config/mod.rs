//! A pod's spec in the runtime's terms. Nothing here performs I/O.

pub mod dns;
pub mod env;
pub mod resources;
pub mod security;

use std::path::{Path, PathBuf};

use keelson_api::Str;
use keelson_api::core::v1::{Pod, VolumeMount};
use keelson_runtime::{
    DnsConfig, Labels, Mount, PidNamespace, Propagation, RuntimeInfo, SandboxConfig, SandboxMetadata,
};

/// The labels by which tools that inspect a runtime recognise a pod.
pub fn labels(pod: &Pod) -> Labels {
    let meta = &pod.metadata;
    let labels = [("name", &meta.name), ("namespace", &meta.namespace), ("uid", &meta.uid)];
    labels.into_iter().map(|(key, value)| (format!("io.kubernetes.pod.{key}"), value.to_string())).collect()
}

pub fn strings(list: &[Str]) -> Vec<String> {
    list.iter().map(Str::to_string).collect()
}

pub fn sandbox(pod: &Pod, attempt: u32, dns: DnsConfig, logs: &Path) -> Result<SandboxConfig, String> {
    let (meta, spec) = (&pod.metadata, &pod.spec);
    let sysctls = spec.security_context.iter().flat_map(|context| &context.sysctls);
    Ok(SandboxConfig {
        metadata: SandboxMetadata {
            uid: meta.uid.to_string(),
            name: meta.name.to_string(),
            namespace: meta.namespace.to_string(),
            attempt,
        },
        labels: labels(pod),
        annotations: Labels::new(),
        hostname: if spec.host_network { String::new() } else { dns::kernel_hostname(pod)? },
        dns: Some(dns),
        log_directory: logs.into(),
        cgroup_parent: resources::cgroup(pod),
        host_network: spec.host_network,
        host_ipc: spec.host_ipc,
        pid_namespace: match spec.share_process_namespace {
            _ if spec.host_pid => PidNamespace::Host,
            Some(true) => PidNamespace::Pod,
            _ => PidNamespace::Container,
        },
        sysctls: sysctls.map(|sysctl| (sysctl.name.replace('/', "."), sysctl.value.to_string())).collect(),
        privileged: spec.all_containers().any(security::is_privileged),
        ..SandboxConfig::default()
    })
}

pub fn is_recursively_read_only(mount: &VolumeMount, runtime: &RuntimeInfo) -> bool {
    match mount.recursive_read_only.as_deref() {
        Some("IfPossible") => runtime.has_recursive_read_only,
        other => other == Some("Enabled"),
    }
}

pub fn mount(wanted: &VolumeMount, host_path: PathBuf, read_only_volume: bool, runtime: &RuntimeInfo) -> Mount {
    Mount {
        image: None,
        recursive_read_only: is_recursively_read_only(wanted, runtime),
        host_path,
        container_path: Path::new("/").join(&*wanted.mount_path),
        read_only: wanted.read_only || read_only_volume,
        propagation: match wanted.mount_propagation.as_deref() {
            Some("HostToContainer") => Propagation::HostToContainer,
            Some("Bidirectional") => Propagation::Bidirectional,
            _ => Propagation::Private,
        },
    }
}
