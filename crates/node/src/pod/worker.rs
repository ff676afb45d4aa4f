//! The loop that looks after one pod, from its arrival until nothing is left of it.

use std::sync::{Arc, atomic::Ordering};
use std::time::{Duration, SystemTime};

use keelson_api::Time;
use keelson_api::core::v1::{Node, Pod};
use keelson_volumes::PodVolumes;
use tokio::{sync::watch, task::JoinSet};

use super::effects::Effects;
use super::memory::{Busy, Memory, Retry, retry_pause};
use super::observed::Observed;
use super::probing::Probing;
use super::progress::Situation;
use super::sizes::Sizes;
use super::status::{DEADLINE_EXCEEDED, status};
use super::steps::{self, Done};
use super::{Inbox, Why, ephemeral, plan::plan};
use crate::admission::is_critical;
use crate::agent::Context;
use crate::folders::PodFolders;
use crate::probe::sleep_until;
use crate::static_pods::is_static;
use crate::support::{self, Effect};
use crate::{blocking, preemption};

/// While steps are under way the status waits this long for their result, which spares most pods all writes but one.
const HOLD: Duration = Duration::from_secs(1);
/// A pod that may no longer be ready must say so sooner.
const HOLD_WHEN_READY: Duration = Duration::from_millis(200);

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub struct Worker {
    effects: Effects,
    inbox: Arc<Inbox>,
    memory: Memory,
    tasks: JoinSet<Done>,
    probing: Probing,
    admission_due: bool,
    /// The findings of the support table that have had their event.
    announced: Vec<String>,
    working_since: Option<SystemTime>,
}

impl Worker {
    pub fn new(context: Arc<Context>, inbox: Arc<Inbox>, folders: PodFolders) -> Self {
        let pod = inbox.pod();
        let volumes = PodVolumes::new(&folders.root, pod.metadata.uid.clone(), context.storage.clone());
        Self {
            memory: Memory {
                start_time: pod.status.start_time.unwrap_or_else(Time::now),
                sizes: Sizes::of(&pod),
                ..Memory::default()
            },
            admission_due: !context.claims.holds(&pod.metadata.uid),
            effects: Effects { context, pod, folders: folders.into(), volumes, ending: watch::Sender::new(false) },
            inbox,
            tasks: JoinSet::new(),
            probing: Probing::default(),
            announced: Vec::new(),
            working_since: None,
        }
    }

    pub async fn run(mut self) {
        let (mut retry, mut jumps) = (None, keelson_client::clock::jumps());
        loop {
            self.take_news();
            if self.memory.removed && (self.memory.gone || is_static(&self.effects.pod)) {
                return;
            }
            let synced = Box::pin(self.sync()).await;
            let is_news = retry.is_none();
            retry = synced.is_err().then(|| Retry::after(retry, retry_pause, SystemTime::now()));
            let wake_at = synced.unwrap_or_else(|error| {
                if is_news {
                    tracing::warn!(
                        "cannot look after pod {}, and will keep trying: {error}",
                        self.effects.pod.metadata.key()
                    );
                }
                retry.map(|retry| retry.at)
            });
            tokio::select! {
                () = self.inbox.woken() => {}
                _ = jumps.changed() => {
                    self.memory.forget_pauses();
                    self.inbox.sources_changed();
                }
                () = sleep_until(wake_at.unwrap_or(SystemTime::UNIX_EPOCH)), if wake_at.is_some() => {}
                Some(done) = self.tasks.join_next() => match done {
                    Ok(done) => steps::finish(done, &self.effects, &mut self.memory, SystemTime::now()),
                    Err(error) => tracing::error!("a step for pod {} broke off: {error}", self.effects.pod.metadata.key()),
                },
            }
        }
    }

    fn take_news(&mut self) {
        let (news, held) = (self.inbox.take(), &self.effects.pod.metadata);
        let meta = &news.pod.metadata;
        self.memory.gone = news.gone;
        if news.sources_changed {
            self.memory.volumes.current = false;
            let unconfigured =
                self.memory.setbacks.values_mut().filter(|it| it.why.reason == "CreateContainerConfigError");
            unconfigured.for_each(|setback| setback.retry.at = setback.since);
        }
        // The cache may not show our own last write yet.
        if news.gone || meta.revision() >= held.revision() {
            self.memory.volumes.current &= (&meta.labels, &meta.annotations, meta.generation)
                == (&held.labels, &held.annotations, held.generation);
            self.effects.pod = news.pod;
        }
        // They are only ever added.
        if self.memory.ephemeral.len() < self.effects.pod.spec.ephemeral_containers.len() {
            self.memory.ephemeral = ephemeral::containers(&self.effects.pod.spec);
        }
        if let Some(eviction) = news.eviction.filter(|_| self.memory.ending.is_none() && self.memory.eviction.is_none())
        {
            self.effects.warning(None, eviction.reason, &eviction.message);
            self.memory.eviction = Some(eviction);
        }
    }

    /// Returns when to look again if nothing happens before.
    async fn sync(&mut self) -> Result<Option<SystemTime>, Failure> {
        self.admit().await?;
        if self.admission_due {
            return Ok(None);
        }
        let seen = self.observe().await?;
        let now = SystemTime::now();
        self.note_ending(&seen, now);
        self.consult_support_table();
        self.consider_resize(&seen);

        let plan = plan(self.situation(&seen, now));
        for step in plan.steps {
            if let Some(task) = steps::begin(step, &self.effects, &seen, &mut self.memory) {
                self.tasks.spawn(task);
            }
        }
        if self.tasks.is_empty() && self.effects.pod.is_finished() {
            self.inbox.settle();
        }
        self.working_since = self.working_since.or(Some(now)).filter(|_| !self.tasks.is_empty());
        let hold = if self.effects.pod.is_ready() { HOLD_WHEN_READY } else { HOLD };
        let held_until = self.working_since.map(|since| since + hold).filter(|&until| until > now);
        if held_until.is_none() && !self.memory.gone {
            self.report(&seen, now).await?;
        }
        Ok(plan.wake_at.into_iter().chain(held_until).min())
    }

    fn situation<'a>(&'a self, seen: &'a Observed, now: SystemTime) -> Situation<'a> {
        Situation { pod: &self.effects.pod, seen, memory: &self.memory, now }
    }

    async fn admit(&mut self) -> Result<(), Failure> {
        let Effects { context, pod, .. } = &self.effects;
        if self.admission_due && !self.memory.gone && pod.is_active() {
            let node = context.client.get::<Node>("", &context.config.name).await?;
            // Said before it looks, so that no change in between is missed.
            context.is_room_awaited.fetch_or(is_critical(pod), Ordering::Relaxed);
            let admitted = context.claims.admit(pod, &node, &context.tuning().allowed_unsafe_sysctls);
            if let Err(why) = &admitted
                && let Some(resource) = why.reason.strip_prefix("OutOf")
                && preemption::make_room(pod, resource, &node.status.allocatable, &context.inboxes(), &context.claims)
            {
                return Ok(());
            }
            self.memory.rejection = match admitted.and_then(|()| context.allot(pod)) {
                Ok(None) => None,
                Ok(Some(allotment)) => {
                    let folders = self.effects.folders.clone();
                    blocking(move || folders.save(&allotment))
                        .await
                        .err()
                        .map(|error| Why::new("UnexpectedAdmissionError", error))
                }
                Err(why) => Some(why),
            };
            if let Some(why) = &self.memory.rejection {
                self.effects.warning(None, &why.reason, &why.message);
            }
        }
        self.admission_due = false;
        Ok(())
    }

    fn consider_resize(&mut self, seen: &Observed) {
        let (Effects { context, pod, .. }, sizes) = (&self.effects, &mut self.memory.sizes);
        let shared_cpus = context.shared_cpus();
        sizes.is_stale |= shared_cpus != sizes.shared_cpus && !seen.sandboxes.is_empty();
        sizes.shared_cpus = shared_cpus;
        if sizes.is_granted(&pod.spec) || self.memory.ending.is_some() {
            sizes.pending = None;
            return;
        }
        let verdict = match context.config.reserved_cpus {
            Some(_) if pod.spec.qos_class() == "Guaranteed" => {
                Err(Why::new("Infeasible", "the static CPU policy keeps Guaranteed pods at their size"))
            }
            _ => context.claims.resize(pod, &context.allocatable()),
        };
        match &verdict {
            Ok(()) => sizes.grant(&pod.spec),
            Err(why) if sizes.pending.as_ref() == Some(why) => {}
            Err(why) => self.effects.warning(None, &format!("Resize{}", why.reason), &why.message),
        }
        sizes.pending = verdict.err();
        context.is_room_awaited.fetch_or(sizes.pending.is_some(), Ordering::Relaxed);
    }

    async fn observe(&mut self) -> Result<Observed, Failure> {
        let (effects, memory) = (&self.effects, &mut self.memory);
        let starting = match &memory.busy {
            Some(Busy::Starting { container, attempt }) => Some((container.as_str(), *attempt)),
            _ => None,
        };
        let seen = Observed::read(&*effects.context.runtime, &effects.pod, starting).await?;
        if let Some(sandbox) = seen.sandbox() {
            memory.addresses = effects.addresses(sandbox);
        }
        memory.runs.retain(|id, _| seen.runs.iter().any(|run| run.id == *id));
        for run in seen.runs.iter().filter(|run| run.exit().is_some() && !run.is_lost()) {
            let message = &mut memory.runs.entry(run.id.clone()).or_default().termination_message;
            if message.is_none()
                && let Some(container) =
                    effects.pod.spec.all_containers().chain(&memory.ephemeral).find(|each| each.name == run.name)
            {
                *message = Some(effects.termination_message(container, run.attempt, !run.succeeded()).await);
            }
        }
        self.probing.follow(effects, &self.inbox, &seen, memory);
        Ok(seen)
    }

    fn note_ending(&mut self, seen: &Observed, now: SystemTime) {
        let Some(ending) = self.situation(seen, now).ending() else { return };
        if self.memory.ending.replace(ending).is_none() {
            self.memory.stalled = None;
            self.effects.ending.send_replace(true);
            if ending.past_deadline {
                self.effects.normal(None, DEADLINE_EXCEEDED.0, &DEADLINE_EXCEEDED.1);
            }
        }
    }

    fn consult_support_table(&mut self) {
        if self.memory.ending.is_some() {
            return;
        }
        let refusals = support::findings(&self.effects.pod, &self.memory.ephemeral, Effect::Refuse);
        self.memory.refusal = (!refusals.is_empty()).then(|| Why::new("Unsupported", refusals.join("; ")));
        let refusals = refusals.into_iter().map(|finding| format!("The pod cannot start: {finding}"));
        for finding in refusals.chain(support::findings(&self.effects.pod, &self.memory.ephemeral, Effect::Warn)) {
            if !self.announced.contains(&finding) {
                self.effects.warning(None, "Unsupported", &finding);
                self.announced.push(finding);
            }
        }
    }

    async fn report(&mut self, seen: &Observed, now: SystemTime) -> Result<(), Failure> {
        let Effects { context, pod, .. } = &self.effects;
        let status = status(self.situation(seen, now), context.addresses(), &context.runtime_info);
        if matches!(status.phase.as_str(), "Succeeded" | "Failed") {
            context.claims.release(&pod.metadata.uid);
        }
        if status == pod.status {
            return Ok(());
        }
        if is_static(pod) {
            self.inbox.amend(|pod| pod.status = status);
            context.statics_changed.notify_one();
            return Ok(());
        }
        match context.client.update_status(Pod { status, ..Pod::clone(pod) }).await {
            // Its echo from the cache wakes us again.
            Ok(written) => self.effects.pod = written,
            // So will the change that came first.
            Err(error) if error.is_conflict() || error.is_not_found() => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}
