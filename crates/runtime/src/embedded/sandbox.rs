//! The life of a sandbox.

use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use parking_lot::Mutex;
use rustix::mount::{MountFlags, UnmountFlags};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::sync::{RwLock, watch};
use tokio::task::AbortHandle;

use super::layout::{SandboxFiles, ids_in};
use super::{Shared, host, link, pod_settings};
use crate::cgroup::Cgroup;
use crate::error::Context;
use crate::files::{make_private_dir, read_json, remove_tree, write_json};
use crate::supervisor::protocol::{Namespaces, Request};
use crate::{ContainerState, Error, EventKind, Result, SandboxConfig, SandboxStatus, blocking};

#[derive(Serialize, Deserialize)]
struct Record {
    config: SandboxConfig,
    created_at: SystemTime,
}

pub struct Sandbox {
    pub id: String,
    pub config: SandboxConfig,
    pub files: SandboxFiles,
    pub cgroup: Cgroup,
    /// Shared by those who add containers, and exclusive to whoever sets up or tears down.
    pub lifecycle: RwLock<()>,
    created_at: SystemTime,
    /// Present while the sandbox is ready.
    addresses: Mutex<Option<Vec<IpAddr>>>,
    /// Whether a supervisor is being followed.
    supervised: watch::Sender<bool>,
    follower: OnceLock<AbortHandle>,
}

impl Sandbox {
    fn new(id: String, files: SandboxFiles, Record { config, created_at }: Record) -> Result<Arc<Self>> {
        let cgroup = match config.cgroup_parent.as_str() {
            "" => Cgroup::new("kubepods")?.child(&id),
            parent => Cgroup::new(parent)?,
        };
        let (lifecycle, addresses, supervised, follower) = Default::default();
        Ok(Arc::new(Self { id, config, files, cgroup, lifecycle, created_at, addresses, supervised, follower }))
    }

    pub fn is_ready(&self) -> bool {
        self.addresses.lock().is_some()
    }

    pub fn status(&self) -> SandboxStatus {
        let addresses = self.addresses.lock().clone();
        SandboxStatus {
            id: self.id.clone(),
            metadata: self.config.metadata.clone(),
            labels: self.config.labels.clone(),
            annotations: self.config.annotations.clone(),
            ready: addresses.is_some(),
            created_at: self.created_at,
            ips: addresses.unwrap_or_default(),
        }
    }

    /// The folder in `/proc` of a running container's first process.
    pub fn first_process(&self, container_id: &str) -> Result<PathBuf> {
        let files = self.files.container(container_id);
        let started = files.started().filter(|_| matches!(files.state(), ContainerState::Running { .. }));
        let stopped = || Error::Failed(format!("container {container_id} is not running"));
        Ok(format!("/proc/{}", started.ok_or_else(stopped)?.pid).into())
    }

    pub fn stop_following(&self) {
        if let Some(follower) = self.follower.get() {
            follower.abort();
        }
    }
}

impl Shared {
    pub(super) async fn run_sandbox(self: Arc<Self>, id: String, config: SandboxConfig) -> Result<String> {
        let namespaces = pod_settings::namespaces(&config)?;
        let record = Record { config, created_at: SystemTime::now() };
        let sandbox = Sandbox::new(id.clone(), self.layout.sandbox(&id), record)?;
        let setting_up = sandbox.lifecycle.write().await;
        self.sandboxes.lock().insert(id.clone(), sandbox.clone());
        let outcome = self.set_up(&sandbox, namespaces).await;
        drop(setting_up);
        if let Err(error) = outcome {
            if let Err(error) = self.remove_sandbox(id).await {
                tracing::warn!(%error, "cannot remove a sandbox that failed to start");
            }
            return Err(error);
        }
        self.announce(&sandbox, None, EventKind::Started);
        Ok(id)
    }

    async fn set_up(self: &Arc<Self>, sandbox: &Arc<Sandbox>, namespaces: Namespaces) -> Result<()> {
        let (shared, new) = (self.clone(), sandbox.clone());
        blocking(move || shared.prepare(&new)).await?;
        self.follow(sandbox).await?;
        let pid = link::call(&sandbox.files.socket(), Request::SetUp(namespaces)).await?;
        let mut addresses = Vec::new();
        if !sandbox.config.host_network {
            let netns = PathBuf::from(format!("/proc/{pid}/ns/net"));
            addresses = self.network.attach(&sandbox.id, &netns).await.context("set up the pod's network")?;
        }
        write_json(&sandbox.files.addresses(), &addresses)?;
        // Checked under the lock, so that a supervisor's death cannot slip in between.
        let mut ready = sandbox.addresses.lock();
        *ready = sandbox.supervised.borrow().then_some(addresses);
        ready.as_ref().map(drop).ok_or("its supervisor has exited").context("start the sandbox")
    }

    /// Each thing is written down before it is made, so that a crash leaves nothing unknown.
    fn prepare(&self, sandbox: &Sandbox) -> Result<()> {
        let Sandbox { config, files, cgroup, .. } = sandbox;
        make_private_dir(&files.kept)?;
        write_json(&files.record(), &Record { config: config.clone(), created_at: sandbox.created_at })?;
        make_private_dir(&files.shared_memory())?;
        write_json(&files.cgroup(), cgroup)?;
        if !cgroup.top().exists() {
            make_private_dir(&self.layout.top_cgroups().join(cgroup.top().relative_path()))?;
        }
        cgroup.create(&config.resources)?;

        let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let hostname = pod_settings::hostname(config).unwrap_or(&host_name);
        let resolv_conf = match &config.dns {
            Some(dns) => pod_settings::resolv_conf(dns)?,
            None => fs::read_to_string("/etc/resolv.conf").unwrap_or_default(),
        };
        for (path, text) in [(files.hostname(), format!("{hostname}\n")), (files.resolv_conf(), resolv_conf)] {
            fs::write(&path, text).context_at("write", &path)?;
            rustix::fs::chmod(&path, rustix::fs::Mode::from_raw_mode(0o644)).context_at("write", &path)?;
        }
        if !config.host_ipc {
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            rustix::mount::mount("shm", files.shared_memory(), "tmpfs", flags, c"mode=1777,size=64m")
                .context("mount the pod's /dev/shm")?;
        }
        self.spawner.spawn(&files.socket(), &self.layout.supervisors)
    }

    /// Keeps the sandbox's containers up to date for as long as its supervisor lives.
    async fn follow(self: &Arc<Self>, sandbox: &Arc<Sandbox>) -> Result<()> {
        let mut notices = link::send(&sandbox.files.socket(), Request::Watch, Vec::new()).await?;
        sandbox.supervised.send_replace(true);
        let (shared, followed) = (self.clone(), sandbox.clone());
        let follower = tokio::spawn(async move {
            while let Ok(1..) = notices.read(&mut [0; 64]).await {
                shared.containers_of(Some(&followed.id)).iter().for_each(|container| shared.refresh(container));
            }
            shared.supervisor_gone(&followed);
        });
        let _ = sandbox.follower.set(follower.abort_handle());
        Ok(())
    }

    fn supervisor_gone(&self, sandbox: &Sandbox) {
        sandbox.addresses.lock().take();
        for container in self.containers_of(Some(&sandbox.id)) {
            self.refresh(&container);
            self.give_up_on(&container);
        }
        let mut addresses = sandbox.addresses.lock();
        *addresses = None;
        sandbox.supervised.send_replace(false);
        self.announce(sandbox, None, EventKind::Stopped);
    }

    pub(super) async fn stop_sandbox(self: Arc<Self>, id: String) -> Result<()> {
        let Ok(sandbox) = self.sandbox(&id) else { return Ok(()) };
        let _tearing_down = sandbox.lifecycle.write().await;
        sandbox.addresses.lock().take();
        if *sandbox.supervised.borrow() {
            let sent = link::send(&sandbox.files.socket(), Request::ShutDown, Vec::new()).await;
            self.containers_of(Some(&id)).iter().for_each(|container| container.kill());
            let mut supervised = sandbox.supervised.subscribe();
            let gone = tokio::time::timeout(link::STOP_PATIENCE, supervised.wait_for(|alive| !alive)).await.is_ok();
            if !gone {
                return sent.and(Err("its processes do not end").context("stop the sandbox"));
            }
        }
        if !sandbox.config.host_network {
            self.network.detach(&id).await.context("release the pod's network")?;
        }
        let files = sandbox.files.clone();
        blocking(move || release_resources(&files)).await
    }

    pub(super) async fn remove_sandbox(self: Arc<Self>, id: String) -> Result<()> {
        let Ok(sandbox) = self.sandbox(&id) else { return Ok(()) };
        self.clone().stop_sandbox(id.clone()).await?;
        for container in self.containers_of(Some(&id)) {
            self.clone().remove_container(container.id.clone()).await?;
        }
        let _tearing_down = sandbox.lifecycle.write().await;
        let (shared, doomed) = (self.clone(), sandbox.clone());
        blocking(move || {
            let shares_cgroup = |other: &Arc<Sandbox>| other.id != doomed.id && other.cgroup == doomed.cgroup;
            if !shared.sandboxes.lock().values().any(shares_cgroup) {
                // What is left in it belongs to someone else.
                let _ = doomed.cgroup.remove_empty();
            }
            remove_tree(&doomed.files.run).and_then(|()| remove_tree(&doomed.files.kept))
        })
        .await?;
        self.sandboxes.lock().remove(&id);
        self.announce(&sandbox, None, EventKind::Removed);
        Ok(())
    }

    /// Takes over what an earlier Keelson left, whether or not its processes are still there.
    pub(super) async fn adopt_all(self: &Arc<Self>) -> Result<()> {
        for id in ids_in(&self.layout.kept) {
            let files = self.layout.sandbox(&id);
            let Ok(record) = read_json(&files.record()) else {
                // A crash came before the record was whole, or a power cut before it was flushed.
                self.network.detach(&id).await.context("release a lost pod's network")?;
                release_resources(&files)?;
                remove_tree(&files.run).and_then(|()| remove_tree(&files.kept))?;
                continue;
            };
            let sandbox = Sandbox::new(id.clone(), files, record)?;
            *sandbox.addresses.lock() = read_json(&sandbox.files.addresses()).ok();
            self.sandboxes.lock().insert(id, sandbox.clone());
            self.adopt_containers(&sandbox)?;
            if self.follow(&sandbox).await.is_err() {
                self.supervisor_gone(&sandbox);
            }
        }
        let stale: Vec<_> = self.images.lease_holders().into_iter().filter(|id| self.container(id).is_err()).collect();
        let images = self.images.clone();
        // Deleting layers can take long, and nothing has to wait for it.
        tokio::task::spawn_blocking(move || {
            let released = stale.iter().try_for_each(|holder| images.release(holder));
            if let Err(error) = released.and_then(|()| images.collect_garbage()) {
                tracing::warn!(%error, "cannot delete unused image layers");
            }
        });
        Ok(())
    }
}

/// Frees what a sandbox without a supervisor holds, apart from its network and its records.
fn release_resources(files: &SandboxFiles) -> Result<()> {
    host::destroy_container_cgroups(files)?;
    match rustix::mount::unmount(files.shared_memory(), UnmountFlags::DETACH) {
        Err(rustix::io::Errno::INVAL | rustix::io::Errno::NOENT) => Ok(()),
        result => result.context("unmount the pod's /dev/shm"),
    }
}
