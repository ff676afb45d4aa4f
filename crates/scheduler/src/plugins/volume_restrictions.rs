//! Volumes that two pods cannot have at once.

use keelson_api::core::v1::PersistentVolumeClaim;
use keelson_api::{ObjectKey, Str};

use crate::resources::{Demand, Storage};
use crate::{Candidate, Changes, Cluster, Filter, Plugin};

#[derive(Default)]
pub struct VolumeRestrictions;

fn clashes(one: &Storage, other: &Storage) -> bool {
    matches!((one, other), (Storage::Target { iqn, is_read_only }, Storage::Target { iqn: same, is_read_only: too })
        if iqn == same && !(*is_read_only && *too))
}

impl Plugin for VolumeRestrictions {
    fn filter<'a>(&'a self, candidate: &'a Candidate, cluster: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        let wanted = &candidate.resident.demand;
        if wanted.storage.is_empty() {
            return Ok(None);
        }
        let is_for_one_pod = |key: &&ObjectKey| {
            let claim = cluster.get::<PersistentVolumeClaim>(&key.namespace, &key.name);
            claim.is_some_and(|claim| claim.spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod"))
        };
        let exclusive: Vec<&ObjectKey> = wanted.claims().filter(is_for_one_pod).collect();
        let users = move |demand: &Demand| demand.claims().filter(|key| exclusive.contains(key)).count();
        let everywhere: usize = cluster.nodes().map(|info| users(&info.used)).sum();
        Ok(Some(Filter::objecting(move |trial| {
            if everywhere - users(&trial.info.used) + users(trial.used) > 0 {
                return Some(
                    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod",
                );
            }
            let is_taken = trial.used.storage.iter().any(|held| wanted.storage.iter().any(|own| clashes(own, held)));
            is_taken.then_some("node(s) had no available disk")
        })))
    }

    fn retry_on(&self, _: &Candidate) -> Changes {
        Changes::ROOM | Changes::STORAGE
    }
}
