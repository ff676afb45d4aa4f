//! What the Node object should say.

use keelson_api::core::v1::{
    ContainerImage, Node, NodeAddress, NodeCondition, NodeFeatures, NodeRuntimeHandler, NodeRuntimeHandlerFeatures,
    NodeStatus,
};
use keelson_api::{Map, Str, Time, format_str};

use super::Machine;
use super::machine::count;
use crate::NodeConfig;
use crate::agent::Context;

/// A condition's type, what is short, and its reasons when it does not hold and when it does.
pub const PRESSURES: [(&str, &str, [&str; 2]); 3] = [
    ("MemoryPressure", "memory", ["KubeletHasSufficientMemory", "KubeletHasInsufficientMemory"]),
    ("DiskPressure", "disk space", ["KubeletHasNoDiskPressure", "KubeletHasDiskPressure"]),
    ("PIDPressure", "process ids", ["KubeletHasSufficientPID", "KubeletHasInsufficientPID"]),
];

/// What housekeeping has found.
#[derive(Clone, Default, PartialEq)]
pub struct Findings {
    /// In the order of [`PRESSURES`].
    pub pressures: [bool; 3],
    pub images: Option<Vec<ContainerImage>>,
    pub runtime_fault: Option<String>,
}

pub fn labels(config: &NodeConfig, machine: &Machine) -> Map<Str> {
    let (os, architecture) = (&*machine.info.operating_system, &*machine.info.architecture);
    Map::from([
        ("beta.kubernetes.io/arch", architecture),
        ("beta.kubernetes.io/os", os),
        ("kubernetes.io/arch", architecture),
        ("kubernetes.io/hostname", &config.name),
        ("kubernetes.io/os", os),
    ])
}

/// Keeps what others have added, such as extended resources, and equals the old status if nothing has changed.
pub fn status(node: &Node, context: &Context, ready: bool, now: Time) -> NodeStatus {
    let (Context { config, machine, runtime_info: runtime, .. }, findings) = (context, context.findings.lock().clone());
    let (mut status, devices) = (node.status.clone(), context.plugins.counts());
    status.capacity.extend(machine.capacity.clone());
    status.capacity.insert("pods", count(context.tuning().max_pods.into()));
    status.capacity.extend(devices.iter().map(|(name, all, _)| (name.clone(), count(*all as i64))));
    status.allocatable = status.capacity.clone();
    status.allocatable.extend(context.allocatable());
    status.allocatable.extend(devices.into_iter().map(|(name, _, healthy)| (name, count(healthy as i64))));
    status.volumes_in_use = context.storage.in_use(&status.volumes_in_use);
    status.node_info = machine.info.clone();
    status.daemon_endpoints.kubelet_endpoint.port = config.port.into();
    let internal = context.addresses().iter().map(|address| ("InternalIP", format_str!("{address}")));
    let addresses = internal.chain([("Hostname", config.name.as_str().into())]);
    status.addresses = addresses.map(|(type_, address)| NodeAddress { type_: type_.into(), address }).collect();
    let (recursive_read_only_mounts, user_namespaces) =
        (Some(runtime.has_recursive_read_only), Some(runtime.has_user_namespaces));
    let features = Some(NodeRuntimeHandlerFeatures { recursive_read_only_mounts, user_namespaces }.into());
    status.runtime_handlers = vec![NodeRuntimeHandler { name: Str::default(), features }];
    status.features = Some(NodeFeatures { supplemental_groups_policy: Some(runtime.has_strict_groups) }.into());
    status.images = findings.images.unwrap_or(status.images);
    set_conditions(&mut status, findings.pressures, findings.runtime_fault, ready, now);
    status
}

fn set_conditions(
    status: &mut NodeStatus,
    pressures: [bool; 3],
    runtime_fault: Option<String>,
    ready: bool,
    now: Time,
) {
    let pressures = PRESSURES.into_iter().zip(pressures).map(|((type_, what, reasons), holds)| {
        let (state, verb) = if holds { ("True", "is short of") } else { ("False", "has enough") };
        (type_, state, reasons[usize::from(holds)], format!("the node {verb} {what}"))
    });
    let readiness = if let Some(fault) = runtime_fault {
        ("Ready", "False", "KubeletNotReady", format!("the container runtime is not ready: {fault}"))
    } else if ready {
        ("Ready", "True", "KubeletReady", "the node can run pods".into())
    } else {
        ("Ready", "False", "KubeletNotReady", "the pod network waits for a controller to set spec.podCIDR".into())
    };
    for (type_, state, reason, message) in pressures.chain([readiness]) {
        let old = status.conditions.iter_mut().find(|condition| condition.type_ == type_);
        let unchanged = old.as_deref().filter(|old| old.status == state);
        let new = NodeCondition {
            type_: type_.into(),
            status: state.into(),
            reason: reason.into(),
            message: message.into(),
            last_heartbeat_time: unchanged.map_or(now, |old| old.last_heartbeat_time),
            last_transition_time: unchanged.map_or(now, |old| old.last_transition_time),
        };
        match old {
            Some(old) => *old = new,
            None => status.conditions.push(new),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_moves_a_conditions_time() {
        let mut status = NodeStatus::default();
        set_conditions(&mut status, [false; 3], None, true, Time::from_unix(10));
        status.conditions[3].status = "Unknown".into();
        set_conditions(&mut status, [false, true, false], None, true, Time::from_unix(30));
        let brief: Vec<_> =
            status.conditions.iter().map(|own| (own.status.as_str(), own.last_transition_time.unix())).collect();
        assert_eq!(brief, [("False", 10), ("True", 30), ("False", 10), ("True", 30)]);
    }
}
