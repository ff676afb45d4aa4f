//! What pods ask for and nodes offer, reduced once to integers.

use std::borrow::Cow;

use keelson_api::core::v1::{Container, ContainerStatus, Pod, PodSpec, Volume};
use keelson_api::pod::ResourceList;
use keelson_api::{ObjectKey, Str};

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

    pub fn get(&self, name: &str) -> i64 {
        match name {
            "cpu" => self.cpu,
            "memory" => self.memory,
            "pods" => self.pods,
            _ => self.other(name),
        }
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
    /// Those that are attached to the node, or may be.
    pub volumes: i64,
    pub storage: Vec<Storage>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Storage {
    Claim(ObjectKey),
    /// A pod's own iSCSI volume.
    Target {
        iqn: Str,
        is_read_only: bool,
    },
}

fn storage(pod: &Pod, volume: &Volume) -> Option<Storage> {
    let target = || {
        volume
            .volume_source
            .iscsi
            .as_ref()
            .map(|own| Storage::Target { iqn: own.iqn.clone(), is_read_only: own.read_only })
    };
    pod.claim_for(volume).map(|name| Storage::Claim(ObjectKey::new(&pod.metadata.namespace, &name))).or_else(target)
}

fn statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses)
}

/// The requests that the container runs with, if its node has not carried out a resize.
fn outdated_requests<'a>(pod: &'a Pod, container: &Container) -> Option<&'a ResourceList> {
    let running = &statuses(pod).find(|status| status.name == container.name)?.resources.as_ref()?.requests;
    (*running != container.resources.requests).then_some(running)
}

pub fn is_resizing(pod: &Pod) -> bool {
    pod.spec.all_containers().any(|container| outdated_requests(pod, container).is_some())
}

/// In mid-resize a container counts at the larger of its two sizes, unless its node has refused the new one.
fn effective_spec(pod: &Pod) -> Cow<'_, PodSpec> {
    if !is_resizing(pod) {
        return Cow::Borrowed(&pod.spec);
    }
    let is_refused = pod.condition("PodResizePending").is_some_and(|held| held.reason == "Infeasible");
    let mut spec = pod.spec.clone();
    for container in spec.init_containers.iter_mut().chain(&mut spec.containers) {
        for (name, &running) in outdated_requests(pod, container).into_iter().flatten() {
            let asked = container.resources.requests.get(name).filter(|_| !is_refused).copied();
            container.resources.requests.insert(name.clone(), asked.map_or(running, |asked| asked.max(running)));
        }
    }
    Cow::Owned(spec)
}

fn is_attached(volume: &Volume) -> bool {
    let source = &volume.volume_source;
    source.persistent_volume_claim.is_some()
        || source.ephemeral.is_some()
        || source.iscsi.is_some()
        || source.fc.is_some()
}

impl Demand {
    pub fn of(pod: &Pod) -> Self {
        let spec = effective_spec(pod);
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
            volumes: spec.volumes.iter().map(|volume| i64::from(is_attached(volume))).sum(),
            storage: spec.volumes.iter().filter_map(|volume| storage(pod, volume)).collect(),
            requests,
        }
    }

    pub fn claims(&self) -> impl Iterator<Item = &ObjectKey> {
        self.storage.iter().filter_map(|own| if let Storage::Claim(key) = own { Some(key) } else { None })
    }

    pub fn add(&mut self, more: &Self) {
        self.requests.add(&more.requests);
        self.nominal_cpu = self.nominal_cpu.saturating_add(more.nominal_cpu);
        self.nominal_memory = self.nominal_memory.saturating_add(more.nominal_memory);
        self.ports.extend_from_slice(&more.ports);
        self.volumes += more.volumes;
        self.storage.extend_from_slice(&more.storage);
    }

    /// Sums saturate, so they are made anew rather than reduced.
    pub fn sum<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut total = Self::default();
        all.into_iter().for_each(|demand| total.add(demand));
        total
    }
}
