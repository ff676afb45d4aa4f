//! What to delete in a terminating namespace, and what to say of the rest.

use std::collections::BTreeMap;

use keelson_api::core::v1::{Namespace, NamespaceCondition};
use keelson_api::{ApiError, Resource, Served, Shared, Time};

use crate::plan::{Action, Plan, Step, propagating};

const FINALIZER: &str = "kubernetes";
/// Not every resource can be watched, so a namespace that waits is also looked at now and then.
const RECHECK_SECONDS: i64 = 300;

/// What a namespace still holds.
#[derive(Default)]
pub struct Census {
    /// Only resources that have objects.
    pub contents: Vec<(Resource, Vec<Shared>)>,
    pub discovery_failure: Option<ApiError>,
    pub content_failure: Option<ApiError>,
}

pub fn is_due(namespace: &Namespace) -> bool {
    namespace.metadata.is_deleting() && namespace.spec.finalizers.iter().any(|name| name == FINALIZER)
}

/// Deletes what is not being deleted yet.
pub fn sweep(namespace: &Namespace, census: &Census) -> Plan {
    let deletions = census.contents.iter().flat_map(|(resource, objects)| {
        let untouched = objects.iter().map(|object| object.meta()).filter(|meta| !meta.is_deleting());
        untouched.map(|meta| Step::delete(resource, meta, propagating("Background")))
    });
    let deletions: Vec<Step> = deletions.collect();
    // The census may be of a successor, if this namespace went and another took its name.
    let confirm = Step::new(
        Namespace::resource(),
        namespace.metadata.key(),
        Action::ConfirmPresent(namespace.metadata.uid.clone()),
    );
    if deletions.is_empty() { Plan::default() } else { Plan::at_once([confirm]).then(deletions) }
}

/// Finalizes a namespace that is empty, or reports what it waits for.
pub fn conclude(namespace: &Namespace, census: &Census, now: Time) -> Plan {
    let mut updated = namespace.clone();
    let failed = census.discovery_failure.is_some() || census.content_failure.is_some();
    let empty = census.contents.is_empty() && !failed;
    // A report of trouble is withdrawn first, since other finalizers may keep the namespace in sight.
    let troubled =
        |held: &NamespaceCondition| held.status == "True" && FINDINGS.iter().any(|row| row.type_ == held.type_);
    if empty && !namespace.status.conditions.iter().any(troubled) {
        updated.spec.finalizers.retain(|name| name != FINALIZER);
        return Plan::at_once([Step::update_subresource("finalize", updated)]);
    }
    updated.status.phase = "Terminating".into();
    for finding in &FINDINGS {
        set(&mut updated.status.conditions, finding.condition(census, now));
    }
    let update = (updated.status != namespace.status).then(|| Step::update_status(updated));
    Plan::at_once(update).again_at(Some(if empty { now } else { now.plus_seconds(RECHECK_SECONDS) }))
}

struct Finding {
    type_: &'static str,
    /// The reasons for the statuses `True` and `False`.
    reasons: (&'static str, &'static str),
    all_clear: &'static str,
    trouble: fn(&Census) -> Option<String>,
}

const FINDINGS: [Finding; 5] = [
    Finding {
        type_: "NamespaceDeletionDiscoveryFailure",
        reasons: ("DiscoveryFailed", "ResourcesDiscovered"),
        all_clear: "Every resource is known",
        trouble: |census| census.discovery_failure.as_ref().map(|error| format!("Cannot find every resource: {error}")),
    },
    Finding {
        type_: "NamespaceDeletionGroupVersionParsingFailure",
        reasons: ("GroupVersionParsingFailed", "ParsedGroupVersions"),
        all_clear: "Every group version is understood",
        // Discovery gives groups and versions apart. Clients still expect the condition.
        trouble: |_| None,
    },
    Finding {
        type_: "NamespaceDeletionContentFailure",
        reasons: ("ContentDeletionFailed", "ContentDeleted"),
        all_clear: "No deletion was refused",
        trouble: |census| census.content_failure.as_ref().map(|error| format!("Cannot delete everything: {error}")),
    },
    Finding {
        type_: "NamespaceContentRemaining",
        reasons: ("SomeResourcesRemain", "ContentRemoved"),
        all_clear: "Nothing remains",
        trouble: |census| {
            let counts = census.contents.iter().map(|(resource, objects)| (resource.to_string(), objects.len()));
            tally("Objects remain", counts.collect())
        },
    },
    Finding {
        type_: "NamespaceFinalizersRemaining",
        reasons: ("SomeFinalizersRemain", "ContentHasNoFinalizers"),
        all_clear: "No finalizer holds an object",
        trouble: |census| {
            let mut counts = BTreeMap::new();
            let objects = census.contents.iter().flat_map(|(_, objects)| objects);
            for finalizer in objects.flat_map(|object| &object.meta().finalizers) {
                *counts.entry(finalizer.to_string()).or_default() += 1;
            }
            tally("Finalizers hold objects", counts)
        },
    },
];

fn tally(heading: &str, counts: BTreeMap<String, usize>) -> Option<String> {
    let entries: Vec<String> = counts.iter().map(|(name, count)| format!("{name} ({count})")).collect();
    (!entries.is_empty()).then(|| format!("{heading}: {}", entries.join(", ")))
}

impl Finding {
    fn condition(&self, census: &Census, now: Time) -> NamespaceCondition {
        let (status, reason, message) = match (self.trouble)(census) {
            Some(message) => ("True", self.reasons.0, message.into()),
            None => ("False", self.reasons.1, self.all_clear.into()),
        };
        let (type_, status, reason) = (self.type_.into(), status.into(), reason.into());
        NamespaceCondition { type_, status, reason, message, last_transition_time: now }
    }
}

fn set(conditions: &mut Vec<NamespaceCondition>, new: NamespaceCondition) {
    match conditions.iter_mut().find(|held| held.type_ == new.type_) {
        Some(held) if held.status == new.status => held.message = new.message,
        Some(held) => *held = new,
        None => conditions.push(new),
    }
}
