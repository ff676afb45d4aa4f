//! The conditions that the node owns. Others, such as those behind readiness gates, are left alone.

use keelson_api::core::v1::{Container, ContainerStatus, PodCondition, PodStatus};

use super::Why;
use super::observed::api_time;
use super::progress::Situation;

/// `Err` is a condition that does not hold.
type Verdict = Result<Why, Why>;

pub fn update(status: &mut PodStatus, at: Situation) {
    let containers_ready = containers_ready(status, at);
    let owned = [
        ("PodReadyToStartContainers", at.seen.sandbox().map(|_| Why::default()).ok_or_else(Why::default)),
        ("Initialized", initialized(status, at)),
        ("Ready", containers_ready.clone().and_then(|_| gates(status, at))),
        ("ContainersReady", containers_ready),
        ("PodScheduled", Ok(Why::default())),
    ];
    let disruption = at.memory.eviction.as_ref().filter(|eviction| eviction.is_disruption);
    let disruption =
        disruption.map(|own| ("DisruptionTarget", Some(Ok(Why::new("TerminationByKubelet", &own.message)))));
    let owned: Vec<_> =
        resizing(at).into_iter().chain(disruption).chain(owned.map(|(type_, own)| (type_, Some(own)))).collect();
    let old = std::mem::take(&mut status.conditions);
    status.conditions.extend(old.iter().filter(|old| owned.iter().all(|(type_, _)| old.type_ != type_)).cloned());
    for (type_, verdict) in owned.into_iter().filter_map(|(type_, verdict)| Some((type_, verdict?))) {
        let state = if verdict.is_ok() { "True" } else { "False" };
        let (Ok(Why { reason, message }) | Err(Why { reason, message })) = verdict;
        let unchanged = old.iter().find(|old| old.type_ == type_ && old.status == state);
        status.conditions.push(PodCondition {
            type_: type_.into(),
            status: state.into(),
            observed_generation: status.observed_generation,
            last_transition_time: unchanged.map_or(api_time(at.now), |old| old.last_transition_time),
            reason,
            message,
            ..PodCondition::default()
        });
    }
}

/// These are absent when they do not hold.
fn resizing(at: Situation) -> [(&'static str, Option<Verdict>); 2] {
    let (sizes, is_live) = (&at.memory.sizes, at.memory.ending.is_none());
    let mut running = at.seen.running().filter_map(|run| at.container(&run.name));
    let is_behind = running.any(|own| sizes.granted(own) != sizes.applied(own));
    let progress = sizes.failure.as_ref().map(|(why, _)| Why::new("Error", why)).or(is_behind.then(Why::default));
    [("PodResizePending", sizes.pending.clone()), ("PodResizeInProgress", progress)]
        .map(|(type_, why)| (type_, why.filter(|_| is_live).map(Ok)))
}

/// The names of the containers whose status fails the test, as `[a b]`.
fn failing<'a>(
    containers: impl Iterator<Item = &'a Container>,
    status: &PodStatus,
    test: impl Fn(&Container, &ContainerStatus) -> bool,
) -> Option<String> {
    let statuses = || status.init_container_statuses.iter().chain(&status.container_statuses);
    let failing = containers.filter(|each| !statuses().any(|status| status.name == each.name && test(each, status)));
    let names: Vec<&str> = failing.map(|container| container.name.as_str()).collect();
    (!names.is_empty()).then(|| format!("[{}]", names.join(" ")))
}

fn initialized(status: &PodStatus, at: Situation) -> Verdict {
    if status.phase == "Succeeded" {
        return Ok(Why::new("PodCompleted", ""));
    }
    let spec = &at.pod.spec;
    let past_it = spec.containers.iter().any(|container| at.seen.latest(&container.name).is_some());
    let passed = |init: &Container, status: &ContainerStatus| {
        past_it || if init.is_sidecar() { status.started == Some(true) } else { status.ready }
    };
    failing(spec.init_containers.iter(), status, passed).map_or(Ok(Why::default()), |names| {
        Err(Why::new("ContainersNotInitialized", format_args!("containers with incomplete status: {names}")))
    })
}

fn containers_ready(status: &PodStatus, at: Situation) -> Verdict {
    let spec = &at.pod.spec;
    let serving = spec.init_containers.iter().filter(|init| init.is_sidecar()).chain(&spec.containers);
    match (status.phase.as_str(), failing(serving, status, |_, status| status.ready)) {
        ("Succeeded", _) => Err(Why::new("PodCompleted", "")),
        ("Failed", _) => Err(Why::new("PodFailed", "")),
        (_, Some(names)) => {
            Err(Why::new("ContainersNotReady", format_args!("containers with unready status: {names}")))
        }
        (_, None) => Ok(Why::default()),
    }
}

fn gates(status: &PodStatus, at: Situation) -> Verdict {
    let open = |type_: &str| status.conditions.iter().any(|each| each.type_ == type_ && each.status == "True");
    let closed = at.pod.spec.readiness_gates.iter().filter(|gate| !open(&gate.condition_type));
    let complaints: Vec<String> =
        closed.map(|gate| format!("the condition {:?} is not True", gate.condition_type)).collect();
    if complaints.is_empty() {
        Ok(Why::default())
    } else {
        Err(Why::new("ReadinessGatesNotReady", complaints.join(", ")))
    }
}
