//! Carries out the steps of a plan. Nothing here chooses what to do.

use std::io::{self, Read, Seek, SeekFrom};
use std::time::{Duration, SystemTime};
use std::{fmt::Display, fs::File, net::IpAddr, path::Path, sync::Arc};

use keelson_api::core::v1::{Container, ObjectReference, Pod, PodSpec};
use keelson_api::meta::v1::DeleteOptions;
use keelson_api::{Served, Str, Time, format_str};
use keelson_runtime::Resources;
use keelson_volumes::{Fault, PodVolumes, Report};
use tokio::sync::watch;

use super::memory::retry_pause;
use crate::agent::Context;
use crate::config::resources::Sizing;
use crate::folders::PodFolders;
use crate::probe::Target;
use crate::static_pods::is_static;
use crate::{blocking, logs};

/// Between the stop signal and SIGKILL, however little of the grace period is left.
const SHORTEST_GRACE: Duration = Duration::from_secs(2);
/// For so long, a volume that is on its way is no cause for a warning.
const QUIET_WAIT_SECONDS: i64 = 10;
const MESSAGE_BYTES: usize = 4096;
const MESSAGE_BYTES_PER_POD: usize = 12 * 1024;
const LOG_MESSAGE_BYTES: usize = 2048;
const LOG_MESSAGE_LINES: u64 = 80;

/// What a step needs, for the task that runs it to own.
#[derive(Clone)]
pub struct Effects {
    pub context: Arc<Context>,
    pub pod: Arc<Pod>,
    pub folders: Arc<PodFolders>,
    pub volumes: PodVolumes,
    pub ending: watch::Sender<bool>,
}

impl Effects {
    pub fn normal(&self, container: Option<&Container>, reason: &str, message: &dyn Display) {
        self.context.recorder.record(self.reference(container), "Normal", reason, message);
    }

    pub fn warning(&self, container: Option<&Container>, reason: &str, message: &dyn Display) {
        self.context.recorder.record(self.reference(container), "Warning", reason, message);
    }

    fn reference(&self, container: Option<&Container>) -> ObjectReference {
        let path = |container: &Container| {
            let lists = [("initContainers", &self.pod.spec.init_containers), ("containers", &self.pod.spec.containers)];
            let list = lists.into_iter().find(|(_, list)| list.iter().any(|own| own.name == container.name));
            format_str!("spec.{}{{{}}}", list.map_or("ephemeralContainers", |(name, _)| name), container.name)
        };
        let field_path = container.map(path).unwrap_or_default();
        ObjectReference { field_path, ..ObjectReference::to(Pod::resource(), &self.pod.metadata) }
    }

    pub async fn unless_ending<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut ending = self.ending.subscribe();
        tokio::select! {
            biased;
            _ = ending.wait_for(|&ending| ending) => None,
            done = Box::pin(work) => Some(done),
        }
    }

    pub async fn update_volumes(&self) -> Result<Report, String> {
        let folders = self.folders.clone();
        let created = blocking(move || folders.create()).await;
        created.map_err(|error| format!("cannot create {}: {error}", self.folders.root.display()))?;
        let report = self.volumes.update(&self.context.client, &self.pod, &self.context.allocatable()).await;
        // A pod on its way out may have lost its account or its namespace's contents already.
        let is_young = Time::now() < self.pod.metadata.creation_timestamp.plus_seconds(QUIET_WAIT_SECONDS);
        let is_news = |fault: &&Fault| !(self.pod.metadata.is_deleting() || (fault.is_waiting && is_young));
        for Fault { volume, error, .. } in report.faults.iter().filter(is_news) {
            self.warning(
                None,
                "FailedMount",
                &format_args!("MountVolume.SetUp failed for volume {volume:?} : {error}"),
            );
        }
        Ok(report)
    }

    /// Runs the preStop hook of `hooked`, and returns once the container has exited.
    pub async fn stop(&self, id: &str, hooked: Option<&Container>, address: Option<IpAddr>, by: SystemTime) {
        let (runtime, left) = (&self.context.runtime, || by.duration_since(SystemTime::now()).unwrap_or_default());
        if let Some(container) = hooked.filter(|_| !left().is_zero())
            && let Some(hook) = container.lifecycle.as_ref().and_then(|hooks| hooks.pre_stop.as_ref())
            && let Err(why) = Target::new(runtime.clone(), container, id, address).hook(hook, Some(left())).await
        {
            self.warning(hooked, "FailedPreStopHook", &format_args!("PreStopHook failed: {why}"));
        }
        for failures in 1..u32::MAX {
            let Err(error) = runtime.stop_container(id, left().max(SHORTEST_GRACE)).await else { return };
            self.warning(hooked, "FailedKillPod", &format_args!("Cannot stop a container: {error}"));
            tokio::time::sleep(retry_pause(failures)).await;
        }
    }

    pub async fn balance_tiers(&self) {
        let context = self.context.clone();
        blocking(move || context.balance_tiers()).await;
    }

    /// `running` are containers with their ids.
    pub async fn resize(
        &self,
        sandbox: &str,
        granted: &PodSpec,
        running: Vec<(String, Container)>,
    ) -> Result<(), String> {
        let each = running.into_iter().map(|(id, own)| (id, self.limits_of_container(&own))).collect();
        self.context.runtime.resize(sandbox, self.limits_of_pod(granted), each).await.map_err(text)?;
        self.balance_tiers().await;
        Ok(())
    }

    pub fn limits_of_pod(&self, granted: &PodSpec) -> Resources {
        let (context, tuning) = (&self.context, self.context.tuning());
        Sizing { tuning: &tuning, capacity: &context.machine.capacity }
            .of_pod(granted, &context.allotments.of(&self.pod.metadata.uid))
    }

    pub fn limits_of_container(&self, container: &Container) -> Resources {
        let (context, tuning) = (&self.context, self.context.tuning());
        let (sizing, allotment) = (
            Sizing { tuning: &tuning, capacity: &context.machine.capacity },
            context.allotments.of(&self.pod.metadata.uid),
        );
        sizing.of_container(&self.pod.spec, container, &allotment, context.shared_cpus())
    }

    pub async fn remove_run(&self, id: String, container: Str, attempt: u32) -> Result<(), String> {
        let folders = self.folders.clone();
        blocking(move || folders.remove_run(&container, attempt)).await.map_err(text)?;
        self.context.runtime.remove_container(&id).await.map_err(text)
    }

    pub async fn release(&self, sandboxes: Vec<String>) -> Result<(), String> {
        for id in sandboxes {
            self.context.runtime.stop_sandbox(&id).await.map_err(text)?;
        }
        self.context.release_allotment(&self.pod.metadata.uid);
        self.balance_tiers().await;
        self.volumes.remove().await.map_err(|error| format!("cannot remove its volumes: {error}"))
    }

    pub async fn remove(&self, sandboxes: Vec<String>, gone: bool) -> Result<(), String> {
        for id in sandboxes {
            self.context.runtime.remove_sandbox(&id).await.map_err(text)?;
        }
        let folders = self.folders.clone();
        blocking(move || folders.remove()).await.map_err(|error| format!("cannot remove its folders: {error}"))?;
        if gone || is_static(&self.pod) {
            return Ok(());
        }
        let at_once = DeleteOptions { grace_period_seconds: Some(0), ..DeleteOptions::default() };
        match self.context.client.delete::<Pod>(&self.pod.metadata, at_once).await {
            Err(error) if !error.is_not_found() && !error.is_conflict() => Err(text(error)),
            _ => Ok(()),
        }
    }

    /// What a run that has ended left in its message file, or else, if it failed and asks for that, in its log.
    pub async fn termination_message(&self, container: &Container, attempt: u32, failed: bool) -> String {
        let share = MESSAGE_BYTES.min(MESSAGE_BYTES_PER_POD / self.pod.spec.all_containers().count().max(1));
        let file = self.folders.termination_file(&container.name, attempt);
        let log = self.folders.logs.join(PodFolders::log_file(&container.name, attempt));
        let falls_back = failed && container.termination_message_policy == "FallbackToLogsOnError";
        let read = move || match end_of_file(&file, share).unwrap_or_default() {
            written if written.is_empty() && falls_back => {
                let mut tail = logs::tail(&log, LOG_MESSAGE_LINES);
                tail.split_off(tail.len().saturating_sub(LOG_MESSAGE_BYTES.min(share)))
            }
            written => written,
        };
        String::from_utf8_lossy(&blocking(read).await).into()
    }
}

fn end_of_file(path: &Path, bytes: usize) -> io::Result<Vec<u8>> {
    let (mut file, mut end) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes as u64)))?;
    file.take(bytes as u64).read_to_end(&mut end)?;
    Ok(end)
}

pub fn text(error: impl Display) -> String {
    error.to_string()
}
