//! Keeps one probing task for each running container that has probes.

use std::collections::BTreeMap;
use std::sync::Arc;

use keelson_api::core::v1::{Container, Pod};
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::effects::Effects;
use super::memory::Memory;
use super::observed::{Observed, Run};
use super::{Inbox, bare_id};
use crate::probe::{Change, Health, Prober, Target, has_probes};

/// By container id.
#[derive(Default)]
pub struct Probing(BTreeMap<String, Probed>);

struct Probed {
    health: Arc<Mutex<Health>>,
    task: AbortHandle,
}

impl Drop for Probed {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Probing {
    /// Also copies the probes' findings into `memory`.
    pub fn follow(&mut self, effects: &Effects, inbox: &Arc<Inbox>, seen: &Observed, memory: &mut Memory) {
        self.0.retain(|id, _| seen.running().any(|run| run.id == *id));
        for container in effects.pod.spec.all_containers().filter(|container| has_probes(container)) {
            let Some(run) = seen.latest(&container.name).filter(|run| run.is_running()) else { continue };
            let begin = || begin(effects.clone(), inbox.clone(), container.clone(), run, memory);
            let health = *self.0.entry(run.id.clone()).or_insert_with(begin).health.lock();
            memory.runs.entry(run.id.clone()).or_default().health = Some(health);
        }
    }
}

/// What an earlier agent reported about this run stands until a probe says otherwise.
fn reported(pod: &Pod, id: &str) -> Option<Health> {
    let mut statuses = pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
    let status = statuses.find(|status| bare_id(&status.container_id) == Some(id))?;
    Some(Health { started: status.started == Some(true), ready: status.ready, failed: None })
}

fn begin(effects: Effects, inbox: Arc<Inbox>, container: Container, run: &Run, memory: &Memory) -> Probed {
    let known = reported(&effects.pod, &run.id).unwrap_or(Health::before_probes(&container));
    let target = Target::new(effects.context.runtime.clone(), &container, &run.id, memory.addresses.first().copied());
    let started_at = run.running_since().unwrap_or(std::time::UNIX_EPOCH);
    let health = Arc::new(Mutex::new(known));
    let shared = health.clone();
    let task = tokio::spawn(async move {
        let update = |change: Change| {
            let mut health = shared.lock();
            let before = *health;
            change(&mut health);
            if *health != before {
                inbox.wake();
            }
        };
        let complain = |message: String| effects.warning(Some(&container), "Unhealthy", &message);
        Prober { target, container: &container, started_at, update: &update, complain: &complain }.run(known).await;
    });
    Probed { health, task: task.abort_handle() }
}
