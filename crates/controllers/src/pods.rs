//! What the controllers of pods have in common.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use keelson_api::core::v1::{Pod, PodCondition, PodTemplateSpec};
use keelson_api::meta::v1::{DeleteOptions, ObjectMeta, OwnerReference};
use keelson_api::{Served, Time, format_str};
use keelson_client::{Cache, Index};

use crate::plan::Step;

/// The most pods that one plan creates or deletes, so that a change of mind takes effect soon.
pub const BURST: usize = 511;
pub const DISRUPTION_TARGET: &str = "DisruptionTarget";
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

pub fn by_node(pods: &Cache<Pod>) -> Index<Pod> {
    pods.index("node name", |pod| Vec::from_iter(Some(pod.spec.node_name.clone()).filter(|name| !name.is_empty())))
}

/// Most changes of a pod, such as its binding, mean nothing to its controller.
pub fn counts_differently(old: &Pod, new: &Pod) -> bool {
    let state = |pod: &Pod| (pod.metadata.is_deleting(), pod.is_finished(), is_up(pod), ready_since(pod));
    state(old) != state(new)
        || old.metadata.labels != new.metadata.labels
        || old.metadata.owner_references != new.metadata.owner_references
}

pub fn from_template(owner: &impl Served, template: &PodTemplateSpec) -> Pod {
    let metadata = ObjectMeta {
        namespace: owner.meta().namespace.clone(),
        generate_name: format_str!("{}-", owner.meta().name),
        labels: template.metadata.labels.clone(),
        annotations: template.metadata.annotations.clone(),
        finalizers: template.metadata.finalizers.clone(),
        owner_references: vec![OwnerReference::to_controller(owner)],
        ..ObjectMeta::default()
    };
    Pod { metadata, spec: template.spec.clone(), ..Pod::default() }
}

pub fn create(owner: &impl Served, pod: Pod) -> Step {
    let message = format!("Created pod: {}", pod.metadata.name);
    let step = Step::create(pod).announced(owner, "SuccessfulCreate", message);
    step.or_complain(owner, "FailedCreate", "Error creating: ")
}

pub fn delete(owner: &impl Served, pod: &Pod) -> Step {
    let step = Step::delete(Pod::resource(), &pod.metadata, DeleteOptions::default());
    let step = step.announced(owner, "SuccessfulDelete", format_args!("Deleted pod: {}", pod.metadata.name));
    step.or_complain(owner, "FailedDelete", "Error deleting: ")
}

/// The pod with this condition. The time of transition moves only if the condition's status does.
pub fn with_condition(pod: &Pod, type_: &str, status: &str, (reason, message): (&str, &str), now: Time) -> Pod {
    let since = pod.condition(type_).filter(|held| held.status == status).map(|held| held.last_transition_time);
    let condition = PodCondition {
        type_: type_.into(),
        status: status.into(),
        reason: reason.into(),
        message: message.into(),
        observed_generation: pod.metadata.generation,
        last_transition_time: since.unwrap_or(now),
        ..PodCondition::default()
    };
    let mut pod = pod.clone();
    match pod.status.conditions.iter_mut().find(|held| held.type_ == type_) {
        Some(held) => *held = condition,
        None => pod.status.conditions.push(condition),
    }
    pod
}

/// Running and ready.
pub fn is_up(pod: &Pod) -> bool {
    pod.status.phase == "Running" && pod.is_ready()
}

fn ready_since(pod: &Pod) -> Option<Time> {
    pod.condition("Ready").filter(|ready| ready.status == "True").map(|ready| ready.last_transition_time)
}

/// `None` if the pod is not ready, or does not say since when.
pub fn available_from(pod: &Pod, min_ready_seconds: i32) -> Option<Time> {
    let since = ready_since(pod)?;
    if min_ready_seconds == 0 {
        Some(Time::default())
    } else {
        since.is_set().then(|| since.plus_seconds(min_ready_seconds.into()))
    }
}

pub fn is_available(pod: &Pod, min_ready_seconds: i32, now: Time) -> bool {
    available_from(pod, min_ready_seconds).is_some_and(|from| from <= now)
}

/// When the next of these pods becomes available.
pub fn next_available(pods: &[Arc<Pod>], min_ready_seconds: i32, now: Time) -> Option<Time> {
    pods.iter().filter_map(|pod| available_from(pod, min_ready_seconds)).filter(|from| *from > now).min()
}

/// Takes the pods that are least far along first. Among equals it thins out the most crowded node.
pub fn most_expendable<'a>(pods: &'a [Arc<Pod>], siblings: &[Arc<Pod>], number: usize) -> Vec<&'a Pod> {
    let mut crowds: HashMap<&str, usize> = HashMap::new();
    siblings.iter().for_each(|pod| *crowds.entry(&pod.spec.node_name).or_default() += 1);
    let mut pods: Vec<&Pod> = pods.iter().map(|pod| &**pod).collect();
    pods.sort_by_cached_key(|pod| Reverse((standing(pod), seniority(pod))));
    // The best pod of a node is counted first, so each count says how crowded the node is when that pod's turn comes.
    let mut ranked: Vec<_> = (pods.into_iter())
        .map(|pod| {
            let crowd = crowds.entry(&pod.spec.node_name).or_default();
            *crowd += 1;
            ((standing(pod), Reverse(*crowd), seniority(pod)), pod)
        })
        .collect();
    ranked.sort_by_key(|(order, _)| *order);
    ranked.into_iter().take(number).map(|(_, pod)| pod).collect()
}

/// Lower goes first.
fn standing(pod: &Pod) -> (bool, u8, bool, i32) {
    let phase = match pod.status.phase.as_str() {
        "Running" => 2,
        "Unknown" => 1,
        _ => 0,
    };
    let cost = pod.metadata.annotations.text(DELETION_COST).parse().unwrap_or(0);
    (!pod.spec.node_name.is_empty(), phase, pod.is_ready(), cost)
}

/// Lower goes first: ready for less time, restarted more often, younger.
fn seniority(pod: &Pod) -> Reverse<(Option<Time>, Option<i32>, Time)> {
    let restarts = pod.status.container_statuses.iter().map(|container| container.restart_count).max();
    Reverse((ready_since(pod), restarts, pod.metadata.creation_timestamp))
}
