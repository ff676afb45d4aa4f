//! Sizes the target of each HorizontalPodAutoscaler by its metrics.

mod behavior;
mod metrics;
mod plan;
mod replicas;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use keelson_api::autoscaling::v1::Scale;
use keelson_api::autoscaling::v2::HorizontalPodAutoscaler as Autoscaler;
use keelson_api::core::v1::Pod;
use keelson_api::{ApiResult, ObjectKey, Selector, Time};
use keelson_client::{Cache, WorkQueue};
use parking_lot::Mutex;

use self::behavior::History;
use self::plan::{Fault, Measured, Verdict};
use crate::catalog::Catalog;
use crate::executor::{Executor, WORKERS};
use crate::memory::Memory;
use crate::plan::{Action, Plan, Step};
use crate::scale;

/// Metrics cannot be watched.
const PERIOD: Duration = Duration::from_secs(15);

struct Controller {
    executor: Executor,
    catalog: Arc<Catalog>,
    queue: WorkQueue<ObjectKey>,
    autoscalers: Cache<Autoscaler>,
    pods: Cache<Pod>,
    histories: Memory<History>,
    /// That of each autoscaler's target.
    selectors: Mutex<BTreeMap<ObjectKey, Selector>>,
}

pub async fn run(executor: Executor, catalog: Arc<Catalog>) {
    let (autoscalers, pods) = (executor.caches.of::<Autoscaler>(), executor.caches.of());
    tokio::join!(autoscalers.synced(), pods.synced());
    let (queue, histories, selectors) = Default::default();
    let this = Arc::new(Controller { executor, catalog, queue, autoscalers, pods, histories, selectors });
    let keys = this.queue.clone();
    this.autoscalers.on_change(move |old, new| {
        if old.zip(new).is_none_or(|(old, new)| old.spec != new.spec) {
            keys.add_all(new.or(old).map(|autoscaler| autoscaler.metadata.key()));
        }
    });
    this.queue.run(this.executor.name, WORKERS, |key| this.clone().reconcile(key)).await;
}

impl Controller {
    async fn reconcile(self: Arc<Self>, key: ObjectKey) -> ApiResult<()> {
        let Some(autoscaler) = self.autoscalers.get(&key) else {
            self.histories.forget(&key);
            self.selectors.lock().remove(&key);
            return Ok(());
        };
        self.queue.add_after(key.clone(), PERIOD);
        let (reference, meta) = (&autoscaler.spec.scale_target_ref, &autoscaler.metadata);
        let target = ObjectKey::new(&key.namespace, &reference.name);
        let kind = (reference.api_version.as_str(), reference.kind.as_str());
        let (resource, scale) = match scale::read(&self.executor.client, &self.catalog, kind, &target).await {
            Ok(found) => found,
            Err(error) => {
                self.selectors.lock().remove(&key);
                return self.executor.execute(Verdict::without_scale(&autoscaler, &error, Time::now()).report()).await;
            }
        };
        let (measured, now) = (self.measure(&autoscaler, &scale).await, Time::now());
        let current = scale.spec.replicas;
        let mut verdict =
            self.histories.with(meta, |history| plan::decide(&autoscaler, current, measured, history, now));
        if let Some(replicas) = verdict.new_size() {
            let mut resized = Scale::clone(&scale);
            resized.spec.replicas = replicas;
            let step = Step::new(&resource, target, Action::Update("scale", Box::new(resized)));
            let outcome = match self.executor.execute(Plan::at_once([step])).await {
                Err(error) if error.is_conflict() => return Err(error),
                outcome => outcome,
            };
            if outcome.is_ok() {
                self.histories.with(meta, |history| history.note_resize(replicas - current, now));
            }
            verdict.note_resize(outcome);
        }
        self.executor.execute(verdict.report()).await
    }

    async fn measure(&self, autoscaler: &Autoscaler, scale: &Scale) -> Result<Vec<Result<Measured, Fault>>, Fault> {
        let key = autoscaler.metadata.key();
        let parsed = scale.status.selector.parse::<Selector>().ok().filter(|selector| !selector.is_empty());
        let selector =
            parsed.ok_or_else(|| Fault::new("InvalidSelector", "the target's scale has no valid selector"))?;
        let mut pods = self.pods.in_namespace(&key.namespace);
        pods.retain(|pod| selector.matches(&pod.metadata.labels));
        if let Some(rival) = self.rival(&key, selector, &pods) {
            return Err(Fault::new("AmbiguousSelector", format_args!("the autoscaler {rival} sizes the same pods")));
        }
        let source = metrics::Source {
            client: &self.executor.client,
            catalog: &self.catalog,
            namespace: &key.namespace,
            selector: &scale.status.selector,
        };
        let mut measured = Vec::new();
        for metric in autoscaler.spec.metrics.iter().filter(|_| scale.spec.replicas > 0) {
            let seen = replicas::Seen { scale, pods: &pods, now: Time::now() };
            let outcome = source.read(metric).await.and_then(|reading| replicas::measure(metric, &reading, &seen));
            measured.push(outcome.map_err(|why| Fault::new(&format!("FailedGet{}Metric", metric.type_), why)));
        }
        Ok(measured)
    }

    /// Two autoscalers of the same pods would undo each other's work.
    fn rival(&self, key: &ObjectKey, selector: Selector, pods: &[Arc<Pod>]) -> Option<ObjectKey> {
        let mut selectors = self.selectors.lock();
        selectors.insert(key.clone(), selector);
        let near = selectors
            .range(ObjectKey::new(&key.namespace, "")..)
            .take_while(|(other, _)| other.namespace == key.namespace);
        let mut others = near.filter(|(other, _)| *other != key);
        others
            .find(|(_, selector)| pods.iter().any(|pod| selector.matches(&pod.metadata.labels)))
            .map(|(other, _)| other.clone())
    }
}
