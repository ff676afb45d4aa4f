//! Plays every node's agent: pods start, end and go after random delays.

use std::{sync::Mutex, time::Duration};

use fastrand::Rng;
use keelson_api::core::v1::Pod;
use keelson_api::meta::v1::DeleteOptions;
use keelson_api::{ApiResult, ObjectKey};
use keelson_client::{Cache, Client, Patch, WorkQueue};

use crate::control::support::*;

pub async fn run(client: Client, pods: Cache<Pod>, rng: Rng) {
    let (queue, rng) = (WorkQueue::default(), Mutex::new(rng));
    let keys = queue.clone();
    pods.on_change(move |_, new| {
        keys.add_all(new.filter(|pod| !pod.spec.node_name.is_empty()).map(|pod| pod.metadata.key()))
    });
    queue.run("nodes", 64, |key| tend(client.clone(), pods.clone(), key, rng.lock().unwrap().fork())).await;
}

async fn tend(client: Client, pods: Cache<Pod>, key: ObjectKey, mut rng: Rng) -> ApiResult<()> {
    let longest = if rng.u8(..8) == 0 { 400 } else { 40 };
    tokio::time::sleep(Duration::from_millis(rng.u64(..longest))).await;
    let Some(pod) = pods.get(&key).filter(|pod| !pod.spec.node_name.is_empty()) else { return Ok(()) };
    let status = match (pod.metadata.is_deleting(), pod.status.phase.as_str()) {
        (true, "Pending" | "Running") => ended(137),
        (true, _) => {
            let at_once = DeleteOptions { grace_period_seconds: Some(0), ..DeleteOptions::default() };
            return client.delete::<Pod>(&pod.metadata, at_once).await.map(drop);
        }
        (false, "Pending") => merged(started(true), next_address()),
        (false, "Running") if pod.spec.restart_policy == "Never" => ended(i32::from(rng.u8(..4) == 0)),
        _ => return Ok(()),
    };
    let change = json!({"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status});
    client.patch::<Pod>(&pod.metadata, "status", Patch::Merge(change)).await.map(drop)
}
