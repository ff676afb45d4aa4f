//! The cgroups above the pods: one for all, and one for each of the lower classes of service.

use keelson_api::pod::ResourceList;
use keelson_runtime::{Cgroup, Resources};

use crate::admission::Requested;
use crate::agent::Context;
use crate::config::resources::shares;
use crate::tuning::Tuning;

fn limits(
    tuning: &Tuning,
    capacity: &ResourceList,
    requested: impl Fn(&str) -> Requested,
) -> [(&'static str, Resources); 3] {
    let [guaranteed, burstable] = ["Guaranteed", "Burstable"].map(requested);
    let memory = |list: &ResourceList| list.get("memory").map(|bytes| bytes.units().unsigned_abs());
    let allocatable = tuning.allocatable(capacity);
    let beside = |held: u64| {
        let kept = held / 100 * u64::from(tuning.qos_reserved_percent?);
        Some(memory(&allocatable)?.saturating_sub(kept))
    };
    let tier = |cpu_millis: i64, memory_bytes| Resources {
        cpu_shares: Some(shares(cpu_millis)),
        memory_bytes,
        ..Resources::default()
    };
    // Eviction comes before the kernel's killer, so its threshold stays inside the limit.
    let unreserved =
        memory(&tuning.reserved).zip(memory(capacity)).map(|(reserved, whole)| whole.saturating_sub(reserved));
    [
        ("kubepods", tier(allocatable.get("cpu").map_or(0, |cpus| cpus.millis()), unreserved)),
        ("kubepods/burstable", tier(burstable.cpu_millis, beside(guaranteed.memory_bytes))),
        ("kubepods/besteffort", tier(0, beside(guaranteed.memory_bytes.saturating_add(burstable.memory_bytes)))),
    ]
}

impl Context {
    /// The runtime makes each group with its first pod. Blocks.
    pub fn balance_tiers(&self) {
        let mut applied = self.tiers.lock();
        let wanted = limits(&self.tuning(), &self.machine.capacity, |class| self.claims.requested_by(class));
        for ((path, wanted), applied) in wanted.into_iter().zip(&mut *applied) {
            let Some(group) = Cgroup::new(path).ok().filter(|group| wanted != *applied && group.exists()) else {
                continue;
            };
            match group.update(&wanted) {
                Ok(()) => *applied = wanted,
                Err(error) => tracing::debug!("the limits of {path} wait: {error}"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tuning::bytes;

    #[test]
    fn lower_classes_leave_room_for_better_ones() {
        let capacity = ResourceList::from([("cpu", bytes(2)), ("memory", bytes(10_000))]);
        let tuning =
            Tuning { reserved: [("memory", bytes(1000))].into(), qos_reserved_percent: Some(50), ..Tuning::default() };
        let tiers = limits(&tuning, &capacity, |_| Requested { cpu_millis: 500, memory_bytes: 2000 });
        let brief = tiers.map(|(_, own)| (own.cpu_shares.unwrap(), own.memory_bytes.unwrap()));
        assert_eq!(brief, [(2048, 9000), (512, 8000), (2, 7000)]);
    }
}
