//! Decides which nodes may use a disk.
//!
//! A node uses a disk only while its status lists it as attached, and lists it as in use from before it touches the disk
//! until it has let go. Both lists are in one object and written by compare-and-swap, so a disk that is in use is never
//! taken away, however long that takes. Only the out-of-service taint overrides it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use keelson_api::core::v1::{
    AttachedVolume, Node, PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec, Pod, Volume,
};
use keelson_api::meta::v1::{DeleteOptions, ObjectMeta};
use keelson_api::storage::v1::{CSIDriver, VolumeAttachment};
use keelson_api::volumes::{attachment_name, disk_identity, parse_csi_disk_name};
use keelson_api::{ObjectKey, Served, Str};
use keelson_client::{Cache, WorkQueue};
use parking_lot::Mutex;

use super::cluster_key;
use crate::executor::Executor;
use crate::plan::{Plan, Step};
use crate::pod_cleanup::OUT_OF_SERVICE;

/// A pod's need for a disk on its node.
pub(super) struct Need {
    pub pod: Arc<Pod>,
    pub disk: Str,
    /// That of the PersistentVolume, or of the pod's own volume.
    pub label: Str,
    pub is_shareable: bool,
}

/// What each pod has been told, by its UID.
pub(super) type Told = BTreeSet<(Str, String)>;

fn may_need_disks(pod: &Pod) -> bool {
    let is_disk = |volume: &Volume| {
        pod.claim_for(volume).is_some() || volume.volume_source.iscsi.is_some() || volume.volume_source.fc.is_some()
    };
    !pod.spec.node_name.is_empty() && !pod.is_finished() && pod.spec.volumes.iter().any(is_disk)
}

fn wake_on<T: Served, F: PartialEq + 'static>(cache: &Cache<T>, queue: &WorkQueue<()>, facts: fn(&T) -> F) {
    let queue = queue.clone();
    cache.on_change(move |old, new| {
        queue.add_all((old.map(|own| facts(own)) != new.map(|own| facts(own))).then_some(()))
    });
}

pub async fn run(executor: Executor) {
    let (caches, queue) = (&executor.caches, WorkQueue::default());
    let (pods, nodes, attachments) = (caches.of::<Pod>(), caches.of::<Node>(), caches.of::<VolumeAttachment>());
    let (claims, volumes, drivers) =
        (caches.of::<PersistentVolumeClaim>(), caches.of::<PersistentVolume>(), caches.of::<CSIDriver>());
    tokio::join!(
        pods.synced(),
        nodes.synced(),
        attachments.synced(),
        claims.synced(),
        volumes.synced(),
        drivers.synced()
    );
    let users = pods.index("may need disks", |pod| Vec::from_iter(may_need_disks(pod).then(Str::default)));
    let wake = queue.clone();
    pods.on_change(move |old, new| {
        wake.add_all(
            (old.is_some_and(|own| may_need_disks(own)) != new.is_some_and(|own| may_need_disks(own))).then_some(()),
        )
    });
    wake_on(&nodes, &queue, |node| {
        (node.status.volumes_attached.clone(), node.status.volumes_in_use.clone(), is_out_of_service(node))
    });
    wake_on(&attachments, &queue, |own| own.metadata.revision());
    wake_on(&claims, &queue, PersistentVolumeClaim::is_bound);
    wake_on(&volumes, &queue, |own| own.metadata.revision());
    wake_on(&drivers, &queue, |own| own.spec.attach_required);

    let need = move |pod: &Arc<Pod>, volume: &Volume| {
        let (label, spec) = match pod.claim_for(volume) {
            Some(name) => {
                let claim =
                    claims.get(&ObjectKey::new(&pod.metadata.namespace, &name)).filter(|claim| claim.is_bound())?;
                let bound =
                    volumes.get(&cluster_key(&claim.spec.volume_name)).filter(|own| own.is_promised_to(&claim))?;
                (bound.metadata.name.clone(), bound.spec.clone())
            }
            None => (volume.name.clone(), PersistentVolumeSpec::of_inline(volume, "")?),
        };
        let driver = spec.persistent_volume_source.csi.as_ref().and_then(|csi| drivers.get(&cluster_key(&csi.driver)));
        let disk = spec.disk_name().filter(|_| spec.needs_attaching(driver.as_deref()))?;
        Some(Need { pod: pod.clone(), disk, label, is_shareable: spec.may_be_on_several_nodes() })
    };
    let told = Mutex::new(Told::new());
    let plan = move |(): &()| {
        let mut needs = Vec::new();
        users
            .get("")
            .iter()
            .for_each(|pod| needs.extend(pod.spec.volumes.iter().filter_map(|volume| need(pod, volume))));
        needs.sort_by_key(|need| need.pod.metadata.creation_timestamp);
        plan(&needs, &nodes.all(), &attachments.all(), &mut told.lock())
    };
    executor.drive(&queue, plan).await;
}

fn is_out_of_service(node: &Node) -> bool {
    node.spec.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE)
}

fn is_attached(node: &Node, disk: &str) -> bool {
    node.status.volumes_attached.iter().any(|own| own.name == disk)
}

/// The disks that the node has not let go of. A kubelet lists those that it only waits for as in use, too.
fn held_by(node: &Node) -> impl Iterator<Item = &Str> {
    let in_use = node.status.volumes_in_use.iter().filter(|_| node.runs_keelson() && !is_out_of_service(node));
    node.status.volumes_attached.iter().map(|own| &own.name).chain(in_use)
}

fn new_attachment(name: &str, need: &Need) -> VolumeAttachment {
    let mut attachment = VolumeAttachment { metadata: ObjectMeta::named("", name), ..VolumeAttachment::default() };
    attachment.spec.attacher = parse_csi_disk_name(&need.disk).unwrap_or_default().0.into();
    (attachment.spec.node_name, attachment.spec.source.persistent_volume_name) =
        (need.pod.spec.node_name.clone(), Some(need.label.clone()));
    attachment
}

/// A disk goes to a node only in a plan after the one that took it from the last. Earlier needs are met first.
pub(super) fn plan(
    needs: &[Need],
    nodes: &[Arc<Node>],
    attachments: &[Arc<VolumeAttachment>],
    told: &mut Told,
) -> Plan {
    let nodes: BTreeMap<&str, &Node> = nodes.iter().map(|node| (node.metadata.name.as_str(), &**node)).collect();
    let by_name: BTreeMap<&str, &VolumeAttachment> =
        attachments.iter().map(|own| (own.metadata.name.as_str(), &**own)).collect();
    // Whether all that a node's pods do with a disk is fine beside another node.
    let mut needed: BTreeMap<(&str, &str), bool> = BTreeMap::new();
    needs.iter().for_each(|need| {
        *needed.entry((disk_identity(&need.disk), &need.pod.spec.node_name)).or_insert(true) &= need.is_shareable
    });
    let mut holders: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (name, node) in &nodes {
        held_by(node).for_each(|disk| _ = holders.entry(disk_identity(disk)).or_default().insert(name));
    }
    let mut attached_at: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for spec in attachments.iter().map(|own| &own.spec) {
        attached_at
            .entry(spec.source.persistent_volume_name.as_deref().unwrap_or_default())
            .or_default()
            .push(&spec.node_name);
    }

    let (told_before, mut steps) = (std::mem::take(told), Vec::new());
    let (mut granted, mut kept) = (BTreeMap::<&str, BTreeSet<&Str>>::new(), BTreeSet::new());
    for need in needs {
        let (pod, here, identity) = (&need.pod, need.pod.spec.node_name.as_str(), disk_identity(&need.disk));
        let Some(node) = nodes.get(here) else { continue };
        let name = attachment_name(&need.disk, here);
        let attachment = name.as_ref().and_then(|name| by_name.get(name.as_str()));
        let holders = holders.entry(identity).or_default();
        holders.extend(attached_at.get(need.label.as_str()).filter(|_| name.is_some()).into_iter().flatten());
        let shares = |node: &str| needed.get(&(identity, node)) == Some(&true);
        let rival = holders.iter().find(|other| **other != here && !(shares(here) && shares(other)));
        let mut complaint = attachment.and_then(|own| {
            Some(format!("Cannot attach the volume {:?}: {}", need.label, own.status.attach_error.as_ref()?.message))
        });
        if let Some(rival) = rival.filter(|_| !is_attached(node, &need.disk) && attachment.is_none()) {
            complaint =
                Some(format!("Multi-Attach error for volume {:?}: the node {rival} has not let go of it", need.label));
        } else if name.is_none() || attachment.is_some_and(|own| own.status.attached && !own.metadata.is_deleting()) {
            holders.insert(here);
            granted.entry(here).or_default().insert(&need.disk);
        } else if let Some(name) = name.as_ref().filter(|name| attachment.is_none() && !kept.contains(*name)) {
            holders.insert(here);
            steps.push(Step::create(new_attachment(name, need)));
        }
        kept.extend(name);
        if let Some(complaint) = complaint.map(|message| (pod.metadata.uid.clone(), message)) {
            steps.extend(
                (!told_before.contains(&complaint))
                    .then(|| Step::warn(Pod::resource(), &pod.metadata, "FailedAttachVolume", &complaint.1)),
            );
            told.insert(complaint);
        }
    }

    for (name, node) in &nodes {
        let is_in_use = |disk: &Str| node.status.volumes_in_use.contains(disk) && !is_out_of_service(node);
        let mut disks = granted.remove(name).unwrap_or_default();
        disks.extend(node.status.volumes_attached.iter().map(|own| &own.name).filter(|disk| is_in_use(disk)));
        kept.extend(held_by(node).filter_map(|disk| attachment_name(disk, name)));
        if disks != node.status.volumes_attached.iter().map(|own| &own.name).collect() {
            let mut changed = Node::clone(node);
            changed.status.volumes_attached =
                disks.into_iter().map(|disk| AttachedVolume { name: disk.clone(), ..Default::default() }).collect();
            steps.push(Step::update_status(changed));
        }
    }
    // Those of other names are somebody else's.
    let is_spare = |meta: &&ObjectMeta| {
        meta.name.strip_prefix("csi-").is_some_and(|digest| digest.len() == 64)
            && !meta.is_deleting()
            && !kept.contains(&meta.name)
    };
    let spare = attachments.iter().map(|own| &own.metadata).filter(is_spare);
    Plan::at_once(
        steps
            .into_iter()
            .chain(spare.map(|meta| Step::delete(VolumeAttachment::resource(), meta, DeleteOptions::default()))),
    )
}
