//! Makes an earlier state into an object that the API takes.

use keelson_api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Service};
use keelson_api::meta::v1::OwnerReference;
use keelson_api::volumes::{BIND_COMPLETED, BOUND_BY_CONTROLLER, SELECTED_NODE};
use keelson_api::{Cluster, Object, json};
use serde_json::Value;

use super::{BOOKKEEPING, bare, remove};

/// Fields that the cluster fills in after an object is made, and that cannot be emptied again.
const ASSIGNED: [(&str, &str); 4] =
    [("Pod", "nodeName"), ("PersistentVolumeClaim", "volumeName"), ("Node", "podCIDR"), ("Node", "podCIDRs")];
const JOB_LABELS: [&str; 2] = ["batch.kubernetes.io/controller-uid", "controller-uid"];

/// To replace `current`, or to be made anew if there is none. The warning tells what cannot be as it was.
pub fn restorable(
    earlier: &dyn Object,
    current: Option<&dyn Object>,
    cluster: &dyn Cluster,
) -> (Value, Option<String>) {
    let (mut wanted, type_meta) = (bare(earlier), earlier.type_meta());
    let kind = if earlier.downcast_ref::<keelson_api::Custom>().is_some() { "" } else { &*type_meta.kind };
    remove(&mut wanted, "/metadata", &["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"]);
    if let Some(finalizers) = wanted.pointer_mut("/metadata/finalizers").and_then(Value::as_array_mut) {
        finalizers.retain(|name| name != "foregroundDeletion" && name != "orphan");
    }
    let Some(current) = current else {
        let warning = start_afresh(&mut wanted, kind, cluster);
        return (wanted, warning);
    };
    carry_over(&mut wanted, kind, &json::to_value_without(current, &["managedFields"]));
    (wanted, None)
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
    // An earlier binding would hand the data to another claim, or have it erased.
    if kind == "PersistentVolume" {
        wanted["spec"]["claimRef"] = current["spec"]["claimRef"].clone();
    }
}

fn start_afresh(wanted: &mut Value, kind: &str, cluster: &dyn Cluster) -> Option<String> {
    match kind {
        "Pod" => {
            remove(wanted, "/spec", &["ephemeralContainers"]);
            wanted["spec"]["nodeName"].as_str().filter(|name| cluster.get::<Node>("", name).is_none())?;
            remove(wanted, "/spec", &["nodeName"]);
            Some("its node is gone, so it is scheduled anew".into())
        }
        "Job" if wanted["spec"]["manualSelector"] != true => {
            remove(wanted, "/spec", &["selector"]);
            ["/metadata/labels", "/spec/template/metadata/labels"]
                .iter()
                .for_each(|labels| remove(wanted, labels, &JOB_LABELS));
            None
        }
        "PersistentVolumeClaim" => unbind_claim(wanted, cluster),
        "PersistentVolume" => unbind_volume(wanted, cluster),
        "Service" => give_up_what_is_taken(wanted, cluster),
        _ => None,
    }
}

fn unbind_claim(wanted: &mut Value, cluster: &dyn Cluster) -> Option<String> {
    remove(wanted, "/metadata/annotations", &[BIND_COMPLETED, BOUND_BY_CONTROLLER, SELECTED_NODE]);
    let name = wanted["spec"]["volumeName"].as_str()?.to_owned();
    let Some(volume) = cluster.get::<PersistentVolume>("", &name) else {
        remove(wanted, "/spec", &["volumeName"]);
        return Some(format!("its volume {name} is gone, so it gets another, without the data"));
    };
    volume.spec.claim_ref.as_ref().filter(|to| !to.uid.is_empty())?;
    Some(format!("it waits until an administrator removes spec.claimRef.uid from its volume {name}"))
}

/// With the UID of a claim that is gone, the volume would be released at once, and perhaps erased.
fn unbind_volume(wanted: &mut Value, cluster: &dyn Cluster) -> Option<String> {
    let to = wanted["spec"]["claimRef"].clone();
    let (uid, namespace, name) = (to["uid"].as_str()?, to["namespace"].as_str()?, to["name"].as_str()?);
    if cluster.get::<PersistentVolumeClaim>(namespace, name).is_some_and(|claim| claim.metadata.uid == uid) {
        return None;
    }
    remove(wanted, "/spec/claimRef", &["uid", "resourceVersion"]);
    Some(format!("its claim is gone, so it is kept for the next one called {name} in {namespace}"))
}

fn give_up_what_is_taken(wanted: &mut Value, cluster: &dyn Cluster) -> Option<String> {
    let (others, mut lost) = (Vec::from_iter(cluster.list::<Service>("")), Vec::new());
    let is_held = |ip: &str| ip != "None" && others.iter().any(|own| own.spec.cluster_ips.iter().any(|its| its == ip));
    let mut addresses = wanted["spec"]["clusterIPs"].as_array().into_iter().flatten().filter_map(Value::as_str);
    if let Some(address) = addresses.find(|address| is_held(address)) {
        lost.push(format!("the address {address}"));
        remove(wanted, "/spec", &["clusterIP", "clusterIPs"]);
    }
    let mut free_port = |holder: &mut Value, field: &str| {
        let holds = |own: &Service, port: i64| {
            let ports = own.spec.ports.iter().map(|its| its.node_port);
            ports.chain([own.spec.health_check_node_port]).any(|its| i64::from(its) == port)
        };
        if let Some(port) = holder[field].as_i64().filter(|&port| others.iter().any(|own| holds(own, port))) {
            lost.push(format!("the node port {port}"));
            remove(holder, "", &[field]);
        }
    };
    free_port(&mut wanted["spec"], "healthCheckNodePort");
    let ports = wanted.pointer_mut("/spec/ports").and_then(Value::as_array_mut);
    ports.into_iter().flatten().for_each(|port| free_port(port, "nodePort"));
    (!lost.is_empty()).then(|| format!("another Service now has {}, so it is given others", lost.join(" and ")))
}

/// The garbage collector would otherwise delete the object at once. Gives a warning for each.
pub fn without_dead_owners(object: &mut dyn Object, exists: &dyn Fn(&OwnerReference) -> bool) -> Vec<String> {
    let dead = object.meta_mut().owner_references.extract_if(.., |owner| !exists(owner));
    dead.map(|owner| format!("its owner, the {} {}, is gone, so it no longer has that one", owner.kind, owner.name))
        .collect()
}
