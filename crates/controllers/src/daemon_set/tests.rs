use std::sync::Arc;

use keelson_api::apps::v1::DaemonSet;
use keelson_api::core::v1::Node;

use super::placement::node_of;
use super::plan::{Pauses, Seen, plan};
use crate::history::{Revisions, tests::revision};
use crate::testing::{describe_without, now, object, pod};

fn rolling(setting: &str) -> String {
    format!("updateStrategy: {{rollingUpdate: {{{setting}}}}}")
}

fn plain(names: &str) -> Vec<Arc<Node>> {
    names.split(' ').map(|name| object(name, "", "")).collect()
}

/// A pod's name is its node's and then its revision, as in `a-old`.
fn planned(spec: &str, nodes: &[Arc<Node>], pods: &[&str], pauses: &mut Pauses, omitted: &str) -> String {
    let placed = |line: &&str| {
        let mut words = line.split([' ', '-']);
        pod(&format!("{line} node={} controller-revision-hash={}", words.next().unwrap(), words.next().unwrap()))
    };
    let revisions = Revisions { newest: revision("new", 2), older: Vec::new() };
    let seen = Seen { nodes, pods: &pods.iter().map(placed).collect::<Vec<_>>(), revisions: &revisions, now: now() };
    let set = object::<DaemonSet>("web", "", &format!("spec: {{{spec}}}"));
    describe_without(&plan(&set, &seen, pauses), &[omitted], |written| match written.downcast_ref::<DaemonSet>() {
        Some(DaemonSet { status, .. }) => format!(
            "{}/{}/{}/{} astray={}",
            status.number_available,
            status.updated_number_scheduled,
            status.current_number_scheduled,
            status.desired_number_scheduled,
            status.number_misscheduled
        ),
        None => node_of(written.downcast_ref().unwrap()).unwrap().into(),
    })
}

#[track_caller]
fn check(spec: &str, nodes: &str, pods: &[&str], expected: &str) {
    assert_eq!(planned(spec, &plain(nodes), pods, &mut Pauses::new(), "status"), expected);
}

#[test]
fn nodes_that_suit_get_one_pod() {
    let tainted = |name, key: &str, effect: &str| {
        object::<Node>(name, "labels: {ok: x}", &format!("spec: {{taints: [{{key: {key}, effect: {effect}}}]}}"))
    };
    let nodes = [
        object("a", "", ""),
        tainted("b", "own", "NoSchedule"),
        tainted("c", "own", "NoExecute"),
        tainted("d", "node.kubernetes.io/unschedulable", "NoSchedule"),
    ];
    let on = |pods| planned("template: {spec: {nodeSelector: {ok: x}}}", &nodes, pods, &mut Pauses::new(), "-");
    assert_eq!(on(&[]), "status web 0/0/0/1 astray=0; create d");
    let everywhere = ["a-new", "b-new", "c-new", "d-old up", "d-new born=5"];
    assert_eq!(on(&everywhere), "status web 1/0/1/1 astray=3; delete a-new, delete c-new, delete d-new");
}

#[test]
fn unavailability_rounds_up_and_counts_every_node_that_lacks_a_pod() {
    let spec = rolling("maxUnavailable: 34%");
    check(&spec, "a b c", &["a-old up", "b-old up", "c-old up"], "delete a-old, delete b-old");
    check(&spec, "a b c", &["a-old up deleting", "b-new", "c-old up"], "");
    check(&spec, "a b c", &["b-old up", "c-old up"], "delete b-old; create a");
    check(&spec, "a b c", &["a-new", "b-new", "c-old"], "delete c-old");
    check(&format!("minReadySeconds: 9, {}", rolling("")), "a b", &["a-new up=9995", "b-old up"], "again at 10004");
    check("updateStrategy: {type: OnDelete}", "a b", &["a-old up"], "create b");
}

#[test]
fn a_surge_starts_the_new_pod_before_it_stops_the_old() {
    let spec = rolling("maxSurge: 1, maxUnavailable: 0");
    check(&spec, "a b", &["a-old up", "b-old up"], "create a");
    check(&spec, "a b", &["a-old up", "a-new", "b-old up"], "");
    check(&spec, "a b", &["a-old up", "a-new up", "b-old up"], "delete a-old; create b");
    check(&spec, "a b", &["a-old up", "a-new", "b-old"], "create b");
}

#[test]
fn failed_pods_are_replaced_ever_more_slowly() {
    let mut pauses = Pauses::new();
    let mut again = || planned("", &plain("a"), &["a-new exit=1"], &mut pauses, "status");
    assert_eq!([again(), again()], ["warn web FailedDaemonPod; delete a-new", "again at 10001"]);
}
