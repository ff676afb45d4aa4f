//! The life of a container.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::layout::{ids_in, new_id};
use super::sandbox::Sandbox;
use super::{Shared, devices, link, process, spec};
use crate::cgroup::Cgroup;
use crate::error::Context;
use crate::files::{make_private_dir, read_json, remove_tree, write_json};
use crate::images::StoredImage;
use crate::supervisor::protocol::{ContainerFiles, Launch, Request, Start};
use crate::{ContainerConfig, ContainerState, ContainerStatus, Error, EventKind, ExitReason, Labels};
use crate::{Resources, Result, blocking, mounts};

const RECORD: &str = "container.json";

/// What is kept on disk. The environment is left out, because it may hold secrets.
#[derive(Serialize, Deserialize)]
struct Record {
    name: String,
    attempt: u32,
    labels: Labels,
    annotations: Labels,
    image: String,
    image_id: String,
    image_ref: String,
    log_path: PathBuf,
    created_at: SystemTime,
    stop_signal: i32,
    stdin: bool,
    stdin_once: bool,
    tty: bool,
}

pub struct Container {
    pub id: String,
    pub sandbox: Arc<Sandbox>,
    record: Record,
    state: watch::Sender<ContainerState>,
    /// Held by a start, so that a stop never meets a container that is half started.
    starting: tokio::sync::Mutex<()>,
}

impl Container {
    pub fn files(&self) -> ContainerFiles {
        self.sandbox.files.container(&self.id)
    }

    pub fn cgroup(&self) -> Cgroup {
        self.sandbox.cgroup.child(&self.id)
    }

    fn has_exited(&self) -> bool {
        matches!(*self.state.borrow(), ContainerState::Exited(_))
    }

    pub fn status(&self) -> ContainerStatus {
        let record = &self.record;
        ContainerStatus {
            id: self.id.clone(),
            sandbox_id: self.sandbox.id.clone(),
            name: record.name.clone(),
            attempt: record.attempt,
            labels: record.labels.clone(),
            annotations: record.annotations.clone(),
            image: record.image.clone(),
            image_id: record.image_id.clone(),
            image_ref: record.image_ref.clone(),
            log_path: record.log_path.clone(),
            created_at: record.created_at,
            state: self.state.borrow().clone(),
        }
    }

    /// Does not depend on the supervisor, which a container can hold up by splicing into its output.
    pub fn kill(&self) {
        if !self.has_exited() {
            self.cgroup().kill();
        }
    }

    /// Sends a signal and returns whether the container exited in time.
    async fn ends_on(&self, signal: i32, within: Duration) -> bool {
        let mut state = self.state.subscribe();
        if signal == libc::SIGKILL {
            self.kill();
        }
        let ending = async {
            // If the supervisor has died, its follower records the end.
            let _ = link::call(&self.sandbox.files.socket(), Request::Signal { id: self.id.clone(), signal }).await;
            let _ = state.wait_for(|state| matches!(state, ContainerState::Exited(_))).await;
        };
        self.has_exited() || tokio::time::timeout(within, ending).await.is_ok()
    }
}

impl Shared {
    pub(super) async fn create_container(
        self: Arc<Self>,
        sandbox_id: String,
        config: ContainerConfig,
    ) -> Result<String> {
        let sandbox = self.sandbox(&sandbox_id)?;
        let _not_stopping = sandbox.lifecycle.read().await;
        if !sandbox.is_ready() {
            return Err(Error::Failed(format!("sandbox {sandbox_id} is not ready")));
        }
        let (shared, home, id) = (self.clone(), sandbox.clone(), new_id());
        let id = blocking(move || match shared.prepare_container(&home, &id, config) {
            Ok(record) => Ok(shared.register(&home, id, record)),
            Err(error) => shared.discard(&home, &id).and(Err(error)),
        })
        .await?;
        self.announce(&sandbox, Some(&id), EventKind::Created);
        Ok(id)
    }

    fn prepare_container(&self, sandbox: &Sandbox, id: &str, config: ContainerConfig) -> Result<Record> {
        let (files, cgroup) = (sandbox.files.container(id), sandbox.cgroup.child(id));
        let image = self.images.lease(&config.image, id)?;
        let paths = |image: &StoredImage| image.layers.iter().map(|layer| self.images.layer_path(layer)).collect();
        let mut volume_layers = BTreeMap::new();
        for mount in &config.mounts {
            match &mount.image {
                Some(name) => drop(volume_layers.insert(name.clone(), paths(&self.images.lease(name, id)?))),
                None => mounts::check_source(mount)?,
            }
        }
        let (devices, grants) = devices::granted(&config.devices)?;
        let stop_signal = process::stop_signal(&config, &image.settings)?;
        let (spec, volumes) = spec::build(sandbox, &files, &cgroup, &config, &image.settings, devices)?;
        let launch = Launch {
            spec,
            user: process::user(&config.security, &image.settings),
            layers: paths(&image),
            volumes,
            volume_layers,
            oom_score: config.oom_score_adj.unwrap_or(0).clamp(-1000, 1000),
        };
        make_private_dir(&files.kept)?;
        make_private_dir(&files.bundle)?;
        write_json(&files.launch(), &launch)?;
        cgroup.create(&config.resources)?;
        cgroup.kill_together_on_oom()?;
        if !config.security.privileged {
            cgroup.restrict_devices(&grants)?;
        }

        let ContainerConfig { name, attempt, labels, annotations, mut log_path, stdin, stdin_once, tty, .. } = config;
        if !log_path.as_os_str().is_empty() {
            log_path = sandbox.config.log_directory.join(log_path);
        }
        let record = Record {
            name,
            attempt,
            labels,
            annotations,
            image: config.image,
            image_id: image.id.to_string(),
            image_ref: image.digests.first().cloned().unwrap_or_else(|| image.id.to_string()),
            log_path,
            created_at: SystemTime::now(),
            stop_signal,
            stdin,
            stdin_once,
            tty,
        };
        write_json(&files.kept.join(RECORD), &record)?;
        Ok(record)
    }

    fn register(&self, sandbox: &Arc<Sandbox>, id: String, record: Record) -> String {
        let state = watch::Sender::new(sandbox.files.container(&id).state());
        let container =
            Container { id: id.clone(), sandbox: sandbox.clone(), record, state, starting: Default::default() };
        self.containers.lock().insert(id.clone(), Arc::new(container));
        id
    }

    pub(super) fn adopt_containers(&self, sandbox: &Arc<Sandbox>) -> Result<()> {
        for id in ids_in(&sandbox.files.kept) {
            match read_json(&sandbox.files.container(&id).kept.join(RECORD)) {
                Ok(record) => drop(self.register(sandbox, id, record)),
                Err(_) => self.discard(sandbox, &id)?,
            }
        }
        Ok(())
    }

    pub(super) async fn start_container(self: Arc<Self>, id: String) -> Result<()> {
        let container = self.container(&id)?;
        let _starting = container.starting.lock().await;
        if container.has_exited() {
            return Err(Error::Failed(format!("container {id} has exited")));
        }
        let Record { ref log_path, stdin, stdin_once, tty, .. } = container.record;
        let (files, cgroup) = (container.files(), container.cgroup());
        let start = Start { id, files, cgroup, log_path: log_path.clone(), stdin, stdin_once, tty };
        let started = link::call(&container.sandbox.files.socket(), Request::Start(start)).await;
        self.refresh(&container);
        if let Err(error) = &started {
            self.end(&container, 128, ExitReason::StartError, &error.to_string());
        }
        started.map(drop)
    }

    pub(super) async fn stop_container(self: Arc<Self>, id: String, grace: Duration) -> Result<()> {
        let Ok(container) = self.container(&id) else { return Ok(()) };
        let starting = container.starting.lock().await;
        if *container.state.borrow() == ContainerState::Created {
            self.end(&container, 255, ExitReason::Unknown, "the container was stopped before it started");
        }
        drop(starting);
        let ended = !grace.is_zero() && container.ends_on(container.record.stop_signal, grace).await
            || container.ends_on(libc::SIGKILL, link::STOP_PATIENCE).await;
        if ended { Ok(()) } else { Err("it does not end, even on SIGKILL").context("stop the container") }
    }

    pub(super) async fn remove_container(self: Arc<Self>, id: String) -> Result<()> {
        let Ok(container) = self.container(&id) else { return Ok(()) };
        self.clone().stop_container(id.clone(), Duration::ZERO).await?;
        let (shared, doomed) = (self.clone(), container.clone());
        blocking(move || shared.discard(&doomed.sandbox, &doomed.id)).await?;
        self.containers.lock().remove(&id);
        self.announce(&container.sandbox, Some(&id), EventKind::Removed);
        Ok(())
    }

    /// Blocks.
    pub(super) fn resize(&self, sandbox_id: &str, pod: &Resources, containers: &[(String, Resources)]) -> Result<()> {
        let whole = &self.sandbox(sandbox_id)?.cgroup;
        // On v1 their old limits would keep the pod's from going down.
        let ended = self.containers_of(Some(sandbox_id)).into_iter().filter(|container| container.has_exited());
        ended.into_iter().try_for_each(|container| container.cgroup().destroy())?;
        whole.lift_limits()?;
        let each = containers.iter().try_for_each(|(id, resources)| self.container(id)?.cgroup().update(resources));
        each.and(whole.update(pod))
    }

    fn discard(&self, sandbox: &Sandbox, id: &str) -> Result<()> {
        let files = sandbox.files.container(id);
        sandbox.cgroup.child(id).destroy()?;
        remove_tree(&files.bundle)?;
        remove_tree(&files.kept)?;
        self.images.release(id)
    }

    /// Catches up with the records that the supervisor writes.
    pub(super) fn refresh(&self, container: &Container) {
        if !container.has_exited() {
            self.advance(container, container.files().state());
        }
    }

    /// Ends a container that has no supervisor, since nobody would read its output or see it exit.
    pub(super) fn give_up_on(&self, container: &Container) {
        self.end(container, 255, ExitReason::Unknown, "the machine restarted, or the pod's supervisor ended");
    }

    /// Records an end that no supervisor will.
    fn end(&self, container: &Container, code: i32, reason: ExitReason, message: &str) {
        if container.has_exited() {
            return;
        }
        container.kill();
        let exit = container.files().ending_now(code, reason, message.to_owned());
        if let Err(error) = container.files().record_exit(&exit) {
            tracing::warn!(%error, "cannot record a container's end");
        }
        self.advance(container, ContainerState::Exited(exit));
    }

    /// States only move forward, whatever the order in which they were read.
    fn advance(&self, container: &Container, next: ContainerState) {
        let kind = if matches!(next, ContainerState::Exited(_)) { EventKind::Stopped } else { EventKind::Started };
        let advanced = container.state.send_if_modified(|state| {
            use ContainerState::{Created, Exited, Running};
            let forward = matches!((&*state, &next), (Created, Running { .. }) | (Created | Running { .. }, Exited(_)));
            if forward {
                *state = next;
            }
            forward
        });
        if advanced {
            self.announce(&container.sandbox, Some(&container.id), kind);
        }
    }
}
