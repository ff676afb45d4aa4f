use std::sync::Arc;

use keelson_api::core::v1::{Endpoints, Pod, Service};
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::{Object, format_str};

use super::{OVER_CAPACITY, mirroring, plan};
use crate::plan::{Action, Plan};
use crate::testing::{describe, object, pod};

fn written<T: Object + Clone>(plan: Plan) -> Vec<T> {
    let created = plan.stages.into_iter().flatten().map(|step| match step.action {
        Action::Create(object) => object.downcast_ref::<T>().unwrap().clone(),
        _ => panic!("nothing exists yet"),
    });
    created.collect()
}

fn addressed(lines: impl IntoIterator<Item = &'static str>) -> Vec<Arc<Pod>> {
    let with_address = |(line, number): (&str, u32)| {
        let mut pod = Pod::clone(&pod(&format!("p{number} app=web {line}")));
        pod.status.pod_ip = format_str!("10.0.{}.{}", number / 256, number % 256);
        Arc::new(pod)
    };
    lines.into_iter().zip(1..).map(with_address).collect()
}

#[test]
fn pods_are_listed_by_readiness_and_at_most_a_thousand() {
    let publish = |spec: &str, pods: &[Arc<Pod>]| {
        let service =
            object::<Service>("web", "", &format!("spec: {{selector: {{app: web}}, ipFamilies: [IPv4], {spec}}}"));
        let made = written::<Endpoints>(plan(&service, pods, None)).remove(0);
        assert!(plan(&service, pods, Some(&made)).is_empty());
        let sizes = made.subsets.iter().map(|subset| (subset.addresses.len(), subset.not_ready_addresses.len()));
        (sizes.collect::<Vec<_>>(), made.metadata.annotations.contains_key(OVER_CAPACITY))
    };
    let mixed = addressed(["up", "", "up deleting", "exit=0"]);
    assert_eq!(publish("ports: [{targetPort: 80}]", &mixed), (vec![(1, 1)], false));
    assert_eq!(publish("publishNotReadyAddresses: true", &mixed), (vec![(3, 0)], false));
    assert_eq!(publish("ports: [{targetPort: unknown}]", &mixed), (vec![], false));
    assert_eq!(publish("", &addressed([""; 5].into_iter().chain(["up"; 998]))), (vec![(998, 2)], true));
}

#[test]
fn a_mirror_follows_its_source() {
    let source = |metadata, addresses: &str| {
        object::<Endpoints>("web", metadata, &format!("subsets: [{{addresses: [{addresses}], ports: [{{port: 80}}]}}]"))
    };
    let both = source("", "{ip: 10.0.0.1}, {ip: 'fd00::1'}");
    let named = |mut slice: EndpointSlice| {
        slice.metadata.name = slice.address_type.clone();
        Arc::new(slice)
    };
    let held: Vec<_> = written(mirroring::plan(Some(&both), &[])).into_iter().map(named).collect();
    let check = |source: Option<&Endpoints>, expected: &str| {
        let first =
            |slice: &dyn Object| slice.downcast_ref::<EndpointSlice>().unwrap().endpoints[0].addresses[0].to_string();
        assert_eq!(describe(&mirroring::plan(source, &held), first), expected);
    };
    check(Some(&both), "");
    check(Some(&source("", "{ip: 10.0.0.2}")), "update IPv4 10.0.0.2; delete IPv6");
    check(
        Some(&source("labels: {endpointslice.kubernetes.io/skip-mirror: 'true'}", "{ip: 10.0.0.1}")),
        "delete IPv4, delete IPv6",
    );
    check(None, "delete IPv4, delete IPv6");
}
