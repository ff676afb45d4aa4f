//! What the node agent may ask of any container runtime.

mod container;
mod image;
mod sandbox;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use keelson_streams::{Channel, Console};
use tokio::sync::broadcast;

pub use self::container::*;
pub use self::image::*;
pub use self::sandbox::*;
use crate::Result;

/// Labels or annotations. The runtime stores them and gives them back.
pub type Labels = BTreeMap<String, String>;

/// A container runtime.
///
/// Calls about different sandboxes run in parallel. Stopping or removing what is already stopped
/// or gone succeeds.
#[async_trait]
pub trait Runtime: Send + Sync + 'static {
    async fn info(&self) -> Result<RuntimeInfo>;

    /// Why no pod could be started now, if that is so.
    async fn fault(&self) -> Option<String> {
        None
    }

    /// Changes from now on. A receiver that lags must list everything again.
    fn subscribe(&self) -> broadcast::Receiver<Event>;

    /// Makes a pod's namespaces, cgroup and network, and returns the sandbox's id.
    async fn run_sandbox(&self, config: SandboxConfig) -> Result<String>;
    /// Kills the containers that still run and releases the network. Statuses stay readable.
    async fn stop_sandbox(&self, id: &str) -> Result<()>;
    /// Stops the sandbox and removes it with its containers. Log files stay.
    async fn remove_sandbox(&self, id: &str) -> Result<()>;
    async fn sandbox_status(&self, id: &str) -> Result<SandboxStatus>;
    /// Every sandbox, or those of one pod, oldest first.
    async fn list_sandboxes(&self, pod_uid: Option<&str>) -> Result<Vec<SandboxStatus>>;

    /// Prepares a container from an image that is present, and returns the container's id.
    async fn create_container(&self, sandbox_id: &str, config: ContainerConfig) -> Result<String>;
    /// After a failure the container has exited, with code 128 and [`ExitReason::StartError`].
    async fn start_container(&self, id: &str) -> Result<()>;
    /// Sends the stop signal, and SIGKILL after `grace`. Returns once the container has exited.
    /// A second call with a shorter grace may overtake the first.
    async fn stop_container(&self, id: &str, grace: Duration) -> Result<()>;
    /// Kills the container if it runs. Its log file stays.
    async fn remove_container(&self, id: &str) -> Result<()>;
    async fn container_status(&self, id: &str) -> Result<ContainerStatus>;
    /// Every container, or those of one sandbox, oldest first.
    async fn list_containers(&self, sandbox_id: Option<&str>) -> Result<Vec<ContainerStatus>>;
    /// Runs a command in a running container. Past `timeout` the command is killed and the
    /// result is [`Error::Timeout`](crate::Error::Timeout).
    async fn exec_sync(&self, id: &str, command: Vec<String>, timeout: Option<Duration>) -> Result<ExecOutput>;
    /// Runs a command for a client, and gives its exit code. Dropping the future kills it.
    async fn exec(&self, id: &str, command: Vec<String>, console: Console) -> Result<i32>;
    /// Joins a client to the container's first process, until that ends.
    async fn attach(&self, id: &str, console: Console) -> Result<()>;
    /// Joins a channel to a TCP port on the sandbox's loopback.
    async fn port_forward(&self, sandbox_id: &str, port: u16, channel: Channel) -> Result<()>;
    /// Changes the limits of a pod and of some of its running containers, by id.
    async fn resize(&self, sandbox_id: &str, pod: Resources, containers: Vec<(String, Resources)>) -> Result<()>;
    async fn usage(&self, id: &str) -> Result<Usage>;
    /// The disk space that the container's writable layer takes. It can be slow.
    async fn written_bytes(&self, id: &str) -> Result<u64>;
    /// Opens the log path anew, after the caller has moved the old file away.
    async fn reopen_container_log(&self, id: &str) -> Result<()>;

    /// Looks up a local image by name or id.
    async fn image_status(&self, image: &str) -> Result<Option<Image>>;
    async fn pull_image(&self, image: &str, credentials: Option<Credentials>) -> Result<Image>;
    async fn list_images(&self) -> Result<Vec<Image>>;
    /// Containers made from the image keep working.
    async fn remove_image(&self, image: &str) -> Result<()>;
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RuntimeInfo {
    /// The scheme of container ids in a pod's status, such as `keelson` or `containerd`.
    pub name: String,
    pub version: String,
    /// A folder of the file system that holds images and writable layers.
    pub image_folder: PathBuf,
    pub has_user_namespaces: bool,
    pub has_recursive_read_only: bool,
    pub has_strict_groups: bool,
}

/// A sandbox or one of its containers changed state; the status calls already show the change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub pod_uid: String,
    pub sandbox_id: String,
    /// Absent when the change is to the sandbox itself.
    pub container_id: Option<String>,
    pub kind: EventKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventKind {
    Created,
    Started,
    Stopped,
    Removed,
}

pub type NetworkError = Box<dyn std::error::Error + Send + Sync>;

/// Connects the embedded runtime's sandboxes to the pod network. Sandboxes on the host's network
/// never reach it.
#[async_trait]
pub trait SandboxNetwork: Send + Sync + 'static {
    /// Brings up `lo` and the pod's link in the network namespace at `netns`.
    async fn attach(&self, sandbox_id: &str, netns: &Path) -> Result<Vec<IpAddr>, NetworkError>;
    /// Releases what `attach` made. Also called after a failed `attach`, more than once, and
    /// when the namespace is already gone.
    async fn detach(&self, sandbox_id: &str) -> Result<(), NetworkError>;
}
