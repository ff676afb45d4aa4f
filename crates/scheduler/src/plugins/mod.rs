//! The built-in plugins. Those that Kubernetes also has keep its names, weights and arguments.

mod arguments;
mod attached_volumes;
mod balanced_allocation;
mod binder;
mod image_locality;
mod node_affinity;
mod node_name;
mod node_ports;
mod pod_affinity;
mod preemption;
mod queueing;
mod resource_fit;
mod resource_limits;
mod taints;
mod topology_spread;
mod unenforced;
mod volume_binding;
mod volume_limits;
mod volume_restrictions;
mod volume_zone;

use keelson_api::gates::Switch;

use self::arguments::{none, read};
use crate::plugin::Point::{Bind, Filter, PostFilter, PreBind, PreEnqueue, QueueSort, Reserve, Score};
use crate::plugin::{MAX_SCORE, Point};
use crate::registry::{Factory, Registration};

const fn plugin(name: &'static str, points: &'static [Point], weight: u32, factory: Factory) -> Registration {
    Registration { name, points, weight, factory }
}

/// The default profile, in order.
pub const BUILT_IN: [Registration; 19] = [
    plugin("PrioritySort", &[QueueSort], 0, none::<queueing::PrioritySort>),
    plugin("SchedulingGates", &[PreEnqueue], 0, none::<queueing::SchedulingGates>),
    plugin("UnenforcedConstraints", &[Filter], 0, none::<unenforced::UnenforcedConstraints>),
    plugin("NodeUnschedulable", &[Filter], 0, none::<taints::NodeUnschedulable>),
    plugin("NodeName", &[Filter], 0, none::<node_name::NodeName>),
    plugin("TaintToleration", &[Filter, Score], 3, none::<taints::TaintToleration>),
    plugin("NodeAffinity", &[Filter, Score], 2, read::<node_affinity::NodeAffinity>),
    plugin("NodePorts", &[Filter], 0, none::<node_ports::NodePorts>),
    plugin("NodeResourcesFit", &[Filter, Score], 1, read::<resource_fit::ResourceFit>),
    plugin("VolumeRestrictions", &[Filter], 0, none::<volume_restrictions::VolumeRestrictions>),
    plugin("NodeVolumeLimits", &[Filter], 0, none::<volume_limits::VolumeLimits>),
    plugin("VolumeBinding", &[Filter, Reserve, PreBind], 0, read::<volume_binding::VolumeBinding>),
    plugin("VolumeZone", &[Filter], 0, none::<volume_zone::VolumeZone>),
    plugin("PodTopologySpread", &[Filter, Score], 2, read::<topology_spread::TopologySpread>),
    plugin("InterPodAffinity", &[Filter, Score], 2, read::<pod_affinity::InterPodAffinity>),
    plugin("DefaultPreemption", &[PostFilter], 0, read::<preemption::DefaultPreemption>),
    plugin("NodeResourcesBalancedAllocation", &[Score], 1, read::<balanced_allocation::BalancedAllocation>),
    plugin("ImageLocality", &[Score], 1, none::<image_locality::ImageLocality>),
    plugin("DefaultBinder", &[Bind], 0, none::<binder::DefaultBinder>),
];

pub const GATED: [(Switch, Registration); 2] = [
    (
        Switch::ResourceLimitsPriorityFunction,
        plugin("NodeResourceLimits", &[Score], 1, none::<resource_limits::ResourceLimits>),
    ),
    (
        Switch::BalanceAttachedNodeVolumes,
        plugin("BalancedAttachedVolumes", &[Score], 1, none::<attached_volumes::AttachedVolumes>),
    ),
];

/// Plugins of Kubernetes that a configuration may name. `UnenforcedConstraints` holds back the pods that need them.
pub const NOT_BUILT: [&str; 1] = ["DynamicResources"];

/// Scales scores so that the highest is [`MAX_SCORE`]. `None` if all are zero.
fn highest_best(scores: impl Iterator<Item = i64>) -> Option<Vec<i64>> {
    let mut scores: Vec<i64> = scores.collect();
    let highest = scores.iter().copied().max().filter(|highest| *highest > 0)?;
    scores.iter_mut().for_each(|score| *score = *score * MAX_SCORE / highest);
    Some(scores)
}

fn lowest_best(scores: impl Iterator<Item = i64>) -> Option<Vec<i64>> {
    Some(highest_best(scores)?.into_iter().map(|score| MAX_SCORE - score).collect())
}

/// The part of `capacity` that would be taken, at most all. `None` if the node has none of the resource.
fn share(used: i64, added: i64, capacity: i64) -> Option<f64> {
    (capacity > 0).then(|| used.saturating_add(added).min(capacity) as f64 / capacity as f64)
}
