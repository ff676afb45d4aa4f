//! What the Node object should say.

use keelson_api::core::v1::{Node, NodeAddress, NodeCondition, NodeStatus};
use keelson_api::{Map, Str, Time, format_str};

use super::Machine;
use crate::NodeConfig;

const UNWATCHED: &str = "this node does not watch for pressure or evict pods";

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
pub fn status(node: &Node, config: &NodeConfig, machine: &Machine, ready: bool, now: Time) -> NodeStatus {
    let mut status = node.status.clone();
    status.capacity.extend(machine.capacity.clone());
    status.allocatable = status.capacity.clone();
    status.node_info = machine.info.clone();
    status.addresses = vec![
        NodeAddress { type_: "InternalIP".into(), address: format_str!("{}", config.address) },
        NodeAddress { type_: "Hostname".into(), address: config.name.as_str().into() },
    ];
    let conditions = [
        ("MemoryPressure", "False", "KubeletHasSufficientMemory", UNWATCHED),
        ("DiskPressure", "False", "KubeletHasNoDiskPressure", UNWATCHED),
        ("PIDPressure", "False", "KubeletHasSufficientPID", UNWATCHED),
        if ready {
            ("Ready", "True", "KubeletReady", "the node can run pods")
        } else {
            ("Ready", "False", "KubeletNotReady", "the pod network waits for a controller to set spec.podCIDR")
        },
    ];
    for (type_, state, reason, message) in conditions {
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
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_settled_status_is_not_rewritten_and_keeps_others_resources() {
        let config = NodeConfig { name: "n".into(), address: [192, 0, 2, 1].into(), state_dir: "".into() };
        let machine = Machine { capacity: Map::new(), info: Default::default() };
        let mut node: Node = keelson_api::yaml::parse("status: {capacity: {example.com/gpu: 2}}").unwrap();
        node.status = status(&node, &config, &machine, true, Time::from_unix(10));
        assert!(node.status.allocatable.contains_key("example.com/gpu"));
        assert_eq!(status(&node, &config, &machine, true, Time::from_unix(20)), node.status);

        node.status.conditions[3].status = "Unknown".into();
        let ready = status(&node, &config, &machine, true, Time::from_unix(30)).conditions.remove(3);
        assert_eq!((ready.status.as_str(), ready.last_transition_time.unix()), ("True", 30));
    }
}
