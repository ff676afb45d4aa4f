//! How a workload finds, adopts and releases its dependents.

use std::sync::Arc;

use keelson_api::meta::v1::{LabelSelector, ObjectMeta, OwnerReference};
use keelson_api::{ObjectKey, Selector, Served, Str};
use keelson_client::{Cache, Index, WorkQueue};

use crate::plan::{Action, Plan, Step};

/// A kind that controls the objects which its selector matches.
pub trait Workload: Served {
    /// A finalizer that its dependents get on adoption.
    const FINALIZER: Option<&'static str> = None;

    /// `None` selects nothing.
    fn selector(&self) -> Option<Selector>;
}

pub fn parse_selector(selector: Option<&LabelSelector>) -> Option<Selector> {
    Selector::from_api(selector?).ok()
}

/// Objects by the UID of their controller. Those that have none are under their namespace, after a slash.
pub struct Dependents<T>(Index<T>);

impl<T: Served> Dependents<T> {
    pub fn new(cache: &Cache<T>) -> Self {
        Self(cache.index("controller", |object| {
            let meta = object.meta();
            vec![meta.controller().map_or_else(|| strays_in(&meta.namespace), |owner| owner.uid.clone())]
        }))
    }

    pub fn of(&self, owner: &ObjectMeta) -> Vec<Arc<T>> {
        self.of_uid(&owner.namespace, &owner.uid)
    }

    pub fn of_uid(&self, namespace: &str, uid: &str) -> Vec<Arc<T>> {
        let mut dependents = self.0.get(uid);
        dependents.retain(|dependent| dependent.meta().namespace == namespace);
        dependents
    }

    /// What `owner` must adopt and release before it can go by [`Self::of`].
    pub fn claims<W: Workload>(&self, owner: &W) -> Plan {
        claim(owner, &self.of(owner.meta()), &self.strays(&owner.meta().namespace))
    }

    pub fn strays(&self, namespace: &str) -> Vec<Arc<T>> {
        self.0.get(&strays_in(namespace))
    }
}

fn strays_in(namespace: &str) -> Str {
    keelson_api::format_str!("/{namespace}")
}

/// The key of the `W` that controls this object.
pub fn controller_key<W: Served>(meta: &ObjectMeta) -> Option<ObjectKey> {
    meta.controller().filter(|owner| owner.kind == W::KIND).map(|owner| ObjectKey::new(&meta.namespace, &owner.name))
}

/// The workloads that a change of this object concerns: its controller, or those that might adopt it.
fn concerned<W: Workload>(workloads: &Cache<W>, meta: &ObjectMeta) -> Vec<ObjectKey> {
    if meta.controller().is_some() {
        return controller_key::<W>(meta).into_iter().collect();
    }
    let selects = |workload: &Arc<W>| workload.selector().is_some_and(|selector| selector.matches(&meta.labels));
    workloads.in_namespace(&meta.namespace).into_iter().filter(selects).map(|workload| workload.meta().key()).collect()
}

/// Queues the key of each object that appears, changes or goes.
pub fn follow<T: Served>(objects: &Cache<T>, queue: &WorkQueue<ObjectKey>) {
    let queue = queue.clone();
    objects.on_change(move |old, new| queue.add_all(new.or(old).map(|object| object.meta().key())));
}

/// Queues the workloads that a dependent concerns when it appears, goes, or changes in a way that `matters`.
pub fn follow_dependents<W: Workload, T: Served>(
    dependents: &Cache<T>,
    workloads: &Cache<W>,
    queue: &WorkQueue<ObjectKey>,
    matters: fn(&T, &T) -> bool,
) {
    let (workloads, queue) = (workloads.clone(), queue.clone());
    dependents.on_change(move |old, new| {
        if old.zip(new).is_none_or(|(old, new)| matters(old, new)) {
            queue.add_all(old.into_iter().chain(new).flat_map(|dependent| concerned(&workloads, dependent.meta())));
        }
    });
}

/// Releases the dependents that no longer match, and adopts the strays that do.
pub fn claim<W: Workload, T: Served>(owner: &W, owned: &[Arc<T>], strays: &[Arc<T>]) -> Plan {
    let Some(selector) = owner.selector().filter(|_| !owner.meta().is_deleting()) else { return Plan::default() };
    let (uid, reference) = (&owner.meta().uid, OwnerReference::to_controller(owner));
    let set_owners = |meta: &ObjectMeta, added: Option<&OwnerReference>| {
        let others = meta.owner_references.iter().filter(|other| other.uid != uid);
        Step::set_owners(T::resource(), meta, others.chain(added))
    };
    let releases = owned.iter().map(|object| object.meta()).filter(|meta| !selector.matches(&meta.labels));
    let adoptions: Vec<Step> = (strays.iter().map(|object| object.meta()))
        .filter(|meta| !meta.is_deleting() && selector.matches(&meta.labels))
        .map(|meta| {
            let mut step = set_owners(meta, Some(&reference));
            if let (Action::Merge(patch), Some(added)) = (&mut step.action, W::FINALIZER) {
                let others = meta.finalizers.iter().map(Str::as_str).filter(|held| *held != added);
                patch["metadata"]["finalizers"] = others.chain([added]).collect();
            }
            step
        })
        .collect();
    // An owner that the cache still shows may have just orphaned these. To take them back would get them collected.
    let confirm = (!adoptions.is_empty())
        .then(|| Step::new(W::resource(), owner.meta().key(), Action::ConfirmAlive(uid.clone())));
    Plan::at_once(releases.map(|meta| set_owners(meta, None))).then(confirm).then(adoptions)
}

#[cfg(test)]
mod tests {
    use keelson_api::{apps::v1::ReplicaSet, core::v1::Pod};

    use super::*;
    use crate::testing::{DELETING, object, outline};

    fn check(owner: &str, owned: &[&str], strays: &[&str], expected: &str) {
        let set = object::<ReplicaSet>("set", owner, "spec: {selector: {matchLabels: {app: web}}}");
        let pods = |all: &[&str]| all.iter().map(|metadata| object::<Pod>("pod", metadata, "")).collect::<Vec<_>>();
        assert_eq!(outline(&claim(&*set, &pods(owned), &pods(strays))), expected);
    }

    #[test]
    fn adoption_follows_a_live_read_and_keeps_other_owners() {
        let stray = "labels: {app: web}, ownerReferences: [{uid: other}]";
        check("", &[], &[stray], "confirm set; patch pod owners=[other set!]");
        check("", &[], &["labels: {app: db}", &format!("{stray}, {DELETING}")], "");
        check(DELETING, &[], &[stray], "");
    }

    #[test]
    fn a_dependent_that_stops_matching_is_released() {
        check("", &["ownerReferences: [{uid: set}, {uid: other}]"], &[], "patch pod owners=[other]");
        check("", &["labels: {app: web}, ownerReferences: [{uid: set}]"], &[], "");
    }
}
