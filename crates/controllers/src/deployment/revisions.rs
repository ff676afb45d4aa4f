//! A Deployment's ReplicaSets as its history: their names, labels and annotations.

use std::sync::Arc;

use keelson_api::apps::v1::{Deployment, ReplicaSet, ReplicaSetSpec};
use keelson_api::meta::v1::{DeleteOptions, ObjectMeta, OwnerReference};
use keelson_api::{Served, format_str};

use crate::history::{hashed_name, template_hash};
use crate::plan::Step;

pub const REVISION: &str = "deployment.kubernetes.io/revision";
pub const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
pub const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";
const HISTORY: &str = "deployment.kubernetes.io/revision-history";
const NOT_INHERITED: [&str; 6] = [
    keelson_api::CONFIG_DIGESTS,
    REVISION,
    DESIRED_REPLICAS,
    MAX_REPLICAS,
    HISTORY,
    "kubectl.kubernetes.io/last-applied-configuration",
];
const HASH_LABEL: &str = "pod-template-hash";
const REMEMBERED_REVISIONS: usize = 200;

pub fn revision(set: &ReplicaSet) -> i64 {
    set.metadata.annotations.text(REVISION).parse().unwrap_or(0)
}

pub fn has_current_template(set: &ReplicaSet, deployment: &Deployment) -> bool {
    let unhashed = |meta: &ObjectMeta| {
        let mut meta = meta.clone();
        meta.labels.remove(HASH_LABEL);
        meta
    };
    let (held, wanted) = (&set.spec.template, &deployment.spec.template);
    held.spec == wanted.spec && unhashed(&held.metadata) == unhashed(&wanted.metadata)
}

/// An empty set for the current template.
pub fn new_set(deployment: &Deployment) -> ReplicaSet {
    let hash = template_hash(&deployment.spec.template, deployment.status.collision_count);
    let (mut template, mut selector) = (deployment.spec.template.clone(), deployment.spec.selector.clone());
    template.metadata.labels.insert(HASH_LABEL, hash.clone());
    selector.get_or_insert_default().match_labels.insert(HASH_LABEL, hash.clone());
    let metadata = ObjectMeta {
        labels: template.metadata.labels.clone(),
        owner_references: vec![OwnerReference::to_controller(deployment)],
        ..ObjectMeta::named(&deployment.metadata.namespace, &hashed_name(&deployment.metadata.name, &hash))
    };
    let spec = ReplicaSetSpec { replicas: Some(0), selector, template, ..ReplicaSetSpec::default() };
    ReplicaSet { metadata, spec, ..ReplicaSet::default() }
}

/// Makes `set` the newest revision, and hands it what it inherits, such as the change cause.
pub fn promote(set: &mut ReplicaSet, deployment: &Deployment, newest_other: i64) {
    let held = revision(set);
    let annotations = &mut set.metadata.annotations;
    let inherited = deployment.metadata.annotations.iter().filter(|(name, _)| !NOT_INHERITED.contains(&name.as_str()));
    annotations.extend(inherited.map(|(name, value)| (name.clone(), value.clone())));
    if held <= newest_other
        && let Some(former) = annotations.insert(REVISION, format_str!("{}", newest_other.saturating_add(1)))
    {
        let mut history: Vec<&str> = annotations.text(HISTORY).split_terminator(',').collect();
        history.push(&former);
        let history = history[history.len().saturating_sub(REMEMBERED_REVISIONS)..].join(",");
        annotations.insert(HISTORY, history);
    }
    set.spec.min_ready_seconds = deployment.spec.min_ready_seconds;
}

/// Whether the set wants no pods, has none, and its controller has seen that.
pub fn is_drained(set: &ReplicaSet) -> bool {
    set.spec.replicas == Some(0)
        && set.status.replicas == 0
        && set.status.observed_generation >= set.metadata.generation
}

/// Deletes the oldest revisions beyond the history limit.
pub fn prune(deployment: &Deployment, mut old: Vec<&Arc<ReplicaSet>>) -> Vec<Step> {
    let limit = deployment.spec.revision_history_limit.and_then(|limit| usize::try_from(limit).ok());
    old.retain(|set| !set.metadata.is_deleting());
    old.sort_by_key(|set| revision(set));
    old.truncate(old.len().saturating_sub(limit.unwrap_or(usize::MAX)));
    let delete =
        |set: &Arc<ReplicaSet>| Step::delete_unchanged(ReplicaSet::resource(), &set.metadata, DeleteOptions::default());
    old.into_iter().filter(|set| is_drained(set)).map(delete).collect()
}
