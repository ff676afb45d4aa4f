//! Keeps one pod of each DaemonSet on every node that suits it.

mod placement;
mod plan;
#[cfg(test)]
mod tests;

use keelson_api::apps::v1::DaemonSet;
use keelson_api::core::v1::{Node, Pod, PodTemplateSpec};
use keelson_api::{ObjectKey, Selector, Time};
use keelson_client::WorkQueue;

use self::plan::{Pauses, Seen};
use crate::executor::Executor;
use crate::history::{History, REVISION_LABEL, Versioned};
use crate::memory::Memory;
use crate::ownership::{self, Dependents, Workload};
use crate::plan::Plan;
use crate::pods;

impl Workload for DaemonSet {
    fn selector(&self) -> Option<Selector> {
        ownership::parse_selector(self.spec.selector.as_deref())
    }
}

impl Versioned for DaemonSet {
    const HASH_LABEL: &'static str = REVISION_LABEL;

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
    let (sets, pods, nodes) = (caches.of::<DaemonSet>(), caches.of::<Pod>(), caches.of::<Node>());
    tokio::join!(sets.synced(), pods.synced(), nodes.synced());
    let history = History::follow(caches.of(), &sets, &queue).await;
    ownership::follow(&sets, &queue);
    ownership::follow_dependents(&pods, &sets, &queue, pods::counts_differently);
    let (keys, all) = (queue.clone(), sets.clone());
    nodes.on_change(move |old, new| {
        let same =
            |old: &Node, new: &Node| old.metadata.labels == new.metadata.labels && old.spec.taints == new.spec.taints;
        if old.zip(new).is_none_or(|(old, new)| !same(old, new)) {
            keys.add_all(all.all().iter().map(|set| set.metadata.key()));
        }
    });

    let (pods, pauses) = (Dependents::new(&pods), Memory::<Pauses>::default());
    let plan = move |key: &ObjectKey| {
        let Some(set) = sets.get(key).filter(|set| !set.metadata.is_deleting()) else {
            pauses.forget(key);
            return Plan::default();
        };
        let claims = pods.claims(&*set);
        if !claims.is_empty() {
            return claims;
        }
        history.of(&*set).map_or_else(std::convert::identity, |revisions| {
            let seen =
                Seen { nodes: &nodes.all(), pods: &pods.of(&set.metadata), revisions: &revisions, now: Time::now() };
            pauses.with(&set.metadata, |pauses| plan::plan(&set, &seen, pauses))
        })
    };
    executor.drive(&queue, plan).await;
}
