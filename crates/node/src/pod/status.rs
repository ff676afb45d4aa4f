//! Decides what a pod's status says.

use std::net::IpAddr;

use keelson_api::core::v1::{
    Container, ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus,
    HostIP, PodIP, PodStatus, VolumeMount, VolumeMountStatus,
};
use keelson_api::{Str, format_str};
use keelson_runtime::{ExitReason, RuntimeInfo};

use super::memory::{Busy, back_off};
use super::observed::{LOST_CODE, Run, api_time};
use super::progress::Situation;
use super::{Why, conditions};
use crate::config::is_recursively_read_only;

pub const DEADLINE_EXCEEDED: (&str, &str) =
    ("DeadlineExceeded", "Pod was active on the node longer than the specified deadline");
pub const EVICTED: &str = "Evicted";
const UNKNOWN: &str = "ContainerStatusUnknown";

/// Equals the pod's status if there is nothing to report.
pub fn status(at: Situation, host: &[IpAddr], runtime: &RuntimeInfo) -> PodStatus {
    let Situation { pod, seen, memory, .. } = at;
    let mut status = pod.status.clone();
    if pod.is_finished() && seen.sandboxes.is_empty() {
        return status;
    }
    status.observed_generation = pod.metadata.generation;
    status.start_time = Some(memory.start_time);
    status.qos_class = pod.spec.qos_class().into();
    if !pod.is_finished() {
        let overdue = memory.ending.filter(|ending| ending.past_deadline && has_ended(at));
        let overdue = overdue.map(|_| Why::new(DEADLINE_EXCEEDED.0, DEADLINE_EXCEEDED.1));
        let evicted = memory.eviction.as_ref().filter(|_| has_ended(at)).map(|own| Why::new(own.reason, &own.message));
        let why = memory.rejection.clone().or(evicted).or(overdue).or(memory.refusal.clone()).unwrap_or_default();
        (status.phase, status.reason, status.message) = (phase(at).into(), why.reason, why.message);
    }
    if memory.rejection.is_some() {
        return status;
    }

    status.host_ips = host.iter().map(|address| HostIP { ip: format_str!("{address}") }).collect();
    status.host_ip = status.host_ips.first().map(|first| first.ip.clone()).unwrap_or_default();
    // A pod that has ended goes on showing the addresses that it had.
    let addresses = if pod.spec.host_network { host } else { seen.sandbox().map_or(&[][..], |it| &it.ips) };
    let addresses = if addresses.is_empty() { &memory.addresses } else { addresses };
    if let Some(first) = addresses.first() {
        status.pod_ip = format_str!("{first}");
        status.pod_ips = addresses.iter().map(|address| PodIP { ip: format_str!("{address}") }).collect();
    }

    let describer = Describer { at, runtime };
    let describe = |containers: &[Container], old: &[ContainerStatus]| -> Vec<ContainerStatus> {
        containers.iter().map(|each| describer.container(each, old.iter().find(|old| old.name == each.name))).collect()
    };
    status.init_container_statuses = describe(&pod.spec.init_containers, &pod.status.init_container_statuses);
    status.container_statuses = describe(&pod.spec.containers, &pod.status.container_statuses);
    status.ephemeral_container_statuses = describe(&memory.ephemeral, &pod.status.ephemeral_container_statuses);
    status.container_statuses.sort_by(|a, b| a.name.cmp(&b.name));
    conditions::update(&mut status, at);
    status
}

fn has_ended(at: Situation) -> bool {
    let starting = matches!(at.memory.busy, Some(Busy::Starting { .. }));
    at.memory.ending.is_some() && !starting && at.seen.running().next().is_none()
}

fn phase(at: Situation) -> &'static str {
    if has_ended(at) {
        let in_time = at.memory.ending.is_some_and(|ending| !ending.past_deadline);
        if in_time && at.memory.eviction.is_none() && at.all_succeeded() { "Succeeded" } else { "Failed" }
    } else if at.pod.spec.containers.iter().all(|container| at.seen.latest(&container.name).is_some()) {
        "Running"
    } else {
        "Pending"
    }
}

struct Describer<'a> {
    at: Situation<'a>,
    runtime: &'a RuntimeInfo,
}

impl Describer<'_> {
    fn container(&self, container: &Container, old: Option<&ContainerStatus>) -> ContainerStatus {
        let mut status = ContainerStatus {
            name: container.name.clone(),
            image: container.image.clone(),
            started: Some(false),
            volume_mounts: container.volume_mounts.iter().map(|own| mount_status(own, self.runtime)).collect(),
            ..ContainerStatus::default()
        };
        let mut history = self.at.seen.history(&container.name);
        let Some(run) = history.next() else {
            return ContainerStatus { state: self.before_first_run(container), ..status };
        };
        status.container_id = self.id(run);
        (status.image, status.image_id) = (run.shown_image.clone(), run.image_ref.clone());
        status.restart_count = run.attempt.try_into().unwrap_or(i32::MAX);

        let (sizes, is_ephemeral) = (&self.at.memory.sizes, self.at.is_ephemeral(container));
        status.allocated_resources = sizes.granted(container).requests.clone();
        status.resources = (!is_ephemeral).then(|| sizes.applied(container).clone().into());

        let health = self.at.health(container, run);
        let plain_init = self.at.is_init(container) && !container.is_sidecar();
        status.ready = if plain_init { run.succeeded() } else { health.ready && !is_ephemeral };
        status.started = Some(health.started);

        (status.state, status.last_state) = match self.waits_to_restart(container, run) {
            Some(why) => (waiting(why), self.state(run)),
            None => {
                let remembered = || old.map(|old| old.last_state.clone()).unwrap_or_default();
                (self.state(run), history.next().map_or_else(remembered, |previous| self.state(previous)))
            }
        };
        status
    }

    fn id(&self, run: &Run) -> Str {
        format_str!("{}://{}", self.runtime.name, run.id)
    }

    fn before_first_run(&self, container: &Container) -> ContainerState {
        let Situation { pod, memory, .. } = self.at;
        if has_ended(self.at) && self.at.initialising().is_none() {
            let message = "the pod ended before this container started".into();
            let ended = ContainerStateTerminated {
                exit_code: LOST_CODE,
                reason: UNKNOWN.into(),
                message,
                ..Default::default()
            };
            return ContainerState { terminated: Some(ended.into()), ..ContainerState::default() };
        }
        let refused = memory.refusal.as_ref().map(|why| Why::new("CreateContainerConfigError", &why.message));
        let usual = if pod.spec.init_containers.is_empty() { "ContainerCreating" } else { "PodInitializing" };
        waiting(
            refused.or(self.at.setback(container).map(|setback| setback.why.clone())).unwrap_or(Why::new(usual, "")),
        )
    }

    fn waits_to_restart(&self, container: &Container, run: &Run) -> Option<Why> {
        let exit = run.exit().filter(|_| self.at.memory.ending.is_none())?;
        if let Some(setback) = self.at.setback(container) {
            return Some(setback.why.clone());
        }
        let (meta, (streak, _)) = (&self.at.pod.metadata, self.at.next_run(container, run, exit));
        (self.at.restarts(container, run) && streak > 1).then(|| {
            let pause = match back_off(streak - 1).as_secs() {
                seconds @ ..60 => format!("{seconds}s"),
                seconds => format!("{}m{}s", seconds / 60, seconds % 60),
            };
            let pod = format!("{}_{}({})", meta.name, meta.namespace, meta.uid);
            let message = format!("back-off {pause} restarting failed container={} pod={pod}", container.name);
            Why::new("CrashLoopBackOff", message)
        })
    }

    fn state(&self, run: &Run) -> ContainerState {
        let running = run.running_since().map(|since| ContainerStateRunning { started_at: api_time(since) }.into());
        let terminated = run.exit().map(|exit| {
            let own = self.at.memory.runs.get(&run.id).and_then(|notes| notes.termination_message.as_deref());
            let parts = [&*exit.message, own.unwrap_or_default()].into_iter().filter(|part| !part.is_empty());
            Box::new(ContainerStateTerminated {
                exit_code: exit.code,
                signal: 0,
                reason: if run.is_lost() && exit.reason == ExitReason::Unknown {
                    UNKNOWN
                } else {
                    exit.reason.as_str()
                }
                .into(),
                message: parts.collect::<Vec<_>>().join(": ").into(),
                started_at: exit.started_at.map(api_time).unwrap_or_default(),
                finished_at: api_time(exit.finished_at),
                container_id: self.id(run),
            })
        });
        ContainerState { running, terminated, waiting: None }
    }
}

fn waiting(Why { reason, message }: Why) -> ContainerState {
    ContainerState { waiting: Some(ContainerStateWaiting { reason, message }.into()), ..ContainerState::default() }
}

fn mount_status(mount: &VolumeMount, runtime: &RuntimeInfo) -> VolumeMountStatus {
    VolumeMountStatus {
        name: mount.name.clone(),
        mount_path: mount.mount_path.clone(),
        read_only: mount.read_only,
        recursive_read_only: mount
            .read_only
            .then(|| if is_recursively_read_only(mount, runtime) { "Enabled" } else { "Disabled" }.into()),
    }
}
