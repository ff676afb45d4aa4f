//! Publishes the pods that each Service selects as EndpointSlices.

mod plan;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use keelson_api::core::v1::{Node, Pod, Service};
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::{ObjectKey, Str, format_str};
use keelson_client::WorkQueue;

use crate::executor::Executor;
use crate::plan::Plan;
use crate::{ownership, selected_pods};

const ZONE: &str = "topology.kubernetes.io/zone";

pub async fn run(executor: Executor) {
    let caches = &executor.caches;
    let (services, slices) = (caches.of::<Service>(), caches.of::<EndpointSlice>());
    let (pods, nodes) = (caches.of::<Pod>(), caches.of::<Node>());
    tokio::join!(services.synced(), slices.synced(), pods.synced(), nodes.synced());
    let managed = slices.index("managed for service", |slice| {
        plan::service_of(slice).into_iter().map(|service| format_str!("{service}")).collect()
    });
    let queue = WorkQueue::<ObjectKey>::default();

    ownership::follow(&services, &queue);
    let keys = queue.clone();
    slices.on_change(move |old, new| {
        old.into_iter().chain(new).filter_map(|slice| plan::service_of(slice)).for_each(|key| keys.add(key));
    });
    selected_pods::follow(&pods, &services, &queue);
    let (keys, all) = (queue.clone(), services.clone());
    nodes.on_change(move |old, new| {
        if old.and_then(zone) != new.and_then(zone) {
            all.all().iter().for_each(|service| keys.add(service.metadata.key()));
        }
    });

    let plan = move |key: &ObjectKey| {
        // The slices of a Service that has gone are the garbage collector's.
        let Some(service) = services.get(key) else { return Plan::default() };
        let zone_of = |node: &str| zone(&nodes.get(&ObjectKey::new("", node))?);
        plan::plan(&service, &pods.in_namespace(&key.namespace), &zone_of, &managed.get(&key.to_string()))
    };
    executor.drive(&queue, plan).await;
}

fn zone(node: &Arc<Node>) -> Option<Str> {
    node.metadata.labels.get(ZONE).cloned()
}
