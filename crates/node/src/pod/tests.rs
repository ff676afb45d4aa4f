//! Plans and statuses, as data.
//!
//! A case gives a spec and a list of facts. `app:0 exit=1 at=95` is the first run of `app`, which ended at second 95.
//! It is now second 100.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use keelson_api::core::v1::{ContainerStatus, Pod};
use keelson_api::{Time, yaml};
use keelson_runtime::{ContainerState, Exit, ExitReason, RuntimeInfo, SandboxStatus};

use super::Why;
use super::memory::{Memory, Retry, Setback};
use super::observed::{Observed, Run};
use super::plan::{Step, plan};
use super::progress::Situation;
use super::status::status;
use crate::probe::{Health, Kind};

const ALWAYS: &str = "restartPolicy: Always, containers: [{name: app}]";
const ON_FAILURE: &str = "restartPolicy: OnFailure, containers: [{name: app}]";
const NEVER: &str = "restartPolicy: Never, containers: [{name: app}]";
const INIT: &str = "initContainers: [{name: init}]";
const SIDECARS: &str = "initContainers: [{name: one, restartPolicy: Always}, {name: two, restartPolicy: Always}]";

fn second(number: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1000 + number)
}

fn number(time: SystemTime) -> u64 {
    time.duration_since(second(0)).unwrap().as_secs()
}

#[derive(Default)]
struct World {
    pod: Pod,
    sandboxes: Vec<SandboxStatus>,
    runs: Vec<Run>,
    memory: Memory,
}

impl World {
    fn new(spec: &[&str], facts: &str) -> Self {
        let pod = yaml::parse(&format!("spec: {{terminationGracePeriodSeconds: 30, {}}}", spec.join(", "))).unwrap();
        let mut world = Self { pod, ..Self::default() };
        world.memory.start_time = Time::from_unix(1000);
        (world.memory.volumes.current, world.memory.volumes.usable) = (true, true);
        facts.split_whitespace().for_each(|fact| world.learn(fact));
        world
    }

    fn learn(&mut self, fact: &str) {
        let (word, value) = fact.split_once(['=', ':']).unwrap_or((fact, "0"));
        let value: u32 = value.parse().unwrap();
        let run = self.runs.last_mut();
        let notes = self.memory.runs.entry(run.as_ref().map(|run| run.id.clone()).unwrap_or_default()).or_default();
        match (word, run) {
            ("sandbox" | "dead-sandbox", _) => self.sandboxes.push(SandboxStatus {
                id: format!("s{}", self.sandboxes.len()),
                metadata: Default::default(),
                labels: Default::default(),
                annotations: Default::default(),
                ready: word == "sandbox",
                created_at: second(0),
                ips: vec![[10, 42, 0, 2].into()],
            }),
            ("exit", Some(run)) => {
                let reason = if value == 0 { ExitReason::Completed } else { ExitReason::Error };
                let (started_at, code) = (Some(second(90)), value.cast_signed());
                run.state = ContainerState::Exited(Exit {
                    started_at,
                    finished_at: second(95),
                    code,
                    reason,
                    message: "".into(),
                });
            }
            ("at", Some(Run { state: ContainerState::Exited(exit), .. })) => exit.finished_at = second(value.into()),
            ("long-lived", Some(Run { state: ContainerState::Exited(exit), .. })) => exit.started_at = Some(UNIX_EPOCH),
            ("streak", Some(run)) => run.streak = value,
            ("created", Some(run)) => run.state = ContainerState::Created,
            ("old-image", Some(run)) => run.spec_image = Some("old".into()),
            ("unstarted", _) => notes.health = Some(Health::default()),
            ("not-alive", _) => notes.health = Some(Health { failed: Some(Kind::Liveness), ..Health::default() }),
            ("replaced", _) => notes.restart_anyway = true,
            ("stopping-by", _) => notes.stopping_by = Some(second(value.into())),
            ("deleted", _) => {
                self.pod.metadata.deletion_timestamp = Some(Time::from_unix(1));
                self.pod.metadata.deletion_grace_period_seconds = Some(value.into());
            }
            ("reported-failed", _) => self.pod.status.phase = "Failed".into(),
            ("reported-running", _) => {
                let report = "{name: app, containerID: 'r://lost', restartCount: 4, state: {running: {}}}";
                self.pod.status.container_statuses.push(yaml::parse(report).unwrap());
            }
            ("gone", _) => self.memory.gone = true,
            ("released", _) => self.memory.released = true,
            ("no-volumes", _) => self.memory.volumes = Default::default(),
            ("refused", _) => self.memory.refusal = Some(Why::new("Unsupported", "")),
            ("pull-failed", _) => {
                let (since, why) = (second(value.into()), Why::new("ErrImagePull", ""));
                let retry = Retry::after(None, super::memory::back_off, since);
                self.memory.setbacks.insert("app".into(), Setback { why, image: "".into(), since, retry });
            }
            (name, _) => self.runs.push(Run {
                id: fact.into(),
                sandbox_id: self.sandboxes.last().unwrap().id.clone(),
                name: name.into(),
                attempt: value,
                streak: 0,
                spec_image: None,
                shown_image: "".into(),
                image_ref: "".into(),
                state: ContainerState::Running { started_at: second(90) },
            }),
        }
    }

    /// The steps, the time to wake, the phase and the containers' states.
    fn decide(mut self) -> String {
        let (seen, now, host) =
            (Observed::new(&self.pod, self.sandboxes, self.runs), second(100), &[[192, 0, 2, 1].into()]);
        self.memory.ending = Situation { pod: &self.pod, seen: &seen, memory: &self.memory, now }.ending();
        let at = Situation { pod: &self.pod, seen: &seen, memory: &self.memory, now };
        let runtime = RuntimeInfo { name: "r".into(), ..RuntimeInfo::default() };
        let (plan, status) = (plan(at), status(at, host, &runtime));

        let reported = Pod { status: status.clone(), ..self.pod.clone() };
        let again = super::status::status(Situation { pod: &reported, now: second(101), ..at }, host, &runtime);
        assert_eq!(again, status, "a status that was written must not need writing again");

        let steps = plan.steps.iter().map(describe_step).chain(plan.wake_at.map(|at| format!("wake {}", number(at))));
        let ready = if reported.is_ready() { "Ready" } else { "" };
        let containers =
            status.init_container_statuses.iter().chain(&status.container_statuses).map(describe_container);
        let words = [&*status.phase, &status.reason, ready].map(String::from).into_iter().chain(containers);
        let words: Vec<String> = words.filter(|word| !word.is_empty()).collect();
        format!("{} | {}", steps.collect::<Vec<_>>().join(", "), words.join(" ")).trim().into()
    }
}

fn describe_step(step: &Step) -> String {
    match step {
        Step::Start { container, attempt, .. } => format!("start {container}:{attempt}"),
        Step::Stop { id, by, .. } => format!("stop {id} by {}", number(*by)),
        Step::RemoveRun { id, .. } | Step::RemoveSandbox { id } => format!("remove {id}"),
        other => format!("{other:?}").split(' ').next().unwrap().into(),
    }
}

fn describe_container(status: &ContainerStatus) -> String {
    let waiting = status.state.waiting.as_ref().map(|waiting| &*waiting.reason);
    waiting.or(status.state.terminated.as_ref().map(|ended| &*ended.reason)).unwrap_or("up").into()
}

#[track_caller]
fn check(spec: &[&str], facts: &str, expected: &str) {
    assert_eq!(World::new(spec, facts).decide(), expected);
}

#[test]
fn a_pod_starts_with_volumes_then_a_sandbox_then_containers() {
    check(&[ALWAYS], "no-volumes", "UpdateVolumes | Pending ContainerCreating");
    check(&[ALWAYS], "", "RunSandbox | Pending ContainerCreating");
    check(&[ALWAYS], "sandbox", "start app:0 | Pending ContainerCreating");
    check(&[ALWAYS], "sandbox app:0", "| Running Ready up");
    check(&[ALWAYS], "refused no-volumes", "| Pending Unsupported CreateContainerConfigError");
    check(&[ALWAYS, "readinessGates: [{conditionType: x}]"], "sandbox app:0", "| Running up");
}

#[test]
fn the_restart_policy_decides_about_exits() {
    check(&[ALWAYS], "sandbox app:0 exit=0", "start app:1 | Running Completed");
    check(&[ON_FAILURE], "sandbox app:0 exit=1", "start app:1 | Running Error");
    check(&[ON_FAILURE], "sandbox app:0 exit=0", "Release | Succeeded Completed");
    check(&[ON_FAILURE], "sandbox app:0 exit=0 replaced", "start app:1 | Running Completed");
    check(&[NEVER], "sandbox app:0 exit=1", "Release | Failed Error");
    check(&[NEVER], "dead-sandbox app:0 exit=1 released", "| Failed Error");
}

#[test]
fn crashes_and_failed_pulls_back_off() {
    check(&[ALWAYS], "sandbox app:1 exit=1 streak=1", "AnnounceCrashLoop, wake 105 | Running CrashLoopBackOff");
    check(&[ALWAYS], "sandbox app:40 exit=1 streak=40", "AnnounceCrashLoop, wake 395 | Running CrashLoopBackOff");
    check(&[ALWAYS], "sandbox app:1 exit=1 streak=1 at=90", "start app:2 | Running CrashLoopBackOff");
    check(&[ALWAYS], "sandbox app:9 exit=1 streak=9 long-lived", "start app:10 | Running Error");
    check(&[ALWAYS], "sandbox app:9 exit=1 streak=9 old-image", "start app:10 | Running Error");
    check(&[ALWAYS], "sandbox pull-failed=99", "wake 102 | Pending ErrImagePull");
    check(&[ALWAYS], "sandbox pull-failed=95", "AnnouncePullBackOff, wake 105 | Pending ErrImagePull");
    check(&[ALWAYS], "sandbox pull-failed=90", "start app:0 | Pending ErrImagePull");
}

#[test]
fn init_containers_run_first_and_in_every_sandbox() {
    check(&[ALWAYS, INIT], "sandbox", "start init:0 | Pending PodInitializing PodInitializing");
    check(&[ALWAYS, INIT], "sandbox init:0", "| Pending up PodInitializing");
    check(&[ALWAYS, INIT], "sandbox init:0 exit=1", "start init:1 | Pending Error PodInitializing");
    check(&[NEVER, INIT], "sandbox init:0 exit=1", "Release | Failed Error PodInitializing");
    check(&[ALWAYS, INIT], "sandbox init:0 exit=0", "start app:0 | Pending Completed PodInitializing");
    check(&[ALWAYS, INIT], "dead-sandbox init:0 exit=0 app:0 exit=255", "RunSandbox | Running Completed Error");
    check(
        &[ALWAYS, INIT],
        "dead-sandbox init:0 exit=0 app:0 exit=255 sandbox",
        "start init:1 | Running Completed Error",
    );
}

#[test]
fn sidecars_start_in_order_and_stop_in_reverse() {
    let spec = &[NEVER, SIDECARS];
    check(spec, "sandbox one:0 unstarted", "| Pending up PodInitializing PodInitializing");
    check(spec, "sandbox one:0", "start two:0 | Pending up PodInitializing PodInitializing");
    check(spec, "sandbox one:0 exit=0 two:0 app:0", "start one:1 | Running Completed up up");
    check(spec, "sandbox one:0 two:0 app:0 deleted=30", "stop app:0 by 130, wake 130 | Running Ready up up up");
    check(spec, "sandbox one:0 two:0 app:0 exit=0", "stop two:0 by 130, wake 130 | Running up up Completed");
    check(
        spec,
        "sandbox one:0 two:0 app:0 exit=0 deleted=0",
        "stop one:0 by 100, stop two:0 by 100 | Running up up Completed",
    );
    check(spec, "sandbox one:0 exit=143 two:0 exit=143 app:0 exit=0", "Release | Succeeded Error Error Completed");
}

#[test]
fn unfit_containers_are_stopped_once() {
    check(&[ALWAYS], "sandbox app:0 not-alive", "stop app:0 by 130 | Running up");
    check(&[ALWAYS], "sandbox app:0 not-alive stopping-by=125", "| Running up");
    check(&[ALWAYS], "sandbox app:0 old-image", "stop app:0 by 130 | Running Ready up");
}

#[test]
fn a_deleted_pod_stops_reports_and_then_goes() {
    check(&[ALWAYS], "sandbox app:0 deleted=30 stopping-by=120", "| Running Ready up");
    check(&[ALWAYS], "sandbox app:0 deleted=5 stopping-by=120", "stop app:0 by 105 | Running Ready up");
    check(&[ALWAYS], "sandbox app:0 exit=0 deleted=30", "Release | Succeeded Completed");
    check(&[ALWAYS], "dead-sandbox app:0 exit=143 deleted=30 released", "| Failed Error");
    check(&[ALWAYS], "dead-sandbox app:0 exit=143 deleted=30 released reported-failed", "Remove | Failed Error");
    check(&[ALWAYS], "deleted=30", "Release | Failed ContainerStatusUnknown");
    check(&["containers: []"], "sandbox stray:0 gone", "stop stray:0 by 100 | Running Ready");
}

#[test]
fn the_active_deadline_fails_a_pod() {
    check(&[ALWAYS, "activeDeadlineSeconds: 200"], "sandbox app:0", "wake 200 | Running Ready up");
    check(&[ALWAYS, "activeDeadlineSeconds: 50"], "sandbox app:0", "stop app:0 by 130 | Running Ready up");
    check(
        &[ALWAYS, "activeDeadlineSeconds: 50"],
        "sandbox app:0 exit=0",
        "Release | Failed DeadlineExceeded Completed",
    );
}

#[test]
fn lost_state_never_runs_a_one_time_pod_twice() {
    check(&[NEVER], "reported-running", "Release | Failed ContainerStatusUnknown");
    check(&[NEVER, INIT], "dead-sandbox init:0 exit=0", "Release | Failed Completed ContainerStatusUnknown");
    check(&[ALWAYS], "reported-running sandbox", "start app:5 | Running ContainerStatusUnknown");
}

#[test]
fn leftovers_are_removed() {
    check(&[ALWAYS], "sandbox app:0 created", "remove app:0 | Pending ContainerCreating");
    check(&[ALWAYS], "sandbox app:0 exit=1 app:1 exit=1 app:2", "remove app:0 | Running Ready up");
    check(&[ALWAYS], "dead-sandbox sandbox app:0", "remove s0 | Running Ready up");
}
