//! Decides what to do next about a pod.

use std::time::{Duration, SystemTime};

use keelson_api::Str;
use keelson_api::core::v1::Container;

use super::memory::Ending;
use super::observed::Run;
use super::progress::{Situation, has_other_image};
use super::status::EVICTED;
use crate::probe::{Kind, seconds};

/// The latest run and the one before, whose logs `--previous` shows.
const KEPT_RUNS: usize = 2;
/// How long a failed pull shows as such, before it shows as a back-off.
const PULL_ERROR_SHOWN: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    UpdateVolumes,
    /// Stops the earlier sandboxes first.
    RunSandbox {
        attempt: u32,
    },
    Start {
        container: Str,
        attempt: u32,
        streak: u32,
    },
    Stop {
        id: String,
        container: Str,
        by: SystemTime,
        cause: StopCause,
    },
    /// Brings the cgroups in line with what is granted.
    Resize,
    RemoveRun {
        id: String,
        container: Str,
        attempt: u32,
    },
    RemoveSandbox {
        id: String,
    },
    AnnounceCrashLoop {
        id: String,
        container: Str,
    },
    AnnouncePullBackOff {
        container: Str,
    },
    /// Gives up the network and the volumes. Statuses and logs stay.
    Release,
    /// Removes all that is left, and then the pod from the API.
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopCause {
    PodEnds,
    Probe { kind: Kind, restart: bool },
    NewImage,
    NewSize,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// When the passing of time alone will change the plan.
    pub wake_at: Option<SystemTime>,
}

pub fn plan(at: Situation) -> Plan {
    let mut planner = Planner { at, plan: Plan::default() };
    let exclusive = match at.memory.ending {
        Some(ending) => planner.wind_down(ending),
        None => planner.keep_running(),
    };
    if let Some(step) = exclusive.filter(|_| at.memory.busy.is_none())
        && at.memory.stalled.is_none_or(|retry| planner.has_come(retry.at))
    {
        planner.plan.steps.push(step);
    }
    planner.plan
}

struct Planner<'a> {
    at: Situation<'a>,
    plan: Plan,
}

/// Methods that return a step return one of those that must not overlap.
impl Planner<'_> {
    fn has_come(&mut self, time: SystemTime) -> bool {
        if time > self.at.now {
            self.plan.wake_at = Some(self.plan.wake_at.map_or(time, |other| other.min(time)));
        }
        time <= self.at.now
    }

    fn keep_running(&mut self) -> Option<Step> {
        let Situation { seen, memory, .. } = self.at;
        if let Some(deadline) = self.at.active_deadline() {
            self.has_come(deadline);
        }
        seen.running().for_each(|run| self.replace_if_unfit(run));
        if memory.refusal.is_some() {
            return None;
        }
        self.keep_volumes_current();
        if let Some(run) = seen.stillborn.first() {
            return Some(removal(run));
        }
        if seen.sandbox().is_none() {
            let attempt = seen.sandboxes.last().map_or(0, |last| last.metadata.attempt.saturating_add(1));
            return memory.volumes.usable.then_some(Step::RunSandbox { attempt });
        }
        if self.is_resize_due() {
            return Some(Step::Resize);
        }
        let start = self.next_start().filter(|_| memory.volumes.usable);
        start.or_else(|| self.garbage())
    }

    /// A container that restarts for its new size stops first, or it would keep the pod's limits from going down.
    fn is_resize_due(&mut self) -> bool {
        let (at, sizes) = (self.at, &self.at.memory.sizes);
        sizes.is_stale
            && !at.seen.running().filter_map(|run| at.container(&run.name)).any(|own| sizes.needs_restart(own))
            && sizes.failure.as_ref().is_none_or(|(_, retry)| self.has_come(retry.at))
    }

    fn keep_volumes_current(&mut self) {
        let volumes = &self.at.memory.volumes;
        if !volumes.updating && (!volumes.current || volumes.due.is_some_and(|due| self.has_come(due))) {
            self.plan.steps.push(Step::UpdateVolumes);
        }
    }

    fn replace_if_unfit(&mut self, run: &Run) {
        let Some(container) = self.at.container(&run.name) else { return };
        if let Some(kind) = self.at.health(container, run).failed {
            let grace = kind.of(container).and_then(|probe| probe.termination_grace_period_seconds).map(seconds);
            let restart = self.at.pod.spec.restart_policy != "Never" || self.at.is_sidecar(container);
            self.stop(run, self.at.now + grace.unwrap_or(self.at.grace()), StopCause::Probe { kind, restart });
        } else if has_other_image(container, run) && (!self.at.is_init(container) || container.is_sidecar()) {
            self.stop(run, self.at.now + self.at.grace(), StopCause::NewImage);
        } else if self.at.memory.sizes.needs_restart(container) {
            self.stop(run, self.at.now + self.at.grace(), StopCause::NewSize);
        }
    }

    fn stop(&mut self, run: &Run, by: SystemTime, cause: StopCause) {
        let ordered = self.at.memory.runs.get(&run.id).and_then(|notes| notes.stopping_by);
        if ordered.is_none_or(|ordered| by < ordered) {
            self.plan.steps.push(Step::Stop { id: run.id.clone(), container: run.name.clone(), by, cause });
        }
    }

    /// Containers start in the order of the spec. One that is held up lets later ones by, unless it is an init container.
    fn next_start(&mut self) -> Option<Step> {
        let (spec, waiting_for) = (&self.at.pod.spec, self.at.initialising());
        let reached = spec.init_containers.iter().enumerate().take(waiting_for.map_or(usize::MAX, |index| index + 1));
        let init =
            reached.filter(|(index, init)| init.is_sidecar() || waiting_for == Some(*index)).map(|(_, init)| init);
        let main = spec.containers.iter().filter(|_| waiting_for.is_none());
        let starts: Vec<Step> =
            init.chain(main).chain(&self.at.memory.ephemeral).filter_map(|container| self.start(container)).collect();
        starts.into_iter().next()
    }

    fn start(&mut self, container: &Container) -> Option<Step> {
        let (name, mut attempt, mut streak) = (container.name.clone(), 0, 0);
        if let Some(run) = self.at.seen.latest(&container.name) {
            let exit = run.exit()?;
            let new_sandbox_needs_it = self.at.is_init(container) && self.at.current_run(container).is_none();
            if !new_sandbox_needs_it && !self.at.restarts(container, run) {
                return None;
            }
            let due;
            (attempt, (streak, due)) = (run.attempt.saturating_add(1), self.at.next_run(container, run, exit));
            if !self.has_come(due) {
                if !self.at.memory.runs.get(&run.id).is_some_and(|notes| notes.back_off_announced) {
                    self.plan.steps.push(Step::AnnounceCrashLoop { id: run.id.clone(), container: name });
                }
                return None;
            }
        }
        if let Some(setback) = self.at.setback(container).filter(|setback| !self.has_come(setback.retry.at)) {
            if setback.why.reason == "ErrImagePull" && self.has_come(setback.since + PULL_ERROR_SHOWN) {
                self.plan.steps.push(Step::AnnouncePullBackOff { container: name });
            }
            return None;
        }
        Some(Step::Start { container: name, attempt, streak })
    }

    fn garbage(&self) -> Option<Step> {
        let seen = self.at.seen;
        let old_run = self.at.pod.spec.all_containers().find_map(|each| seen.history(&each.name).nth(KEPT_RUNS));
        let mut replaced = seen.sandboxes.iter().rev().skip(1);
        let empty = replaced.find(|sandbox| seen.runs.iter().all(|run| run.sandbox_id != sandbox.id));
        old_run.map(removal).or(empty.map(|sandbox| Step::RemoveSandbox { id: sandbox.id.clone() }))
    }

    fn wind_down(&mut self, ending: Ending) -> Option<Step> {
        let Situation { pod, seen, memory, .. } = self.at;
        if seen.running().next().is_some() {
            self.stop_in_order(ending.by);
            if !memory.gone {
                self.keep_volumes_current();
            }
            return None;
        }
        if !memory.released {
            return (!memory.volumes.updating).then_some(Step::Release);
        }
        // Controllers must see the final phase before the pod goes.
        let unwanted = memory.gone || (pod.metadata.is_deleting() && pod.is_finished());
        if unwanted {
            return (!memory.removed).then_some(Step::Remove);
        }
        // The disk space may be what it was evicted for.
        let mut held =
            seen.runs.iter().filter(|run| !run.is_lost() && pod.is_finished() && pod.status.reason == EVICTED);
        held.next().map(removal)
    }

    /// Sidecars serve the others to the end, and then stop from last to first, as long as there is time.
    fn stop_in_order(&mut self, by: SystemTime) {
        let inits = &self.at.pod.spec.init_containers;
        let rank =
            |run: &Run| inits.iter().position(|init| init.name == run.name && init.is_sidecar()).unwrap_or(usize::MAX);
        let first = self.at.seen.running().map(rank).max();
        for run in self.at.seen.running() {
            if Some(rank(run)) == first || self.has_come(by) {
                self.stop(run, by, StopCause::PodEnds);
            }
        }
    }
}

fn removal(run: &Run) -> Step {
    Step::RemoveRun { id: run.id.clone(), container: run.name.clone(), attempt: run.attempt }
}
