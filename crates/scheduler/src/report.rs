//! Tells users why a pod is pending, through its PodScheduled condition and an event.

use keelson_api::core::v1::{Pod, PodCondition};
use keelson_api::{ApiResult, Time};
use keelson_client::{Client, Recorder};

const SCHEDULED: &str = "PodScheduled";

#[derive(Clone, Copy)]
pub struct Report<'a> {
    pub reason: &'a str,
    pub message: &'a str,
    pub nominated: &'a str,
}

/// `None` if the pod says so already, or has a node.
pub fn marked(pod: &Pod, Report { reason, message, nominated }: Report, now: Time) -> Option<Pod> {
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
    let is_news = held != Some(&condition) || pod.status.nominated_node_name != nominated;
    (pod.spec.node_name.is_empty() && is_news).then(|| {
        let mut marked = pod.clone();
        marked.status.nominated_node_name = nominated.into();
        marked.status.conditions.retain(|held| held.type_ != SCHEDULED);
        marked.status.conditions.push(condition);
        marked
    })
}

/// The write fails if the pod has changed, so it never lands on one that has been bound meanwhile. Gives its revision.
pub async fn publish(client: &Client, events: &Recorder, pod: &Pod, report: Report<'_>) -> ApiResult<Option<u64>> {
    let Some(marked) = marked(pod, report, Time::now()) else { return Ok(None) };
    let written = client.update_status(marked).await?;
    events.warning(pod, "FailedScheduling", report.message);
    Ok(Some(written.metadata.revision()))
}
