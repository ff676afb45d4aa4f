//! Withdraws the `DisruptionTarget` condition of a pod whose deletion never followed, so that a Job's failure policy
//! does not excuse a later failure by it.

use keelson_api::core::v1::Pod;
use keelson_api::{ObjectKey, Time};
use keelson_client::WorkQueue;

use crate::executor::Executor;
use crate::plan::{Plan, Step};
use crate::pods::{self, DISRUPTION_TARGET};

const PATIENCE_SECONDS: i64 = 120;

pub async fn run(executor: Executor) {
    let (pods, queue) = (executor.caches.of::<Pod>(), WorkQueue::default());
    let keys = queue.clone();
    pods.on_change(move |_, new| keys.add_all(new.filter(|pod| due(pod).is_some()).map(|pod| pod.metadata.key())));
    let plan = move |key: &ObjectKey| pods.get(key).map(|pod| plan(&pod, Time::now())).unwrap_or_default();
    executor.drive(&queue, plan).await;
}

fn due(pod: &Pod) -> Option<Time> {
    let held = pod.condition(DISRUPTION_TARGET).filter(|held| held.status == "True" && pod.is_active())?;
    // A node that ends a pod does not delete it.
    (held.reason != "TerminationByKubelet").then(|| held.last_transition_time.plus_seconds(PATIENCE_SECONDS))
}

fn plan(pod: &Pod, now: Time) -> Plan {
    match due(pod) {
        Some(due) if due <= now => {
            Plan::at_once([Step::update_status(pods::with_condition(pod, DISRUPTION_TARGET, "False", ("", ""), now))])
        }
        later => Plan::default().again_at(later),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{now, outline, pod};

    #[test]
    fn the_condition_goes_only_from_a_pod_that_stays() {
        let marked =
            |line, at| pods::with_condition(&pod(line), DISRUPTION_TARGET, "True", ("", ""), Time::from_unix(at));
        let plans =
            [("a", 9000), ("a", 9900), ("a deleting", 9000)].map(|(line, at)| outline(&plan(&marked(line, at), now())));
        assert_eq!(plans, ["status a", "again at 10020", ""]);
    }
}
