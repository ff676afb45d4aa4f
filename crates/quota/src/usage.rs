//! What each kind uses, under the names that quotas give to the amounts.

use std::borrow::Cow;

use keelson_api::core::v1::{PersistentVolumeClaim, Pod, PodSpec, Service};
use keelson_api::pod::ResourceList;
use keelson_api::resource::v1::ResourceClaim;
use keelson_api::{Object, Quantity, QuantityFormat, Resource, Time, format_str};

use crate::add;

const COMPUTE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
/// Resources whose objects a quota also counts without the prefix `count/`.
const COUNTED_BY_NAME: [&str; 7] =
    ["configmaps", "persistentvolumeclaims", "pods", "replicationcontrollers", "resourcequotas", "secrets", "services"];
const OF_STORAGE_CLASS: &str = ".storageclass.storage.k8s.io/";
const OF_DEVICE_CLASS: &str = ".deviceclass.resource.k8s.io/devices";
/// The most that a request for all devices of a class can be given.
const ALL_DEVICES: i64 = 32;

/// Whether it names something that a device plugin or an administrator adds to nodes, such as `example.com/gpu`.
pub fn is_extended(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/")
}

/// Whether objects of the resource can use the amount that a quota calls `name`.
pub fn measures(name: &str, resource: &Resource) -> bool {
    if !resource.namespaced || resource.kind == "Event" && resource.built_in().is_some() {
        return false;
    }
    if let Some(counted) = name.strip_prefix("count/") {
        return counted.split_once('.').unwrap_or((counted, "")) == (&resource.plural, &resource.group);
    }
    let (requested, limited) = (name.strip_prefix("requests."), name.strip_prefix("limits."));
    match (resource.group.as_str(), resource.plural.as_str()) {
        ("", plural) if plural == name => COUNTED_BY_NAME.contains(&plural),
        ("", "pods") => {
            COMPUTE.contains(&requested.or(limited).unwrap_or(name))
                || requested.unwrap_or(name).starts_with("hugepages-")
                || requested.is_some_and(is_extended)
        }
        ("", "services") => matches!(name, "services.nodeports" | "services.loadbalancers"),
        ("", "persistentvolumeclaims") => matches!(
            name.split_once(OF_STORAGE_CLASS).map_or(name, |(_, amount)| amount),
            "persistentvolumeclaims" | "requests.storage"
        ),
        ("resource.k8s.io", "resourceclaims") => name.ends_with(OF_DEVICE_CLASS),
        _ => false,
    }
}

/// When a pod that is being deleted stops counting, so that a lost node cannot hold its quota for ever.
pub fn lapses_at(object: &dyn Object) -> Option<Time> {
    let meta = &object.downcast_ref::<Pod>()?.metadata;
    Some(meta.deletion_timestamp?.plus_seconds(meta.deletion_grace_period_seconds?).plus_seconds(1))
}

fn count(number: impl TryInto<i64>) -> Quantity {
    Quantity::from_units(number.try_into().unwrap_or(i64::MAX), QuantityFormat::Decimal)
}

pub(crate) fn of(resource: &Resource, object: &dyn Object, now: Time) -> ResourceList {
    let mut usage = ResourceList::from([(format_str!("count/{resource}"), count(1))]);
    if let Some(pod) = object.downcast_ref::<Pod>() {
        if pod.is_finished() || lapses_at(pod).is_some_and(|time| time <= now) {
            return usage;
        }
        compute(&as_running(pod), &mut usage);
    } else if let Some(service) = object.downcast_ref() {
        exposure(service, &mut usage);
    } else if let Some(claim) = object.downcast_ref() {
        storage(claim, &mut usage);
    } else if let Some(claim) = object.downcast_ref() {
        devices(claim, &mut usage);
    }
    if resource.group.is_empty() && COUNTED_BY_NAME.contains(&resource.plural.as_str()) {
        usage.insert(resource.plural.clone(), count(1));
    }
    usage
}

fn raise(list: &mut ResourceList, name: &str, amount: Quantity) {
    list.insert(name, list.get(name).map_or(amount, |&held| held.max(amount)));
}

/// A container that is being shrunk holds its former size until the node has resized it.
fn as_running(pod: &Pod) -> Cow<'_, PodSpec> {
    let mut spec = Cow::Borrowed(&pod.spec);
    for status in pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses) {
        let Some(held) = status.resources.as_deref() else { continue };
        if pod.spec.all_containers().any(|own| own.name == status.name && own.resources != *held) {
            let PodSpec { containers, init_containers, .. } = spec.to_mut();
            for own in containers.iter_mut().chain(init_containers).filter(|own| own.name == status.name) {
                held.requests.iter().for_each(|(name, &amount)| raise(&mut own.resources.requests, name, amount));
                held.limits.iter().for_each(|(name, &amount)| raise(&mut own.resources.limits, name, amount));
            }
        }
    }
    spec
}

fn compute(spec: &PodSpec, usage: &mut ResourceList) {
    for (name, amount) in spec.total_requests() {
        usage.insert(format_str!("requests.{name}"), amount);
        if !name.contains('/') {
            usage.insert(name, amount);
        }
    }
    let limits = spec.total_limits().into_iter().filter(|(name, _)| COMPUTE.contains(&name.as_str()));
    usage.extend(limits.map(|(name, amount)| (format_str!("limits.{name}"), amount)));
}

fn exposure(Service { spec, .. }: &Service, usage: &mut ResourceList) {
    let is_balanced = spec.type_ == "LoadBalancer";
    let allocates = spec.type_ == "NodePort" || is_balanced && spec.allocate_load_balancer_node_ports != Some(false);
    usage
        .insert("services.nodeports", count(spec.ports.iter().filter(|port| allocates || port.node_port != 0).count()));
    usage.insert("services.loadbalancers", count(is_balanced));
}

fn storage(claim: &PersistentVolumeClaim, usage: &mut ResourceList) {
    let sizes = [&claim.spec.resources.requests, &claim.status.allocated_resources].map(|list| list.get("storage"));
    let size = sizes.into_iter().flatten().max().copied().unwrap_or_default();
    let (size, class) = (Quantity::from_units(size.units(), size.format()), claim.class());
    usage.insert("requests.storage", size);
    if !class.is_empty() {
        usage.insert(format_str!("{class}{OF_STORAGE_CLASS}requests.storage"), size);
        usage.insert(format_str!("{class}{OF_STORAGE_CLASS}persistentvolumeclaims"), count(1));
    }
}

/// Of a request's alternatives any may be chosen, so each class is charged the most that it might give.
fn devices(claim: &ResourceClaim, usage: &mut ResourceList) {
    for request in &claim.spec.devices.requests {
        let exact = request.exactly.iter().map(|own| (&own.device_class_name, &own.allocation_mode, own.count));
        let choices =
            request.first_available.iter().map(|own| (&own.device_class_name, &own.allocation_mode, own.count));
        let mut most = ResourceList::new();
        for (class, mode, number) in exact.chain(choices) {
            let number = if mode == "All" { ALL_DEVICES } else { number };
            raise(&mut most, &format_str!("{class}{OF_DEVICE_CLASS}"), count(number));
        }
        add(usage, &most);
    }
}
