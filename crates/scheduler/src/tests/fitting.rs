//! What follows from one node and its pods, and when a refused pod is tried again.

use keelson_api::{ObjectKey, Time};

use super::*;
use crate::report::{self, Report};

#[test]
fn room_goes_to_the_highest_priority_and_assumed_pods_take_it_up() {
    let (low, high) = (asking("cpu: 3"), format!("priority: 1, {}", asking("cpu: 3")));
    let bound = format!("nodeName: a, {high}");
    check([
        (vec![node("a", ""), pod("low", &low), pod("high", &high)], "high on a; low: 1 Insufficient cpu."),
        (vec![pod("high", &bound), pod("small", &asking("cpu: 1"))], "small on a"),
        (vec![Input::PodRemoved(pod_with("high", &bound))], "low on a"),
    ]);
}

#[test]
fn only_a_relevant_change_earns_a_retry() {
    check([
        (vec![pod("p", "nodeSelector: {disk: ssd}")], "p: none is registered."),
        (vec![node("a", "")], "p: 1 node(s) didn't match Pod's node affinity/selector."),
        (vec![node("a", "status: {allocatable: {cpu: 8, pods: 9}}")], ""),
        (vec![node("a", "metadata: {labels: {disk: ssd}}")], "p on a"),
    ]);
}

#[test]
fn a_failed_binding_frees_the_room_and_backs_off() {
    let whole = asking("cpu: 4");
    check([
        (vec![node("a", ""), pod("p", &whole)], "p on a"),
        (vec![Input::Failed("p".into())], ""),
        (vec![], "p on a"),
        (vec![node("b", ""), pod("p", &format!("nodeName: b, {whole}")), pod("q", &whole)], "q on a"),
    ]);
}

#[test]
fn pods_count_on_a_node_that_registers_later_or_again() {
    check([
        (vec![pod("early", &format!("nodeName: a, {}", asking("cpu: 4"))), node("a", "")], ""),
        (vec![Input::NodeRemoved("a".into()), node("a", ""), pod("p", &asking("cpu: 1"))], "p: 1 Insufficient cpu."),
    ]);
}

#[test]
fn each_nodes_reasons_are_kept() {
    let inputs = vec![
        node("cordoned", "spec: {unschedulable: true}"),
        node("tainted", "spec: {taints: [{key: k, value: v, effect: NoExecute}]}"),
        node("full", "status: {allocatable: {cpu: 1}}"),
        pod("p", &asking("example.com/gpu: 1")),
    ];
    let message = "p: 1 Insufficient example.com/gpu, 1 Too many pods, 1 node(s) had untolerated taint {k: v}, \
                   1 node(s) were unschedulable.";
    let diagnosis = check([(inputs, message)]).get(&ObjectKey::new("", "p"), "p").unwrap();
    assert_eq!(diagnosis.for_node("tainted").map(|found| found.plugin).collect::<Vec<_>>(), ["TaintToleration"]);
}

#[test]
fn extended_resources_are_counted_and_huge_requests_do_not_wrap() {
    let (gpu, huge) = (asking("example.com/gpu: 1"), format!("nodeName: a, {}", asking("memory: 7Ei")));
    let offered = node("a", "status: {allocatable: {pods: 9, memory: 1Gi, example.com/gpu: 1}}");
    check([
        (vec![offered, pod("p", &gpu), pod("q", &gpu)], "p on a; q: 1 Insufficient example.com/gpu."),
        (vec![pod("x", &huge), pod("y", &huge), pod("r", &asking("memory: 1"))], "r: 1 Insufficient memory."),
    ]);
}

#[test]
fn a_toleration_added_later_lets_a_pod_in() {
    let closed = node("a", "spec: {unschedulable: true, taints: [{key: k, effect: NoSchedule}]}");
    check([
        (vec![closed, pod("p", "")], "p: 1 node(s) were unschedulable."),
        (vec![pod("p", "tolerations: [{operator: Exists}]")], "p on a"),
    ]);
}

#[test]
fn host_ports_collide_by_protocol_and_address() {
    let port = |name, more: &str| pod(name, &format!("containers: [{{ports: [{{hostPort: 80, {more}}}]}}]"));
    check([
        (vec![node("a", ""), port("p", "hostIP: 10.0.0.1"), port("q", "hostIP: 10.0.0.2")], "p on a; q on a"),
        (vec![port("udp", "protocol: UDP")], "udp on a"),
        (vec![port("all", "")], "all: 1 node(s) didn't have free ports for the requested pod ports."),
    ]);
}

#[test]
fn node_affinity_requires_any_term_and_prefers_by_weight() {
    let affinity = |rule: &str, value: &str| {
        format!("affinity: {{nodeAffinity: {{{rule}DuringSchedulingIgnoredDuringExecution: {value}}}}}")
    };
    let required = |terms: &str| affinity("required", &format!("{{nodeSelectorTerms: [{terms}]}}"));
    let large = "{matchExpressions: [{key: size, operator: Gt, values: ['5']}]}";
    let is_a = "{matchFields: [{key: metadata.name, operator: In, values: [a]}]}";
    let wishes = format!("[{{weight: 1, preference: {is_a}}}, {{weight: 9, preference: {large}}}]");
    check([
        (vec![node("a", "metadata: {labels: {size: '2'}}"), node("b", "metadata: {labels: {size: '10'}}")], ""),
        (vec![pod("p", &required(&format!("{{}}, {large}"))), pod("q", &required(is_a))], "p on b; q on a"),
        (vec![pod("r", &required("{}"))], "r: 2 node(s) didn't match Pod's node affinity/selector."),
        (vec![pod("s", &affinity("preferred", &wishes)), pod("t", &affinity("preferred", &wishes))], "s on b; t on b"),
    ]);
}

#[test]
fn scores_favour_empty_balanced_and_untainted_nodes() {
    let on = |node: &str, requests| pod(&format!("on-{node}"), &format!("nodeName: {node}, {}", asking(requests)));
    let nodes = || (vec![node("a", ""), node("b", "")], "");
    check([nodes(), (vec![on("a", ""), pod("p", "containers: [{}]")], "p on b")]);
    let (lopsided, opposite) = (on("a", "cpu: 2, memory: 0"), on("b", "cpu: 0, memory: 2Gi"));
    check([nodes(), (vec![lopsided, opposite, pod("p", &asking("cpu: 0, memory: 1Gi"))], "p on a")]);
    let disliked = node("b", "spec: {taints: [{key: k, effect: PreferNoSchedule}]}");
    check([nodes(), (vec![disliked, on("a", "cpu: 3"), pod("p", "")], "p on a")]);
}

#[test]
fn gated_and_foreign_pods_are_left_alone() {
    let inputs = vec![node("a", ""), pod("p", "schedulingGates: [{name: g}]"), pod("q", "schedulerName: other")];
    check([(inputs, ""), (vec![pod("p", "")], "p on a")]);
}

#[test]
fn a_pod_that_needs_what_is_not_built_says_so() {
    let message = "p: this scheduler does not support resource claims yet; do without, or set spec.nodeName.";
    check([(vec![node("a", ""), pod("p", "resourceClaims: [{}]")], message), (vec![node("b", "")], "")]);
}

#[test]
fn a_large_image_draws_its_pods_under_either_spelling() {
    let holding = "status: {allocatable: {cpu: 4, memory: 4Gi, pods: 9},
        images: [{names: ['docker.io/library/big:latest'], sizeBytes: 1900000000}]}";
    let using = |name, image: &str| pod(name, &format!("containers: [{{image: '{image}'}}]"));
    check([
        (vec![node("a", ""), node("b", holding), pod("busy", &format!("nodeName: b, {}", asking("cpu: 1")))], ""),
        (
            vec![using("p", "big"), using("q", "docker.io/library/big:latest"), using("r", "big:2")],
            "p on b; q on b; r on a",
        ),
    ]);
}

#[test]
fn the_condition_is_written_only_when_it_says_something_new() {
    let mark = |pod: &Pod, message, at| {
        report::marked(pod, Report { reason: "Unschedulable", message, nominated: "" }, Time::from_unix(at))
    };
    let marked = mark(&pod_with("p", ""), "full", 1).unwrap();
    assert_eq!(mark(&marked, "full", 2), None);
    let conditions = mark(&marked, "tainted", 2).unwrap().status.conditions;
    assert_eq!((conditions.len(), conditions[0].last_transition_time.unix()), (1, 1));
    assert_eq!(mark(&pod_with("p", "nodeName: a"), "full", 1), None);
}
