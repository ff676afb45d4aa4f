//! Feeds the planner from the caches, and carries out its decisions.

use std::{collections::HashMap, sync::Arc};

use keelson_api::apps::v1::{ReplicaSet, StatefulSet};
use keelson_api::core::v1::{self, Namespace, Node, Pod, PodCondition, ReplicationController};
use keelson_api::meta::v1::DeleteOptions;
use keelson_api::policy::v1::PodDisruptionBudget;
use keelson_api::storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass};
use keelson_api::{ApiResult, ObjectKey, Served, Str, Time, format_str, json};
use keelson_client::{Cache, Caches, Client, Patch, Recorder, WorkQueue};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{JoinSet, coop};
use tokio::time::{Instant, sleep_until};

use crate::cluster::PREEMPTION_REASON;
use crate::diagnosis::Explanations;
use crate::planner::{Decision, Input, Planner};
use crate::plugin::Preemption;
use crate::registry::Setup;
use crate::report::{self, Report};
use crate::resources::is_resizing;

/// The store commits concurrent bindings in groups.
const WRITES_IN_FLIGHT: usize = 256;
const REPORTS_IN_FLIGHT: usize = 16;

struct Service {
    setup: Arc<Setup>,
    explanations: Explanations,
    client: Client,
    /// By profile.
    events: HashMap<Str, Recorder>,
    pods: Cache<Pod>,
    refused: WorkQueue<ObjectKey>,
    /// It is emptied before each decision, so it holds no more than changes during one.
    inputs: UnboundedSender<Input>,
}

/// Schedules the pods that name one of the profiles, until the future is dropped.
pub async fn run(setup: Setup, explanations: Explanations, client: Client, caches: Caches) {
    let (pods, nodes) = (caches.of::<Pod>(), caches.of::<Node>());
    let (inputs, received) = mpsc::unbounded_channel();
    tokio::join!(
        pods.synced(),
        nodes.synced(),
        relate::<Namespace>(&caches, &inputs),
        relate::<PodDisruptionBudget>(&caches, &inputs),
        relate::<v1::Service>(&caches, &inputs),
        relate::<ReplicaSet>(&caches, &inputs),
        relate::<ReplicationController>(&caches, &inputs),
        relate::<StatefulSet>(&caches, &inputs),
        relate::<v1::PersistentVolume>(&caches, &inputs),
        relate::<v1::PersistentVolumeClaim>(&caches, &inputs),
        relate::<StorageClass>(&caches, &inputs),
        relate::<CSINode>(&caches, &inputs),
        relate::<CSIDriver>(&caches, &inputs),
        relate::<CSIStorageCapacity>(&caches, &inputs),
    );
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

    let names = setup.profiles.iter().map(|profile| &profile.name);
    let events = names.map(|name| (name.clone(), Recorder::new(client.clone(), name, ""))).collect();
    let refused = WorkQueue::default();
    let this = Arc::new(Service { setup: Arc::new(setup), explanations, client, events, pods, refused, inputs });
    let reports = this.refused.run("scheduler", REPORTS_IN_FLIGHT, |key| this.clone().report(key));
    tokio::join!(reports, this.clone().schedule(received));
}

async fn relate<T: Served>(caches: &Caches, inputs: &UnboundedSender<Input>) {
    let (cache, sender) = (caches.of_resource(T::resource()), inputs.clone());
    cache.synced().await;
    cache.on_change(move |old, new| {
        send(&sender, new.cloned().map(Input::Related).or_else(|| old.cloned().map(Input::RelatedRemoved)));
    });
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
        || old.condition("DisruptionTarget") != new.condition("DisruptionTarget")
        || old.spec != new.spec
        || is_resizing(old)
        || is_resizing(new)
}

impl Service {
    async fn schedule(self: Arc<Self>, mut inputs: UnboundedReceiver<Input>) {
        let mut planner = Planner::new(self.setup.clone(), self.explanations.clone(), fastrand::u64(..));
        // A pod may wait minutes for its volumes, and must not hold up the others meanwhile.
        let (mut writes, mut provisioning) = (JoinSet::new(), JoinSet::new());
        loop {
            let now = Instant::now();
            while let Ok(input) = inputs.try_recv() {
                planner.observe(input, now);
            }
            while writes.try_join_next().or_else(|| provisioning.try_join_next()).is_some() {}
            if writes.len() >= WRITES_IN_FLIGHT {
                writes.join_next().await;
                continue;
            }
            match planner.decide(now) {
                Some(Decision::Bind(pod, node)) if pod.claims().next().is_some() => {
                    _ = provisioning.spawn(self.clone().bind(pod, node))
                }
                Some(Decision::Bind(pod, node)) => _ = writes.spawn(self.clone().bind(pod, node)),
                Some(Decision::Preempt(pod, preemption)) => _ = writes.spawn(self.clone().preempt(pod, preemption)),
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

    /// The planner takes only pods that name a profile.
    fn events(&self, pod: &Pod) -> &Recorder {
        &self.events[&pod.spec.scheduler_name]
    }

    async fn bind(self: Arc<Self>, pod: Arc<Pod>, node: Str) {
        let (key, Some(framework)) = (pod.metadata.key(), self.setup.profile_of(&pod)) else { return };
        let Err(error) = framework.bind(&self.client, &pod, &node).await else {
            return self.events(&pod).normal(&*pod, "Scheduled", format_args!("Successfully assigned {key} to {node}"));
        };
        send(&self.inputs, Some(Input::Failed(pod.metadata.uid.clone())));
        // A pod that is gone, or that someone else has bound, needs no report.
        let latest = self.pods.get(&key).filter(|latest| latest.metadata.uid == pod.metadata.uid);
        if let Some(latest) = latest.filter(|_| !matches!(error.code(), 404 | 409)) {
            let message = &format!("Cannot bind the pod to {node}: {error}");
            let report = Report { reason: "SchedulerError", message, nominated: "" };
            // If this fails too, the next attempt reports again.
            let _ = report::publish(&self.client, self.events(&pod), &latest, report).await;
        }
    }

    async fn preempt(self: Arc<Self>, pod: Arc<Pod>, Preemption { node, victims }: Preemption) {
        // The nomination is written first, so that the room is still held after a crash. It is tried again if it fails.
        if self.clone().report(pod.metadata.key()).await.is_err() {
            self.refused.add(pod.metadata.key());
        }
        let mut outcome = Input::Preempted(pod.metadata.uid.clone());
        for (key, uid) in victims {
            let Some(victim) = self.pods.get(&key).filter(|victim| victim.metadata.uid == uid) else { continue };
            if let Err(error) = self.evict(&victim, &pod, &node).await {
                // A victim that has gone by itself shows in the cache by the next attempt.
                if !matches!(error.code(), 404 | 409) {
                    self.events(&pod).warning(&*pod, "FailedPreemption", format_args!("Cannot preempt {key}: {error}"));
                }
                outcome = Input::Failed(pod.metadata.uid.clone());
                break;
            }
        }
        send(&self.inputs, Some(outcome));
    }

    /// Returns once the cache shows that the victim is leaving.
    async fn evict(&self, victim: &Pod, preemptor: &Pod, node: &str) -> ApiResult<()> {
        let cause = PodCondition {
            type_: "DisruptionTarget".into(),
            status: "True".into(),
            reason: PREEMPTION_REASON.into(),
            message: format_str!("{}: making room for a pod of higher priority", preemptor.spec.scheduler_name),
            observed_generation: victim.metadata.generation,
            last_transition_time: Time::now(),
            ..PodCondition::default()
        };
        let (metadata, conditions) = (serde_json::json!({"uid": victim.metadata.uid}), [json::to_value(&cause)]);
        let patch = Patch::Strategic(serde_json::json!({"metadata": metadata, "status": {"conditions": conditions}}));
        let marked = self.client.patch::<Pod>(&victim.metadata, "status", patch).await?;
        let deleted = self.client.delete::<Pod>(&victim.metadata, DeleteOptions::default()).await?;
        // The preemptor may be in a namespace that the victim's users cannot see, so it goes by its UID.
        let message = format!("Preempted by pod {} on node {node}", preemptor.metadata.uid);
        self.events(preemptor).normal(victim, "Preempted", message);
        self.pods.reached(deleted.unwrap_or(marked).meta().revision()).await;
        Ok(())
    }

    async fn report(self: Arc<Self>, key: ObjectKey) -> ApiResult<()> {
        let Some(pod) = self.pods.get(&key) else { return Ok(()) };
        let Some(diagnosis) = self.explanations.get(&key, &pod.metadata.uid) else { return Ok(()) };
        let report =
            Report { reason: "Unschedulable", message: &diagnosis.to_string(), nominated: &diagnosis.nominated };
        if let Some(revision) = report::publish(&self.client, self.events(&pod), &pod, report).await? {
            // The next report is compared with this one.
            self.pods.reached(revision).await;
        }
        Ok(())
    }
}
