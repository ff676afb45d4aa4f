//! The runtime that is built in: images, overlay roots and a supervisor for each pod.

mod apparmor;
mod capabilities;
mod console;
mod container;
mod devices;
mod host;
mod layout;
mod link;
mod pod_settings;
mod ports;
mod process;
mod sandbox;
mod seccomp;
mod spec;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use keelson_streams::{Channel, Console};
use parking_lot::Mutex;
use tokio::sync::broadcast;

use self::container::Container;
pub use self::host::{cgroup_fault, kernel_fault, preflight, privilege_fault, reset};
use self::layout::Layout;
use self::sandbox::Sandbox;
use crate::error::Context;
use crate::files::{bytes_under, make_private_dir};
use crate::images::Puller;
use crate::interface::*;
use crate::supervisor::protocol::Request;
use crate::{Error, ImageStore, Registries, Result, blocking};

const EVENT_BACKLOG: usize = 256;
const OVERLAYFS: rustix::fs::FsWord = 0x794c_7630;

/// Runs containers with no daemon. They go on when this value is dropped or its process dies.
pub struct EmbeddedRuntime(Arc<Shared>);

struct Shared {
    layout: Layout,
    images: ImageStore,
    puller: Puller,
    spawner: link::Spawner,
    network: Arc<dyn SandboxNetwork>,
    events: broadcast::Sender<Event>,
    sandboxes: Mutex<HashMap<String, Arc<Sandbox>>>,
    containers: Mutex<HashMap<String, Arc<Container>>>,
}

impl EmbeddedRuntime {
    /// Opens a data folder, which no other runtime may have open, and adopts what runs from it.
    /// The program must call [`run_helper_if_invoked`](crate::run_helper_if_invoked).
    pub async fn open(data_dir: &Path, network: Arc<dyn SandboxNetwork>) -> Result<Self> {
        let images = ImageStore::open(data_dir)?;
        let layout = Layout::new(data_dir)?;
        make_private_dir(&layout.kept)?;
        if rustix::fs::statfs(&layout.kept).is_ok_and(|facts| facts.f_type == OVERLAYFS) {
            return Err(Error::Failed(format!(
                "cannot run containers: {} is on overlayfs, which cannot hold their files; use a volume or another --data-dir",
                data_dir.display()
            )));
        }
        let shared = Arc::new(Shared {
            layout,
            images,
            puller: Puller::default(),
            spawner: link::Spawner::default(),
            network,
            events: broadcast::Sender::new(EVENT_BACKLOG),
            sandboxes: Mutex::default(),
            containers: Mutex::default(),
        });
        let runtime = Self(shared);
        runtime.0.adopt_all().await?;
        Ok(runtime)
    }

    /// For the pulls from now on.
    pub fn set_registries(&self, registries: Registries) {
        *self.0.puller.registries.lock() = registries.into();
    }

    /// Runs an operation to its end even if the caller stops waiting, so that none is left half done.
    async fn complete<T, F>(&self, id: &str, operation: impl FnOnce(Arc<Shared>, String) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        tokio::spawn(operation(self.0.clone(), id.to_owned())).await.context("finish the operation")?
    }

    async fn with_images<T: Send + 'static>(&self, name: &str, work: fn(&ImageStore, &str) -> Result<T>) -> Result<T> {
        let (images, name) = (self.0.images.clone(), name.to_owned());
        blocking(move || work(&images, &name)).await
    }
}

impl Drop for EmbeddedRuntime {
    fn drop(&mut self) {
        self.0.sandboxes.lock().values().for_each(|sandbox| sandbox.stop_following());
    }
}

impl Shared {
    fn sandbox(&self, id: &str) -> Result<Arc<Sandbox>> {
        self.sandboxes.lock().get(id).cloned().ok_or_else(|| Error::NotFound(format!("sandbox {id}")))
    }

    fn container(&self, id: &str) -> Result<Arc<Container>> {
        self.containers.lock().get(id).cloned().ok_or_else(|| Error::NotFound(format!("container {id}")))
    }

    fn containers_of(&self, sandbox_id: Option<&str>) -> Vec<Arc<Container>> {
        let all = self.containers.lock();
        all.values().filter(|container| sandbox_id.is_none_or(|id| container.sandbox.id == id)).cloned().collect()
    }

    fn announce(&self, sandbox: &Sandbox, container_id: Option<&str>, kind: EventKind) {
        let (pod_uid, sandbox_id) = (sandbox.config.metadata.uid.clone(), sandbox.id.clone());
        // Having no subscriber is no fault.
        let _ = self.events.send(Event { pod_uid, sandbox_id, container_id: container_id.map(str::to_owned), kind });
    }
}

#[async_trait]
impl Runtime for EmbeddedRuntime {
    async fn info(&self) -> Result<RuntimeInfo> {
        Ok(RuntimeInfo {
            name: "keelson".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            image_folder: self.0.layout.data_dir.clone(),
            has_user_namespaces: true,
            has_recursive_read_only: true,
            has_strict_groups: true,
        })
    }

    fn subscribe(&self) -> broadcast::Receiver<Event> {
        self.0.events.subscribe()
    }

    async fn run_sandbox(&self, config: SandboxConfig) -> Result<String> {
        self.complete(&layout::new_id(), |shared, id| shared.run_sandbox(id, config)).await
    }

    async fn stop_sandbox(&self, id: &str) -> Result<()> {
        self.complete(id, Shared::stop_sandbox).await
    }

    async fn remove_sandbox(&self, id: &str) -> Result<()> {
        self.complete(id, Shared::remove_sandbox).await
    }

    async fn sandbox_status(&self, id: &str) -> Result<SandboxStatus> {
        Ok(self.0.sandbox(id)?.status())
    }

    async fn list_sandboxes(&self, pod_uid: Option<&str>) -> Result<Vec<SandboxStatus>> {
        let all = self.0.sandboxes.lock();
        let chosen = all.values().filter(|sandbox| pod_uid.is_none_or(|uid| sandbox.config.metadata.uid == uid));
        let mut statuses: Vec<_> = chosen.map(|sandbox| sandbox.status()).collect();
        statuses.sort_by_key(|status| status.created_at);
        Ok(statuses)
    }

    async fn create_container(&self, sandbox_id: &str, config: ContainerConfig) -> Result<String> {
        self.complete(sandbox_id, |shared, id| shared.create_container(id, config)).await
    }

    async fn start_container(&self, id: &str) -> Result<()> {
        self.complete(id, Shared::start_container).await
    }

    async fn stop_container(&self, id: &str, grace: Duration) -> Result<()> {
        self.complete(id, |shared, id| shared.stop_container(id, grace)).await
    }

    async fn remove_container(&self, id: &str) -> Result<()> {
        self.complete(id, Shared::remove_container).await
    }

    async fn container_status(&self, id: &str) -> Result<ContainerStatus> {
        Ok(self.0.container(id)?.status())
    }

    async fn list_containers(&self, sandbox_id: Option<&str>) -> Result<Vec<ContainerStatus>> {
        let mut statuses: Vec<_> = self.0.containers_of(sandbox_id).iter().map(|found| found.status()).collect();
        statuses.sort_by_key(|status| status.created_at);
        Ok(statuses)
    }

    async fn exec_sync(&self, id: &str, command: Vec<String>, timeout: Option<Duration>) -> Result<ExecOutput> {
        let socket = self.0.container(id)?.sandbox.files.socket();
        let timeout = timeout.unwrap_or(Duration::MAX);
        tokio::time::timeout(timeout, link::exec(&socket, id, command)).await.map_err(|_| Error::Timeout(timeout))?
    }

    async fn exec(&self, id: &str, command: Vec<String>, console: Console) -> Result<i32> {
        console::exec(&*self.0.container(id)?, command, console).await
    }

    async fn attach(&self, id: &str, console: Console) -> Result<()> {
        console::attach(&*self.0.container(id)?, console).await
    }

    async fn port_forward(&self, sandbox_id: &str, port: u16, channel: Channel) -> Result<()> {
        self.0.port_forward(sandbox_id, port, channel).await
    }

    async fn resize(&self, sandbox_id: &str, pod: Resources, containers: Vec<(String, Resources)>) -> Result<()> {
        let (shared, id) = (self.0.clone(), sandbox_id.to_owned());
        blocking(move || shared.resize(&id, &pod, &containers)).await
    }

    async fn usage(&self, id: &str) -> Result<Usage> {
        Ok(self.0.container(id)?.cgroup().usage())
    }

    async fn written_bytes(&self, id: &str) -> Result<u64> {
        let layer = self.0.container(id)?.files().kept.join("upper");
        blocking(move || Ok(bytes_under(&layer))).await
    }

    async fn reopen_container_log(&self, id: &str) -> Result<()> {
        let socket = self.0.container(id)?.sandbox.files.socket();
        link::call(&socket, Request::ReopenLog { id: id.to_owned() }).await.map(drop)
    }

    async fn image_status(&self, image: &str) -> Result<Option<Image>> {
        self.with_images(image, ImageStore::find).await
    }

    async fn pull_image(&self, image: &str, credentials: Option<Credentials>) -> Result<Image> {
        self.0.puller.pull(&self.0.images, image, credentials).await
    }

    async fn list_images(&self) -> Result<Vec<Image>> {
        self.with_images("", |images, _| images.list()).await
    }

    async fn remove_image(&self, image: &str) -> Result<()> {
        match self.with_images(image, ImageStore::remove).await {
            Err(Error::NotFound(_)) => Ok(()),
            result => result,
        }
    }
}
