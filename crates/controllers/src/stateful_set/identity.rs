//! What makes a pod the one of its ordinal: its name, host name, labels and volumes.

use std::ops::Range;

use keelson_api::apps::v1::StatefulSet;
use keelson_api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimVolumeSource, Pod, PodTemplateSpec, Volume};
use keelson_api::{Map, Str, format_str};

use crate::history::REVISION_LABEL;
use crate::pods;

/// The ordinals that should have a pod.
pub fn wanted(set: &StatefulSet) -> Range<i64> {
    let start = i64::from(set.spec.ordinals.as_ref().map_or(0, |ordinals| ordinals.start));
    start..start + i64::from(set.spec.replicas.unwrap_or(1))
}

/// The set and the ordinal that a pod's name gives. No two names give the same.
pub fn split(name: &str) -> Option<(&str, i64)> {
    let (set, digits) = name.rsplit_once('-')?;
    let ordinal: u32 = digits.parse().ok().filter(|_| digits == "0" || !digits.starts_with('0'))?;
    Some((set, ordinal.into()))
}

pub fn ordinal(set: &StatefulSet, pod: &Pod) -> Option<i64> {
    split(&pod.metadata.name).filter(|(name, _)| *name == set.metadata.name).map(|(_, ordinal)| ordinal)
}

pub fn pod_name(set: &StatefulSet, ordinal: i64) -> Str {
    format_str!("{}-{ordinal}", set.metadata.name)
}

pub fn claim_name(set: &StatefulSet, template: &PersistentVolumeClaim, ordinal: i64) -> Str {
    format_str!("{}-{}", template.metadata.name, pod_name(set, ordinal))
}

pub fn labels(set: &StatefulSet, ordinal: i64) -> Map<Str> {
    Map::from([
        ("statefulset.kubernetes.io/pod-name", pod_name(set, ordinal)),
        ("apps.kubernetes.io/pod-index", format_str!("{ordinal}")),
    ])
}

pub fn new_pod(set: &StatefulSet, ordinal: i64, revision: &str, template: &PodTemplateSpec) -> Pod {
    let mut pod = pods::from_template(set, template);
    pod.metadata.name = pod_name(set, ordinal);
    pod.metadata.labels.extend(labels(set, ordinal));
    pod.metadata.labels.insert(REVISION_LABEL, revision);
    (pod.spec.hostname, pod.spec.subdomain) = (pod.metadata.name.clone(), set.spec.service_name.clone());

    let claims = &set.spec.volume_claim_templates;
    pod.spec.volumes.retain(|volume| claims.iter().all(|claim| claim.metadata.name != volume.name));
    let claimed = claims.iter().map(|claim| {
        let source =
            PersistentVolumeClaimVolumeSource { claim_name: claim_name(set, claim, ordinal), read_only: false };
        let mut volume = Volume { name: claim.metadata.name.clone(), ..Volume::default() };
        volume.volume_source.persistent_volume_claim = Some(Box::new(source));
        volume
    });
    pod.spec.volumes.splice(..0, claimed);
    pod
}
