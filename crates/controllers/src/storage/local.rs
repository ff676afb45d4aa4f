//! The built-in provisioner. It only writes objects: a node makes a volume's file when a pod first needs it, and
//! removes it when an annotation on its Node says so. Nodes so need no right to persistent volumes.

use std::sync::Arc;

use keelson_api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimCondition};
use keelson_api::meta::v1::{DeleteOptions, ObjectMeta};
use keelson_api::storage::v1::StorageClass;
use keelson_api::volumes::{
    CLONE_OF, DEFAULT_CLASS, DISCARD, DISCARD_DONE, DISCARD_DUE, LOCAL_DRIVER, PROVISIONED_BY, RESIZE_PENDING,
    SELECTED_NODE,
};
use keelson_api::{ObjectKey, Quantity, Served, Str, Time, format_str, json};
use keelson_client::{Cache, WorkQueue};
use serde_json::{Value, json};

use super::{claim_key, cluster_key};
use crate::executor::Executor;
use crate::plan::{Action, Plan, Step};

const CLASS: &str = "local";
const FINALIZER: &str = "keelson.internal/local-volume";
const FILE_SYSTEM: &str = "fsType";
/// The smallest on which each can be made.
const FILE_SYSTEMS: [(&str, &str); 2] = [("ext4", "4Mi"), ("xfs", "300Mi")];
/// For a claim that waits on something which nothing here watches for.
const RETRY_SECONDS: i64 = 15;

type Claim = PersistentVolumeClaim;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Chore {
    Class,
    Claim(ObjectKey),
    /// By name. The object may be gone.
    Volume(Str),
}

struct World {
    claims: Cache<Claim>,
    volumes: Cache<PersistentVolume>,
    classes: Cache<StorageClass>,
    nodes: Cache<Node>,
}

pub async fn run(executor: Executor, has_class: bool) {
    let (caches, queue) = (&executor.caches, WorkQueue::default());
    let world = World { claims: caches.of(), volumes: caches.of(), classes: caches.of(), nodes: caches.of() };
    tokio::join!(world.claims.synced(), world.volumes.synced(), world.classes.synced(), world.nodes.synced());
    let chores = queue.clone();
    world.claims.on_change(move |_, new| chores.add_all(new.map(|claim| Chore::Claim(claim.metadata.key()))));
    let chores = queue.clone();
    world.volumes.on_change(move |old, new| {
        let Some(volume) = new.or(old).filter(|volume| is_ours(volume)) else { return };
        chores.add_all(
            claim_key(volume).map(Chore::Claim).into_iter().chain([Chore::Volume(volume.metadata.name.clone())]),
        );
    });
    let (chores, claims) = (queue.clone(), world.claims.clone());
    world.classes.on_change(move |_, _| {
        chores.add_all(
            claims
                .all()
                .iter()
                .filter(|own| !own.is_bound())
                .map(|own| Chore::Claim(own.metadata.key()))
                .chain([Chore::Class]),
        );
    });
    let chores = queue.clone();
    world.nodes.on_change(move |old, new| {
        let discards = new
            .or(old)
            .into_iter()
            .flat_map(|node| node.metadata.annotations.keys())
            .filter_map(|key| key.strip_prefix(DISCARD));
        let is_first_seen = new.is_some_and(|node| node.runs_keelson()) && !old.is_some_and(|node| node.runs_keelson());
        chores.add_all(discards.map(|name| Chore::Volume(name.into())).chain(is_first_seen.then_some(Chore::Class)));
    });
    let plan = move |chore: &Chore| match chore {
        Chore::Class => Plan::at_once(plan_class(&world.classes.all(), &world.nodes.all()).filter(|_| has_class)),
        Chore::Claim(key) => world.claims.get(key).and_then(|claim| world.plan_claim(&claim)).unwrap_or_default(),
        Chore::Volume(name) => {
            Plan::at_once(plan_removal(name, world.volumes.get(&cluster_key(name)).as_deref(), &world.nodes.all()))
        }
    };
    executor.drive(&queue, plan).await;
}

fn is_ours(volume: &PersistentVolume) -> bool {
    volume.metadata.annotations.text(PROVISIONED_BY) == LOCAL_DRIVER
}

/// It does not take the place of a default that somebody else has made.
fn plan_class(classes: &[Arc<StorageClass>], nodes: &[Arc<Node>]) -> Option<Step> {
    let mut class = StorageClass {
        metadata: ObjectMeta::named("", CLASS),
        provisioner: LOCAL_DRIVER.into(),
        allow_volume_expansion: Some(true),
        volume_binding_mode: Some("WaitForFirstConsumer".into()),
        ..StorageClass::default()
    };
    class.metadata.annotations.extend(classes.iter().all(|own| !own.is_default()).then_some((DEFAULT_CLASS, "true")));
    (nodes.iter().any(|node| node.runs_keelson()) && classes.iter().all(|own| own.metadata.name != CLASS))
        .then(|| Step::create(class))
}

impl World {
    fn volume_of(&self, claim: &Claim) -> Option<Arc<PersistentVolume>> {
        self.volumes
            .get(&cluster_key(&claim.spec.volume_name))
            .filter(|volume| is_ours(volume) && volume.is_promised_to(claim))
    }

    fn plan_claim(&self, claim: &Claim) -> Option<Plan> {
        if !claim.spec.volume_name.is_empty() {
            return Some(Plan::at_once(plan_growth(claim, &*self.volume_of(claim)?, Time::now())));
        }
        let class = self.classes.get(&cluster_key(claim.class())).filter(|class| class.provisioner == LOCAL_DRIVER)?;
        let is_unscheduled = class.waits_for_a_pod() && !claim.metadata.annotations.contains_key(SELECTED_NODE);
        let served = self
            .volumes
            .all()
            .into_iter()
            .filter(|own| own.spec.claim_ref.is_some() || !class.waits_for_a_pod())
            .collect::<Vec<_>>();
        if claim.metadata.is_deleting() || is_unscheduled || claim.best_fit(served.iter().map(Arc::as_ref)).is_some() {
            return None;
        }
        let source = claim
            .clone_source()
            .and_then(|name| self.volume_of(&*self.claims.get(&ObjectKey::new(&claim.metadata.namespace, name))?));
        Some(match new_volume(claim, &class, source.as_deref(), &self.nodes.all()) {
            Ok(volume) => {
                let message = format!("Made the volume {}", volume.metadata.name);
                Plan::at_once([Step::create(volume).announced(claim, "ProvisioningSucceeded", message)])
            }
            Err(why) => {
                // Without its node, the scheduler chooses again.
                let mut unplaced = claim.clone();
                let is_placed = unplaced.metadata.annotations.remove(SELECTED_NODE).is_some();
                let steps = [Step::warn(Claim::resource(), &claim.metadata, "ProvisioningFailed", why)];
                Plan::at_once(steps)
                    .then(is_placed.then(|| Step::update(unplaced)))
                    .again_at(Some(Time::now().plus_seconds(RETRY_SECONDS)))
            }
        })
    }
}

pub(super) fn new_volume(
    claim: &Claim,
    class: &StorageClass,
    source: Option<&PersistentVolume>,
    nodes: &[Arc<Node>],
) -> Result<PersistentVolume, String> {
    let (spec, selected) = (&claim.spec, claim.metadata.annotations.get(SELECTED_NODE));
    if let Some(unknown) = class.parameters.keys().find(|key| *key != FILE_SYSTEM) {
        return Err(format!("The StorageClass has the parameter {unknown:?}; {FILE_SYSTEM} is the only one"));
    } else if spec.selector.is_some() || spec.volume_attributes_class_name.is_some() {
        return Err("A volume cannot be made for a claim that has a selector or an attributes class".into());
    } else if (spec.data_source.is_some() || spec.data_source_ref.is_some()) && source.is_none() {
        return Err(format!("The dataSource must be a claim that is bound to a volume of {LOCAL_DRIVER}"));
    } else if source.is_some_and(|own| own.spec.size() > claim.size() || own.spec.volume_mode != spec.volume_mode) {
        return Err("A clone must have the volumeMode of its source, and at least its size".into());
    }
    let source_csi = source.and_then(|own| own.spec.persistent_volume_source.csi.as_ref());
    let kind =
        source_csi.map(|own| &own.fs_type).or(class.parameters.get(FILE_SYSTEM)).map_or(FILE_SYSTEMS[0].0, Str::as_str);
    let (_, least) =
        FILE_SYSTEMS.iter().find(|(name, _)| *name == kind).ok_or(format!("{FILE_SYSTEM} must be ext4 or xfs"))?;
    let is_fit = |node: &&Arc<Node>| {
        node.runs_keelson()
            && class.allows(node)
            && source.is_none_or(|own| own.allows(node))
            && selected.map_or(node.is_ready() && !node.spec.unschedulable, |name| *name == node.metadata.name)
    };
    let node = nodes
        .iter()
        .find(is_fit)
        .ok_or("No node can hold the volume: it must run Keelson, and hold the source of a clone")?;
    let (name, size) =
        (format_str!("pvc-{}", claim.metadata.uid), claim.size().max(least.parse::<Quantity>().unwrap_or_default()));
    let attributes: Value = source_csi.iter().map(|own| (CLONE_OF, own.volume_handle.as_str())).collect();
    let here = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.metadata.name]}]});
    let described = json!({
        "metadata": {"name": name, "annotations": {PROVISIONED_BY: LOCAL_DRIVER}, "finalizers": [FINALIZER]},
        "spec": {
            "capacity": {"storage": size.to_string()},
            "accessModes": spec.access_modes,
            "volumeMode": spec.volume_mode,
            "storageClassName": class.metadata.name,
            "mountOptions": class.mount_options,
            "persistentVolumeReclaimPolicy": class.reclaim_policy.as_deref().unwrap_or("Delete"),
            "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
            "csi": {"driver": LOCAL_DRIVER, "volumeHandle": name, "fsType": kind, "volumeAttributes": attributes},
        },
    });
    let volume: PersistentVolume = json::parse(described.to_string().as_bytes()).map_err(|error| error.to_string())?;
    Ok(volume.promised_to(claim))
}

fn plan_growth(claim: &Claim, volume: &PersistentVolume, now: Time) -> Option<Step> {
    if claim.size() > volume.spec.size() {
        let mut grown = volume.clone();
        grown.spec.capacity.insert("storage", claim.size());
        return Some(Step::update(grown));
    }
    let is_behind = claim.status.capacity.get("storage").is_some_and(|own| *own < volume.spec.size());
    (is_behind && claim.status.conditions.iter().all(|own| own.type_ != RESIZE_PENDING)).then(|| {
        let (mut told, message) = (claim.clone(), "The volume grows on its node, when a pod uses it".into());
        let (type_, status) = (RESIZE_PENDING.into(), "True".into());
        told.status.conditions.push(PersistentVolumeClaimCondition {
            type_,
            status,
            message,
            last_transition_time: now,
            ..Default::default()
        });
        Step::update_status(told)
    })
}

pub(super) fn plan_removal(name: &str, volume: Option<&PersistentVolume>, nodes: &[Arc<Node>]) -> Option<Step> {
    let mark = format!("{DISCARD}{name}");
    let annotate = |node: &Node, value: Option<&str>| {
        let patch =
            json!({"metadata": {"resourceVersion": node.metadata.resource_version, "annotations": {&mark: value}}});
        Step::new(Node::resource(), node.metadata.key(), Action::Merge(patch))
    };
    let Some(volume) = volume else {
        return nodes
            .iter()
            .find(|node| node.metadata.annotations.text(&mark) == DISCARD_DONE)
            .map(|node| annotate(node, None));
    };
    let (meta, node) =
        (&volume.metadata, nodes.iter().find(|node| volume.spec.node_affinity.is_some() && volume.allows(node)));
    let let_go =
        || meta.has_finalizer(FINALIZER).then(|| Step::remove_finalizer(PersistentVolume::resource(), meta, FINALIZER));
    let is_unwanted = volume.status.phase == "Released" || (meta.is_deleting() && volume.status.phase == "Available");
    if !is_ours(volume) || !is_unwanted {
        return None;
    } else if volume.spec.persistent_volume_reclaim_policy != "Delete" {
        return let_go().filter(|_| meta.is_deleting());
    }
    match node.map(|node| (node, node.metadata.annotations.text(&mark))) {
        None | Some((_, DISCARD_DONE)) if meta.is_deleting() => let_go(),
        None => Some(Step::warn(
            PersistentVolume::resource(),
            meta,
            "VolumeFailedDelete",
            "Its node is gone; delete the volume to forget it",
        )),
        Some((_, DISCARD_DONE)) => Some(Step::delete(PersistentVolume::resource(), meta, DeleteOptions::default())),
        Some((_, DISCARD_DUE)) => None,
        Some((node, _)) => Some(annotate(node, Some(DISCARD_DUE))),
    }
}
