//! Tells users why a pod is pending, through its PodScheduled condition and an event.

use keelson_api::core::v1::{Pod, PodCondition};
use keelson_api::{ApiResult, Str, Time};
use keelson_client::{Client, Recorder};

const SCHEDULED: &str = "PodScheduled";

/// `None` if the pod says so already, or has a node.
pub fn marked(pod: &Pod, reason: &str, message: &str, now: Time) -> Option<Pod> {
    let held = pod.condition(SCHEDULED).filter(|held| held.status == "False");
    let condition = PodCondition {
        type_: SCHEDULED.into(),
        status: "False".into(),
        reason: reason.into(),
        message: message.into(),
        observed_generation: pod.metadata.generation,
        last_transition_time: held.map_or(now, |held| held.last_transition_time),
        ..PodCondition::default()
    };
    (pod.spec.node_name.is_empty() && held != Some(&condition)).then(|| {
        let mut marked = pod.clone();
        marked.status.conditions.retain(|held| held.type_ != SCHEDULED);
        marked.status.conditions.push(condition);
        marked
    })
}

/// The write fails if the pod has changed, so it never lands on one that has been bound meanwhile.
pub async fn publish(client: &Client, events: &Recorder, pod: &Pod, reason: &str, message: Str) -> ApiResult<()> {
    if let Some(marked) = marked(pod, reason, &message, Time::now()) {
        client.update_status(marked).await?;
        events.warning(pod, "FailedScheduling", message);
    }
    Ok(())
}
