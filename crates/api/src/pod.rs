//! Readings of a pod that several components must agree on.

use crate::core::v1::{Container, Pod, PodCondition, PodSpec, ResourceRequirements, Taint, Toleration};
use crate::{Map, Quantity};

pub type ResourceList = Map<Quantity>;

impl Pod {
    pub fn condition(&self, name: &str) -> Option<&PodCondition> {
        self.status.conditions.iter().find(|condition| condition.type_ == name)
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|condition| condition.status == "True")
    }

    /// Whether its containers have ended for good.
    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// Whether it counts towards its controller's replicas.
    pub fn is_active(&self) -> bool {
        !self.is_finished() && !self.metadata.is_deleting()
    }
}

impl Container {
    /// Whether, as an init container, it keeps running beside the main ones.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

impl PodSpec {
    /// The init containers and then the main ones.
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    /// The most that the pod asks for at any moment of its life, overhead included.
    pub fn total_requests(&self) -> ResourceList {
        let mut total = self.peak(|resources| &resources.requests);
        add(&mut total, &self.overhead);
        total
    }

    /// The same for limits. A resource that some container leaves unlimited is still summed over the others.
    pub fn total_limits(&self) -> ResourceList {
        let mut total = self.peak(|resources| &resources.limits);
        for (name, limit) in total.iter_mut() {
            *limit = *limit + self.overhead.get(name).copied().unwrap_or_default();
        }
        total
    }

    fn peak(&self, amounts: fn(&ResourceRequirements) -> &ResourceList) -> ResourceList {
        let (mut running, mut peak) = (ResourceList::new(), ResourceList::new());
        for container in &self.init_containers {
            let mut during = running.clone();
            add(&mut during, amounts(&container.resources));
            raise(&mut peak, &during);
            if container.is_sidecar() {
                running = during;
            }
        }
        self.containers.iter().for_each(|container| add(&mut running, amounts(&container.resources)));
        raise(&mut running, &peak);
        running.extend(self.resources.iter().flat_map(|whole_pod| amounts(whole_pod).clone()));
        running
    }

    /// `Guaranteed`, `Burstable` or `BestEffort`.
    pub fn qos_class(&self) -> &'static str {
        const COUNTED: [&str; 2] = ["cpu", "memory"];
        let amount = |list: &ResourceList, name: &str| list.get(name).copied().filter(Quantity::is_positive);
        let whole_pod = self.resources.as_deref().filter(|set| !set.requests.is_empty() || !set.limits.is_empty());
        let sets: Vec<&ResourceRequirements> = match whole_pod {
            Some(whole_pod) => vec![whole_pod],
            None => self.all_containers().map(|container| &container.resources).collect(),
        };
        let mut pairs =
            sets.iter().flat_map(|set| COUNTED.map(|name| (amount(&set.requests, name), amount(&set.limits, name))));
        if pairs.clone().all(|pair| pair == (None, None)) {
            "BestEffort"
        } else if pairs.all(|(request, limit)| limit.is_some() && request == limit) {
            "Guaranteed"
        } else {
            "Burstable"
        }
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.operator == "Exists" || self.value == taint.value)
    }
}

fn add(total: &mut ResourceList, more: &ResourceList) {
    for (name, &amount) in more {
        total.insert(name.clone(), total.get(name).map_or(amount, |&sum| sum + amount));
    }
}

fn raise(peak: &mut ResourceList, seen: &ResourceList) {
    for (name, &amount) in seen {
        peak.insert(name.clone(), peak.get(name).map_or(amount, |&most| most.max(amount)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(yaml: &str) -> PodSpec {
        crate::yaml::parse(yaml).unwrap()
    }

    #[test]
    fn requests_peak_with_sidecars_and_overhead() {
        let pod = spec(
            "initContainers:
             - {restartPolicy: Always, resources: {requests: {cpu: 1, memory: 1Mi}}}
             - {resources: {requests: {cpu: 4}}}
containers: [{resources: {requests: {cpu: 2, memory: 2Mi}}}]
overhead: {cpu: 100m}",
        );
        let total: Vec<String> = pod.total_requests().values().map(ToString::to_string).collect();
        assert_eq!(total, ["5100m", "3Mi"]);
    }

    #[test]
    fn qos_follows_cpu_and_memory() {
        let class = |resources: &str| spec(&format!("containers: [{{resources: {resources}}}]")).qos_class();
        assert_eq!(class("{requests: {cpu: 0, example.com/gpu: 1}}"), "BestEffort");
        assert_eq!(class("{requests: {cpu: 1}, limits: {cpu: 1}}"), "Burstable");
        assert_eq!(class("{requests: {cpu: 1, memory: 1Gi}, limits: {cpu: 1000m, memory: 1Gi}}"), "Guaranteed");
    }
}
