//! The status of one budget. The write fails if an eviction has changed it since, so none is granted twice.

use std::sync::Arc;

use keelson_api::core::v1::Pod;
use keelson_api::meta::v1::Condition;
use keelson_api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetStatus};
use keelson_api::{ApiError, Map, Served, Time};

use crate::plan::{Plan, Step, count};

const ALLOWED: &str = "DisruptionAllowed";
/// A pod whose eviction was granted counts as healthy again if it is not being deleted after so long.
const EVICTION_SECONDS: i64 = 120;

/// Whether the budget is relative to the number of pods that there should be.
pub fn goes_by_scale(budget: &PodDisruptionBudget) -> bool {
    budget.spec.max_unavailable.is_some()
        || budget.spec.min_available.as_ref().is_some_and(|least| least.percentage().is_some())
}

/// `scale` is that number. Percentages round up.
pub fn plan(budget: &PodDisruptionBudget, pods: &[Arc<Pod>], scale: i32, now: Time) -> Plan {
    let spec = &budget.spec;
    let (expected, desired) = match (&spec.max_unavailable, &spec.min_available) {
        (Some(most), _) => (scale, scale.saturating_sub(most.scaled(scale, true).unwrap_or(0)).max(0)),
        (None, Some(least)) if goes_by_scale(budget) => (scale, least.scaled(scale, true).unwrap_or(scale)),
        (None, Some(least)) => (count(pods.iter()), least.scaled(0, true).unwrap_or(i32::MAX)),
        (None, None) => (0, 0),
    };
    let staying = pods.iter().filter(|pod| !pod.metadata.is_deleting());
    let granted = |pod: &Arc<Pod>| {
        let at = *budget.status.disrupted_pods.get(&pod.metadata.name)?;
        // A StatefulSet's next pod has the same name.
        (at.plus_seconds(EVICTION_SECONDS) > now && at >= pod.metadata.creation_timestamp)
            .then(|| (pod.metadata.name.clone(), at))
    };
    let disrupted_pods: Map<Time> = staying.clone().filter_map(granted).collect();
    let healthy = count(staying.filter(|pod| pod.is_ready() && !disrupted_pods.contains_key(&pod.metadata.name)));
    let again_at = disrupted_pods.values().min().map(|at| at.plus_seconds(EVICTION_SECONDS));
    let mut status = PodDisruptionBudgetStatus {
        observed_generation: budget.metadata.generation,
        expected_pods: expected,
        desired_healthy: desired,
        current_healthy: healthy,
        disruptions_allowed: if expected > 0 { healthy.saturating_sub(desired).max(0) } else { 0 },
        disrupted_pods,
        conditions: budget.status.conditions.clone(),
    };
    let reason = if status.disruptions_allowed > 0 { "SufficientPods" } else { "InsufficientPods" };
    explain(&mut status, reason, "", now);

    let unmanaged = pods.iter().find(|pod| goes_by_scale(budget) && pod.metadata.controller().is_none()).map(|pod| {
        let message =
            format!("The pod {} has no controller, so only a whole minAvailable can count it", pod.metadata.name);
        Step::warn(PodDisruptionBudget::resource(), &budget.metadata, "UnmanagedPods", message)
    });
    let event = unmanaged.or_else(|| pods.is_empty().then(|| Step::tell(budget, "NoPods", "No pod matches")));
    write(budget, status, event).again_at(again_at)
}

/// While the number of pods that there should be is unknown, no eviction is known to be safe.
pub fn fail_safe(budget: &PodDisruptionBudget, error: &ApiError, now: Time) -> Plan {
    let mut status = PodDisruptionBudgetStatus { disruptions_allowed: 0, ..budget.status.clone() };
    explain(&mut status, "SyncFailed", &error.0.message, now);
    let event = Step::warn(PodDisruptionBudget::resource(), &budget.metadata, "CalculateExpectedPodCountFailed", error);
    write(budget, status, Some(event))
}

fn write(budget: &PodDisruptionBudget, status: PodDisruptionBudgetStatus, event: Option<Step>) -> Plan {
    if status == budget.status {
        return Plan::default();
    }
    Plan::at_once([Step::update_status(PodDisruptionBudget { status, ..budget.clone() })]).then(event)
}

fn explain(status: &mut PodDisruptionBudgetStatus, reason: &str, message: &str, now: Time) {
    let mut new = Condition {
        type_: ALLOWED.into(),
        status: if status.disruptions_allowed > 0 { "True" } else { "False" }.into(),
        observed_generation: status.observed_generation,
        last_transition_time: now,
        reason: reason.into(),
        message: message.into(),
    };
    let Some(held) = status.conditions.iter_mut().find(|held| held.type_ == ALLOWED) else {
        return status.conditions.push(new);
    };
    if held.status == new.status {
        new.last_transition_time = held.last_transition_time;
    }
    *held = new;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{describe_without, now, object, pods};

    /// The controllers ask for five pods. The result is allowed, healthy, desired and expected.
    #[track_caller]
    fn check(spec: &str, granted_at: Option<i64>, own: &[&str], expected: &str) {
        let granted = granted_at.map(|at| format!("a: '{}'", Time::from_unix(at))).unwrap_or_default();
        let budget = object("b", "", &format!("spec: {{{spec}}}, status: {{disruptedPods: {{{granted}}}}}"));
        let text = describe_without(&plan(&budget, &pods(own), 5, now()), &["warn"], |written| {
            let status = &written.downcast_ref::<PodDisruptionBudget>().unwrap().status;
            format!(
                "{:?}",
                [status.disruptions_allowed, status.current_healthy, status.desired_healthy, status.expected_pods]
            )
        });
        assert_eq!(text.trim_start_matches("status b "), expected);
    }

    #[test]
    fn percentages_round_up_from_the_controllers_scale() {
        let own = ["a up", "b up", "c up", "d up", "e", "f up deleting"];
        check("minAvailable: 1", None, &own, "[3, 4, 1, 6]");
        check("minAvailable: 50%", None, &own, "[1, 4, 3, 5]");
        check("maxUnavailable: 30%", None, &own, "[1, 4, 3, 5]");
        check("maxUnavailable: 0", None, &own, "[0, 4, 5, 5]");
        check("minAvailable: 0", None, &[], "[0, 0, 0, 0]; tell b NoPods");
    }

    #[test]
    fn a_granted_eviction_counts_until_the_pod_goes_or_it_is_overdue() {
        check("minAvailable: 1", Some(9990), &["a up", "b up"], "[0, 1, 1, 2]; again at 10110");
        check("minAvailable: 1", Some(9990), &["a up deleting", "b up"], "[0, 1, 1, 2]");
        check("minAvailable: 1", Some(9990), &["a up born=9995", "b up"], "[1, 2, 1, 2]");
        check("minAvailable: 1", Some(9000), &["a up", "b up"], "[1, 2, 1, 2]");
    }
}
