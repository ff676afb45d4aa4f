//! The v1 Endpoints that older clients read: one for each Service that has a selector.

pub mod mirroring;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use keelson_api::core::v1::{EndpointAddress, EndpointPort, EndpointSubset, Endpoints, Pod, Service};
use keelson_api::meta::v1::{DeleteOptions, ObjectMeta};
use keelson_api::{ObjectKey, Served, Str};
use keelson_client::WorkQueue;

use crate::executor::Executor;
use crate::plan::{Action, Plan, Step};
use crate::selected_pods;

const CAPACITY: usize = 1000;
const MANAGED_BY: &str = "endpoints.kubernetes.io/managed-by";
const MANAGER: &str = "endpoint-controller";
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";

pub async fn run(executor: Executor) {
    let caches = &executor.caches;
    let (services, all, pods) = (caches.of::<Service>(), caches.of::<Endpoints>(), caches.of::<Pod>());
    tokio::join!(services.synced(), all.synced(), pods.synced());
    // Endpoints have no owner reference. Those to be removed are known by UID, since users may write a successor
    // before they make its Service.
    let (queue, removals) = (WorkQueue::default(), WorkQueue::<(ObjectKey, Str)>::default());
    let removal = |held: Arc<Endpoints>| (held.metadata.key(), held.metadata.uid.clone());
    let (keys, doomed, known) = (queue.clone(), removals.clone(), all.clone());
    services.on_change(move |old, new| match new {
        Some(service) => keys.add(service.metadata.key()),
        None => doomed.add_all(old.and_then(|service| known.get(&service.metadata.key())).map(removal)),
    });
    let (keys, doomed, known) = (queue.clone(), removals.clone(), services.clone());
    all.on_change(move |old, new| match (old, new) {
        (Some(removed), None) => keys.add(removed.metadata.key()),
        (None, Some(held)) if held.metadata.labels.text(MANAGED_BY) == MANAGER => {
            doomed.add_all(known.get(&held.metadata.key()).is_none().then(|| removal(held.clone())));
        }
        _ => {}
    });
    selected_pods::follow(&pods, &services, &queue);

    let (known, held) = (services.clone(), all.clone());
    let remove =
        move |(key, uid): &(ObjectKey, Str)| match held.get(key) {
            Some(held) if held.metadata.uid == uid && known.get(key).is_none() => {
                Plan::at_once([Step::new(Service::resource(), key.clone(), Action::ConfirmAbsent)])
                    .then([Step::delete(Endpoints::resource(), &held.metadata, DeleteOptions::default())])
            }
            _ => Plan::default(),
        };
    let publish = move |key: &ObjectKey| {
        let service = services.get(key).filter(|service| selected_pods::has_selector(service));
        service
            .map(|service| plan(&service, &pods.in_namespace(&key.namespace), all.get(key).as_deref()))
            .unwrap_or_default()
    };
    tokio::join!(executor.drive(&queue, publish), executor.drive(&removals, remove));
}

fn plan(service: &Service, pods: &[Arc<Pod>], held: Option<&Endpoints>) -> Plan {
    let meta = &service.metadata;
    let empty = || Endpoints { metadata: ObjectMeta::named(&meta.namespace, &meta.name), ..Endpoints::default() };
    let mut wanted = held.cloned().unwrap_or_else(empty);
    wanted.metadata.labels = selected_pods::inherited_labels(service);
    wanted.metadata.labels.insert(MANAGED_BY, MANAGER);
    let is_truncated;
    (wanted.subsets, is_truncated) = subsets(service, pods);
    wanted.metadata.annotations.remove(OVER_CAPACITY);
    wanted.metadata.annotations.extend(is_truncated.then_some((OVER_CAPACITY, "truncated")));
    Plan::at_once(match held {
        Some(held) => {
            (*held != wanted).then(|| Step::update(wanted).or_complain(service, "FailedToUpdateEndpoint", ""))
        }
        None => Some(Step::create(wanted).or_complain(service, "FailedToCreateEndpoint", "")),
    })
}

/// Also tells whether any pod was left out for want of room, the unready ones first.
fn subsets(service: &Service, pods: &[Arc<Pod>]) -> (Vec<EndpointSubset>, bool) {
    let (family, publishes_all) = (service.spec.ip_families.first(), service.spec.publish_not_ready_addresses);
    let is_listed = |pod: &&Arc<Pod>| {
        selected_pods::selects(service, pod) && !pod.is_finished() && (publishes_all || !pod.metadata.is_deleting())
    };
    let mut members: Vec<(bool, EndpointAddress, &Pod)> = (pods.iter().filter(is_listed))
        .filter_map(|pod| {
            let address = selected_pods::address(pod, family?)?;
            let endpoint = selected_pods::endpoint(service, pod, address, None);
            let (hostname, node_name) = (endpoint.hostname.unwrap_or_default(), endpoint.node_name);
            let address = EndpointAddress {
                ip: address.to_string().into(),
                hostname,
                node_name,
                target_ref: endpoint.target_ref,
            };
            Some((!publishes_all && !pod.is_ready(), address, &**pod))
        })
        .collect();
    members.sort_by(|one, other| (one.0, &one.1.ip).cmp(&(other.0, &other.1.ip)));
    let is_truncated = members.len() > CAPACITY;

    let mut subsets: BTreeMap<Vec<(Str, i32)>, EndpointSubset> = BTreeMap::new();
    for (is_unready, address, pod) in members.into_iter().take(CAPACITY) {
        let ports = selected_pods::ports(service, pod).into_iter().map(|port| EndpointPort {
            name: port.name.unwrap_or_default(),
            port: port.port.unwrap_or_default(),
            protocol: port.protocol.unwrap_or_default(),
            app_protocol: port.app_protocol,
        });
        let ports: Vec<EndpointPort> = ports.collect();
        if !ports.is_empty() || service.spec.ports.is_empty() {
            let numbers = ports.iter().map(|port| (port.name.clone(), port.port)).collect();
            let subset = subsets.entry(numbers).or_insert(EndpointSubset { ports, ..EndpointSubset::default() });
            if is_unready { &mut subset.not_ready_addresses } else { &mut subset.addresses }.push(address);
        }
    }
    (subsets.into_values().collect(), is_truncated)
}
