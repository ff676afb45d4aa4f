//! What pods ask for and nodes offer, reduced once to integers.

use keelson_api::Str;
use keelson_api::core::v1::{Container, PodSpec};
use keelson_api::pod::ResourceList;

/// What scoring assumes of a container that requests nothing, so that such pods spread too.
const NOMINAL_MILLICORES: i64 = 100;
const NOMINAL_BYTES: i64 = 200 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Amounts {
    /// In thousandths of a core.
    pub cpu: i64,
    pub memory: i64,
    pub pods: i64,
    /// Ephemeral storage, huge pages and extended resources.
    pub others: Vec<(Str, i64)>,
}

impl Amounts {
    pub fn of(list: &ResourceList) -> Self {
        let mut amounts = Self::default();
        for (name, quantity) in list.iter().filter(|(_, quantity)| quantity.is_positive()) {
            match name.as_str() {
                "cpu" => amounts.cpu = quantity.millis(),
                "memory" => amounts.memory = quantity.units(),
                "pods" => amounts.pods = quantity.units(),
                _ => amounts.others.push((name.clone(), quantity.units())),
            }
        }
        amounts
    }

    pub fn other(&self, name: &str) -> i64 {
        self.others.iter().find(|(held, _)| held == name).map_or(0, |(_, amount)| *amount)
    }

    pub fn add(&mut self, more: &Self) {
        self.cpu = self.cpu.saturating_add(more.cpu);
        self.memory = self.memory.saturating_add(more.memory);
        self.pods = self.pods.saturating_add(more.pods);
        for (name, amount) in &more.others {
            match self.others.iter_mut().find(|(held, _)| held == name) {
                Some((_, sum)) => *sum = sum.saturating_add(*amount),
                None => self.others.push((name.clone(), *amount)),
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct HostPort {
    pub number: i32,
    pub protocol: Str,
    /// Empty for every address.
    pub address: Str,
}

impl HostPort {
    pub fn collides(&self, other: &Self) -> bool {
        self.number == other.number
            && self.protocol == other.protocol
            && (self.address == other.address || self.address.is_empty() || other.address.is_empty())
    }
}

/// What one pod, or all the pods of a node, take up.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    pub requests: Amounts,
    /// CPU and memory for scoring, with a nominal amount for each container that requests none.
    pub nominal_cpu: i64,
    pub nominal_memory: i64,
    pub ports: Vec<HostPort>,
}

impl Demand {
    pub fn of(spec: &PodSpec) -> Self {
        let requests = Amounts { pods: 1, ..Amounts::of(&spec.total_requests()) };
        let running = spec.init_containers.iter().filter(|container| container.is_sidecar()).chain(&spec.containers);
        let nominal = |name: &str, requested: i64, each: i64| {
            let whole_pod = spec.resources.as_ref().is_some_and(|resources| resources.requests.contains_key(name));
            let is_silent = |container: &&Container| !whole_pod && !container.resources.requests.contains_key(name);
            running.clone().filter(is_silent).fold(requested, |sum, _| sum.saturating_add(each))
        };
        let ports = running.clone().flat_map(|container| &container.ports).filter(|port| port.host_port > 0);
        let ports = ports.map(|port| HostPort {
            number: port.host_port,
            protocol: if port.protocol.is_empty() { "TCP".into() } else { port.protocol.clone() },
            address: if matches!(port.host_ip.as_str(), "0.0.0.0" | "::") {
                Str::default()
            } else {
                port.host_ip.clone()
            },
        });
        Self {
            nominal_cpu: nominal("cpu", requests.cpu, NOMINAL_MILLICORES),
            nominal_memory: nominal("memory", requests.memory, NOMINAL_BYTES),
            ports: ports.collect(),
            requests,
        }
    }

    pub fn add(&mut self, more: &Self) {
        self.requests.add(&more.requests);
        self.nominal_cpu = self.nominal_cpu.saturating_add(more.nominal_cpu);
        self.nominal_memory = self.nominal_memory.saturating_add(more.nominal_memory);
        self.ports.extend_from_slice(&more.ports);
    }
}
