//! What the runtime holds of one pod.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use keelson_api::core::v1::{ContainerStatus as Reported, Pod};
use keelson_api::{Str, Time};
use keelson_runtime::{ContainerState, ContainerStatus, Exit, ExitReason, Labels, Runtime, SandboxStatus};

use super::{bare_id, statuses};

const SPEC_IMAGE: &str = "keelson/spec-image";
const SHOWN_IMAGE: &str = "keelson/shown-image";
const STREAK: &str = "keelson/streak";
pub const LOST_CODE: i32 = 137;

/// What a container must remember, so that a later agent decides about it as this one would.
pub fn annotations(spec_image: &str, shown_image: &str, streak: u32) -> Labels {
    let pairs = [(SPEC_IMAGE, spec_image), (SHOWN_IMAGE, shown_image), (STREAK, &streak.to_string())];
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

/// One run of a container.
#[derive(Clone, Debug)]
pub struct Run {
    pub id: String,
    /// Empty for a run that only the pod's status remembers.
    pub sandbox_id: String,
    pub name: Str,
    pub attempt: u32,
    /// How many runs in a row ended soon after their start, just before this one.
    pub streak: u32,
    pub spec_image: Option<Str>,
    pub shown_image: Str,
    pub image_ref: Str,
    pub state: ContainerState,
}

impl Run {
    pub fn exit(&self) -> Option<&Exit> {
        if let ContainerState::Exited(exit) = &self.state { Some(exit) } else { None }
    }

    pub fn running_since(&self) -> Option<SystemTime> {
        if let ContainerState::Running { started_at } = self.state { Some(started_at) } else { None }
    }

    pub fn is_running(&self) -> bool {
        self.running_since().is_some()
    }

    pub fn succeeded(&self) -> bool {
        self.exit().is_some_and(|exit| exit.code == 0)
    }

    pub fn is_lost(&self) -> bool {
        self.sandbox_id.is_empty()
    }

    fn of_runtime(status: ContainerStatus) -> Self {
        let noted = |key: &str| status.annotations.get(key).map(Str::from);
        Self {
            streak: noted(STREAK).and_then(|streak| streak.parse().ok()).unwrap_or(0),
            spec_image: noted(SPEC_IMAGE),
            shown_image: noted(SHOWN_IMAGE).unwrap_or_else(|| status.image.into()),
            id: status.id,
            sandbox_id: status.sandbox_id,
            name: status.name.into(),
            attempt: status.attempt,
            image_ref: status.image_ref.into(),
            state: status.state,
        }
    }

    /// A run that the runtime has forgotten must still count, or a pod that may run once would run again.
    fn of_report(report: &Reported) -> Option<Self> {
        let id = bare_id(&report.container_id)?;
        let ended = [&report.state, &report.last_state].into_iter().filter_map(|state| state.terminated.as_deref());
        let exit = match ended.into_iter().find(|ended| ended.container_id == report.container_id) {
            Some(ended) => Exit {
                started_at: ended.started_at.is_set().then(|| instant(ended.started_at)),
                finished_at: instant(ended.finished_at),
                code: ended.exit_code,
                reason: [ExitReason::Completed, ExitReason::Error, ExitReason::OomKilled, ExitReason::StartError]
                    .into_iter()
                    .find(|reason| reason.as_str() == ended.reason)
                    .unwrap_or(ExitReason::Unknown),
                message: ended.message.to_string(),
            },
            None => Exit {
                started_at: None,
                finished_at: UNIX_EPOCH,
                code: LOST_CODE,
                reason: ExitReason::Unknown,
                message: "the runtime no longer has this container".into(),
            },
        };
        Some(Self {
            id: id.into(),
            sandbox_id: String::new(),
            name: report.name.clone(),
            attempt: report.restart_count.try_into().unwrap_or(0),
            streak: 0,
            spec_image: None,
            shown_image: report.image.clone(),
            image_ref: report.image_id.clone(),
            state: ContainerState::Exited(exit),
        })
    }
}

pub fn instant(time: Time) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(time.unix().max(0).unsigned_abs())
}

/// The epoch stands for a time that nobody knows.
pub fn api_time(instant: SystemTime) -> Time {
    let seconds = instant.duration_since(UNIX_EPOCH).ok().and_then(|since| since.as_secs().try_into().ok());
    seconds.filter(|&seconds| seconds > 0).map(Time::from_unix).unwrap_or_default()
}

#[derive(Debug, Default)]
pub struct Observed {
    /// Oldest first.
    pub sandboxes: Vec<SandboxStatus>,
    /// By attempt.
    pub runs: Vec<Run>,
    /// Created and never started, because an earlier agent ended between the two.
    pub stillborn: Vec<Run>,
}

impl Observed {
    /// Leaves out the attempt of a container that is `starting`, which counts only once its hook has run.
    pub async fn read(
        runtime: &dyn Runtime,
        pod: &Pod,
        starting: Option<(&str, u32)>,
    ) -> keelson_runtime::Result<Self> {
        let sandboxes = runtime.list_sandboxes(Some(&pod.metadata.uid)).await?;
        let mut runs = Vec::new();
        for sandbox in &sandboxes {
            runs.extend(runtime.list_containers(Some(&sandbox.id)).await?.into_iter().map(Run::of_runtime));
        }
        runs.retain(|run| starting != Some((&run.name, run.attempt)));
        Ok(Self::new(pod, sandboxes, runs))
    }

    pub fn new(pod: &Pod, sandboxes: Vec<SandboxStatus>, runs: Vec<Run>) -> Self {
        let (stillborn, mut runs): (_, Vec<Run>) =
            runs.into_iter().partition(|run| run.state == ContainerState::Created);
        for report in statuses(&pod.status) {
            if !runs.iter().any(|run| run.name == report.name) {
                runs.extend(Run::of_report(report));
            }
        }
        runs.sort_by_key(|run| run.attempt);
        Self { sandboxes, runs, stillborn }
    }

    /// The one that containers can start in.
    pub fn sandbox(&self) -> Option<&SandboxStatus> {
        self.sandboxes.last().filter(|sandbox| sandbox.ready)
    }

    /// Newest first.
    pub fn history(&self, container: &str) -> impl Iterator<Item = &Run> {
        self.runs.iter().rev().filter(move |run| run.name == container)
    }

    pub fn latest(&self, container: &str) -> Option<&Run> {
        self.runs.iter().rfind(|run| run.name == container)
    }

    pub fn running(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| run.is_running())
    }
}
