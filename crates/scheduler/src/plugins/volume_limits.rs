//! A node takes no more volumes of a CSI driver than its CSINode allows.

use std::collections::BTreeSet;

use keelson_api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use keelson_api::storage::v1::{CSINode, StorageClass};
use keelson_api::{ObjectKey, Str};

use crate::{Candidate, Changes, Cluster, Filter, Plugin, Trial};

#[derive(Default)]
pub struct VolumeLimits;

/// The driver, and what tells the volume from its others. One that is yet to be made goes by its claim.
fn volume_of<'a>(key: &ObjectKey, cluster: &'a Cluster) -> Option<(&'a str, &'a str)> {
    let claim = cluster.get::<PersistentVolumeClaim>(&key.namespace, &key.name)?;
    match cluster.get::<PersistentVolume>("", &claim.spec.volume_name) {
        Some(volume) => {
            volume.spec.persistent_volume_source.csi.as_ref().map(|csi| (&*csi.driver, &*csi.volume_handle))
        }
        None => Some((&cluster.get::<StorageClass>("", claim.class())?.provisioner, &claim.metadata.uid)),
    }
}

impl Plugin for VolumeLimits {
    fn filter<'a>(&'a self, candidate: &'a Candidate, cluster: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        let wanted: BTreeSet<_> =
            candidate.resident.demand.claims().filter_map(|key| volume_of(key, cluster)).collect();
        if wanted.is_empty() {
            return Ok(None);
        }
        let fits = move |trial: &Trial| {
            let Some(node) = cluster.get::<CSINode>("", &trial.info.node.metadata.name) else { return true };
            let held: BTreeSet<_> = trial.used.claims().filter_map(|key| volume_of(key, cluster)).collect();
            node.spec.drivers.iter().all(|driver| {
                let Some(most) = driver.allocatable.as_ref().and_then(|own| usize::try_from(own.count?).ok()) else {
                    return true;
                };
                let is_its = |volume: &&(&str, &str)| volume.0 == driver.name;
                let more = wanted.difference(&held).filter(is_its).count();
                more == 0 || more + held.iter().filter(is_its).count() <= most
            })
        };
        Ok(Some(Filter::with_reason("node(s) exceed max volume count", fits)))
    }

    fn retry_on(&self, _: &Candidate) -> Changes {
        Changes::ROOM | Changes::STORAGE
    }
}
