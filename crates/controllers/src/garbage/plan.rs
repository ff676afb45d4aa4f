//! What becomes of an object whose owners have gone, and of an owner that waits on its dependents.

use std::sync::Arc;

use keelson_api::meta::v1::{ObjectMeta, OwnerReference};
use keelson_api::{Resource, Shared};

use crate::plan::{Plan, Step, propagating};

pub const ORPHAN: &str = "orphan";
pub const FOREGROUND: &str = "foregroundDeletion";

#[derive(Clone)]
pub struct Found {
    pub resource: Arc<Resource>,
    pub object: Shared,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Present,
    /// It goes once its dependents have.
    Waiting,
    Gone,
    /// A namespaced kind, named by an object that is in no namespace.
    Unreachable,
}

impl Owner {
    /// `found` is what has the name that the reference gives.
    pub fn of(reference: &OwnerReference, found: Option<&Shared>) -> Self {
        match found.map(|found| found.meta()).filter(|meta| meta.uid == reference.uid) {
            Some(meta) if awaits(meta, FOREGROUND) => Self::Waiting,
            Some(_) => Self::Present,
            None => Self::Gone,
        }
    }
}

pub fn awaits(meta: &ObjectMeta, finalizer: &str) -> bool {
    meta.is_deleting() && meta.has_finalizer(finalizer)
}

pub fn blocks(dependent: &ObjectMeta, owner: &ObjectMeta) -> bool {
    dependent.owner_references.iter().any(|named| named.uid == owner.uid && named.block_owner_deletion == Some(true))
}

/// `owners` has the state of each owner that the object names, in order.
pub fn collect(found: &Found, owners: &[Owner], dependents: &[Found]) -> Plan {
    let (resource, meta) = (&*found.resource, found.object.meta());
    let in_state = |state| meta.owner_references.iter().zip(owners).filter(move |(_, held)| **held == state);
    if let Some((owner, _)) = in_state(Owner::Unreachable).next() {
        let message = format!("The owner {} {:?} is namespaced, so it cannot own this object", owner.kind, owner.name);
        return Plan::at_once([Step::warn(resource, meta, "OwnerRefInvalidNamespace", message)]);
    }
    if owners.iter().all(|owner| *owner == Owner::Present) {
        return Plan::default();
    }
    if owners.contains(&Owner::Present) {
        return Plan::at_once([Step::set_owners(resource, meta, in_state(Owner::Present).map(|(owner, _)| owner))]);
    }
    let passes_wait_on = owners.contains(&Owner::Waiting) && !dependents.is_empty();
    let may_close_cycle = passes_wait_on && dependents.iter().any(|held| awaits(held.object.meta(), FOREGROUND));
    if may_close_cycle && meta.owner_references.iter().any(|owner| owner.block_owner_deletion == Some(true)) {
        // In a cycle, each would wait for the next for ever. The change brings the object back here.
        let unblock = |owner: &OwnerReference| OwnerReference { block_owner_deletion: Some(false), ..owner.clone() };
        let unblocked: Vec<OwnerReference> = meta.owner_references.iter().map(unblock).collect();
        return Plan::at_once([Step::set_owners(resource, meta, &unblocked)]);
    }
    let policy = if meta.has_finalizer(ORPHAN) {
        "Orphan"
    } else if passes_wait_on || meta.has_finalizer(FOREGROUND) {
        "Foreground"
    } else {
        "Background"
    };
    // It may have been orphaned or adopted since it was read.
    Plan::at_once([Step::delete_unchanged(resource, meta, propagating(policy))])
}

/// Lets an owner that is being deleted go, once its dependents are orphaned or no longer block it.
pub fn release(owner: &Found, dependents: &[Found]) -> Plan {
    let meta = owner.object.meta();
    let lift = |finalizer| [Step::remove_finalizer(&owner.resource, meta, finalizer)];
    if awaits(meta, ORPHAN) {
        let disown = |Found { resource, object }: &Found| {
            let others = object.meta().owner_references.iter().filter(|named| named.uid != meta.uid);
            Step::set_owners(resource, object.meta(), others)
        };
        Plan::at_once(dependents.iter().map(disown)).then(lift(ORPHAN))
    } else if awaits(meta, FOREGROUND) && !dependents.iter().any(|held| blocks(held.object.meta(), meta)) {
        Plan::at_once(lift(FOREGROUND))
    } else {
        Plan::default()
    }
}
