//! Why a Service leads nowhere.

use std::sync::Arc;

use keelson_api::core::v1::{Pod, Service};
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::{IntOrString, Map, Shared, Str};

use super::blame;
use crate::{Explanation, State, View};

fn pairs(labels: impl Iterator<Item = (impl std::fmt::Display, impl std::fmt::Display)>) -> String {
    Vec::from_iter(labels.map(|(key, value)| format!("{key}={value}"))).join(",")
}

/// `None` if the caller may not know.
fn ready_endpoints(view: &View<'_>, Service { metadata, .. }: &Service) -> Option<usize> {
    let slices = view.list::<EndpointSlice>(&metadata.namespace)?;
    let own = slices.iter().filter(|slice| slice.metadata.labels.text("kubernetes.io/service-name") == metadata.name);
    let first_family = own.clone().map(|slice| &slice.address_type).min();
    let endpoints = own.filter(|slice| Some(&slice.address_type) == first_family).flat_map(|slice| &slice.endpoints);
    Some(endpoints.filter(|endpoint| endpoint.conditions.ready != Some(false)).count())
}

pub(super) fn explain(view: &View<'_>, service: &Service, why: &mut Explanation, depth: usize) {
    let (Service { metadata, spec, status, .. }, selector) = (service, &service.spec.selector);
    if spec.type_ == "ExternalName" {
        why.summary = format!("is another name for {}", spec.external_name);
        return;
    }
    let pods = view
        .list::<Pod>(&metadata.namespace)
        .map(|all| Vec::from_iter(all.into_iter().filter(|pod| !pod.is_finished())));
    let selected = Vec::from_iter(
        pods.iter().flatten().filter(|pod| !selector.is_empty() && pod.metadata.labels.includes(selector)),
    );
    let ready_pods =
        (pods.is_some() && !selector.is_empty()).then(|| selected.iter().filter(|pod| pod.is_ready()).count());
    (why.state, why.summary) = match ready_endpoints(view, service).or(ready_pods) {
        None => (State::Waiting, "has endpoints or not; you may list neither them nor its pods".into()),
        Some(0) => (State::Failing, "has no ready endpoints".into()),
        Some(count) => (State::Healthy, format!("has {count} ready endpoint{}", if count == 1 { "" } else { "s" })),
    };
    if why.state == State::Failing {
        match &pods {
            _ if selector.is_empty() => why.fail("It has no selector.", "give it one, or make an EndpointSlice for it"),
            Some(pods) if selected.is_empty() => explain_selector(selector, pods, why),
            Some(_) => blame(view, selected.iter().map(|&pod| pod.clone() as Shared), why, depth),
            None => why.detail("You may not list its pods, where the cause may lie."),
        }
    }
    explain_ports(service, &selected, why);
    if spec.type_ == "LoadBalancer" && status.load_balancer.ingress.is_empty() {
        why.state = why.state.max(State::Waiting);
        why.detail("Its load balancer has no address yet.");
        view.warnings(metadata)
            .take(1)
            .for_each(|event| why.fail(&event.message, "change the Service as the message says"));
    }
}

fn explain_selector(selector: &Map<Str>, pods: &[Arc<Pod>], why: &mut Explanation) {
    why.detail(format_args!(
        "No pod in the namespace {} has the labels {}.",
        why.namespace.clone(),
        pairs(selector.iter())
    ));
    why.remedy("correct the Service's selector or the pods' labels, or start the pods");
    // A label with the same key counts by how alike its value is.
    let likeness = |pod: &Pod| -> usize {
        let alike = |(key, value): (&Str, &Str)| {
            Some(1 + pod.metadata.labels.get(key)?.chars().zip(value.chars()).filter(|(a, b)| a == b).count())
        };
        selector.iter().filter_map(alike).sum()
    };
    if let Some(nearest) = pods.iter().max_by_key(|pod| likeness(pod)).filter(|pod| likeness(pod) > 0) {
        let own = nearest.metadata.labels.iter().filter(|(key, _)| selector.contains_key(key));
        why.detail(format_args!("The nearest is {}, with {}.", nearest.metadata.name, pairs(own)));
    }
}

fn explain_ports(service: &Service, pods: &[&Arc<Pod>], why: &mut Explanation) {
    let offered = Vec::from_iter(pods.iter().flat_map(|pod| pod.spec.all_containers()).flat_map(|own| &own.ports));
    for port in service.spec.ports.iter().filter(|_| !pods.is_empty()) {
        match &port.target_port {
            IntOrString::Int(number)
                if !offered.is_empty() && offered.iter().all(|own| own.container_port != *number) =>
            {
                let declared = offered[0].container_port;
                why.detail(format_args!("Its port {} leads to {number}, but its pods declare {declared}; if calls are refused, that is why.", port.port));
            }
            IntOrString::Str(name) if offered.iter().all(|own| own.name != name) => why.fail(
                format_args!("Its port {} leads to the port called {name}, which none of its pods has.", port.port),
                "correct the targetPort, or give that name to a container's port",
            ),
            _ => {}
        }
    }
}
