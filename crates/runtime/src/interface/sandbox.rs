use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{Labels, Resources};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxMetadata {
    pub uid: String,
    pub name: String,
    pub namespace: String,
    pub attempt: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxConfig {
    pub metadata: SandboxMetadata,
    pub labels: Labels,
    pub annotations: Labels,
    /// Empty keeps the host's name, as does `host_network`.
    pub hostname: String,
    /// Becomes `/etc/resolv.conf`; `None` copies the host's. `/etc/hosts` is the caller's to mount.
    pub dns: Option<DnsConfig>,
    /// The folder that each container's `log_path` is relative to.
    pub log_directory: PathBuf,
    /// The pod's cgroup, such as `/kubepods/burstable/pod<uid>`. The runtime makes it, and removes
    /// it with the last sandbox in it. Empty lets the runtime choose.
    pub cgroup_parent: String,
    /// Limits on `cgroup_parent`, and so on all containers together.
    pub resources: Resources,
    pub host_network: bool,
    pub host_ipc: bool,
    pub pid_namespace: PidNamespace,
    /// Only those that belong to one of the sandbox's own namespaces.
    pub sysctls: BTreeMap<String, String>,
    /// Must be set if any container will be privileged.
    pub privileged: bool,
    /// That of a RuntimeClass. Empty is the default one.
    pub handler: String,
    /// Gives the pod a user namespace, whose [`IDS_PER_POD`] users and groups start here on the host.
    pub first_host_id: Option<u32>,
}

pub const IDS_PER_POD: u32 = 1 << 16;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DnsConfig {
    pub servers: Vec<String>,
    pub searches: Vec<String>,
    pub options: Vec<String>,
}

/// Whose processes a container sees.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PidNamespace {
    #[default]
    Container,
    Pod,
    Host,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SandboxStatus {
    pub id: String,
    pub metadata: SandboxMetadata,
    pub labels: Labels,
    pub annotations: Labels,
    /// False once it is stopped or its namespaces are lost, as in a reboot. It never becomes ready
    /// again: stop it, to release its network, and run another.
    pub ready: bool,
    pub created_at: SystemTime,
    /// Empty on the host's network and once stopped.
    pub ips: Vec<IpAddr>,
}
