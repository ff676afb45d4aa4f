//! Cgroups and their limits, by quality of service.

use keelson_api::Quantity;
use keelson_api::core::v1::{Container, Pod, PodSpec};
use keelson_api::pod::ResourceList;
use keelson_runtime::Resources;

const PERIOD_MICROS: u64 = 100_000;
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

fn settings(cpu_request: Option<Quantity>, limit: impl Fn(&str) -> Option<Quantity>) -> Resources {
    let scaled = |cpus: Quantity, one: u64| cpus.millis().unsigned_abs().saturating_mul(one) / 1000;
    let quota = limit("cpu").map(|cpus| scaled(cpus, PERIOD_MICROS).max(SHORTEST_QUOTA_MICROS));
    Resources {
        cpu_shares: Some(scaled(cpu_request.unwrap_or_default(), 1024).clamp(SHARES.0, SHARES.1)),
        cpu_quota_micros: quota,
        cpu_period_micros: quota.map(|_| PERIOD_MICROS),
        memory_bytes: limit("memory").map(|bytes| bytes.units().unsigned_abs()),
        pids: None,
    }
}

/// The pod as a whole is limited only where none of its containers is free.
pub fn of_pod(spec: &PodSpec) -> Resources {
    let total = spec.total_limits();
    settings(amount(&spec.total_requests(), "cpu"), |name| {
        let all_limited = spec.all_containers().all(|each| amount(&each.resources.limits, name).is_some());
        amount(&total, name).filter(|_| all_limited || pod_level_limit(spec, name).is_some())
    })
}

pub fn of_container(spec: &PodSpec, container: &Container) -> Resources {
    let own = &container.resources;
    settings(amount(&own.requests, "cpu"), |name| amount(&own.limits, name).or_else(|| pod_level_limit(spec, name)))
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
        assert_eq!(cgroup(&pod), "/kubepods/burstable/podu");
        assert_eq!(brief(of_pod(spec)), (Some(256), None, Some(2 << 30)));
        assert_eq!(brief(of_container(spec, &spec.containers[0])), (Some(256), Some(1000), Some(1 << 30)));
        assert_eq!(brief(of_container(spec, &spec.containers[1])), (Some(2), None, Some(1 << 30)));
        assert_eq!([0, 1].map(|index| oom_score(spec, &spec.containers[index], &node)), [750, 999]);
    }
}
