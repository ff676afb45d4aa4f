//! Pairs claims with volumes. The volume's reference is written first, and whoever writes it has won the volume.

use std::{cmp::Reverse, sync::Arc};

use keelson_api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use keelson_api::storage::v1::StorageClass;
use keelson_api::volumes::{
    BIND_COMPLETED, BOUND_BY_CONTROLLER, LOCAL_DRIVER, NO_PROVISIONER, PROVISIONED_BY, SELECTED_NODE,
};
use keelson_api::{ObjectKey, Served, Str, format_str};
use keelson_client::WorkQueue;

use super::{claim_key, cluster_key};
use crate::executor::Executor;
use crate::ownership;
use crate::plan::{Action, Plan, Step};

/// External provisioners look for either.
const PROVISIONER_MARKS: [&str; 2] =
    ["volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner"];
const UNBOUND: &str = "";

type Claim = PersistentVolumeClaim;

pub async fn run(executor: Executor) {
    let caches = &executor.caches;
    let (claims, volumes, classes) =
        (caches.of::<Claim>(), caches.of::<PersistentVolume>(), caches.of::<StorageClass>());
    tokio::join!(claims.synced(), volumes.synced(), classes.synced());
    let by_volume = claims.index("volume", |claim| vec![claim.spec.volume_name.clone()]);
    let by_claim =
        volumes.index("claim", |volume| vec![claim_key(volume).map_or(UNBOUND.into(), |key| format_str!("{key}"))]);
    let (claim_queue, volume_queue) = (WorkQueue::<ObjectKey>::default(), WorkQueue::<ObjectKey>::default());
    ownership::follow(&claims, &claim_queue);
    ownership::follow(&volumes, &volume_queue);
    let (keys, promised) = (volume_queue.clone(), by_claim.clone());
    claims.on_change(move |old, new| {
        let Some(claim) = new.or(old) else { return };
        keys.add_all(promised.get(&claim.metadata.key().to_string()).iter().map(|volume| volume.metadata.key()));
    });
    let (keys, asking) = (claim_queue.clone(), by_volume.clone());
    volumes.on_change(move |old, new| {
        let Some(volume) = new.or(old) else { return };
        let is_free = new.is_some_and(|own| own.spec.claim_ref.is_none());
        let concerned =
            [asking.get(&volume.metadata.name), if is_free { asking.get(UNBOUND) } else { Vec::new() }].concat();
        keys.add_all(concerned.iter().map(|claim| claim.metadata.key()).chain(claim_key(volume)));
    });
    let keys = claim_queue.clone();
    classes.on_change(move |_, _| keys.add_all(by_volume.get(UNBOUND).iter().map(|claim| claim.metadata.key())));

    let (all_claims, all_volumes) = (claims.clone(), volumes.clone());
    let for_claim = move |key: &ObjectKey| {
        let Some(claim) = all_claims.get(key) else { return Plan::default() };
        let candidates = match claim.spec.volume_name.as_str() {
            "" => [by_claim.get(&key.to_string()), by_claim.get(UNBOUND)].concat(),
            name => Vec::from_iter(all_volumes.get(&cluster_key(name))),
        };
        Plan::at_once(plan_claim(&claim, &candidates, &classes.all()))
    };
    let for_volume = move |key: &ObjectKey| {
        let Some(volume) = volumes.get(key) else { return Plan::default() };
        plan_volume(&volume, claim_key(&volume).and_then(|key| claims.get(&key)).as_deref())
    };
    tokio::join!(executor.drive(&claim_queue, for_claim), executor.drive(&volume_queue, for_volume));
}

fn warn(claim: &Claim, reason: &str, message: impl std::fmt::Display) -> Option<Step> {
    Some(Step::warn(Claim::resource(), &claim.metadata, reason, message))
}

/// The next step. `volumes` are the one that the claim names, or else all that it could have.
pub(super) fn plan_claim(
    claim: &Claim,
    volumes: &[Arc<PersistentVolume>],
    classes: &[Arc<StorageClass>],
) -> Option<Step> {
    let name = &claim.spec.volume_name;
    if name.is_empty() {
        return seek(claim, volumes, classes);
    }
    let volume = volumes.iter().find(|volume| volume.metadata.name == *name);
    match volume.map(|volume| (volume, volume.spec.claim_ref.is_none())) {
        Some((volume, is_free)) if volume.is_promised_to(claim) || (is_free && claim.is_bound()) => bind(claim, volume),
        Some((volume, true)) => match volume.can_serve(claim) {
            Ok(()) => bind(claim, volume),
            Err(why) => warn(claim, "VolumeMismatch", format_args!("Cannot bind to the volume {name}: {why}")),
        },
        _ if claim.is_bound() && claim.status.phase != "Lost" => {
            let mut lost = claim.clone();
            (lost.status.phase, lost.status.access_modes, lost.status.capacity) =
                ("Lost".into(), Vec::new(), Default::default());
            let (reason, fate) =
                if volume.is_some() { ("ClaimMisbound", "belongs to another claim") } else { ("ClaimLost", "is gone") };
            Some(Step {
                event: warn(claim, reason, format_args!("The volume {name} {fate}"))?.event,
                ..Step::update_status(lost)
            })
        }
        Some(_) if !claim.is_bound() => {
            warn(claim, "FailedBinding", format_args!("The volume {name} belongs to another claim"))
        }
        _ => None,
    }
}

fn seek(claim: &Claim, volumes: &[Arc<PersistentVolume>], classes: &[Arc<StorageClass>]) -> Option<Step> {
    if claim.metadata.is_deleting() {
        return None;
    }
    let class = classes.iter().find(|class| class.metadata.name == claim.class());
    let waits = class.is_some_and(|class| class.waits_for_a_pod());
    // For a class that waits, the scheduler chooses among the free ones.
    if let Some(volume) =
        claim.best_fit(volumes.iter().map(Arc::as_ref).filter(|own| !waits || own.spec.claim_ref.is_some()))
    {
        return bind(claim, volume);
    }
    let defaults = classes.iter().filter(|class| class.is_default() && claim.names_no_class());
    let mut changed = claim.clone();
    if let Some(default) = defaults.min_by_key(|class| Reverse(class.metadata.creation_timestamp)) {
        changed.spec.storage_class_name = Some(default.metadata.name.clone());
        return Some(Step::update(changed));
    }
    match class.map(|class| class.provisioner.as_str()) {
        Some(_) if waits && !claim.metadata.annotations.contains_key(SELECTED_NODE) => {
            Some(Step::tell(claim, "WaitForFirstConsumer", "Waiting for a pod that uses the claim to be scheduled"))
        }
        Some(LOCAL_DRIVER) => None,
        Some(provisioner) if provisioner != NO_PROVISIONER => {
            changed.metadata.annotations.extend(PROVISIONER_MARKS.map(|mark| (mark, provisioner)));
            let message = format_args!(
                "Waiting for the provisioner {provisioner} to make a volume; if none comes, check that it runs"
            );
            Some(Step::bring_to(changed, Some(claim))?.announced(claim, "ExternalProvisioning", message))
        }
        None if !claim.class().is_empty() => warn(
            claim,
            "ProvisioningFailed",
            format_args!("No volume fits, and there is no StorageClass {:?}", claim.class()),
        ),
        _ => Some(Step::tell(
            claim,
            "FailedBinding",
            "No volume fits the claim, and it has no StorageClass that makes any",
        )),
    }
}

fn in_phase(volume: &PersistentVolume, phase: &str, message: &str) -> Option<Step> {
    let mut changed = volume.clone();
    (changed.status.phase, changed.status.message) = (phase.into(), message.into());
    (volume.status.phase != phase).then(|| Step::update_status(changed))
}

fn bind(claim: &Claim, volume: &PersistentVolume) -> Option<Step> {
    if volume.spec.claim_ref.as_ref().is_none_or(|to| to.uid != claim.metadata.uid) {
        return Some(Step::update(volume.promised_to(claim)));
    }
    let mut bound = claim.clone();
    if let Some(step) = in_phase(volume, "Bound", "") {
        return Some(step);
    } else if !claim.is_bound() {
        let marks = [Some(BIND_COMPLETED), claim.spec.volume_name.is_empty().then_some(BOUND_BY_CONTROLLER)];
        bound.metadata.annotations.extend(marks.into_iter().flatten().map(|mark| (mark, "yes")));
        bound.spec.volume_name = volume.metadata.name.clone();
        return Some(Step::update(bound));
    }
    // Later differences in size are an expansion under way, which the node reports.
    if claim.status.phase != "Bound" {
        bound.status.capacity = volume.spec.capacity.clone();
        bound.status.current_volume_attributes_class_name = volume.spec.volume_attributes_class_name.clone();
    }
    (bound.status.phase, bound.status.access_modes) = ("Bound".into(), volume.spec.access_modes.clone());
    (bound.status != claim.status).then(|| Step::update_status(bound))
}

/// `claim` is whichever has the name that the volume refers to.
pub(super) fn plan_volume(volume: &PersistentVolume, claim: Option<&Claim>) -> Plan {
    let Some((to, key)) = volume.spec.claim_ref.as_ref().filter(|to| !to.uid.is_empty()).zip(claim_key(volume)) else {
        return Plan::at_once(in_phase(volume, "Available", ""));
    };
    let (annotations, policy) = (&volume.metadata.annotations, volume.spec.persistent_volume_reclaim_policy.as_str());
    let is_released = matches!(volume.status.phase.as_str(), "Released" | "Failed");
    let was_made_in_vain = annotations.contains_key(PROVISIONED_BY) && policy == "Delete";
    match claim.filter(|claim| claim.metadata.uid == to.uid).map(|claim| &claim.spec.volume_name) {
        Some(name) if name.is_empty() || *name == volume.metadata.name => Plan::default(),
        Some(_) if was_made_in_vain => Plan::at_once(in_phase(volume, "Released", "").filter(|_| !is_released)),
        Some(_) => {
            let mut freed = volume.clone();
            match freed.metadata.annotations.remove(BOUND_BY_CONTROLLER) {
                Some(_) => freed.spec.claim_ref = None,
                None => freed.spec.claim_ref.iter_mut().for_each(|to| to.uid = Str::default()),
            }
            Plan::at_once([Step::update(freed)])
        }
        // Data is deleted on the strength of this, and the cache may not show a claim that is new.
        None if !is_released => {
            let check = claim.map_or(Action::ConfirmAbsent, |other| Action::ConfirmPresent(other.metadata.uid.clone()));
            Plan::at_once([Step::new(Claim::resource(), key, check)]).then(in_phase(volume, "Released", ""))
        }
        None => {
            let has_deleter =
                annotations.contains_key(PROVISIONED_BY) || volume.spec.persistent_volume_source.csi.is_some();
            let (reason, message) = match policy {
                "Recycle" => {
                    ("VolumeFailedRecycle", "Volumes are not recycled; empty it yourself, and remove its claimRef")
                }
                "Delete" if !has_deleter => {
                    ("VolumeFailedDelete", "No provisioner made this volume, so none can delete it; its data stays")
                }
                _ => return Plan::default(),
            };
            let event = Step::warn(PersistentVolume::resource(), &volume.metadata, reason, message).event;
            Plan::at_once(in_phase(volume, "Failed", message).map(|step| Step { event, ..step }))
        }
    }
}
