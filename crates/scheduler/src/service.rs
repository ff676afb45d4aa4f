//! Feeds the planner from the caches, and carries out its decisions.

use std::sync::Arc;

use keelson_api::core::v1::{Node, Pod};
use keelson_api::{ApiResult, ObjectKey, Str, format_str};
use keelson_client::{Cache, Caches, Client, Recorder, WorkQueue};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{JoinSet, coop};
use tokio::time::{Instant, sleep_until};

use crate::diagnosis::Explanations;
use crate::framework::Framework;
use crate::planner::{Decision, Input, Planner};
use crate::report;

/// The store commits concurrent bindings in groups.
const BINDS_IN_FLIGHT: usize = 256;
const REPORTS_IN_FLIGHT: usize = 16;

struct Service {
    framework: Arc<Framework>,
    explanations: Explanations,
    client: Client,
    events: Recorder,
    pods: Cache<Pod>,
    refused: WorkQueue<ObjectKey>,
    /// It is emptied before each decision, so it holds no more than changes during one.
    inputs: UnboundedSender<Input>,
}

/// Schedules the pods that name the framework's profile, until the future is dropped.
pub async fn serve(framework: Framework, explanations: Explanations, client: Client, caches: Caches) {
    let (pods, nodes) = (caches.of::<Pod>(), caches.of::<Node>());
    tokio::join!(pods.synced(), nodes.synced());
    let (inputs, received) = mpsc::unbounded_channel();
    let sender = inputs.clone();
    nodes.on_change(move |old, new| {
        let removed = || old.map(|old| Input::NodeRemoved(old.metadata.name.clone()));
        send(&sender, new.cloned().map(Input::Node).or_else(removed));
    });
    let sender = inputs.clone();
    pods.on_change(move |old, new| match (old, new) {
        (Some(old), Some(new)) if !matters(old, new) => {}
        _ => send(&sender, new.cloned().map(Input::Pod).or_else(|| old.cloned().map(Input::PodRemoved))),
    });

    let (events, refused) = (Recorder::new(client.clone(), &framework.name, ""), WorkQueue::default());
    let this =
        Arc::new(Service { framework: Arc::new(framework), explanations, client, events, pods, refused, inputs });
    let reports = this.refused.run("scheduler", REPORTS_IN_FLIGHT, |key| this.clone().report(key));
    tokio::join!(reports, this.clone().schedule(received));
}

fn send(inputs: &UnboundedSender<Input>, input: Option<Input>) {
    // Handlers outlive a scheduler that has stopped.
    let _ = input.map(|input| inputs.send(input));
}

/// Most changes of a pod are to its status, and must not earn it another try.
fn matters(old: &Pod, new: &Pod) -> bool {
    old.is_active() != new.is_active()
        || old.is_finished() != new.is_finished()
        || old.spec.node_name != new.spec.node_name
        || old.metadata.labels != new.metadata.labels
        || old.spec != new.spec
}

impl Service {
    async fn schedule(self: Arc<Self>, mut inputs: UnboundedReceiver<Input>) {
        let mut planner = Planner::new(self.framework.clone(), self.explanations.clone(), fastrand::Rng::new());
        let mut binds = JoinSet::new();
        loop {
            let now = Instant::now();
            while let Ok(input) = inputs.try_recv() {
                planner.observe(input, now);
            }
            while binds.try_join_next().is_some() {}
            if binds.len() >= BINDS_IN_FLIGHT {
                binds.join_next().await;
                continue;
            }
            match planner.decide(now) {
                Some(Decision::Bind(pod, node)) => _ = binds.spawn(self.clone().bind(pod, node)),
                Some(Decision::Refuse(pod)) => self.refused.add(pod.metadata.key()),
                None => {
                    let deadline = planner.next_deadline();
                    tokio::select! {
                        Some(input) = inputs.recv() => planner.observe(input, Instant::now()),
                        () = sleep_until(deadline.unwrap_or(now)), if deadline.is_some() => {}
                    }
                }
            }
            coop::consume_budget().await;
        }
    }

    async fn bind(self: Arc<Self>, pod: Arc<Pod>, node: Str) {
        let key = pod.metadata.key();
        let Err(error) = self.framework.bind(&self.client, &pod, &node).await else {
            self.events.normal(&*pod, "Scheduled", format_args!("Successfully assigned {key} to {node}"));
            for caveat in self.framework.caveats(&pod) {
                self.events.warning(&*pod, "PreferenceIgnored", caveat);
            }
            return;
        };
        send(&self.inputs, Some(Input::BindFailed(pod.metadata.uid.clone())));
        // A pod that is gone, or that someone else has bound, needs no report.
        let latest = self.pods.get(&key).filter(|latest| latest.metadata.uid == pod.metadata.uid);
        if let Some(latest) = latest.filter(|_| !matches!(error.code(), 404 | 409)) {
            let message = format_str!("Cannot bind the pod to {node}: {error}");
            // If this fails too, the next attempt reports again.
            let _ = report::publish(&self.client, &self.events, &latest, "SchedulerError", message).await;
        }
    }

    async fn report(self: Arc<Self>, key: ObjectKey) -> ApiResult<()> {
        let Some(pod) = self.pods.get(&key) else { return Ok(()) };
        let Some(diagnosis) = self.explanations.get(&key, &pod.metadata.uid) else { return Ok(()) };
        let message = format_str!("{diagnosis}");
        report::publish(&self.client, &self.events, &pod, "Unschedulable", message).await
    }
}
