//! Copies the Endpoints that users write for a Service without a selector into EndpointSlices, which proxies read.

use std::{net::IpAddr, sync::Arc};

use keelson_api::core::v1::{EndpointSubset, Endpoints, Service};
use keelson_api::discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice};
use keelson_api::meta::v1::{DeleteOptions, ObjectMeta, OwnerReference};
use keelson_api::{ObjectKey, Served, format_str};
use keelson_client::WorkQueue;

use crate::executor::Executor;
use crate::ownership;
use crate::plan::{Plan, Step};
use crate::selected_pods::{self, MANAGED_BY, SERVICE_NAME};

const MANAGER: &str = "endpointslicemirroring-controller.k8s.io";
const SKIP: &str = "endpointslice.kubernetes.io/skip-mirror";
const LEADER: &str = "control-plane.alpha.kubernetes.io/leader";
const NOT_COPIED: [&str; 2] =
    ["kubectl.kubernetes.io/last-applied-configuration", "endpoints.kubernetes.io/last-change-trigger-time"];
const CAPACITY: usize = 1000;

pub async fn run(executor: Executor) {
    let (caches, queue) = (&executor.caches, WorkQueue::default());
    let (services, all, slices) = (caches.of::<Service>(), caches.of::<Endpoints>(), caches.of::<EndpointSlice>());
    tokio::join!(services.synced(), all.synced(), slices.synced());
    let mirrors = slices.index("mirrored for service", |slice| {
        selected_pods::service_of(slice, MANAGER).into_iter().map(|service| format_str!("{service}")).collect()
    });
    ownership::follow(&services, &queue);
    ownership::follow(&all, &queue);
    let keys = queue.clone();
    slices.on_change(move |old, new| {
        keys.add_all(old.into_iter().chain(new).filter_map(|slice| selected_pods::service_of(slice, MANAGER)));
    });
    let plan = move |key: &ObjectKey| {
        let is_manual = services.get(key).is_some_and(|service| service.spec.selector.is_empty());
        plan(all.get(key).as_deref().filter(|_| is_manual), &mirrors.get(&key.to_string()))
    };
    executor.drive(&queue, plan).await;
}

pub fn plan(source: Option<&Endpoints>, held: &[Arc<EndpointSlice>]) -> Plan {
    let is_mirrored = |source: &&Endpoints| {
        source.metadata.labels.text(SKIP) != "true" && !source.metadata.annotations.contains_key(LEADER)
    };
    let mut unused: Vec<&Arc<EndpointSlice>> = held.iter().filter(|slice| !slice.metadata.is_deleting()).collect();
    let mut writes = Vec::new();
    for slice in source.filter(is_mirrored).map(slices).unwrap_or_default() {
        let alike = |held: &&Arc<EndpointSlice>| held.address_type == slice.address_type;
        let found = (unused
            .iter()
            .position(|held| alike(held) && held.endpoints == slice.endpoints && held.ports == slice.ports))
        .or_else(|| unused.iter().position(alike));
        let Some(held) = found.map(|at| unused.remove(at)) else {
            writes.push(Step::create(slice));
            continue;
        };
        let ObjectMeta { labels, annotations, owner_references, .. } = slice.metadata;
        let metadata = ObjectMeta { labels, annotations, owner_references, ..held.metadata.clone() };
        let updated = EndpointSlice { metadata, type_meta: held.type_meta.clone(), ..slice };
        writes.extend((updated != **held).then(|| Step::update(updated)));
    }
    let delete =
        |slice: &Arc<EndpointSlice>| Step::delete(EndpointSlice::resource(), &slice.metadata, DeleteOptions::default());
    Plan::at_once(writes).then(unused.into_iter().map(delete))
}

/// One for each subset and address family.
fn slices(source: &Endpoints) -> Vec<EndpointSlice> {
    let mut metadata = ObjectMeta {
        namespace: source.metadata.namespace.clone(),
        generate_name: format_str!("{}-", source.metadata.name),
        labels: source.metadata.labels.clone(),
        annotations: source.metadata.annotations.clone(),
        owner_references: vec![OwnerReference::to_controller(source)],
        ..ObjectMeta::default()
    };
    metadata.labels.extend([(SERVICE_NAME, source.metadata.name.as_str()), (MANAGED_BY, MANAGER)]);
    metadata.annotations.retain(|name, _| !NOT_COPIED.contains(&name.as_str()));
    let slice = |subset: &EndpointSubset, family: &str| {
        let ports = subset.ports.iter().map(|port| EndpointPort {
            name: Some(port.name.clone()),
            protocol: Some(port.protocol.clone()),
            port: Some(port.port),
            app_protocol: port.app_protocol.clone(),
        });
        let (metadata, address_type, endpoints) = (metadata.clone(), family.into(), endpoints(subset, family));
        EndpointSlice { metadata, address_type, endpoints, ports: ports.collect(), ..EndpointSlice::default() }
    };
    let all = source.subsets.iter().flat_map(|subset| ["IPv4", "IPv6"].map(|family| slice(subset, family)));
    all.filter(|slice| !slice.endpoints.is_empty()).collect()
}

fn endpoints(subset: &EndpointSubset, family: &str) -> Vec<Endpoint> {
    let ready = subset.addresses.iter().map(|address| (address, true));
    let all = ready.chain(subset.not_ready_addresses.iter().map(|address| (address, false))).take(CAPACITY);
    all.filter_map(|(address, ready)| {
        let ip = address.ip.parse::<IpAddr>().ok().filter(|ip| ip.is_ipv6() == (family == "IPv6"))?;
        Some(Endpoint {
            addresses: vec![format_str!("{ip}")],
            conditions: EndpointConditions { ready: Some(ready), ..EndpointConditions::default() },
            hostname: Some(address.hostname.clone()).filter(|name| !name.is_empty()),
            node_name: address.node_name.clone(),
            target_ref: address.target_ref.clone(),
            ..Endpoint::default()
        })
    })
    .collect()
}
