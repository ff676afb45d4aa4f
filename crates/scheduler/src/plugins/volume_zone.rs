//! A volume that is labelled with zones or regions is used only there.

use keelson_api::Str;
use keelson_api::core::v1::{PersistentVolume, PersistentVolumeClaim};

use crate::{Candidate, Changes, Cluster, Filter, Plugin, Trial};

/// Each with its older spelling.
const LABELS: [[&str; 2]; 2] = [
    ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"],
    ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"],
];

#[derive(Default)]
pub struct VolumeZone;

impl Plugin for VolumeZone {
    fn filter<'a>(&'a self, candidate: &'a Candidate, cluster: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        let claims = candidate
            .resident
            .demand
            .claims()
            .filter_map(|key| cluster.get::<PersistentVolumeClaim>(&key.namespace, &key.name));
        let mut wanted = Vec::new();
        for volume in claims.filter_map(|claim| cluster.get::<PersistentVolume>("", &claim.spec.volume_name)) {
            wanted.extend(
                LABELS
                    .iter()
                    .filter_map(|keys| Some((keys, keys.iter().find_map(|key| volume.metadata.labels.get(key))?))),
            );
        }
        if wanted.is_empty() {
            return Ok(None);
        }
        let fits = move |trial: &Trial| {
            let labels = &trial.info.node.metadata.labels;
            // A cluster without zones has one.
            LABELS.as_flattened().iter().all(|key| !labels.contains_key(key))
                || wanted.iter().all(|(keys, places)| {
                    keys.iter().any(|key| places.split("__").any(|place| labels.text(key) == place))
                })
        };
        Ok(Some(Filter::with_reason("node(s) had no available volume zone", fits)))
    }

    fn retry_on(&self, _: &Candidate) -> Changes {
        Changes::LABELS | Changes::STORAGE
    }
}
