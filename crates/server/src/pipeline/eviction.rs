//! Eviction: a deletion that a pod's disruption budget must allow.

use std::sync::Arc;

use keelson_api::core::v1::Pod;
use keelson_api::policy::v1::{Eviction, PodDisruptionBudget};
use keelson_api::{ApiError, ApiResult, Cluster, Selector, Served, Time};
use keelson_store::Mutation;

use super::pods::set_true;
use super::{Call, Pipeline};

/// Granted evictions that the budget's controller has not yet seen carried out.
const MOST_UNCONFIRMED: usize = 2000;
const RETRY_SECONDS: i32 = 10;

impl Pipeline {
    pub(super) async fn evict(&self, call: &Call, eviction: &Eviction) -> ApiResult<()> {
        let mut options = eviction.delete_options.as_deref().cloned().unwrap_or_default();
        let mut call = call.step(call.key.clone());
        call.options.dry_run |= !options.dry_run.is_empty();
        let wanted = options.preconditions.take().unwrap_or_default();
        loop {
            let old = self.existing(&call).await?;
            let mut pod = old.downcast_ref::<Pod>().ok_or_else(ApiError::no_such_path)?.clone();
            call.require(&pod, wanted.uid.as_ref(), wanted.resource_version.as_ref())?;
            if !self.charge_budget(&call, &pod).await? {
                continue;
            }
            // This write fails if the pod is no longer as the budget judged it.
            set_true(&mut pod, "DisruptionTarget", "EvictionByEvictionAPI", "Eviction API: evicting");
            if old.equals(&pod)
                || self.put(&call, Box::new(pod), Some(old.meta().revision()), Mutation::Put).await?.is_some()
            {
                options.preconditions.get_or_insert_default().uid = Some(old.meta().uid.clone());
                return self.delete(&call, &options).await.map(drop);
            }
        }
    }

    /// Gives `false` if another write to the budget came first.
    async fn charge_budget(&self, call: &Call, pod: &Pod) -> ApiResult<bool> {
        let cluster: &dyn Cluster = &self.catalog;
        let budgets: Vec<_> = cluster.list(&pod.metadata.namespace).collect();
        let Some(charged) = charge(pod, &budgets, Time::now())? else { return Ok(true) };
        let (mut call, revision) = (call.step(charged.metadata.key()), charged.metadata.revision());
        call.endpoint = self.catalog.of(PodDisruptionBudget::resource()).ok_or_else(ApiError::no_such_path)?.clone();
        Ok(self.put(&call, Box::new(charged), Some(revision), Mutation::Put).await?.is_some())
    }
}

/// The pod's budget as the eviction leaves it, or `None` if the eviction costs nothing.
fn charge(pod: &Pod, budgets: &[Arc<PodDisruptionBudget>], now: Time) -> ApiResult<Option<PodDisruptionBudget>> {
    let mut guarding = budgets.iter().filter(|budget| {
        let selector = budget.spec.selector.as_deref().and_then(|selector| Selector::from_api(selector).ok());
        selector.is_some_and(|selector| selector.matches(&pod.metadata.labels))
    });
    let Some(budget) = guarding.next().filter(|_| pod.is_active() && pod.status.phase != "Pending") else {
        return Ok(None);
    };
    let (name, status) = (&budget.metadata.name, &budget.status);
    if let Some(other) = guarding.next() {
        let message = format!("This pod has more than one PodDisruptionBudget: {name} and {}", other.metadata.name);
        return Err(ApiError::new(500, "", message));
    }
    let is_kept = status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
    let spares_unready = is_kept || budget.spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow");
    let is_paid_for =
        status.disrupted_pods.get(&pod.metadata.name).is_some_and(|at| *at >= pod.metadata.creation_timestamp);
    if is_paid_for || (spares_unready && !pod.is_ready()) {
        return Ok(None);
    }

    let refusal = |why: String| {
        ApiError::new(429, "TooManyRequests", "Cannot evict pod as it would violate the pod's disruption budget.")
            .with_cause("DisruptionBudget", "", format_args!("The disruption budget {name} {why}"))
    };
    if status.observed_generation < budget.metadata.generation {
        return Err(refusal("has changed, and is not counted yet".into()).retry_after(RETRY_SECONDS));
    } else if status.disrupted_pods.len() > MOST_UNCONFIRMED {
        return Err(ApiError::forbidden(PodDisruptionBudget::resource(), name, "too many evictions are unconfirmed"));
    } else if status.disruptions_allowed <= 0 {
        return Err(refusal(format!(
            "needs {} healthy pods and has {} currently",
            status.desired_healthy, status.current_healthy
        )));
    }
    let mut charged = PodDisruptionBudget::clone(budget);
    let status = &mut charged.status;
    status.disruptions_allowed -= 1;
    status.disrupted_pods.insert(pod.metadata.name.clone(), now);
    let allowed = status.conditions.iter_mut().find(|held| held.type_ == "DisruptionAllowed");
    if let Some(held) = allowed.filter(|_| status.disruptions_allowed == 0) {
        (held.status, held.reason, held.last_transition_time) = ("False".into(), "InsufficientPods".into(), now);
    }
    Ok(Some(charged))
}

#[cfg(test)]
mod tests {
    use keelson_api::yaml::parse;

    use super::*;

    #[test]
    fn only_a_healthy_pod_is_charged_and_only_to_a_current_budget() {
        const READY: &str = "conditions: [{type: Ready, status: 'True'}]";
        const KEPT: &str = "status: {currentHealthy: 1, desiredHealthy: 1}";
        for (pod, budgets, expected) in [
            (READY, &["status: {disruptionsAllowed: 2}"][..], Ok(Some(1))),
            (READY, &[KEPT], Err(429)),
            (READY, &["metadata: {generation: 2}, status: {observedGeneration: 1, disruptionsAllowed: 2}"], Err(429)),
            (READY, &["status: {disruptedPods: {p: '2025-01-01T00:00:00Z'}}"], Ok(None)),
            (READY, &[KEPT, KEPT], Err(500)),
            (READY, &["spec: {}"], Ok(None)),
            ("phase: Pending", &[KEPT, KEPT], Ok(None)),
            ("", &[KEPT], Ok(None)),
            ("", &["status: {desiredHealthy: 1}"], Err(429)),
            ("", &["spec: {selector: {}, unhealthyPodEvictionPolicy: AlwaysAllow}"], Ok(None)),
        ] {
            let budget = |text: &&str| {
                let spec = if text.starts_with("spec") { "" } else { "spec: {selector: {}}, " };
                Arc::new(parse(&format!("{{{spec}{text}}}")).unwrap())
            };
            let pod = parse(&format!("{{metadata: {{name: p}}, status: {{{pod}}}}}")).unwrap();
            let charged = charge(&pod, &budgets.iter().map(budget).collect::<Vec<_>>(), Time::from_unix(0));
            let left = charged.map(|charged| charged.map(|budget| budget.status.disruptions_allowed));
            assert_eq!(left.map_err(|error| error.code()), expected, "{budgets:?}");
        }
    }
}
