use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Labels;
use crate::{Error, Result};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerConfig {
    pub name: String,
    pub attempt: u32,
    /// The name or id of a local image.
    pub image: String,
    pub labels: Labels,
    pub annotations: Labels,
    /// If not empty, replaces the image's entrypoint and drops its arguments.
    pub command: Vec<String>,
    /// If not empty, replaces the image's arguments.
    pub args: Vec<String>,
    /// Added to the image's variables; the last of a name wins.
    pub env: Vec<(String, String)>,
    /// Empty takes the image's.
    pub working_dir: String,
    pub mounts: Vec<Mount>,
    /// Relative to the sandbox's `log_directory`, such as `web/0.log`. Empty discards the output.
    pub log_path: PathBuf,
    /// Gives the process an input that stays open, instead of `/dev/null`.
    pub stdin: bool,
    /// The input ends when the first client that attaches to it is done.
    pub stdin_once: bool,
    pub tty: bool,
    pub devices: Vec<Device>,
    /// A running container of the same sandbox, whose processes this one sees.
    pub pid_namespace_of: Option<String>,
    /// A name such as `SIGQUIT`; `None` takes the image's, or else SIGTERM.
    pub stop_signal: Option<String>,
    pub resources: Resources,
    /// Raised to the runtime's own score on a host that forbids going lower.
    pub oom_score_adj: Option<i32>,
    pub security: Security,
}

/// A file or folder of the host, which must exist, bound into a container.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mount {
    pub host_path: PathBuf,
    pub container_path: PathBuf,
    pub read_only: bool,
    /// Mounts inside it are read-only too.
    pub recursive_read_only: bool,
    pub propagation: Propagation,
    /// The id of a local image. `host_path` is then a relative path inside that image.
    pub image: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub host_path: PathBuf,
    pub container_path: PathBuf,
    /// Some of `r`, `w` and `m`.
    pub permissions: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Propagation {
    #[default]
    Private,
    HostToContainer,
    Bidirectional,
}

/// Cgroup settings; `None` leaves one unlimited.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    /// On the scale of cgroup v1, where 1024 is one CPU.
    pub cpu_shares: Option<u64>,
    pub cpu_quota_micros: Option<u64>,
    /// 100 ms if absent.
    pub cpu_period_micros: Option<u64>,
    /// Memory and swap together.
    pub memory_bytes: Option<u64>,
    pub pids: Option<u64>,
    /// A list of CPUs, such as `0,2,3`.
    pub cpuset: Option<String>,
    /// Bytes, by the kernel's name for a page size, such as `2MB`.
    pub huge_pages: BTreeMap<String, u64>,
}

impl Resources {
    /// A lower limit would have the kernel kill what runs under it.
    pub(crate) fn require_memory_above(&self, Usage { working_set_bytes: used, .. }: Usage) -> Result<()> {
        match self.memory_bytes {
            Some(limit) if limit < used => {
                Err(Error::Invalid(format!("cannot lower the memory limit to {limit} bytes while {used} are in use")))
            }
            _ => Ok(()),
        }
    }
}

/// What a container has used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub cpu_nanos: u64,
    pub memory_bytes: u64,
    /// The part that the kernel cannot easily take back.
    pub working_set_bytes: u64,
    pub rss_bytes: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Security {
    /// `None` takes the image's user.
    pub user: Option<u32>,
    /// `None` takes the user's primary group.
    pub group: Option<u32>,
    /// Added to the groups that the image's `/etc/group` gives the user.
    pub supplemental_groups: Vec<u32>,
    /// Leaves out the groups from the image's `/etc/group`.
    pub strict_supplemental_groups: bool,
    /// Names such as `NET_ADMIN`, with or without `CAP_`, or `ALL`.
    pub add_capabilities: Vec<String>,
    pub drop_capabilities: Vec<String>,
    /// Every capability and device that the node has; no seccomp and no masked paths.
    pub privileged: bool,
    pub no_new_privileges: bool,
    pub read_only_root: bool,
    /// Used as given: empty masks nothing.
    pub masked_paths: Vec<String>,
    pub read_only_paths: Vec<String>,
    pub seccomp: Seccomp,
    /// `None` takes the runtime's profile on a host that has AppArmor.
    pub apparmor: Option<AppArmor>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum AppArmor {
    Unconfined,
    RuntimeDefault,
    /// The name of a profile that is loaded.
    Localhost(String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Seccomp {
    #[default]
    Unconfined,
    RuntimeDefault,
    /// The absolute path of a profile in the OCI JSON format.
    Localhost(PathBuf),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ContainerStatus {
    pub id: String,
    pub sandbox_id: String,
    pub name: String,
    pub attempt: u32,
    pub labels: Labels,
    pub annotations: Labels,
    /// The image as the config named it.
    pub image: String,
    /// [`Image::id`](super::Image::id).
    pub image_id: String,
    /// `repository@digest` for a pulled image, otherwise the id: a pod status's `imageID`.
    pub image_ref: String,
    /// Absolute, or empty if the output is discarded.
    pub log_path: PathBuf,
    pub created_at: SystemTime,
    pub state: ContainerState,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ContainerState {
    Created,
    Running { started_at: SystemTime },
    Exited(Exit),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// Absent if the process never ran.
    pub started_at: Option<SystemTime>,
    pub finished_at: SystemTime,
    /// 128 plus the signal's number if a signal ended it.
    pub code: i32,
    pub reason: ExitReason,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExitReason {
    Completed,
    Error,
    OomKilled,
    StartError,
    /// Nobody saw it end, as in a reboot. The code is 255.
    Unknown,
}

impl ExitReason {
    /// The reason as a pod's status spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "Completed",
            Self::Error => "Error",
            Self::OomKilled => "OOMKilled",
            Self::StartError => "StartError",
            Self::Unknown => "Unknown",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ExecOutput {
    pub code: i32,
    /// The first MiB of each stream.
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}
