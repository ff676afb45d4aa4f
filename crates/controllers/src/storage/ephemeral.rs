//! Makes the claim of each generic ephemeral volume. The pod owns it, so it goes with the pod.

use keelson_api::core::v1::{PersistentVolumeClaim, Pod};
use keelson_api::meta::v1::{ObjectMeta, OwnerReference};
use keelson_api::{ObjectKey, Served, Str, format_str};
use keelson_client::WorkQueue;

use crate::executor::Executor;
use crate::plan::{Plan, Step};

fn wanted(pod: &Pod) -> impl Iterator<Item = PersistentVolumeClaim> {
    pod.spec.volumes.iter().filter_map(|volume| {
        let template = volume.volume_source.ephemeral.as_ref()?.volume_claim_template.as_ref()?;
        let metadata = ObjectMeta {
            labels: template.metadata.labels.clone(),
            annotations: template.metadata.annotations.clone(),
            owner_references: vec![OwnerReference::to_controller(pod)],
            ..ObjectMeta::named(&pod.metadata.namespace, &pod.claim_for(volume)?)
        };
        Some(PersistentVolumeClaim { metadata, spec: template.spec.clone(), ..Default::default() })
    })
}

fn claim_keys(pod: &Pod) -> Vec<Str> {
    let ephemeral = pod.spec.volumes.iter().filter(|volume| volume.volume_source.ephemeral.is_some());
    ephemeral.filter_map(|volume| Some(format_str!("{}/{}", pod.metadata.namespace, pod.claim_for(volume)?))).collect()
}

pub async fn run(executor: Executor) {
    let (pods, claims, queue) =
        (executor.caches.of::<Pod>(), executor.caches.of::<PersistentVolumeClaim>(), WorkQueue::default());
    claims.synced().await;
    let keys = queue.clone();
    pods.on_change(move |old, new| {
        keys.add_all(new.filter(|pod| old.is_none() && !claim_keys(pod).is_empty()).map(|pod| pod.metadata.key()))
    });
    let (keys, users) = (queue.clone(), pods.index("ephemeral claim", claim_keys));
    claims.on_change(move |old, new| {
        let Some(gone) = old.filter(|_| new.is_none()) else { return };
        keys.add_all(users.get(&gone.metadata.key().to_string()).iter().map(|pod| pod.metadata.key()));
    });
    let plan = move |key: &ObjectKey| {
        let Some(pod) = pods.get(key).filter(|pod| !pod.metadata.is_deleting()) else { return Plan::default() };
        Plan::at_once(wanted(&pod).filter_map(|claim| match claims.get(&claim.metadata.key()) {
            None => Some(Step::create(claim).or_complain(
                &*pod,
                "FailedBinding",
                "Cannot make the claim of an ephemeral volume: ",
            )),
            Some(held) if held.is_owned_by(&pod) => None,
            Some(held) => {
                let message = format_args!(
                    "The claim {} was not made for this pod, which waits until it is gone",
                    held.metadata.name
                );
                Some(Step::warn(Pod::resource(), &pod.metadata, "FailedBinding", message))
            }
        }))
    };
    executor.drive(&queue, plan).await;
}
