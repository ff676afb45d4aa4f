//! Decides whether the node is short of something, and which pod must go for it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use keelson_api::core::v1::Pod;

use crate::stats::{Level, Storage};
use crate::tuning::{Signal, Threshold, Tuning, bytes};

pub type Readings = BTreeMap<Signal, Level>;

#[derive(Debug, PartialEq)]
pub struct Shortage {
    pub signal: Signal,
    pub available: u64,
    pub least: u64,
    pub grace: Duration,
}

#[derive(Default)]
pub struct Watch {
    soft_since: BTreeMap<Signal, Instant>,
    /// When each of the node's three conditions last had its cause.
    last_seen: [Option<Instant>; 3],
}

impl Signal {
    /// Which of the node's conditions it raises.
    fn condition(self) -> usize {
        match self {
            Self::Memory => 0,
            Self::Pids => 2,
            _ => 1,
        }
    }

    pub fn resource(self) -> &'static str {
        ["memory", "ephemeral-storage", "pids"][self.condition()]
    }
}

impl Watch {
    /// The conditions that hold, and the shortage that calls for an eviction. That of memory comes first.
    pub fn judge(&mut self, readings: &Readings, tuning: &Tuning, now: Instant) -> ([bool; 3], Option<Shortage>) {
        let unmet = |threshold: &Threshold, grace| {
            let level = readings.get(&threshold.signal).filter(|level| level.capacity > 0)?;
            let (signal, available, least) = (threshold.signal, level.available, threshold.of(level.capacity));
            (available < least).then_some(Shortage { signal, available, least, grace })
        };
        let hard: Vec<_> = tuning.eviction_hard.iter().filter_map(|own| unmet(own, Duration::ZERO)).collect();
        let mut soft: Vec<_> =
            tuning.eviction_soft.iter().filter_map(|own| unmet(own, tuning.eviction_max_pod_grace)).collect();
        hard.iter().chain(&soft).for_each(|own| self.last_seen[own.signal.condition()] = Some(now));
        self.soft_since =
            soft.iter().map(|own| (own.signal, self.soft_since.get(&own.signal).copied().unwrap_or(now))).collect();
        soft.retain(|own| {
            now - self.soft_since[&own.signal]
                >= tuning.eviction_soft_grace.get(&own.signal).copied().unwrap_or_default()
        });
        let conditions = self.last_seen.map(|seen| seen.is_some_and(|seen| now - seen <= tuning.pressure_transition));
        (conditions, hard.into_iter().chain(soft).min_by_key(|own| (own.signal, own.grace)))
    }
}

/// The lowest goes first: a pod that uses more than it requested, then the lower priority, then the greater excess.
pub fn rank(pod: &Pod, resource: &str, used: u64) -> impl Ord + use<> {
    let requested = pod.spec.total_requests().get(resource).map_or(0, |amount| amount.units());
    let spare = i128::from(requested) - i128::from(used);
    (spare >= 0, pod.spec.priority.unwrap_or(0), spare)
}

pub fn has_storage_limits(pod: &Pod) -> bool {
    let mut folders = pod.spec.volumes.iter().filter_map(|volume| volume.volume_source.empty_dir.as_ref());
    folders.any(|own| own.medium.is_empty() && own.size_limit.is_some())
        || pod.spec.all_containers().any(|own| own.resources.limits.contains_key("ephemeral-storage"))
}

/// Which of its own limits on disk space the pod has passed.
pub fn excess(pod: &Pod, storage: &Storage) -> Option<String> {
    let of_volumes = storage.empty_dirs.iter().filter_map(|(name, used)| {
        let limit =
            pod.spec.volumes.iter().find(|own| own.name == name)?.volume_source.empty_dir.as_ref()?.size_limit?;
        Some((format!("The emptyDir volume {name:?}"), *used, limit))
    });
    let of_containers = storage.containers.iter().filter_map(|(name, layer, logs)| {
        let limit =
            pod.spec.all_containers().find(|own| own.name == name)?.resources.limits.get("ephemeral-storage")?;
        Some((format!("The container {name:?}"), layer + logs, *limit))
    });
    let of_pod =
        pod.spec.total_limits().get("ephemeral-storage").map(|limit| ("The pod".into(), storage.total(), *limit));
    let (what, used, limit) = of_volumes
        .chain(of_containers)
        .chain(of_pod)
        .find(|(_, used, limit)| limit.is_positive() && bytes(*used) > *limit)?;
    Some(format!("{what} uses {} of ephemeral storage, which exceeds the limit of {limit}.", bytes(used)))
}

#[cfg(test)]
mod tests {
    use keelson_api::yaml::parse;

    use super::*;

    #[test]
    fn a_soft_threshold_waits_and_a_condition_lingers() {
        let tuning = Tuning {
            eviction_hard: vec!["memory.available<10".parse().unwrap()],
            eviction_soft: vec!["memory.available<50%".parse().unwrap()],
            eviction_soft_grace: [(Signal::Memory, Duration::from_secs(20))].into(),
            eviction_max_pod_grace: Duration::from_secs(7),
            pressure_transition: Duration::from_secs(30),
            ..Tuning::default()
        };
        let (mut watch, start) = (Watch::default(), Instant::now());
        for (second, available, holds, grace) in [
            (0, 60, false, None),
            (10, 40, true, None),
            (20, 60, true, None),
            (30, 40, true, None),
            (50, 40, true, Some(7)),
            (60, 5, true, Some(0)),
            (90, 60, true, None),
            (91, 60, false, None),
        ] {
            let readings = [(Signal::Memory, Level { available, capacity: 100 })].into();
            let (conditions, shortage) = watch.judge(&readings, &tuning, start + Duration::from_secs(second));
            assert_eq!(
                (conditions, shortage.map(|own| own.grace.as_secs())),
                ([holds, false, false], grace),
                "at {second}"
            );
        }
    }

    #[test]
    fn pods_beyond_their_requests_go_first_and_then_the_less_important() {
        let ranked = [(0, 90), (0, 20), (5, 99), (0, 10), (0, 1), (5, 5)].map(|(priority, used)| {
            let pod = parse(&format!(
                "spec: {{priority: {priority}, containers: [{{resources: {{requests: {{memory: 10}}}}}}]}}"
            ));
            rank(&pod.unwrap(), "memory", used)
        });
        assert!(ranked.is_sorted());
    }

    #[test]
    fn each_limit_on_disk_space_counts() {
        let pod: Pod = parse(
            "spec: {volumes: [{name: v, emptyDir: {sizeLimit: 15}}],
                    containers: [{name: a, resources: {limits: {ephemeral-storage: 10}}}, {name: b, resources: {limits: {ephemeral-storage: 10}}}]}",
        )
        .unwrap();
        for (layer, folder, expected) in
            [(9, 10, ""), (10, 0, "The container"), (0, 16, "The emptyDir"), (9, 11, "The pod")]
        {
            let storage = Storage { containers: vec![("a".into(), layer, 1)], empty_dirs: vec![("v".into(), folder)] };
            let found = excess(&pod, &storage).unwrap_or_default();
            assert!(found.starts_with(expected) && found.is_empty() == expected.is_empty(), "{found}");
        }
    }
}
