//! Keeps the numbered pods of each StatefulSet, and their claims.

mod claims;
mod identity;
mod plan;
#[cfg(test)]
mod tests;

use keelson_api::apps::v1::StatefulSet;
use keelson_api::core::v1::{PersistentVolumeClaim, Pod, PodTemplateSpec};
use keelson_api::{ObjectKey, Selector, Time};
use keelson_client::WorkQueue;

use self::plan::Seen;
use crate::executor::Executor;
use crate::history::{History, Versioned};
use crate::ownership::{self, Dependents, Workload};
use crate::plan::Plan;
use crate::pods;

impl Workload for StatefulSet {
    fn selector(&self) -> Option<Selector> {
        ownership::parse_selector(self.spec.selector.as_deref())
    }
}

impl Versioned for StatefulSet {
    const HASH_LABEL: &'static str = "controller.kubernetes.io/hash";

    fn template(&self) -> &PodTemplateSpec {
        &self.spec.template
    }

    fn collision_count(&self) -> Option<i32> {
        self.status.collision_count
    }

    fn with_collision_count(&self, count: i32) -> Self {
        let mut counted = self.clone();
        counted.status.collision_count = Some(count);
        counted
    }
}

pub async fn run(executor: Executor) {
    let (caches, queue) = (&executor.caches, WorkQueue::default());
    let (sets, pods, claims) = (caches.of::<StatefulSet>(), caches.of::<Pod>(), caches.of::<PersistentVolumeClaim>());
    tokio::join!(sets.synced(), pods.synced(), claims.synced());
    let history = History::follow(caches.of(), &sets, &queue).await;
    ownership::follow(&sets, &queue);
    ownership::follow_dependents(&pods, &sets, &queue, pods::counts_differently);
    // A pod that is not the set's may have been holding one of its names.
    let keys = queue.clone();
    pods.on_change(move |old, new| {
        let gone = old.filter(|_| new.is_none()).map(|pod| &pod.metadata);
        keys.add_all(gone.and_then(|meta| Some(ObjectKey::new(&meta.namespace, identity::split(&meta.name)?.0))));
    });
    let (keys, all) = (queue.clone(), sets.clone());
    claims.on_change(move |old, new| {
        if let (Some(gone), None) = (old, new) {
            keys.add_all(all.in_namespace(&gone.metadata.namespace).iter().map(|set| set.metadata.key()));
        }
    });

    let pods = Dependents::new(&pods);
    let plan = move |key: &ObjectKey| {
        let Some(set) = sets.get(key) else { return Plan::default() };
        let (owned, mut strays) = (pods.of(&set.metadata), pods.strays(&key.namespace));
        strays.retain(|pod| identity::ordinal(&set, pod).is_some());
        let adoptions = ownership::claim(&*set, &owned, &strays);
        if !adoptions.is_empty() {
            return adoptions;
        }
        history.of(&*set).map_or_else(std::convert::identity, |revisions| {
            let claim = |name: &str| claims.get(&ObjectKey::new(&key.namespace, name));
            plan::plan(&set, &Seen { pods: &owned, revisions: &revisions, claim: &claim, now: Time::now() })
        })
    };
    executor.drive(&queue, plan).await;
}
