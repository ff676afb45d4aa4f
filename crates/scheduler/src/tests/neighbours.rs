//! Pod affinity and topology spread.

use keelson_api::apps::v1::ReplicaSet;
use keelson_api::core::v1::Namespace;

use super::*;

const WEB: &str = "labelSelector: {matchLabels: {app: web}}";
const SKEWED: &str = "node(s) didn't match pod topology spread constraints";

/// Each name is a zone's letter, and perhaps a number.
fn nodes(names: &str) -> (Vec<Input>, &'static str) {
    let labels = |name: &str| format!("metadata: {{labels: {{zone: {}, kubernetes.io/hostname: {name}}}}}", &name[..1]);
    (names.split(' ').map(|name| node(name, &labels(name))).collect(), "")
}

fn web_pod(name: &str, spec: &str) -> Arc<Pod> {
    pod_of(name, "namespace: home, labels: {app: web}", spec)
}

fn web(name: &str, spec: &str) -> Input {
    Input::Pod(web_pod(name, spec))
}

fn other(name: &str, spec: &str) -> Input {
    Input::Pod(pod_of(name, "namespace: home", spec))
}

fn required(kind: &str, term: &str) -> String {
    format!("affinity: {{{kind}: {{requiredDuringSchedulingIgnoredDuringExecution: [{{topologyKey: zone, {term}}}]}}}}")
}

fn preferred(kind: &str) -> String {
    let wish = format!("{{weight: 5, podAffinityTerm: {{topologyKey: zone, {WEB}}}}}");
    format!("affinity: {{{kind}: {{preferredDuringSchedulingIgnoredDuringExecution: [{wish}]}}}}")
}

fn spread(when: &str, more: &str) -> String {
    format!("topologySpreadConstraints: [{{topologyKey: zone, maxSkew: 1, whenUnsatisfiable: {when}, {WEB}, {more}}}]")
}

#[test]
fn affinity_waits_for_company_unless_the_pod_is_the_first_of_its_group() {
    let near = required("podAffinity", WEB);
    check([
        nodes("a b"),
        (vec![other("p", &near)], "p: 2 node(s) didn't match pod affinity rules."),
        (vec![web("w", "nodeName: b")], "p on b"),
    ]);
    let first = web("w", &format!("nodeSelector: {{zone: a}}, {near}"));
    check([nodes("a b"), (vec![first, web("x", &near), web("y", &near)], "w on a; x on a; y on a")]);
}

#[test]
fn anti_affinity_holds_both_ways_and_across_the_domain() {
    let far = required("podAntiAffinity", WEB);
    check([
        nodes("a1 a2 b"),
        (vec![web("w", "nodeName: a1"), web("p", &far)], "p on b"),
        (vec![web("q", &far)], "q: 3 node(s) didn't match pod anti-affinity rules."),
        (vec![Input::PodRemoved(web_pod("p", "nodeName: b"))], "q on b"),
    ]);
    check([
        nodes("a1 a2"),
        (vec![other("shy", &format!("nodeName: a1, {far}"))], ""),
        (vec![web("w", "")], "w: 2 node(s) didn't satisfy existing pods anti-affinity rules."),
        (vec![node("a2", "metadata: {labels: {zone: b}}")], "w on a2"),
    ]);
}

#[test]
fn a_term_reaches_other_namespaces_only_if_it_names_or_selects_them() {
    let abroad = || Input::Pod(pod_of("w", "namespace: away, labels: {app: web}", "nodeName: b"));
    let near = |reach: &str| other("p", &required("podAffinity", &format!("{WEB}, {reach}")));
    let alone = "p: 2 node(s) didn't match pod affinity rules.";
    check([nodes("a b"), (vec![abroad(), near("")], alone)]);
    check([nodes("a b"), (vec![abroad(), near("namespaces: [away]")], "p on b")]);
    check([nodes("a b"), (vec![abroad(), near("namespaceSelector: {}")], "p on b")]);
    check([
        nodes("a b"),
        (vec![abroad(), near("namespaceSelector: {matchLabels: {team: x}}")], alone),
        (vec![related::<Namespace>("away", "metadata: {labels: {team: x}}")], "p on b"),
    ]);
}

#[test]
fn preferences_of_the_pod_and_of_placed_pods_outweigh_an_emptier_node() {
    let load = |node: &str| other("load", &format!("nodeName: {node}, {}", asking("cpu: 2")));
    let (near, far) = (preferred("podAffinity"), preferred("podAntiAffinity"));
    check([nodes("a b"), (vec![load("b"), web("w", "nodeName: b"), other("p", &near)], "p on b")]);
    check([nodes("a b"), (vec![load("a"), web("w", "nodeName: b"), other("p", &far)], "p on a")]);
    check([nodes("a b"), (vec![load("b"), other("fond", &format!("nodeName: b, {near}")), web("w", "")], "w on b")]);
}

#[test]
fn a_hard_spread_counts_the_domains_that_the_pod_could_use() {
    let hard = |more: &str| spread("DoNotSchedule", more);
    let closed = || node("b", "metadata: {labels: {zone: b}}, spec: {taints: [{key: k, effect: NoSchedule}]}");
    let start = || (vec![nodes("a").0.remove(0), web("w", "nodeName: a")], "");
    let refused = format!("p: 1 {SKEWED}, 1 node(s) had untolerated taint {{k: }}.");
    check([start(), (vec![closed(), web("p", &hard(""))], &refused), (vec![web("x", "nodeName: b")], "p on a")]);
    check([start(), (vec![closed(), web("p", &hard("nodeTaintsPolicy: Honor"))], "p on a")]);

    let in_a = |more: &str| web("p", &format!("nodeSelector: {{zone: a}}, {}", hard(more)));
    let refused = format!("p: 1 node(s) didn't match Pod's node affinity/selector, 1 {SKEWED}.");
    check([start(), nodes("b"), (vec![in_a("")], "p on a")]);
    check([start(), nodes("b"), (vec![in_a("nodeAffinityPolicy: Ignore")], &refused)]);

    let too_few = (vec![web("p", &hard("minDomains: 2"))], &*format!("p: 1 {SKEWED}."));
    check([start(), too_few, (nodes("b").0, "p on b")]);
    check([(vec![node("a", ""), web("p", &hard(""))], &format!("p: 1 {SKEWED} (missing required label)."))]);
}

#[test]
fn pods_that_are_leaving_do_not_count_in_a_spread() {
    let leaving =
        pod_of("w", "namespace: home, labels: {app: web}, deletionTimestamp: '1970-01-01T00:00:01Z'", "nodeName: a");
    let pending = web("p", &spread("DoNotSchedule", "minDomains: 2"));
    let refused = format!("p: 1 {SKEWED}.");
    check([nodes("a"), (vec![web("w", "nodeName: a"), pending], &refused), (vec![Input::Pod(leaving)], "p on a")]);
}

#[test]
fn a_soft_spread_and_the_default_one_outweigh_an_emptier_node() {
    let start = || {
        let load = other("load", &format!("nodeName: b, {}", asking("cpu: 1")));
        (vec![load, web("w", "nodeName: a"), web("x", "nodeName: a")], "")
    };
    check([nodes("a b"), start(), (vec![web("p", "")], "p on a")]);
    check([nodes("a b"), start(), (vec![web("p", &spread("ScheduleAnyway", ""))], "p on b")]);
    let set = related::<ReplicaSet>("set", "metadata: {namespace: home}, spec: {selector: {matchLabels: {app: web}}}");
    let owned =
        "namespace: home, labels: {app: web}, ownerReferences: [{kind: ReplicaSet, name: set, controller: true}]";
    check([nodes("a b"), start(), (vec![set, Input::Pod(pod_of("p", owned, ""))], "p on b")]);
}
