//! Makes room for a critical pod that has come without the scheduler, as a static pod does.

use std::{sync::Arc, time::Duration};

use keelson_api::core::v1::Pod;
use keelson_api::{Quantity, pod::ResourceList};

use crate::admission::{Claims, is_critical};
use crate::pod::{Eviction, Inbox};

/// Whether `pod`, which is short of `resource`, should wait for others to end. They go one at a time: the lowest class
/// first, and within it the largest.
pub fn make_room(
    pod: &Pod,
    resource: &str,
    allocatable: &ResourceList,
    others: &[Arc<Inbox>],
    claims: &Claims,
) -> bool {
    let share = |other: &Pod| claims.share_of(&other.metadata.uid, resource);
    let holders = others.iter().map(|inbox| (inbox, inbox.pod())).filter(|(_, other)| share(other).is_positive());
    let (kept, victims): (Vec<_>, Vec<_>) = holders.partition(|(_, other)| is_critical(other));
    let wanted = pod.spec.total_requests().get(resource).copied().unwrap_or(Quantity::from_millis(1000));
    let needed = kept.iter().fold(wanted, |sum, (_, other)| sum + share(other));
    if !is_critical(pod) || needed > allocatable.get(resource).copied().unwrap_or_default() {
        return false;
    }
    let rank = |other: &Pod| ["BestEffort", "Burstable"].map(|class| other.spec.qos_class() != class);
    // One that is already ending is waited for.
    let next = victims.iter().min_by_key(|(inbox, other)| {
        (!inbox.is_being_evicted() && other.is_active(), rank(other), std::cmp::Reverse(share(other)))
    });
    if let Some((inbox, victim)) = next.filter(|(_, other)| other.is_active()) {
        let message = format!("The critical pod {} needed its share of {resource}.", pod.metadata.key());
        let grace = Duration::from_secs(victim.spec.termination_grace_period_seconds.unwrap_or(0).unsigned_abs());
        inbox.evict(Eviction { reason: "Preempting", message, grace, is_disruption: true });
    }
    next.is_some()
}
