//! The registry, and what a configuration makes of it.

use keelson_api::Str;

use super::*;
use crate::{Candidate, Plugin, Point, Registration};

fn profile(fields: &str) -> Setup {
    configured(&registry(""), &format!("profiles: [{{{fields}}}]")).unwrap()
}

fn arguments(plugin: &str, arguments: &str) -> String {
    format!("pluginConfig: [{{name: {plugin}, args: {{{arguments}}}}}]")
}

/// The plugins that score, with their weights.
fn scorers(setup: &Setup) -> String {
    let each = setup.profiles[0].at(Point::Score).map(|enabled| format!("{}={}", enabled.name, enabled.weight));
    each.collect::<Vec<_>>().join(" ")
}

/// Their processors are empty, half used and three quarters used.
fn three_nodes() -> (Vec<Input>, &'static str) {
    let load = |node: &str, cores: u8| pod(node, &format!("nodeName: {node}, {}", asking(&format!("cpu: {cores}"))));
    (vec![node("empty", ""), node("half", ""), node("busy", ""), load("half", 2), load("busy", 3)], "")
}

#[test]
fn the_default_profile_has_the_names_and_weights_of_kubernetes() {
    let expected = "TaintToleration=3 NodeAffinity=2 NodeResourcesFit=1 PodTopologySpread=2 InterPodAffinity=2 \
                    NodeResourcesBalancedAllocation=1 ImageLocality=1";
    assert_eq!(scorers(&profile("")), expected);
}

#[test]
fn a_single_point_has_the_last_word_over_multi_point() {
    let plugins = "plugins: {
        multiPoint: {enabled: [{name: ImageLocality, weight: 4}, {name: NodeAffinity, weight: 9}], disabled: [{name: TaintToleration}]},
        score: {enabled: [{name: NodeAffinity, weight: 7}], disabled: [{name: PodTopologySpread}, {name: InterPodAffinity}]}}";
    let expected = "NodeAffinity=7 NodeResourcesFit=1 NodeResourcesBalancedAllocation=1 ImageLocality=4";
    assert_eq!(scorers(&profile(plugins)), expected);
    let tainted = node("a", "spec: {taints: [{key: k, effect: NoSchedule}]}");
    check_with(profile(plugins), [(vec![tainted, pod("p", "")], "p on a")]);
}

#[test]
fn each_profile_takes_the_pods_that_name_it_and_scores_by_its_strategy() {
    let strategy = |name: &str, fields: &str| {
        let scoring =
            arguments("NodeResourcesFit", &format!("scoringStrategy: {{resources: [{{name: cpu}}], {fields}}}"));
        format!(
            "{{schedulerName: {name}, plugins: {{score: {{disabled: [{{name: NodeResourcesBalancedAllocation}}]}}}}, {scoring}}}"
        )
    };
    let peak = "shape: [{utilization: 0, score: 0}, {utilization: 50, score: 10}, {utilization: 100, score: 0}]";
    let profiles = [
        strategy("spread", "type: LeastAllocated"),
        strategy("pack", "type: MostAllocated"),
        strategy("middle", &format!("type: RequestedToCapacityRatio, requestedToCapacityRatio: {{{peak}}}")),
    ];
    let setup = configured(&registry(""), &format!("profiles: [{}]", profiles.join(", "))).unwrap();
    let pods =
        ["spread", "pack", "middle", "default-scheduler"].map(|name| pod(name, &format!("schedulerName: {name}")));
    check_with(setup, [three_nodes(), (pods.into(), "spread on empty; pack on busy; middle on half")]);
}

#[test]
fn arguments_reach_their_plugins() {
    let gpu = || (vec![node("a", ""), pod("p", &asking("example.com/gpu: 1"))], "p on a");
    check_with(profile(&arguments("NodeResourcesFit", "ignoredResources: [example.com/gpu]")), [gpu()]);
    check_with(profile(&arguments("NodeResourcesFit", "ignoredResourceGroups: [example.com]")), [gpu()]);

    let terms = "nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]";
    let added = format!("addedAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{{terms}}}}}");
    let refused = "p: 1 node(s) didn't match scheduler-enforced node affinity.";
    check_with(profile(&arguments("NodeAffinity", &added)), [(vec![node("a", ""), pod("p", "")], refused)]);

    let listed =
        "defaultingType: List, defaultConstraints: [{topologyKey: zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}]";
    let service = related::<keelson_api::core::v1::Service>("web", "spec: {selector: {app: web}}");
    let inputs = vec![node("a", ""), service, pod("q", ""), Input::Pod(pod_of("p", "labels: {app: web}", ""))];
    let outcome = "q on a; p: 1 node(s) didn't match pod topology spread constraints (missing required label).";
    check_with(profile(&arguments("PodTopologySpread", listed)), [(inputs, outcome)]);
}

#[test]
fn a_gate_or_a_profile_turns_on_the_plugins_that_are_off() {
    let limited = |expected| {
        let large = node("large", "status: {allocatable: {cpu: 16, memory: 4Gi, pods: 9}}");
        let load = pod("load", &format!("nodeName: large, {}", asking("cpu: 8")));
        [(vec![node("small", ""), large, load, pod("p", "containers: [{resources: {limits: {cpu: 8}}}]")], expected)]
    };
    check(limited("p on small"));
    check_with(configured(&registry("ResourceLimitsPriorityFunction=true"), "").unwrap(), limited("p on large"));
    check_with(profile("plugins: {score: {enabled: [{name: NodeResourceLimits}]}}"), limited("p on large"));

    let attaching = |expected| {
        let (nodes, disk) = (three_nodes().0, "volumes: [{iscsi: {readOnly: true}}]");
        let holders = ["empty", "busy"].map(|node| pod(&format!("on-{node}"), &format!("nodeName: {node}, {disk}")));
        [(nodes.into_iter().chain(holders).chain([pod("p", disk)]).collect(), expected)]
    };
    check(attaching("p on empty"));
    check_with(configured(&registry("BalanceAttachedNodeVolumes=true"), "").unwrap(), attaching("p on half"));
}

#[test]
fn a_bad_configuration_is_refused_with_its_fault() {
    let of_profile = |fields: &str| format!("profiles: [{{{fields}}}]");
    let of_fit = |given: &str| of_profile(&arguments("NodeResourcesFit", given));
    for (fields, fault) in [
        ("profile: []".into(), "unknown field `profile`"),
        ("extenders: [{urlPrefix: x}]".into(), "extenders are not supported"),
        ("percentageOfNodesToScore: 101".into(), "at most 100"),
        ("podInitialBackoffSeconds: 11".into(), "between 1 and podMaxBackoffSeconds"),
        ("profiles: [{}, {}]".into(), "a schedulerName of its own"),
        (of_profile("plugins: {scores: {}}"), "\"scores\" is not an extension point"),
        (of_profile("plugins: {score: {enabled: [{name: Nope}]}}"), "no plugin \"Nope\"; choose from PrioritySort"),
        (of_profile("plugins: {score: {enabled: [{name: NodePorts}]}}"), "NodePorts does nothing at score"),
        (of_profile("plugins: {filter: {enabled: [{name: NodePorts}, {name: NodePorts}]}}"), "enables NodePorts twice"),
        (of_profile("plugins: {multiPoint: {disabled: [{name: '*'}]}}"), "exactly one queueSort plugin"),
        (of_profile("plugins: {bind: {disabled: [{name: DefaultBinder}]}}"), "needs a bind plugin"),
        (of_profile(&arguments("NodePorts", "a: 1")), "the arguments of NodePorts: it takes none"),
        (of_profile(&arguments("InterPodAffinity", "hardPodAffinityWeight: 101")), "between 0 and 100"),
        (of_profile(&arguments("NodeAffinity", "addedAffinity: {required: {}}")), "required"),
        (of_profile(&arguments("PodTopologySpread", "defaultConstraints: [{}]")), "need defaultingType: List"),
        (of_fit("scoringStrategy: {type: Best}"), "unknown variant `Best`"),
        (of_fit("scoringStrategy: {type: RequestedToCapacityRatio}"), "needs requestedToCapacityRatio.shape"),
        (of_fit("scoringStrategy: {resources: [{name: cpu, weight: -1}]}"), "the weight of cpu"),
    ] {
        let error = configured(&registry(""), &fields).err().unwrap_or_else(|| panic!("{fields} is accepted"));
        assert!(error.to_string().contains(fault), "{fields}: {error}");
    }
    let fault = |text: &str| Configuration::parse(text.as_bytes()).err().unwrap().to_string();
    assert_eq!(fault("[]"), "it must be a mapping");
    assert_eq!(fault("apiVersion: v1"), "its apiVersion must be kubescheduler.config.k8s.io/v1");
}

#[test]
fn what_has_no_effect_is_warned_of() {
    let plugins = "{preFilter: {disabled: [{name: NodePorts}]}, filter: {enabled: [{name: DynamicResources}], disabled: [{name: Nope}]}}";
    let setup = configured(&registry(""), &format!("parallelism: 4, profiles: [{{plugins: {plugins}}}]")).unwrap();
    let expected = [
        "disabling NodePorts at preFilter alone has no effect",
        "parallelism has no effect",
        "the plugin DynamicResources is not built yet; pods that have resource claims stay pending",
        "there is no plugin Nope to disable",
    ];
    assert_eq!(setup.warnings, expected);
}

#[test]
fn a_registered_plugin_takes_part_and_gets_its_reservations_back() {
    #[derive(Default)]
    struct OneSeat(parking_lot::Mutex<Option<Str>>);
    impl Plugin for OneSeat {
        fn reserve(&self, candidate: &Candidate, _: &crate::Cluster, _: &str) -> Result<(), Str> {
            let name = &candidate.pod.metadata.name;
            if *self.0.lock().get_or_insert(name.clone()) == name { Ok(()) } else { Err("taken".into()) }
        }
        fn unreserve(&self, candidate: &Candidate, _: &str) {
            self.0.lock().take_if(|seated| *seated == candidate.pod.metadata.name);
        }
    }
    let (mut registry, fields) = (registry(""), "profiles: [{plugins: {multiPoint: {enabled: [{name: OneSeat}]}}}]");
    assert!(configured(&registry, fields).is_err());
    let factory = |_: &_| Ok(Box::new(OneSeat::default()) as _);
    registry.register(Registration { name: "OneSeat", points: &[Point::Reserve], weight: 0, factory });
    let both = |expected| (vec![node("a", ""), pod("p", ""), pod("q", "")], expected);
    check_with(configured(&registry, "").unwrap(), [both("p on a; q on a")]);
    let after_failure = (vec![Input::Failed("p".into()), pod("r", "")], "r on a");
    check_with(configured(&registry, fields).unwrap(), [both("p on a; q: taken."), after_failure]);
}
