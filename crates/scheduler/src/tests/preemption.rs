use keelson_api::Time;
use keelson_api::policy::v1::PodDisruptionBudget;

use super::*;

const WAITING: &str = "p: 1 Insufficient cpu. Pods of lower priority are making room on a.";

/// It is labelled with its name.
fn placed(name: &str, node: &str, priority: i32, cores: u8) -> Arc<Pod> {
    let spec = format!("nodeName: {node}, priority: {priority}, {}", asking(&format!("cpu: {cores}")));
    pod_of(name, &format!("labels: {{app: '{name}'}}"), &spec)
}

fn on(name: &str, node: &str, priority: i32, cores: u8) -> Input {
    Input::Pod(placed(name, node, priority, cores))
}

fn pending(name: &str, priority: i32, cores: u8) -> Input {
    pod(name, &format!("priority: {priority}, {}", asking(&format!("cpu: {cores}"))))
}

fn leaving(pod: &Pod) -> Input {
    let mut pod = pod.clone();
    pod.metadata.deletion_timestamp = Some(Time::from_unix(1));
    pod.status = yaml::parse("conditions: [{type: DisruptionTarget, reason: PreemptionByScheduler}]").unwrap();
    Input::Pod(Arc::new(pod))
}

fn budget(app: &str, allowed: u8) -> Input {
    let text =
        format!("spec: {{selector: {{matchLabels: {{app: '{app}'}}}}}}, status: {{disruptionsAllowed: {allowed}}}");
    related::<PodDisruptionBudget>(app, &text)
}

#[test]
fn only_the_least_important_pods_that_must_go_do() {
    let full = || vec![node("a", ""), on("low", "a", 1, 1), on("mid", "a", 2, 1), on("top", "a", 3, 2)];
    check([(full(), ""), (vec![pending("p", 9, 1)], "p preempts low on a")]);
    check([(full(), ""), (vec![pending("p", 9, 2)], "p preempts low and mid on a")]);
    check([(full(), ""), (vec![pending("p", 1, 1)], "p: 1 Insufficient cpu.")]);
    let in_vain = "p: 1 Insufficient cpu. Preempting pods of lower priority would not help.";
    check([(full(), ""), (vec![pending("p", 3, 3)], in_vain)]);
    let polite = pod("p", &format!("priority: 9, preemptionPolicy: Never, {}", asking("cpu: 1")));
    check([(full(), ""), (vec![polite], "p: 1 Insufficient cpu. Its preemptionPolicy is Never.")]);
}

#[test]
fn budgets_then_priorities_then_numbers_choose_the_node() {
    let choose = |mut inputs: Vec<Input>, expected| {
        inputs.extend([node("a", ""), node("b", ""), pending("p", 9, 4)]);
        check([(inputs, expected)]);
    };
    choose(vec![on("x", "a", 2, 4), on("y", "b", 1, 2), on("z", "b", 1, 2)], "p preempts y and z on b");
    choose(vec![on("x", "a", 1, 4), on("y", "b", 1, 2), on("z", "b", 1, 2)], "p preempts x on a");
    choose(vec![on("x", "a", 2, 4), on("y", "b", 1, 4), budget("y", 0)], "p preempts x on a");
    choose(vec![on("x", "a", 2, 4), on("y", "b", 1, 4), budget("y", 1)], "p preempts y on b");
    choose(vec![on("x", "a", 2, 4), on("y", "b", 1, 4), budget("x", 0), budget("y", 0)], "p preempts y on b");
    let guarded = vec![node("a", ""), on("x", "a", 2, 2), on("y", "a", 1, 2), budget("y", 0), pending("p", 9, 2)];
    check([(guarded, "p preempts x on a")]);
}

#[test]
fn the_room_is_held_for_the_nominee_which_takes_no_more_victims() {
    let victim = placed("x", "a", 1, 2);
    check([
        (vec![node("a", ""), Input::Pod(victim.clone()), on("y", "a", 2, 1), pending("p", 9, 3)], "p preempts x on a"),
        (vec![leaving(&victim), Input::Preempted("p".into())], WAITING),
        (vec![pending("small", 0, 1)], "small: 1 Insufficient cpu."),
        (vec![Input::PodRemoved(victim)], "p on a; small: 1 Insufficient cpu."),
    ]);
}

#[test]
fn a_nomination_outlives_a_restart_and_yields_to_a_higher_priority() {
    let mut nominee = Pod::clone(&pod_with("p", &format!("priority: 5, {}", asking("cpu: 4"))));
    nominee.status.nominated_node_name = "a".into();
    let restarted = vec![node("a", ""), leaving(&placed("x", "a", 1, 2)), Input::Pod(Arc::new(nominee))];
    check([
        (restarted, WAITING),
        (vec![pending("equal", 5, 1)], "equal: 1 Insufficient cpu. Preempting pods of lower priority would not help."),
        (vec![pending("urgent", 9, 1)], "urgent on a"),
    ]);
}

#[test]
fn a_failed_preemption_is_tried_again_after_a_pause() {
    check([
        (vec![node("a", ""), on("x", "a", 1, 4), pending("p", 9, 1)], "p preempts x on a"),
        (vec![Input::Failed("p".into())], ""),
        (vec![], "p preempts x on a"),
    ]);
}

#[test]
fn a_pod_is_preempted_for_its_port_or_its_company_but_never_if_it_is_wanted() {
    let port = "containers: [{ports: [{hostPort: 80}]}]";
    let rivals =
        vec![node("a", ""), pod("x", &format!("nodeName: a, {port}")), pod("p", &format!("priority: 1, {port}"))];
    check([(rivals, "p preempts x on a")]);

    let about_x = |kind: &str, cores: u8| {
        let terms = "[{topologyKey: zone, labelSelector: {matchLabels: {app: x}}}]";
        let affinity = format!("affinity: {{{kind}: {{requiredDuringSchedulingIgnoredDuringExecution: {terms}}}}}");
        let candidate = pod("p", &format!("priority: 9, {affinity}, {}", asking(&format!("cpu: {cores}"))));
        vec![node("a", "metadata: {labels: {zone: a}}"), on("x", "a", 1, 1), on("y", "a", 1, 1), candidate]
    };
    check([(about_x("podAntiAffinity", 1), "p preempts x on a")]);
    check([(about_x("podAffinity", 4), "p: 1 Insufficient cpu. Preempting pods of lower priority would not help.")]);
}
