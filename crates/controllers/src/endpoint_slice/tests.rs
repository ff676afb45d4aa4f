use std::{ops::Range, sync::Arc};

use keelson_api::core::v1::{Pod, Service};
use keelson_api::discovery::v1::{Endpoint, EndpointSlice};
use keelson_api::{Object, format_str};

use super::plan::plan;
use crate::plan::{Action, Plan};
use crate::testing::{DELETING, describe, object};

const PLAIN: &str = "selector: {app: web}, ports: [{targetPort: 80}]";
const READY: &str = "conditions: [{type: Ready, status: 'True'}]";

fn pod(number: usize, metadata: &str, spec: &str, status: &str) -> Arc<Pod> {
    let rest = format!("spec: {{{spec}}}, status: {{podIP: 10.0.{}.{}, {status}}}", number / 256, number % 256);
    object(&format!("p{number:03}"), &format!("labels: {{app: web}}, {metadata}"), &rest)
}

fn ready(numbers: Range<usize>) -> Vec<Arc<Pod>> {
    numbers.map(|number| pod(number, "", "", READY)).collect()
}

fn planned(spec: &str, pods: &[Arc<Pod>], slices: &[Arc<EndpointSlice>]) -> Plan {
    let service = object::<Service>("web", "", &format!("spec: {{ipFamilies: [IPv4], {spec}}}"));
    plan(&service, pods, &|node| (!node.is_empty()).then(|| format_str!("zone-{node}")), slices)
}

/// The slices that the plain Service has for these pods, called `s0`, `s1` and so on.
fn slices_of(pods: &[Arc<Pod>]) -> Vec<Arc<EndpointSlice>> {
    let created = planned(PLAIN, pods, &[]).stages.into_iter().flatten().zip(0..).map(|(step, number)| {
        let Action::Create(mut slice) = step.action else { panic!("nothing exists yet") };
        slice.meta_mut().name = format_str!("s{number}");
        Arc::<dyn Object>::from(slice).downcast_arc().unwrap()
    });
    created.collect()
}

/// A slice shows as its ports, and then its endpoints, or their number if they are many.
#[track_caller]
fn check(spec: &str, before: Option<&[Arc<Pod>]>, pods: &[Arc<Pod>], expected: &str) {
    let endpoint = |endpoint: &Endpoint| {
        let state = &endpoint.conditions;
        let flags = [(state.ready, "R"), (state.serving, "S"), (state.terminating, "T")];
        let flags: String = flags.iter().map(|(set, letter)| if set.unwrap() { *letter } else { "-" }).collect();
        let zones = endpoint.hints.iter().flat_map(|hints| &hints.for_zones).map(|zone| &zone.name);
        endpoint.hostname.iter().chain(zones).fold(flags, |text, more| format!("{text}/{more}"))
    };
    let text = describe(&planned(spec, pods, &before.map(slices_of).unwrap_or_default()), |written| {
        let EndpointSlice { metadata, ports, endpoints, .. } = written.downcast_ref().unwrap();
        let ports: Vec<i32> = ports.iter().filter_map(|port| port.port).collect();
        let headless = if metadata.labels.contains_key("service.kubernetes.io/headless") { " headless" } else { "" };
        let listed = endpoints.iter().map(endpoint).collect::<Vec<_>>().join(" ");
        format!("{ports:?}{headless} {}", if endpoints.len() > 4 { endpoints.len().to_string() } else { listed })
    });
    assert_eq!(text, expected);
}

#[test]
fn conditions_follow_readiness_and_termination() {
    let pods =
        [pod(1, "", "", READY), pod(2, "", "", ""), pod(3, DELETING, "", READY), pod(4, "", "", "phase: Failed")];
    check(PLAIN, None, &pods, "create [80] RS- --- -ST");
    check(&format!("publishNotReadyAddresses: true, {PLAIN}"), None, &pods, "create [80] RS- R-- RST");
}

#[test]
fn a_named_port_groups_pods_by_its_number() {
    let offering =
        |at, port| pod(at, "", &format!("containers: [{{ports: [{{name: http, containerPort: {port}}}]}}]"), READY);
    let pods = [offering(1, 80), offering(2, 81), offering(3, 80), pod(4, "", "", READY)];
    let spec = "selector: {app: web}, ports: [{targetPort: http}]";
    check(spec, None, &pods, "create [80] RS- RS-, create [81] RS-, create [] RS-");
}

#[test]
fn headless_services_get_host_names_and_close_ones_hints() {
    let pods = [pod(1, "", "hostname: a, subdomain: web, nodeName: x", READY), pod(2, "", "hostname: b", READY)];
    check("selector: {app: web}, clusterIP: None", None, &pods, "create [] headless RS-/a RS-");
    check(&format!("trafficDistribution: PreferClose, {PLAIN}"), None, &pods, "create [80] RS-/a/zone-x RS-");
}

#[test]
fn as_few_slices_as_possible_are_written() {
    let before = ready(0..250);
    check(PLAIN, None, &before, "create [80] 100, create [80] 100, create [80] 50");
    check(PLAIN, Some(&before), &before, "");
    check(PLAIN, Some(&before), &ready(0..251), "update s2 [80] 51");
    check(PLAIN, Some(&before), &ready(1..251), "update s0 [80] 100");
    check(PLAIN, Some(&before), &ready(0..310), "create [80] 60");
    check(PLAIN, Some(&before), &ready(0..150), "update s1 [80] 50; delete s2");
}

#[test]
fn one_slice_serves_as_the_placeholder_and_through_a_change_of_port() {
    let one = ready(0..1);
    check(PLAIN, None, &[], "create []");
    check(PLAIN, Some(&[]), &[], "");
    check(PLAIN, Some(&[]), &one, "update s0 [80] RS-");
    check(PLAIN, Some(&one), &[], "update s0 []");
    check("selector: {app: web}, ports: [{targetPort: 81}]", Some(&one), &one, "update s0 [81] RS-");
}

#[test]
fn a_service_that_selects_nothing_has_no_slices() {
    let one = ready(0..1);
    check("ports: [{targetPort: 80}]", Some(&one), &one, "delete s0");
    check(&format!("type: ExternalName, {PLAIN}"), None, &one, "");
}
