//! A runtime behind a CRI socket, such as containerd. It brings its own images and calls CNI plugins.

mod answers;
mod messages;
mod requests;
mod socket;

use std::{fs, path::Path, time::Duration};

use async_trait::async_trait;
use keelson_grpc::Peer;
use keelson_streams::command::Wanted;
use keelson_streams::{Channel, Console, command, forward};
use tokio::{sync::broadcast, task::AbortHandle};

use self::messages::{self as cri, Id};
use self::requests::require;
use self::socket::{PATIENCE, Socket};
use crate::error::Context;
use crate::images::Reference;
use crate::interface::*;
use crate::{Cgroup, Error, Result, blocking, mounts};

/// Labels and annotations for what CRI does not give back. The first marks everything that is ours.
const POD: &str = "keelson/pod";
const SANDBOX: &str = "keelson/sandbox";
const CONFIG: &str = "keelson/config";
const IMAGE_ID: &str = "keelson/image-id";
const STATE_UNKNOWN: i32 = 3;
const EVENT_BACKLOG: usize = 256;
const FOR_EVER: Duration = Duration::from_hours(24 * 365);

pub struct CriRuntime {
    socket: Socket,
    info: RuntimeInfo,
    events: broadcast::Sender<Event>,
    announcer: AbortHandle,
}

fn named(id: &str) -> Id {
    Id { id: id.into() }
}

fn about(image: &str) -> cri::AboutImage {
    cri::AboutImage { image: Some(named(image)), login: None }
}

fn whole_seconds(time: Duration) -> u64 {
    time.min(FOR_EVER).as_millis().div_ceil(1000) as u64
}

/// Leaves out what has gone since it was listed.
fn unless_gone<T>(result: Result<T>) -> Result<Option<T>> {
    result.map(Some).or_else(|error| if matches!(error, Error::NotFound(_)) { Ok(None) } else { Err(error) })
}

fn remove_unused_cgroups() -> Result<()> {
    // It fails for those that hold a process.
    let _ = Cgroup::new("kubepods")?.remove_empty();
    Ok(())
}

impl CriRuntime {
    pub async fn connect(path: &Path) -> Result<Self> {
        let doing = || format!("reach a CRI runtime at {}", path.display());
        std::os::unix::net::UnixStream::connect(path).context_with(doing)?;
        let socket = Socket(Peer::at_socket(path).context_with(doing)?);
        let version: cri::Version = socket.call("Version", cri::Nothing {}).await.context_with(doing)?;
        let status: cri::Status = socket.call("Status", cri::Nothing {}).await.context_with(doing)?;
        let cri::ImageDisks { disks } = socket.call("ImageFsInfo", cri::Nothing {}).await.context_with(doing)?;
        let usual = status.runtime_handlers.into_iter().find(|handler| handler.name.is_empty());
        let features = usual.and_then(|handler| handler.features).unwrap_or_default();
        let info = RuntimeInfo {
            name: version.runtime_name,
            version: version.runtime_version.trim_start_matches('v').into(),
            image_folder: disks.into_iter().find_map(|disk| disk.mountpoint).unwrap_or_default().id.into(),
            has_user_namespaces: features.user_namespaces,
            has_recursive_read_only: features.recursive_read_only_mounts,
            has_strict_groups: status.features.is_some_and(|features| features.supplemental_groups_policy),
        };
        // An earlier run may have ended between removing a sandbox and its pod's group.
        remove_unused_cgroups()?;
        let events = broadcast::Sender::new(EVENT_BACKLOG);
        let announcer = tokio::spawn(socket.clone().announce_changes(events.clone())).abort_handle();
        Ok(Self { socket, info, events, announcer })
    }

    /// Removes every sandbox of ours.
    pub async fn reset(&self) -> Result<()> {
        for sandbox in self.socket.sandboxes(None).await? {
            self.remove_sandbox(&sandbox.id).await?;
        }
        remove_unused_cgroups()
    }

    async fn sandbox(&self, id: &str) -> Result<(SandboxStatus, SandboxConfig)> {
        let cri::SandboxAnswer { status } = self.socket.call("PodSandboxStatus", named(id)).await?;
        answers::sandbox(status.unwrap_or_default())
    }

    async fn stats(&self, id: &str) -> Result<cri::Stats> {
        let cri::StatsAnswer { stats } = self.socket.call("ContainerStats", named(id)).await?;
        Ok(stats.unwrap_or_default())
    }

    async fn present_image(&self, image: &str) -> Result<Image> {
        self.image_status(image).await?.ok_or_else(|| Error::NotFound(format!("image {image}")))
    }

    async fn remove_cgroup_if_unused(&self, config: &SandboxConfig) -> Result<()> {
        if self.socket.sandboxes(Some(&config.metadata.uid)).await?.is_empty() {
            let _ = Cgroup::new(&config.cgroup_parent)?.remove_empty();
        }
        Ok(())
    }
}

impl Drop for CriRuntime {
    fn drop(&mut self) {
        self.announcer.abort();
    }
}

#[async_trait]
impl Runtime for CriRuntime {
    async fn fault(&self) -> Option<String> {
        let conditions = match self.socket.call::<cri::Status>("Status", cri::Nothing {}).await {
            Ok(status) => status.conditions.unwrap_or_default().all,
            Err(error) => return Some(error.to_string()),
        };
        let required = conditions.into_iter().filter(|own| matches!(&*own.kind, "RuntimeReady" | "NetworkReady"));
        required.filter(|own| !own.holds).map(|own| format!("{}=false: {}", own.kind, own.message)).next()
    }

    async fn info(&self) -> Result<RuntimeInfo> {
        Ok(self.info.clone())
    }

    fn subscribe(&self) -> broadcast::Receiver<Event> {
        self.events.subscribe()
    }

    async fn run_sandbox(&self, config: SandboxConfig) -> Result<String> {
        require(config.first_host_id.is_some(), self.info.has_user_namespaces, "user namespaces")?;
        let question =
            cri::RunSandbox { config: Some(requests::sandbox(&config)?), runtime_handler: config.handler.clone() };
        let (cgroup, resources) = (Cgroup::new(&config.cgroup_parent)?, config.resources.clone());
        blocking(move || cgroup.create(&resources)).await?;
        let answer = self.socket.call("RunPodSandbox", question).await;
        if answer.is_err() {
            self.remove_cgroup_if_unused(&config).await?;
        }
        answer.map(|Id { id }| id)
    }

    async fn stop_sandbox(&self, id: &str) -> Result<()> {
        self.socket.finish("StopPodSandbox", named(id), PATIENCE).await
    }

    async fn remove_sandbox(&self, id: &str) -> Result<()> {
        let Some((_, config)) = unless_gone(self.sandbox(id).await)? else { return Ok(()) };
        self.stop_sandbox(id).await?;
        self.socket.finish("RemovePodSandbox", named(id), PATIENCE).await?;
        self.remove_cgroup_if_unused(&config).await
    }

    async fn sandbox_status(&self, id: &str) -> Result<SandboxStatus> {
        Ok(self.sandbox(id).await?.0)
    }

    async fn list_sandboxes(&self, pod_uid: Option<&str>) -> Result<Vec<SandboxStatus>> {
        let mut statuses = Vec::new();
        for listed in self.socket.sandboxes(pod_uid).await? {
            statuses.extend(unless_gone(self.sandbox_status(&listed.id).await)?);
        }
        statuses.sort_by_key(|status| status.created_at);
        Ok(statuses)
    }

    async fn create_container(&self, sandbox_id: &str, config: ContainerConfig) -> Result<String> {
        let (info, (_, pod)) = (&self.info, self.sandbox(sandbox_id).await?);
        require(config.security.strict_supplemental_groups, info.has_strict_groups, "strict supplemental groups")?;
        for mount in &config.mounts {
            require(mount.recursive_read_only, info.has_recursive_read_only, "recursive read-only mounts")?;
            // No runtime announces them, but none that is too old for the features above has them.
            require(mount.image.is_some(), info.has_strict_groups, "image volumes")?;
            mount.image.is_none().then(|| mounts::check_source(mount)).transpose()?;
        }
        if let Some(folder) = pod.log_directory.join(&config.log_path).parent() {
            fs::create_dir_all(folder).context_at("make", folder)?;
        }
        let image = self.present_image(&config.image).await?;
        let question = cri::CreateContainer {
            sandbox_id: sandbox_id.into(),
            config: Some(requests::container(sandbox_id, &pod, config, image)),
            sandbox_config: Some(requests::sandbox(&pod)?),
        };
        self.socket.call("CreateContainer", question).await.map(|Id { id }| id)
    }

    async fn start_container(&self, id: &str) -> Result<()> {
        self.socket.call("StartContainer", named(id)).await.map(|cri::Nothing {}| ())
    }

    async fn stop_container(&self, id: &str, grace: Duration) -> Result<()> {
        let question = cri::StopContainer { id: id.into(), timeout: whole_seconds(grace) };
        self.socket.finish("StopContainer", question, grace.min(FOR_EVER) + PATIENCE).await
    }

    async fn remove_container(&self, id: &str) -> Result<()> {
        self.socket.finish("RemoveContainer", named(id), PATIENCE).await
    }

    async fn container_status(&self, id: &str) -> Result<ContainerStatus> {
        let ask = async || {
            let cri::ContainerAnswer { status } = self.socket.call("ContainerStatus", named(id)).await?;
            Ok(status.unwrap_or_default())
        };
        let status: Result<cri::ContainerStatus> = ask().await;
        if !status.as_ref().is_ok_and(|own| own.state == STATE_UNKNOWN) {
            return status.map(answers::container);
        }
        // It may still run, and would then do so beside its replacement.
        self.stop_container(id, Duration::ZERO).await?;
        ask().await.map(answers::container)
    }

    async fn list_containers(&self, sandbox_id: Option<&str>) -> Result<Vec<ContainerStatus>> {
        let mut statuses = Vec::new();
        for listed in self.socket.containers(sandbox_id).await? {
            statuses.extend(unless_gone(self.container_status(&listed.id).await)?);
        }
        statuses.sort_by_key(|status| status.created_at);
        Ok(statuses)
    }

    async fn exec_sync(&self, id: &str, command: Vec<String>, timeout: Option<Duration>) -> Result<ExecOutput> {
        let question = cri::ExecSync { id: id.into(), command, timeout: timeout.map_or(0, whole_seconds) };
        let answer = self.socket.call_within("ExecSync", question, timeout.unwrap_or(FOR_EVER)).await;
        answer.map(|cri::Output { stdout, stderr, exit_code }| ExecOutput { code: exit_code, stdout, stderr })
    }

    async fn exec(&self, id: &str, command: Vec<String>, console: Console) -> Result<i32> {
        let Wanted { stdin, stdout, stderr, tty } = console.wanted();
        let Id { id: url } =
            self.socket.call("Exec", cri::Exec { id: id.into(), command, tty, stdin, stdout, stderr }).await?;
        command::relay(&url, console).await.context("run the command")
    }

    async fn attach(&self, id: &str, console: Console) -> Result<()> {
        let Wanted { stdin, stdout, stderr, tty } = console.wanted();
        let Id { id: url } =
            self.socket.call("Attach", cri::Attach { id: id.into(), stdin, tty, stdout, stderr }).await?;
        command::relay(&url, console).await.map(drop).context("attach")
    }

    async fn port_forward(&self, sandbox_id: &str, port: u16, channel: Channel) -> Result<()> {
        let Id { id: url } = self.socket.call("PortForward", named(sandbox_id)).await?;
        forward::relay(&url, port, channel).await.context_with(|| format!("forward port {port}"))
    }

    async fn resize(&self, sandbox_id: &str, pod: Resources, containers: Vec<(String, Resources)>) -> Result<()> {
        let (whole, mut outcome) = (Cgroup::new(&self.sandbox(sandbox_id).await?.1.cgroup_parent)?, Ok(()));
        whole.lift_limits()?;
        for (id, resources) in containers {
            let update = async {
                resources.require_memory_above(self.usage(&id).await?)?;
                let question = cri::UpdateContainer { id, linux: Some(requests::resources(&resources, None)) };
                self.socket.finish("UpdateContainerResources", question, PATIENCE).await
            };
            outcome = outcome.and(update.await);
        }
        outcome.and(whole.update(&pod))
    }

    async fn usage(&self, id: &str) -> Result<Usage> {
        self.stats(id).await.map(answers::usage)
    }

    async fn written_bytes(&self, id: &str) -> Result<u64> {
        Ok(self.stats(id).await?.writable_layer.and_then(|layer| layer.used).unwrap_or_default().value)
    }

    async fn reopen_container_log(&self, id: &str) -> Result<()> {
        self.socket.call("ReopenContainerLog", named(id)).await.map(|cri::Nothing {}| ())
    }

    async fn image_status(&self, image: &str) -> Result<Option<Image>> {
        Reference::parse(image)?;
        let cri::Images { items } = self.socket.call("ImageStatus", about(image)).await?;
        Ok(items.into_iter().next().map(answers::image))
    }

    async fn pull_image(&self, image: &str, credentials: Option<Credentials>) -> Result<Image> {
        let login = credentials.map(|credentials| match credentials {
            Credentials::Password { username, password } => cri::Login { username, password, ..Default::default() },
            Credentials::Bearer(registry_token) => cri::Login { registry_token, ..Default::default() },
        });
        let Id { id } =
            self.socket.call_within("PullImage", cri::AboutImage { login, ..about(image) }, FOR_EVER).await?;
        self.present_image(&id).await
    }

    async fn list_images(&self) -> Result<Vec<Image>> {
        let cri::Images { items } = self.socket.call("ListImages", cri::Nothing {}).await?;
        Ok(items.into_iter().map(answers::image).collect())
    }

    async fn remove_image(&self, image: &str) -> Result<()> {
        self.socket.finish("RemoveImage", about(image), PATIENCE).await
    }
}
