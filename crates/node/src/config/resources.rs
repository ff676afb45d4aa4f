//! Cgroups and their limits, by quality of service.

use keelson_api::Quantity;
use keelson_api::core::v1::{Container, Pod, PodSpec};
use keelson_api::pod::ResourceList;
use keelson_runtime::Resources;

use crate::allotment::{Allotment, list_cpus};
use crate::tuning::Tuning;

const SHORTEST_QUOTA_MICROS: u64 = 1000;
/// The kernel's bounds.
const SHARES: (u64, u64) = (2, 262_144);
const GUARANTEED_SCORE: i32 = -997;

pub fn cgroup(pod: &Pod) -> String {
    let tier = match pod.spec.qos_class() {
        "Burstable" => "burstable/",
        "BestEffort" => "besteffort/",
        _ => "",
    };
    format!("/kubepods/{tier}pod{}", pod.metadata.uid)
}

fn amount(list: &ResourceList, name: &str) -> Option<Quantity> {
    list.get(name).copied().filter(Quantity::is_positive)
}

fn pod_level_limit(spec: &PodSpec, name: &str) -> Option<Quantity> {
    amount(&spec.resources.as_ref()?.limits, name)
}

pub fn shares(cpu_millis: i64) -> u64 {
    (cpu_millis.unsigned_abs().saturating_mul(1024) / 1000).clamp(SHARES.0, SHARES.1)
}

/// What the node adds to a spec, to make limits of it.
pub struct Sizing<'a> {
    pub tuning: &'a Tuning,
    pub capacity: &'a ResourceList,
}

impl Sizing<'_> {
    fn settings(&self, requests: &ResourceList, limit: impl Fn(&str) -> Option<Quantity>) -> Resources {
        let period = self.tuning.cpu_period.as_micros() as u64;
        let quota =
            |cpus: Quantity| (cpus.millis().unsigned_abs().saturating_mul(period) / 1000).max(SHORTEST_QUOTA_MICROS);
        let bytes = |name: &str| limit(name).map(|bytes| bytes.units().unsigned_abs());
        // Pages that were not asked for are limited to none.
        let sizes = self.capacity.iter().filter(|(_, whole)| whole.is_positive());
        let pages = sizes.filter_map(|(name, _)| {
            Some((name.strip_prefix("hugepages-")?.replace('i', "B"), bytes(name).unwrap_or(0)))
        });
        Resources {
            cpu_shares: Some(shares(amount(requests, "cpu").unwrap_or_default().millis())),
            cpu_quota_micros: limit("cpu").map(quota),
            cpu_period_micros: limit("cpu").map(|_| period),
            memory_bytes: bytes("memory"),
            huge_pages: pages.collect(),
            ..Resources::default()
        }
    }

    /// The pod as a whole is limited only where none of its containers is free.
    pub fn of_pod(&self, spec: &PodSpec, allotment: &Allotment) -> Resources {
        let total = spec.total_limits();
        let own = self.settings(&spec.total_requests(), |name| {
            let all_limited = spec.all_containers().all(|each| amount(&each.resources.limits, name).is_some());
            let is_limited = all_limited || pod_level_limit(spec, name).is_some() || name.starts_with("hugepages-");
            amount(&total, name).filter(|_| is_limited && (name != "cpu" || allotment.cpus.is_empty()))
        });
        Resources { pids: self.tuning.pod_max_pids, ..own }
    }

    /// A container with CPUs of its own needs no quota. The others get the `shared` ones.
    pub fn of_container(
        &self,
        spec: &PodSpec,
        container: &Container,
        allotment: &Allotment,
        shared: Option<String>,
    ) -> Resources {
        let (own, exclusive) = (&container.resources, allotment.cpus.get(&container.name));
        let limit = |name: &str| amount(&own.limits, name).or_else(|| pod_level_limit(spec, name));
        let settings =
            self.settings(&own.requests, |name| limit(name).filter(|_| name != "cpu" || exclusive.is_none()));
        Resources { cpuset: exclusive.map(|cpus| list_cpus(cpus)).or(shared), ..settings }
    }
}

/// The smaller the share of the node's memory that a container asked for, the sooner the kernel ends it.
pub fn oom_score(spec: &PodSpec, container: &Container, node: &ResourceList) -> i32 {
    match spec.qos_class() {
        _ if spec.priority_class_name == "system-node-critical" => GUARANTEED_SCORE,
        "Guaranteed" => GUARANTEED_SCORE,
        "BestEffort" => 1000,
        _ => {
            let bytes = |list| i128::from(amount(list, "memory").unwrap_or_default().units());
            let thousandths = bytes(&container.resources.requests) * 1000 / bytes(node).max(1);
            1000 - i32::try_from(thousandths).unwrap_or(i32::MAX).clamp(1, -GUARANTEED_SCORE)
        }
    }
}

#[cfg(test)]
mod tests {
    use keelson_api::yaml::parse;

    use super::*;

    #[test]
    fn a_pod_is_limited_only_where_all_its_containers_are() {
        let pod: Pod = parse(
            "{metadata: {uid: u}, spec: {containers: [
                {resources: {requests: {cpu: 250m, memory: 1Gi}, limits: {cpu: 5m, memory: 1Gi}}},
                {resources: {limits: {memory: 1Gi}}}]}}",
        )
        .unwrap();
        let brief = |set: Resources| (set.cpu_shares, set.cpu_quota_micros, set.memory_bytes);
        let (spec, node) = (&pod.spec, ResourceList::from([("memory", "4Gi".parse::<Quantity>().unwrap())]));
        let tuning = Tuning { cpu_period: std::time::Duration::from_millis(100), ..Tuning::default() };
        let (sizing, none) = (Sizing { tuning: &tuning, capacity: &node }, Allotment::default());
        let (of_pod, of_container) =
            (|spec| sizing.of_pod(spec, &none), |spec, own| sizing.of_container(spec, own, &none, None));
        assert_eq!(cgroup(&pod), "/kubepods/burstable/podu");
        assert_eq!(brief(of_pod(spec)), (Some(256), None, Some(2 << 30)));
        assert_eq!(brief(of_container(spec, &spec.containers[0])), (Some(256), Some(1000), Some(1 << 30)));
        assert_eq!(brief(of_container(spec, &spec.containers[1])), (Some(2), None, Some(1 << 30)));
        assert_eq!([0, 1].map(|index| oom_score(spec, &spec.containers[index], &node)), [750, 999]);
    }
}
