//! The templates that a DaemonSet or StatefulSet has had, kept as ControllerRevisions.

use std::sync::Arc;

use keelson_api::apps::v1::ControllerRevision;
use keelson_api::core::v1::PodTemplateSpec;
use keelson_api::meta::v1::{DeleteOptions, ObjectMeta, OwnerReference};
use keelson_api::names::GENERATED_ALPHABET;
use keelson_api::{ObjectKey, RawJson, Served, Str, format_str, json, protobuf};
use keelson_client::{Cache, WorkQueue};

use crate::ownership::{self, Dependents, Workload};
use crate::plan::{Plan, Step};

/// On pods, it names their revision.
pub const REVISION_LABEL: &str = "controller-revision-hash";
const HASH_LENGTH: usize = 10;
const LONGEST_NAME: usize = 253;

pub trait Versioned: Workload {
    /// The label of a revision that holds its hash.
    const HASH_LABEL: &'static str;

    fn template(&self) -> &PodTemplateSpec;
    fn collision_count(&self) -> Option<i32>;
    fn with_collision_count(&self, count: i32) -> Self;
}

/// FNV-1a. It only picks a name: revisions are matched by their templates, so a change of encoding rolls nothing out.
pub fn template_hash(template: &PodTemplateSpec, collisions: Option<i32>) -> Str {
    let mut bytes = collisions.unwrap_or(0).to_le_bytes().to_vec();
    protobuf::write(&mut bytes, template);
    let mut hash = fnv::FnvHasher::default();
    std::hash::Hasher::write(&mut hash, &bytes);
    let base = GENERATED_ALPHABET.len() as u64;
    let rests = std::iter::successors(Some(std::hash::Hasher::finish(&hash)), |rest| Some(rest / base));
    rests.take(HASH_LENGTH).map(|rest| char::from(GENERATED_ALPHABET[(rest % base) as usize])).collect()
}

pub fn hashed_name(name: &str, hash: &str) -> Str {
    format_str!("{}-{hash}", name[..name.floor_char_boundary(LONGEST_NAME - 1 - HASH_LENGTH)].trim_end_matches('.'))
}

/// The patch that `kubectl rollout undo` applies. It compares the text too, so keys are in its order.
pub fn data_of(template: &PodTemplateSpec) -> RawJson {
    let mut template = json::to_value(template);
    template["$patch"] = "replace".into();
    template.sort_all_objects();
    RawJson::from(&serde_json::json!({"spec": {"template": template}}))
}

pub fn template_of(revision: &ControllerRevision) -> Option<PodTemplateSpec> {
    json::from_value(revision.data.to_value().pointer("/spec/template")?).ok()
}

pub struct History {
    all: Cache<ControllerRevision>,
    by_owner: Dependents<ControllerRevision>,
}

pub struct Revisions {
    /// The one that has the owner's template.
    pub newest: Arc<ControllerRevision>,
    /// Oldest first.
    pub older: Vec<Arc<ControllerRevision>>,
}

impl History {
    pub async fn follow<W: Versioned>(
        all: Cache<ControllerRevision>,
        owners: &Cache<W>,
        queue: &WorkQueue<ObjectKey>,
    ) -> Self {
        all.synced().await;
        ownership::follow_dependents(&all, owners, queue, |_, _| true);
        Self { by_owner: Dependents::new(&all), all }
    }

    /// The owner's revisions, or else the plan that puts them in order.
    pub fn of<W: Versioned>(&self, owner: &W) -> Result<Revisions, Plan> {
        let claims = self.by_owner.claims(owner);
        if !claims.is_empty() {
            return Err(claims);
        }
        let is_taken = |name: &str| self.all.get(&ObjectKey::new(&owner.meta().namespace, name)).is_some();
        settle(owner, self.by_owner.of(owner.meta()), is_taken)
    }
}

fn settle<W: Versioned>(
    owner: &W,
    mut held: Vec<Arc<ControllerRevision>>,
    is_taken: impl Fn(&str) -> bool,
) -> Result<Revisions, Plan> {
    held.sort_by_key(|held| (held.revision, held.metadata.creation_timestamp));
    let data = data_of(owner.template());
    let found = (held.iter().rposition(|held| held.data == data))
        .or_else(|| held.iter().rposition(|held| template_of(held).as_ref() == Some(owner.template())))
        .map(|at| held.remove(at));
    let next = held.last().map_or(0, |last| last.revision).saturating_add(1);
    let step = match found {
        Some(newest) if newest.revision >= next => return Ok(Revisions { newest, older: held }),
        _ if owner.meta().is_deleting() => return Err(Plan::default()),
        Some(revived) => Step::update(ControllerRevision { revision: next, ..ControllerRevision::clone(&revived) }),
        None => {
            let (meta, hash) = (owner.meta(), template_hash(owner.template(), owner.collision_count()));
            let mut metadata = ObjectMeta {
                labels: owner.template().metadata.labels.clone(),
                annotations: meta.annotations.clone(),
                owner_references: vec![OwnerReference::to_controller(owner)],
                ..ObjectMeta::named(&meta.namespace, &hashed_name(&meta.name, &hash))
            };
            metadata.labels.insert(W::HASH_LABEL, hash);
            if is_taken(&metadata.name) {
                // The count is part of the hash, so the next plan tries another name.
                Step::update_status(owner.with_collision_count(owner.collision_count().unwrap_or(0).saturating_add(1)))
            } else {
                let step = Step::create(ControllerRevision { metadata, data, revision: next, ..Default::default() });
                step.or_complain(owner, "FailedCreate", "Cannot record the template: ")
            }
        }
    };
    Err(Plan::at_once([step]))
}

impl Revisions {
    /// Deletes the oldest of the revisions that are not in use, beyond the limit.
    pub fn prune(&self, limit: Option<i32>, is_in_use: impl Fn(&ControllerRevision) -> bool) -> Vec<Step> {
        let limit = limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
        let unused = self.older.iter().rev().filter(|held| !held.metadata.is_deleting() && !is_in_use(held));
        let delete = |meta| Step::delete_unchanged(ControllerRevision::resource(), meta, DeleteOptions::default());
        unused.skip(limit).map(|held| delete(&held.metadata)).collect()
    }
}

#[cfg(test)]
pub mod tests {
    use keelson_api::apps::v1::DaemonSet;
    use keelson_api::yaml;

    use super::*;
    use crate::testing::{describe, object};

    /// Its name, its hash and the `subdomain` of its template are the same.
    pub fn revision(name: &str, revision: i64) -> Arc<ControllerRevision> {
        let data = data_of(&yaml::parse(&format!("spec: {{subdomain: {name}}}")).unwrap());
        let labels = format!("labels: {{{REVISION_LABEL}: {name}}}");
        Arc::new(ControllerRevision { data, revision, ..ControllerRevision::clone(&object(name, &labels, "")) })
    }

    #[test]
    fn a_template_is_recorded_once_and_revived_by_a_rollback() {
        let check = |held: &[(&str, i64)], is_taken: bool, expected: &str| {
            let set = object::<DaemonSet>("web", "", "spec: {template: {spec: {subdomain: new}}}");
            let held = held.iter().map(|&(name, number)| revision(name, number)).collect();
            let number = |written: &dyn keelson_api::Object| {
                written.downcast_ref::<ControllerRevision>().map_or(String::new(), |held| held.revision.to_string())
            };
            let text = match settle(&*set, held, |_| is_taken) {
                Ok(revisions) => describe(&Plan::at_once(revisions.prune(Some(1), |held| held.revision == 1)), number),
                Err(plan) => describe(&plan, number),
            };
            assert_eq!(text, expected);
        };
        check(&[], false, "create 1");
        check(&[("old", 4)], false, "create 5");
        check(&[("old", 4)], true, "status web");
        check(&[("new", 1), ("old", 2)], false, "update new 3");
        check(&[("used", 1), ("a", 2), ("b", 3), ("new", 4)], false, "delete a");
    }
}
