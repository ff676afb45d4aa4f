//! How far a pod has come: the readings that its plan and its status must agree on.

use std::time::{Duration, SystemTime};

use keelson_api::core::v1::{Container, Pod};
use keelson_runtime::Exit;

use super::memory::{Ending, Memory, Setback, back_off};
use super::observed::{Observed, Run, instant};
use crate::probe::{Health, seconds};

/// A container that ran this long is forgiven its earlier crashes.
const HEALTHY_RUN: Duration = Duration::from_secs(600);

/// Everything that a decision about a pod may depend on.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub pod: &'a Pod,
    pub seen: &'a Observed,
    pub memory: &'a Memory,
    pub now: SystemTime,
}

impl<'a> Situation<'a> {
    pub fn container(&self, name: &str) -> Option<&'a Container> {
        self.pod.spec.all_containers().chain(&self.memory.ephemeral).find(|container| container.name == name)
    }

    pub fn is_ephemeral(&self, container: &Container) -> bool {
        self.memory.ephemeral.iter().any(|own| own.name == container.name)
    }

    pub fn is_init(&self, container: &Container) -> bool {
        self.pod.spec.init_containers.iter().any(|init| init.name == container.name)
    }

    pub fn is_sidecar(&self, container: &Container) -> bool {
        container.is_sidecar() && self.is_init(container)
    }

    pub fn health(&self, container: &Container, run: &Run) -> Health {
        let probed = self.memory.runs.get(&run.id).and_then(|notes| notes.health);
        if run.is_running() { probed.unwrap_or(Health::before_probes(container)) } else { Health::default() }
    }

    /// A new image is tried at once.
    pub fn setback(&self, container: &Container) -> Option<&'a Setback> {
        self.memory.setbacks.get(&container.name).filter(|setback| setback.image == container.image)
    }

    /// The container's latest run, if that was in the pod's latest sandbox.
    pub fn current_run(&self, container: &Container) -> Option<&'a Run> {
        let sandbox = self.seen.sandboxes.last()?;
        self.seen.latest(&container.name).filter(|run| run.sandbox_id == sandbox.id)
    }

    /// Whether the policy wants another run after this one.
    pub fn restarts(&self, container: &Container, run: &Run) -> bool {
        let anyway = self.memory.runs.get(&run.id).is_some_and(|notes| notes.restart_anyway);
        match self.pod.spec.restart_policy.as_str() {
            _ if self.is_ephemeral(container) => false,
            _ if anyway || self.is_sidecar(container) => true,
            "Never" => false,
            "OnFailure" => !run.succeeded(),
            _ => !(self.is_init(container) && run.succeeded()),
        }
    }

    /// The crashes in a row that count against the run after this one, and when that may start.
    pub fn next_run(&self, container: &Container, run: &Run, exit: &Exit) -> (u32, SystemTime) {
        let lasted = exit.started_at.and_then(|start| exit.finished_at.duration_since(start).ok()).unwrap_or_default();
        let fresh = lasted >= HEALTHY_RUN || has_other_image(container, run) || self.current_run(container).is_none();
        let streak = if fresh { 0 } else { run.streak };
        // A clock that was set back must not prolong the wait for ever.
        let ended = if exit.finished_at > self.now + HEALTHY_RUN { SystemTime::UNIX_EPOCH } else { exit.finished_at };
        (streak.saturating_add(1), if streak == 0 { self.now } else { ended + back_off(streak) })
    }

    /// The index of the init container that those after it wait for. `None` once the pod is initialised.
    pub fn initialising(&self) -> Option<usize> {
        let containers: Vec<&Container> = self.pod.spec.all_containers().collect();
        let furthest = containers.iter().rposition(|container| self.current_run(container).is_some()).unwrap_or(0);
        let passed = |init: &Container| {
            let run = self.current_run(init);
            run.is_some_and(|run| if init.is_sidecar() { self.health(init, run).started } else { run.succeeded() })
        };
        let mut ahead = self.pod.spec.init_containers.iter().enumerate().skip(furthest);
        ahead.find(|(_, init)| !passed(init)).map(|(index, _)| index)
    }

    pub fn all_succeeded(&self) -> bool {
        self.pod.spec.containers.iter().all(|each| self.seen.latest(&each.name).is_some_and(Run::succeeded))
    }

    /// Whether nothing but sidecars will run any more.
    fn has_run_its_course(&self) -> bool {
        let spec = &self.pod.spec;
        let over = |container: &Container| {
            self.seen.latest(&container.name).filter(|run| run.exit().is_some() && !self.restarts(container, run))
        };
        let lost_its_sandbox =
            spec.restart_policy == "Never" && self.seen.sandbox().is_none() && !self.seen.runs.is_empty();
        lost_its_sandbox
            || spec.init_containers.iter().filter_map(over).any(|run| !run.succeeded())
            || spec.containers.iter().all(|container| over(container).is_some())
    }

    pub fn active_deadline(&self) -> Option<SystemTime> {
        self.pod.spec.active_deadline_seconds.map(|limit| instant(self.memory.start_time) + seconds(limit))
    }

    pub fn grace(&self) -> Duration {
        // A pod leaves the API before its containers have stopped only when it is deleted by force.
        if self.memory.gone {
            return Duration::ZERO;
        }
        let (meta, spec) = (&self.pod.metadata, &self.pod.spec);
        let own = seconds(meta.deletion_grace_period_seconds.or(spec.termination_grace_period_seconds).unwrap_or(0));
        self.memory.eviction.as_ref().map_or(own, |eviction| eviction.grace.min(own))
    }

    /// An ending is never called off, and its time only moves closer.
    pub fn ending(&self) -> Option<Ending> {
        let by = self.now + self.grace();
        if let Some(earlier) = self.memory.ending {
            return Some(Ending { by: earlier.by.min(by), ..earlier });
        }
        let ordinary = self.memory.gone
            || self.memory.rejection.is_some()
            || self.memory.eviction.is_some()
            || self.pod.metadata.is_deleting()
            || self.pod.is_finished()
            || self.has_run_its_course();
        let past_deadline = !ordinary && self.active_deadline().is_some_and(|deadline| deadline <= self.now);
        (ordinary || past_deadline).then_some(Ending { by, past_deadline })
    }
}

pub fn has_other_image(container: &Container, run: &Run) -> bool {
    run.spec_image.as_ref().is_some_and(|image| *image != container.image)
}
