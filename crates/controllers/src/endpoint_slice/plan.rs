//! Packs endpoints into slices, rewriting as few as it can: each write goes to every node.

use std::{collections::BTreeMap, sync::Arc};

use keelson_api::core::v1::{Pod, Service};
use keelson_api::discovery::v1::{Endpoint, EndpointPort, EndpointSlice};
use keelson_api::meta::v1::{DeleteOptions, ObjectMeta, OwnerReference};
use keelson_api::{Map, ObjectKey, Served, Str, format_str};

use crate::plan::{Plan, Step};
use crate::selected_pods::{self, MANAGED_BY, SERVICE_NAME};

const CAPACITY: usize = 100;
const MANAGER: &str = "endpointslice-controller.k8s.io";

pub type ZoneOf<'a> = &'a dyn Fn(&str) -> Option<Str>;

/// Endpoints that can share a slice, by the names of their pods.
struct Group {
    family: Str,
    ports: Vec<EndpointPort>,
    unplaced: BTreeMap<Str, Endpoint>,
}

/// A slice as it should be, and as it is if it exists.
struct Draft<'a> {
    held: Option<&'a EndpointSlice>,
    slice: EndpointSlice,
}

/// The Service for which this controller keeps the slice.
pub fn service_of(slice: &EndpointSlice) -> Option<ObjectKey> {
    selected_pods::service_of(slice, MANAGER)
}

pub fn plan(service: &Service, pods: &[Arc<Pod>], zone_of: ZoneOf, slices: &[Arc<EndpointSlice>]) -> Plan {
    let is_ours =
        |slice: &&EndpointSlice| slice.metadata.controller().is_some_and(|owner| owner.uid == service.metadata.uid);
    let (mut unused, foreign): (Vec<_>, Vec<_>) =
        slices.iter().map(|slice| &**slice).filter(|slice| !slice.metadata.is_deleting()).partition(is_ours);
    if service.metadata.is_deleting() {
        // Dependents that are being orphaned must not be replaced, or removed.
        return write(
            pack_all(service, pods, zone_of, &mut unused).into_iter().filter(|draft| draft.held.is_some()),
            [],
        );
    }
    let mut drafts = pack_all(service, pods, zone_of, &mut unused);
    // One update does the work of a deletion and a creation.
    for draft in drafts.iter_mut().filter(|draft| draft.held.is_none()) {
        if let Some(at) = unused.iter().position(|slice| slice.address_type == draft.slice.address_type) {
            let held = unused.swap_remove(at);
            draft.slice.metadata = ObjectMeta { labels: labels(service), ..held.metadata.clone() };
            draft.held = Some(held);
        }
    }
    write(drafts, unused.into_iter().chain(foreign))
}

/// Deletions come last, so that no endpoint is missing in between.
fn write<'a>(drafts: impl IntoIterator<Item = Draft<'a>>, unused: impl IntoIterator<Item = &'a EndpointSlice>) -> Plan {
    let changed = drafts.into_iter().filter(Draft::is_changed);
    let writes =
        changed.map(|Draft { held, slice }| if held.is_some() { Step::update(slice) } else { Step::create(slice) });
    let delete =
        |slice: &EndpointSlice| Step::delete(EndpointSlice::resource(), &slice.metadata, DeleteOptions::default());
    Plan::at_once(writes).then(unused.into_iter().map(delete))
}

fn pack_all<'a>(
    service: &Service,
    pods: &[Arc<Pod>],
    zone_of: ZoneOf,
    unused: &mut Vec<&'a EndpointSlice>,
) -> Vec<Draft<'a>> {
    groups(service, pods, zone_of).into_iter().flat_map(|group| pack(service, group, unused)).collect()
}

fn groups(service: &Service, pods: &[Arc<Pod>], zone_of: ZoneOf) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for family in service.spec.ip_families.iter().filter(|_| selected_pods::has_selector(service)) {
        let first = groups.len();
        for pod in pods.iter().filter(|pod| selected_pods::is_reachable(pod) && selected_pods::selects(service, pod)) {
            let Some(address) = selected_pods::address(pod, family) else { continue };
            let ports = selected_pods::ports(service, pod);
            let at = (first..groups.len()).find(|&at| groups[at].ports == ports).unwrap_or_else(|| {
                groups.push(Group { family: family.clone(), ports, unplaced: BTreeMap::new() });
                groups.len() - 1
            });
            let endpoint = selected_pods::endpoint(service, pod, address, zone_of(&pod.spec.node_name));
            groups[at].unplaced.insert(pod.metadata.name.clone(), endpoint);
        }
        // An empty slice tells readers that the Service has been looked at.
        if groups.len() == first {
            groups.push(Group { family: family.clone(), ports: Vec::new(), unplaced: BTreeMap::new() });
        }
    }
    groups
}

/// Takes from `unused` the slices that the group keeps.
fn pack<'a>(service: &Service, mut group: Group, unused: &mut Vec<&'a EndpointSlice>) -> Vec<Draft<'a>> {
    let mut drafts = Vec::new();
    unused.retain(|&held| {
        if held.address_type != group.family || held.ports != group.ports {
            return true;
        }
        let pods = held.endpoints.iter().filter_map(|endpoint| endpoint.target_ref.as_ref());
        let endpoints: Vec<Endpoint> = pods.filter_map(|pod| group.unplaced.remove(&pod.name)).collect();
        if endpoints.is_empty() {
            return true;
        }
        let metadata = ObjectMeta { labels: labels(service), ..held.metadata.clone() };
        drafts.push(Draft { held: Some(held), slice: group.slice(metadata, endpoints) });
        false
    });

    // Slices that must be written anyway are filled first, then one that has room for all the rest.
    let mut rest = std::mem::take(&mut group.unplaced).into_values();
    let room = |draft: &Draft| CAPACITY.saturating_sub(draft.slice.endpoints.len());
    for draft in drafts.iter_mut().filter(|draft| draft.is_changed()) {
        let room = room(draft);
        draft.slice.endpoints.extend(rest.by_ref().take(room));
    }
    while rest.len() > 0 || drafts.is_empty() {
        match drafts.iter_mut().filter(|draft| room(draft) >= rest.len()).min_by_key(|draft| room(draft)) {
            Some(fullest) => fullest.slice.endpoints.extend(rest.by_ref()),
            None => {
                let slice = group.slice(new_metadata(service), rest.by_ref().take(CAPACITY).collect());
                drafts.push(Draft { held: None, slice });
            }
        }
    }
    drafts
}

impl Group {
    fn slice(&self, metadata: ObjectMeta, endpoints: Vec<Endpoint>) -> EndpointSlice {
        let (address_type, ports) = (self.family.clone(), self.ports.clone());
        EndpointSlice { metadata, address_type, ports, endpoints, ..EndpointSlice::default() }
    }
}

impl Draft<'_> {
    fn is_changed(&self) -> bool {
        let slice = &self.slice;
        self.held.is_none_or(|held| {
            held.endpoints != slice.endpoints
                || held.ports != slice.ports
                || held.metadata.labels != slice.metadata.labels
        })
    }
}

fn new_metadata(service: &Service) -> ObjectMeta {
    ObjectMeta {
        namespace: service.metadata.namespace.clone(),
        generate_name: format_str!("{}-", service.metadata.name),
        labels: labels(service),
        owner_references: vec![OwnerReference::to_controller(service)],
        ..ObjectMeta::default()
    }
}

fn labels(service: &Service) -> Map<Str> {
    let mut labels = selected_pods::inherited_labels(service);
    labels.insert(SERVICE_NAME, service.metadata.name.clone());
    labels.insert(MANAGED_BY, MANAGER);
    labels
}
