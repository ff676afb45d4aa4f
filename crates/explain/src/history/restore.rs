//! Makes an earlier state into an object that the API takes.

use keelson_api::meta::v1::OwnerReference;
use keelson_api::volumes::{BIND_COMPLETED, BOUND_BY_CONTROLLER, SELECTED_NODE};
use keelson_api::{Object, json};
use serde_json::Value;

use super::{BOOKKEEPING, bare, remove};

/// Fields that the cluster fills in after an object is made, and that cannot be emptied again.
const ASSIGNED: [(&str, &str); 4] =
    [("Pod", "nodeName"), ("PersistentVolumeClaim", "volumeName"), ("Node", "podCIDR"), ("Node", "podCIDRs")];
const JOB_LABELS: [&str; 2] = ["batch.kubernetes.io/controller-uid", "controller-uid"];

/// To replace `current`, or to be made anew if there is none. `volume_exists` is asked about a claim's.
pub fn restorable(earlier: &dyn Object, current: Option<&dyn Object>, volume_exists: &dyn Fn(&str) -> bool) -> Value {
    let (mut wanted, type_meta) = (bare(earlier), earlier.type_meta());
    let kind = if earlier.downcast_ref::<keelson_api::Custom>().is_some() { "" } else { &*type_meta.kind };
    remove(&mut wanted, "/metadata", &["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"]);
    if let Some(finalizers) = wanted.pointer_mut("/metadata/finalizers").and_then(Value::as_array_mut) {
        finalizers.retain(|name| name != "foregroundDeletion" && name != "orphan");
    }
    match current {
        Some(current) => carry_over(&mut wanted, kind, &json::to_value_without(current, &["managedFields"])),
        None => start_afresh(&mut wanted, kind, volume_exists),
    }
    wanted
}

fn carry_over(wanted: &mut Value, kind: &str, current: &Value) {
    wanted["metadata"]["resourceVersion"] = current["metadata"]["resourceVersion"].clone();
    if let Some(status) = current.get("status") {
        wanted["status"] = status.clone();
    }
    for name in BOOKKEEPING.into_iter().chain([BIND_COMPLETED, BOUND_BY_CONTROLLER]) {
        if let Some(value) = current["metadata"]["annotations"].get(name) {
            wanted["metadata"]["annotations"][name] = value.clone();
        }
    }
    for (_, field) in ASSIGNED.into_iter().filter(|(own, field)| *own == kind && current["spec"].get(field).is_some()) {
        wanted["spec"][field] = current["spec"][field].clone();
    }
}

fn start_afresh(wanted: &mut Value, kind: &str, volume_exists: &dyn Fn(&str) -> bool) {
    match kind {
        "Pod" => remove(wanted, "/spec", &["ephemeralContainers"]),
        "Job" if wanted["spec"]["manualSelector"] != true => {
            remove(wanted, "/spec", &["selector"]);
            ["/metadata/labels", "/spec/template/metadata/labels"]
                .iter()
                .for_each(|labels| remove(wanted, labels, &JOB_LABELS));
        }
        "PersistentVolumeClaim" => {
            remove(wanted, "/metadata/annotations", &[BIND_COMPLETED, BOUND_BY_CONTROLLER, SELECTED_NODE]);
            if !wanted["spec"]["volumeName"].as_str().is_some_and(volume_exists) {
                remove(wanted, "/spec", &["volumeName"]);
            }
        }
        _ => {}
    }
}

/// The garbage collector would otherwise delete the object at once. Gives a warning for each.
pub fn without_dead_owners(object: &mut dyn Object, exists: &dyn Fn(&OwnerReference) -> bool) -> Vec<String> {
    let dead = object.meta_mut().owner_references.extract_if(.., |owner| !exists(owner));
    dead.map(|owner| format!("its owner, the {} {}, is gone, so it no longer has that one", owner.kind, owner.name))
        .collect()
}
