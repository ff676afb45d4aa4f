//! Tries one pod against the cluster as it is, apart from the running scheduler, which may be in another process.

use std::sync::Arc;

use keelson_api::apps::v1::{ReplicaSet, StatefulSet};
use keelson_api::core::v1::{self, Namespace, Pod, ReplicationController};
use keelson_api::storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass};
use keelson_api::{Cluster, Served};
use tokio::time::Instant;

use crate::{Diagnosis, Explanations, Input, Planner, Setup};

/// `None` if the pod fits, or names no profile.
pub fn diagnose(setup: Setup, cluster: &dyn Cluster, pod: &Arc<Pod>) -> Option<Arc<Diagnosis>> {
    let (explanations, now) = (Explanations::default(), Instant::now());
    let related = [
        Namespace::resource(),
        v1::Service::resource(),
        ReplicaSet::resource(),
        ReplicationController::resource(),
        StatefulSet::resource(),
        v1::PersistentVolume::resource(),
        v1::PersistentVolumeClaim::resource(),
        StorageClass::resource(),
        CSINode::resource(),
        CSIDriver::resource(),
        CSIStorageCapacity::resource(),
    ];
    let related = related.into_iter().flat_map(|resource| cluster.objects(resource, "")).map(Input::Related);
    let pods = cluster.list::<Pod>("").filter(|other| !other.spec.node_name.is_empty()).chain([pod.clone()]);
    let mut planner = Planner::new(setup.into(), explanations.clone(), 0);
    related
        .chain(cluster.list("").map(Input::Node))
        .chain(pods.map(Input::Pod))
        .for_each(|input| planner.observe(input, now));
    planner.decide(now);
    explanations.get(&pod.metadata.key(), &pod.metadata.uid)
}
