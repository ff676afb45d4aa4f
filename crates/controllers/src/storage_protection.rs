//! Lets a deleted claim, volume or attributes class go once nothing uses it. Admission adds the finalizers.

use std::sync::Arc;

use keelson_api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod, Volume};
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::storage::v1::VolumeAttributesClass;
use keelson_api::{ApiResult, ObjectKey, Served, Str, format_str};
use keelson_client::{Cache, Selection, WorkQueue};

use crate::executor::{Executor, WORKERS};
use crate::plan::{Plan, Step};

const CLAIM_FINALIZER: &str = "kubernetes.io/pvc-protection";
const VOLUME_FINALIZER: &str = "kubernetes.io/pv-protection";
const CLASS_FINALIZER: &str = "kubernetes.io/vac-protection";

pub async fn claims(executor: Executor) {
    let (claims, queue) = watch::<PersistentVolumeClaim>(&executor, CLAIM_FINALIZER);
    wake_on_release(&executor.caches.of::<Pod>(), &queue, |pod| {
        claims_in_use(pod).map(|name| ObjectKey::new(&pod.metadata.namespace, &name)).collect()
    });
    let reconcile = |key: ObjectKey| {
        let (executor, claim) = (executor.clone(), claims.get(&key));
        async move {
            let Some(claim) = claim.filter(|claim| is_held(&claim.metadata, CLAIM_FINALIZER)) else { return Ok(()) };
            // The cache may lack a pod that has just started to use the claim.
            let pods = executor.client.list(&key.namespace, &Selection::default()).await?;
            executor.execute(plan_claim(&claim, &pods)).await
        }
    };
    queue.run(executor.name, WORKERS, reconcile).await;
}

pub async fn volumes(executor: Executor) {
    let (volumes, queue) = watch::<PersistentVolume>(&executor, VOLUME_FINALIZER);
    executor.drive(&queue, move |key| volumes.get(key).map(|volume| plan_volume(&volume)).unwrap_or_default()).await;
}

pub async fn classes(executor: Executor) {
    let (classes, queue) = watch::<VolumeAttributesClass>(&executor, CLASS_FINALIZER);
    wake_on_release(&executor.caches.of(), &queue, classes_of_claim);
    wake_on_release(&executor.caches.of(), &queue, classes_of_volume);
    queue.run(executor.name, WORKERS, |key| release_class(executor.clone(), classes.get(&key))).await;
}

async fn release_class(executor: Executor, class: Option<Arc<VolumeAttributesClass>>) -> ApiResult<()> {
    let Some(class) = class.filter(|class| is_held(&class.metadata, CLASS_FINALIZER)) else { return Ok(()) };
    let (client, all) = (&executor.client, Selection::default());
    let (claims, volumes) = tokio::try_join!(client.list("", &all), client.list("", &all))?;
    executor.execute(plan_class(&class, &claims, &volumes)).await
}

/// A queue of the objects that the finalizer holds.
fn watch<T: Served>(executor: &Executor, finalizer: &'static str) -> (Cache<T>, WorkQueue<ObjectKey>) {
    let (cache, queue) = (executor.caches.of::<T>(), WorkQueue::default());
    let keys = queue.clone();
    cache.on_change(move |_, new| {
        new.into_iter().filter(|new| is_held(new.meta(), finalizer)).for_each(|held| keys.add(held.meta().key()));
    });
    (cache, queue)
}

/// Queues what a user has stopped using.
fn wake_on_release<T: Served>(users: &Cache<T>, queue: &WorkQueue<ObjectKey>, used: fn(&T) -> Vec<ObjectKey>) {
    let queue = queue.clone();
    users.on_change(move |old, new| {
        let [before, after] = [old, new].map(|user| user.map(|user| used(user)).unwrap_or_default());
        before.into_iter().filter(|key| !after.contains(key)).for_each(|key| queue.add(key));
    });
}

fn is_held(meta: &ObjectMeta, finalizer: &str) -> bool {
    meta.is_deleting() && meta.has_finalizer(finalizer)
}

fn lift_unless<T: Served>(in_use: bool, object: &T, finalizer: &str) -> Plan {
    let due = !in_use && is_held(object.meta(), finalizer);
    Plan::at_once(due.then(|| Step::remove_finalizer(T::resource(), object.meta(), finalizer)))
}

fn plan_claim(claim: &PersistentVolumeClaim, pods: &[Arc<Pod>]) -> Plan {
    let in_use = pods.iter().flat_map(|pod| claims_in_use(pod)).any(|name| name == claim.metadata.name);
    lift_unless(in_use, claim, CLAIM_FINALIZER)
}

fn plan_volume(volume: &PersistentVolume) -> Plan {
    lift_unless(volume.status.phase == "Bound", volume, VOLUME_FINALIZER)
}

fn plan_class(
    class: &VolumeAttributesClass,
    claims: &[Arc<PersistentVolumeClaim>],
    volumes: &[Arc<PersistentVolume>],
) -> Plan {
    let by_claims = claims.iter().flat_map(|claim| classes_of_claim(claim));
    let mut used = by_claims.chain(volumes.iter().flat_map(|volume| classes_of_volume(volume)));
    lift_unless(used.any(|key| key.name == class.metadata.name), class, CLASS_FINALIZER)
}

/// A pod that has no node cannot start with a deleted claim, so it holds none.
fn claims_in_use(pod: &Pod) -> impl Iterator<Item = Str> {
    // The pod owns its ephemeral claims. In foreground deletion it waits for them, so they cannot wait for it.
    let shut_down = pod.metadata.deletion_grace_period_seconds == Some(0);
    let claim = move |volume: &Volume| match &volume.volume_source {
        source if source.ephemeral.is_some() => {
            (!shut_down).then(|| format_str!("{}-{}", pod.metadata.name, volume.name))
        }
        source => source.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone()),
    };
    pod.spec.volumes.iter().filter(|_| !pod.spec.node_name.is_empty()).filter_map(claim)
}

fn classes_of_claim(claim: &PersistentVolumeClaim) -> Vec<ObjectKey> {
    let target = claim.status.modify_volume_status.iter().map(|change| &change.target_volume_attributes_class_name);
    let names =
        claim.spec.volume_attributes_class_name.iter().chain(&claim.status.current_volume_attributes_class_name);
    names.chain(target).map(|name| ObjectKey::new("", name)).collect()
}

fn classes_of_volume(volume: &PersistentVolume) -> Vec<ObjectKey> {
    volume.spec.volume_attributes_class_name.iter().map(|name| ObjectKey::new("", name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{DELETING, object, outline};

    fn held<T: Served>(finalizer: &str, rest: &str) -> Arc<T> {
        object("p-v", &format!("{DELETING}, finalizers: [{finalizer}]"), rest)
    }

    fn check(plan: Plan, lifted: bool) {
        assert_eq!(outline(&plan), if lifted { "patch p-v finalizers=[]" } else { "" });
    }

    #[test]
    fn a_claim_is_held_by_scheduled_pods() {
        let named = "volumes: [{persistentVolumeClaim: {claimName: p-v}}]";
        let ephemeral = "nodeName: x, volumes: [{name: v, ephemeral: {}}]";
        for (metadata, spec, lifted) in [
            ("", format!("nodeName: x, {named}").as_str(), false),
            ("", named, true),
            ("", "nodeName: x", true),
            ("", ephemeral, false),
            ("deletionGracePeriodSeconds: 0", ephemeral, true),
        ] {
            check(
                plan_claim(&held(CLAIM_FINALIZER, ""), &[object("p", metadata, &format!("spec: {{{spec}}}"))]),
                lifted,
            );
        }
    }

    #[test]
    fn a_volume_is_held_while_bound_and_a_class_while_named() {
        check(plan_volume(&held(VOLUME_FINALIZER, "status: {phase: Bound}")), false);
        check(plan_volume(&held(VOLUME_FINALIZER, "status: {phase: Released}")), true);
        let class = held(CLASS_FINALIZER, "");
        check(plan_class(&class, &[object("c", "", "status: {currentVolumeAttributesClassName: p-v}")], &[]), false);
        check(plan_class(&class, &[], &[object("v", "", "spec: {volumeAttributesClassName: p-v}")]), false);
        check(plan_class(&class, &[object("c", "", "")], &[]), true);
    }
}
