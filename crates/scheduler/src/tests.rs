use std::{sync::Arc, time::Duration};

use keelson_api::core::v1::Pod;
use keelson_api::{ObjectKey, Served, Str, Time, yaml};
use tokio::time::Instant;

use crate::planner::{Decision, Input, Planner};
use crate::{Candidate, Explanations, Plugin, Profile, ProfileError, Registry, report};

fn named<T: Served>(name: &str, text: &str) -> T {
    let mut object: T = yaml::parse(&format!("{{{text}}}")).unwrap();
    (object.meta_mut().name, object.meta_mut().uid) = (name.into(), name.into());
    object
}

/// It has four cores and 4 GiB, unless `text` gives a status.
fn node(name: &str, text: &str) -> Input {
    let status = if text.contains("status:") { "" } else { "status: {allocatable: {cpu: 4, memory: 4Gi, pods: 9}}, " };
    Input::Node(Arc::new(named(name, &format!("{status}{text}"))))
}

fn pod_with(name: &str, spec: &str) -> Arc<Pod> {
    let scheduler = if spec.contains("schedulerName") { "" } else { "schedulerName: default-scheduler, " };
    Arc::new(named(name, &format!("spec: {{{scheduler}{spec}}}")))
}

fn pod(name: &str, spec: &str) -> Input {
    Input::Pod(pod_with(name, spec))
}

fn asking(requests: &str) -> String {
    format!("containers: [{{resources: {{requests: {{{requests}}}}}}}]")
}

/// Each round gives the planner its inputs a second after the last, and names all that it then decides.
#[track_caller]
fn check_with<const N: usize>(registry: &Registry, profile: &Profile, rounds: [(Vec<Input>, &str); N]) -> Explanations {
    let (explanations, mut now) = (Explanations::default(), Instant::now());
    let framework = Arc::new(registry.build(profile).unwrap());
    let mut planner = Planner::new(framework.clone(), explanations.clone(), fastrand::Rng::with_seed(1));
    for (inputs, expected) in rounds {
        now += Duration::from_secs(1);
        inputs.into_iter().for_each(|input| planner.observe(input, now));
        let decisions = std::iter::from_fn(|| planner.decide(now)).map(|decision| match decision {
            Decision::Bind(pod, node) => {
                let warned = if framework.caveats(&pod).is_empty() { "" } else { " with a warning" };
                format!("{} on {node}{warned}", pod.metadata.name)
            }
            Decision::Refuse(pod) => {
                let why = explanations.get(&pod.metadata.key(), &pod.metadata.uid).unwrap().to_string();
                format!("{}: {}", pod.metadata.name, why.split_once(": ").unwrap().1)
            }
        });
        assert_eq!(decisions.collect::<Vec<_>>().join("; "), expected);
    }
    explanations
}

#[track_caller]
fn check<const N: usize>(rounds: [(Vec<Input>, &str); N]) -> Explanations {
    check_with(&Registry::built_in(), &Profile::default(), rounds)
}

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
        (vec![Input::BindFailed("p".into())], ""),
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
fn what_is_not_enforced_is_said() {
    let rule = |kind: &str, strength: &str| {
        format!("affinity: {{{kind}: {{{strength}DuringSchedulingIgnoredDuringExecution: [{{}}]}}}}")
    };
    let spread = |when: &str| format!("topologySpreadConstraints: [{{whenUnsatisfiable: {when}}}]");
    for (spec, name) in [
        (rule("podAffinity", "required"), "required pod affinity"),
        (rule("podAntiAffinity", "required"), "required pod anti-affinity"),
        (spread("DoNotSchedule"), "DoNotSchedule topology spread"),
        ("volumes: [{persistentVolumeClaim: {}}]".into(), "persistent volume claims"),
        ("volumes: [{ephemeral: {}}]".into(), "ephemeral volume claims"),
        ("resourceClaims: [{}]".into(), "resource claims"),
    ] {
        let message = format!("p: this scheduler does not support {name} yet; do without, or set spec.nodeName.");
        check([(vec![node("a", ""), pod("p", &spec)], &message), (vec![node("b", "")], "")]);
    }
    for spec in [rule("podAffinity", "preferred"), rule("podAntiAffinity", "preferred"), spread("ScheduleAnyway")] {
        check([(vec![node("a", ""), pod("p", &spec)], "p on a with a warning")]);
    }
    let urgent = pod("p", &format!("priority: 9, {}", asking("cpu: 5")));
    let message = "p: 1 Insufficient cpu. This scheduler does not preempt pods of lower priority yet.";
    check([(vec![node("a", ""), urgent], message)]);
}

#[test]
fn a_registered_plugin_takes_part_and_gets_its_reservations_back() {
    #[derive(Default)]
    struct OneSeat(parking_lot::Mutex<Option<Str>>);
    impl Plugin for OneSeat {
        fn reserve(&self, candidate: &Candidate, _: &str) -> Result<(), Str> {
            let name = &candidate.pod.metadata.name;
            if *self.0.lock().get_or_insert(name.clone()) == name { Ok(()) } else { Err("taken".into()) }
        }
        fn unreserve(&self, candidate: &Candidate, _: &str) {
            self.0.lock().take_if(|seated| *seated == candidate.pod.metadata.name);
        }
    }
    let (mut registry, mut profile) = (Registry::built_in(), Profile::default());
    profile.plugins.push(("OneSeat".into(), 0));
    assert!(matches!(registry.build(&profile), Err(ProfileError::Unknown { name, .. }) if name == "OneSeat"));
    registry.register("OneSeat", || Box::new(OneSeat::default()));
    let first = (vec![node("a", ""), pod("p", ""), pod("q", "")], "p on a; q: taken.");
    check_with(&registry, &profile, [first, (vec![Input::BindFailed("p".into()), pod("r", "")], "r on a")]);
    profile.plugins.push(("OneSeat".into(), 0));
    assert_eq!(registry.build(&profile).err(), Some(ProfileError::Repeated("OneSeat".into())));
}

#[test]
fn the_condition_is_written_only_when_it_says_something_new() {
    let mark = |pod: &Pod, message, at| report::marked(pod, "Unschedulable", message, Time::from_unix(at));
    let marked = mark(&pod_with("p", ""), "full", 1).unwrap();
    assert_eq!(mark(&marked, "full", 2), None);
    let conditions = mark(&marked, "tainted", 2).unwrap().status.conditions;
    assert_eq!((conditions.len(), conditions[0].last_transition_time.unix()), (1, 1));
    assert_eq!(mark(&pod_with("p", "nodeName: a"), "full", 1), None);
}
