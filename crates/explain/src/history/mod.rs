//! What is kept of an object's changes, how they are shown, and how an earlier state is made fit to be written again.

mod diff;
mod restore;

use keelson_api::{Object, Str, json};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::diff::diff;
pub use self::restore::{restorable, without_dead_owners};

/// These are nothing but status and heartbeats.
const UNRECORDED: [&str; 6] = [
    "events",
    "leases.coordination.k8s.io",
    "componentstatuses",
    "ipaddresses.networking.k8s.io",
    "nodeports",
    "csistoragecapacities.storage.k8s.io",
];
/// Controllers keep their own books in these annotations.
const BOOKKEEPING: [&str; 4] = [
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "control-plane.alpha.kubernetes.io/leader",
    keelson_api::CONFIG_DIGESTS,
];

/// The newest change first.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    pub changes: Vec<Change>,
    /// There are older ones, which `before` asks for.
    pub more: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub revision: u64,
    /// That of the state before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_revision: Option<u64>,
    pub time: Str,
    pub author: Str,
    pub action: Action,
    /// Unified, of the object's YAML.
    pub diff: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Created,
    Changed,
    /// Its deletion was asked for, and a grace period or a finalizer delays it.
    Deleting,
    Deleted,
}

impl Action {
    pub fn between(old: Option<&dyn Object>, new: Option<&dyn Object>) -> Self {
        match (old, new) {
            (None, _) => Self::Created,
            (_, None) => Self::Deleted,
            (Some(old), Some(new)) if new.meta().is_deleting() && !old.meta().is_deleting() => Self::Deleting,
            _ => Self::Changed,
        }
    }
}

/// What a rollback has done, or would do.
#[derive(Serialize, Deserialize)]
pub struct Rollback {
    pub action: Action,
    /// Empty if the object is in that state already.
    pub diff: String,
    pub warnings: Vec<String>,
}

pub fn is_recorded(collection: &str) -> bool {
    !UNRECORDED.contains(&collection)
}

/// What somebody has decided about an object, or `None` if it only mirrors the state of pods.
pub fn essence(object: &dyn Object) -> Option<Value> {
    let (meta, kind) = (object.meta(), &*object.type_meta().kind);
    let is_mirror = meta.labels.text("endpointslice.kubernetes.io/managed-by").ends_with("-controller.k8s.io")
        || (kind == "Endpoints" && meta.labels.contains_key("endpoints.kubernetes.io/managed-by"));
    (!is_mirror).then(|| bare(object))
}

fn bare(object: &dyn Object) -> Value {
    let mut whole = json::to_value_without(object, &["managedFields"]);
    remove(&mut whole, "", &["status"]);
    remove(&mut whole, "/metadata", &["generation", "resourceVersion"]);
    remove(&mut whole, "/metadata/annotations", &BOOKKEEPING);
    whole
}

/// A mapping that this empties goes too.
fn remove(whole: &mut Value, pointer: &str, names: &[&str]) {
    let Some(mapping) = whole.pointer_mut(pointer).and_then(Value::as_object_mut) else { return };
    mapping.retain(|name, _| !names.contains(&name.as_str()));
    if mapping.is_empty()
        && let Some((parent, own)) = pointer.rsplit_once('/')
    {
        whole.pointer_mut(parent).and_then(Value::as_object_mut).map(|parent| parent.remove(own));
    }
}
