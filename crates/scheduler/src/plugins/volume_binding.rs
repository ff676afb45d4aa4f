//! A pod goes where its volumes are, or can be made. For claims that wait for a pod, this is where they are chosen.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use keelson_api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use keelson_api::storage::v1::{CSIDriver, CSIStorageCapacity, StorageClass};
use keelson_api::volumes::{LOCAL_DRIVER, NO_PROVISIONER, SELECTED_NODE};
use keelson_api::{ApiError, ApiResult, Selector, Served, Str, format_str};
use keelson_client::{Client, Selection, Target};
use parking_lot::Mutex;
use serde::Deserialize;

use super::arguments::{Arguments, require};
use crate::{Candidate, Changes, Cluster, Filter, Plugin};

type Claim = PersistentVolumeClaim;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct VolumeBinding {
    bind_timeout_seconds: u32,
    /// What has been chosen and not yet written, by the pod's UID.
    #[serde(skip)]
    reserved: Mutex<HashMap<Str, Vec<Choice>>>,
}

#[derive(Clone)]
struct Choice {
    claim: Claim,
    node: Str,
    /// `None` has one made.
    volume: Option<PersistentVolume>,
}

impl Default for VolumeBinding {
    fn default() -> Self {
        Self { bind_timeout_seconds: 600, reserved: Mutex::default() }
    }
}

impl Arguments for VolumeBinding {
    fn check(&self) -> Result<(), String> {
        require(self.bind_timeout_seconds > 0, "bindTimeoutSeconds must be above zero")
    }
}

#[derive(Default)]
struct Claims<'a> {
    bound: Vec<&'a PersistentVolume>,
    /// Smallest first, so that a small claim does not take the only large volume.
    waiting: Vec<(&'a Claim, &'a StorageClass)>,
}

fn claims_of<'a>(pod: &Pod, cluster: &'a Cluster) -> Result<Claims<'a>, Str> {
    let mut claims = Claims::default();
    for (volume, name) in pod.spec.volumes.iter().filter_map(|volume| Some((volume, pod.claim_for(volume)?))) {
        let fault = |what: &str| format_str!("persistentvolumeclaim {name:?} {what}");
        let claim = cluster.get::<Claim>(&pod.metadata.namespace, &name).ok_or_else(|| fault("not found"))?;
        if claim.metadata.is_deleting() {
            return Err(fault("is being deleted"));
        } else if volume.volume_source.ephemeral.is_some() && !claim.is_owned_by(pod) {
            return Err(fault("was not made for this pod"));
        } else if claim.is_bound() {
            claims.bound.push(cluster.get("", &claim.spec.volume_name).ok_or_else(|| fault("has lost its volume"))?);
        } else if claims.waiting.iter().all(|(other, _)| other.metadata.name != name) {
            let class = cluster
                .get::<StorageClass>("", claim.class())
                .filter(|class| class.waits_for_a_pod() && claim.spec.volume_name.is_empty());
            claims.waiting.push((claim, class.ok_or("pod has unbound immediate PersistentVolumeClaims")?));
        }
    }
    claims.waiting.sort_by_key(|(claim, _)| claim.size());
    Ok(claims)
}

fn can_be_made(claim: &Claim, class: &StorageClass, node: &Node, cluster: &Cluster) -> Result<(), &'static str> {
    let source = claim.clone_source().and_then(|name| cluster.get::<Claim>(&claim.metadata.namespace, name));
    let source = source.and_then(|own| cluster.get::<PersistentVolume>("", &own.spec.volume_name));
    let is_beyond_us =
        class.provisioner == LOCAL_DRIVER && (!node.runs_keelson() || source.is_some_and(|own| !own.allows(node)));
    if class.provisioner == NO_PROVISIONER || !class.allows(node) || is_beyond_us {
        return Err("node(s) didn't find available persistent volumes to bind");
    }
    let has_room = |offer: &CSIStorageCapacity| {
        offer.storage_class_name == class.metadata.name
            && offer.maximum_volume_size.or(offer.capacity).is_some_and(|most| most >= claim.size())
            && offer
                .node_topology
                .as_deref()
                .is_some_and(|own| Selector::from_api(own).is_ok_and(|own| own.matches(&node.metadata.labels)))
    };
    let tells_room =
        cluster.get::<CSIDriver>("", &class.provisioner).is_some_and(|own| own.spec.storage_capacity == Some(true));
    if !tells_room || cluster.all().any(has_room) { Ok(()) } else { Err("node(s) did not have enough free storage") }
}

type Chosen<'a> = Vec<(&'a Claim, Option<&'a PersistentVolume>)>;

impl VolumeBinding {
    fn choose<'a>(&self, claims: &Claims<'a>, node: &Node, cluster: &'a Cluster) -> Result<Chosen<'a>, &'static str> {
        if !claims.bound.iter().all(|volume| volume.allows(node)) {
            return Err("node(s) didn't match PersistentVolume's node affinity");
        }
        let (reserved, mut chosen) = (self.reserved.lock(), Chosen::new());
        for &(claim, class) in &claims.waiting {
            let others = || reserved.values().flatten();
            let earlier = others().find(|own| own.claim.metadata.uid == claim.metadata.uid);
            let selected = claim.metadata.annotations.get(SELECTED_NODE).or(earlier.map(|own| &own.node));
            let promised = cluster.all::<PersistentVolume>().find(|own| own.is_promised_to(claim));
            if selected.is_some_and(|name| *name != node.metadata.name) || promised.is_some_and(|own| !own.allows(node))
            {
                return Err("node(s) didn't find available persistent volumes to bind");
            }
            let is_taken = |volume: &PersistentVolume| {
                let for_others = others()
                    .filter(|own| own.claim.metadata.uid != claim.metadata.uid)
                    .filter_map(|own| own.volume.as_ref());
                for_others
                    .chain(chosen.iter().filter_map(|own| own.1))
                    .any(|own| own.metadata.name == volume.metadata.name)
            };
            let is_being_made = claim.metadata.annotations.contains_key(SELECTED_NODE)
                || earlier.is_some_and(|own| own.volume.is_none());
            let volume =
                claim.best_fit(cluster.all::<PersistentVolume>().filter(|own| {
                    !is_being_made && own.class() == claim.class() && !is_taken(own) && own.allows(node)
                }));
            if volume.is_none() && !is_being_made {
                can_be_made(claim, class, node, cluster)?;
            }
            chosen.push((claim, volume));
        }
        Ok(chosen)
    }

    async fn carry_out(&self, client: &Client, choices: &[Choice]) -> ApiResult<()> {
        for Choice { claim, node, volume } in choices {
            match volume {
                Some(volume) if volume.spec.claim_ref.is_none() => {
                    drop(client.update(volume.promised_to(claim)).await?)
                }
                None if !claim.metadata.annotations.contains_key(SELECTED_NODE) => {
                    let mut placed = claim.clone();
                    placed.metadata.annotations.insert(SELECTED_NODE, node.clone());
                    client.update(placed).await?;
                }
                _ => {}
            }
        }
        for choice in choices {
            let name = until_bound(client, choice).await?;
            let (volume, node) =
                tokio::try_join!(client.get::<PersistentVolume>("", &name), client.get::<Node>("", &choice.node))?;
            if !volume.allows(&node) {
                return Err(ApiError::unavailable(format_args!("the volume {name} cannot be used on that node")));
            }
        }
        Ok(())
    }
}

/// Gives the name of the volume.
async fn until_bound(client: &Client, choice: &Choice) -> ApiResult<Str> {
    let (meta, transport) = (&choice.claim.metadata, client.transport());
    let (target, selection) = (
        Target::collection(Claim::resource(), &meta.namespace),
        Selection { fields: format!("metadata.name={}", meta.name), ..Selection::default() },
    );
    loop {
        let listing = transport.list(target, &selection).await?;
        let given_up = |why: &str| ApiError::unavailable(format_args!("the claim {} {why}", meta.name));
        let claim =
            listing.items.first().and_then(|own| own.downcast_ref::<Claim>()).ok_or_else(|| given_up("is gone"))?;
        if claim.is_bound() {
            return Ok(claim.spec.volume_name.clone());
        } else if choice.volume.is_none() && claim.metadata.annotations.get(SELECTED_NODE) != Some(&choice.node) {
            return Err(given_up("could not be given a volume there; its events say why"));
        }
        transport.watch(target, &selection, listing.revision).await?.next().await?;
    }
}

#[async_trait]
impl Plugin for VolumeBinding {
    fn filter<'a>(&'a self, candidate: &'a Candidate, cluster: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        let claims = claims_of(&candidate.pod, cluster)?;
        let is_concerned = !claims.bound.is_empty() || !claims.waiting.is_empty();
        Ok(is_concerned.then(|| Filter::objecting(move |trial| self.choose(&claims, &trial.info.node, cluster).err())))
    }

    fn retry_on(&self, _: &Candidate) -> Changes {
        Changes::STORAGE | Changes::LABELS | Changes::ROOM
    }

    fn reserve(&self, candidate: &Candidate, cluster: &Cluster, node: &str) -> Result<(), Str> {
        let claims = claims_of(&candidate.pod, cluster)?;
        let Some(info) = cluster.node(node).filter(|_| !claims.waiting.is_empty()) else { return Ok(()) };
        let chosen = self.choose(&claims, &info.node, cluster)?.into_iter();
        let choices =
            chosen.map(|(claim, volume)| Choice { claim: claim.clone(), node: node.into(), volume: volume.cloned() });
        self.reserved.lock().insert(candidate.resident.uid.clone(), choices.collect());
        Ok(())
    }

    fn unreserve(&self, candidate: &Candidate, _: &str) {
        self.reserved.lock().remove(&candidate.resident.uid);
    }

    /// A choice made from a stale view loses the comparison of its write, so no volume goes to two claims.
    async fn pre_bind(&self, client: &Client, pod: &Pod, _: &str) -> ApiResult<()> {
        let Some(choices) = self.reserved.lock().get(&pod.metadata.uid).cloned() else { return Ok(()) };
        let patience = Duration::from_secs(self.bind_timeout_seconds.into());
        let outcome = tokio::time::timeout(patience, self.carry_out(client, &choices)).await;
        self.reserved.lock().remove(&pod.metadata.uid);
        outcome.map_err(|_| ApiError::unavailable(format_args!("its claims were not bound within {patience:?}")))?
    }
}
