//! What a pod can ask for that no plugin provides. A requirement keeps it pending, and a preference earns a warning.

use keelson_api::core::v1::{Pod, PodSpec};
use keelson_api::{Str, format_str};

use crate::{Candidate, Changes, Cluster, Diagnosis, Filter, Plugin};

pub struct UnenforcedConstraints;

type Feature = (&'static str, fn(&PodSpec) -> bool);

const REQUIREMENTS: [Feature; 6] = [
    ("required pod affinity", |spec| {
        let mut rules = spec.affinity.iter().flat_map(|affinity| &affinity.pod_affinity);
        rules.any(|rules| !rules.required_during_scheduling_ignored_during_execution.is_empty())
    }),
    ("required pod anti-affinity", |spec| {
        let mut rules = spec.affinity.iter().flat_map(|affinity| &affinity.pod_anti_affinity);
        rules.any(|rules| !rules.required_during_scheduling_ignored_during_execution.is_empty())
    }),
    ("DoNotSchedule topology spread", |spec| {
        spec.topology_spread_constraints.iter().any(|spread| spread.when_unsatisfiable != "ScheduleAnyway")
    }),
    ("persistent volume claims", |spec| {
        spec.volumes.iter().any(|volume| volume.volume_source.persistent_volume_claim.is_some())
    }),
    ("ephemeral volume claims", |spec| spec.volumes.iter().any(|volume| volume.volume_source.ephemeral.is_some())),
    ("resource claims", |spec| !spec.resource_claims.is_empty()),
];

const PREFERENCES: [Feature; 3] = [
    ("preferred pod affinity", |spec| {
        let mut rules = spec.affinity.iter().flat_map(|affinity| &affinity.pod_affinity);
        rules.any(|rules| !rules.preferred_during_scheduling_ignored_during_execution.is_empty())
    }),
    ("preferred pod anti-affinity", |spec| {
        let mut rules = spec.affinity.iter().flat_map(|affinity| &affinity.pod_anti_affinity);
        rules.any(|rules| !rules.preferred_during_scheduling_ignored_during_execution.is_empty())
    }),
    ("ScheduleAnyway topology spread", |spec| {
        spec.topology_spread_constraints.iter().any(|spread| spread.when_unsatisfiable == "ScheduleAnyway")
    }),
];

fn used(features: &[Feature], spec: &PodSpec) -> Option<String> {
    let names: Vec<&str> = features.iter().filter(|(_, is_used)| is_used(spec)).map(|(name, _)| *name).collect();
    (!names.is_empty()).then(|| names.join(" and "))
}

impl Plugin for UnenforcedConstraints {
    fn filter<'a>(&'a self, candidate: &'a Candidate, _: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        used(&REQUIREMENTS, &candidate.pod.spec).map_or(Ok(None), |names| {
            Err(format_str!("this scheduler does not support {names} yet; do without, or set spec.nodeName"))
        })
    }

    fn post_filter(&self, candidate: &Candidate, _: &Cluster, diagnosis: &Diagnosis) -> Option<Str> {
        let spec = &candidate.pod.spec;
        let would_preempt = spec.priority > Some(0) && spec.preemption_policy.as_deref() != Some("Never");
        let note = "This scheduler does not preempt pods of lower priority yet.";
        (would_preempt && diagnosis.retry_on.overlaps(Changes::ROOM)).then(|| note.into())
    }

    fn caveat(&self, pod: &Pod) -> Option<Str> {
        let names = used(&PREFERENCES, &pod.spec)?;
        Some(format_str!("The node was chosen without regard to {names}, which this scheduler does not support yet"))
    }
}
