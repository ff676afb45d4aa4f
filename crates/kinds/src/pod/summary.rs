//! The words with which `kubectl get` sums up a pod.

use keelson_api::core::v1::*;

use crate::prelude::*;

pub const COLUMNS: &[TableColumn<Pod>] = &[
    name(),
    text("Ready", "Ready containers, out of those that keep running.", ready),
    text("Status", "The state of the pod and its containers, in a word.", state),
    timed("Restarts", "How often containers have restarted, and when last.", restarts),
    age(),
    wide(text("IP", "The pod's address.", |pod| or_none(&pod.status.pod_ip))),
    wide(text("Node", "The node that runs the pod.", |pod| or_none(&pod.spec.node_name))),
    wide(text("Nominated Node", "The node being cleared for the pod.", |pod| or_none(&pod.status.nominated_node_name))),
    wide(text("Readiness Gates", "Readiness gates that hold, out of all.", readiness_gates)),
];

fn holds(pod: &Pod, condition: &str) -> bool {
    pod.condition(condition).is_some_and(|condition| condition.status == "True")
}

fn is_sidecar(pod: &Pod, status: &ContainerStatus) -> bool {
    pod.spec.init_containers.iter().any(|container| container.name == status.name && container.is_sidecar())
}

/// The position of the init container that the pod is waiting for.
fn pending_init(pod: &Pod) -> Option<usize> {
    pod.status.init_container_statuses.iter().position(|status| {
        let succeeded = status.state.terminated.as_ref().is_some_and(|ended| ended.exit_code == 0);
        !(succeeded || status.started == Some(true) && is_sidecar(pod, status))
    })
}

fn is_initializing(pod: &Pod) -> bool {
    pending_init(pod).is_some() && !holds(pod, "Initialized")
}

/// The init containers that have had their turn.
fn reached_init(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.init_container_statuses.iter().take(pending_init(pod).map_or(usize::MAX, |index| index + 1))
}

fn is_serving(status: &ContainerStatus) -> bool {
    status.ready && status.state.running.is_some()
}

fn ready(pod: &Pod) -> String {
    let sidecars = reached_init(pod).filter(|own| own.ready && own.started == Some(true) && is_sidecar(pod, own));
    let main = pod.status.container_statuses.iter().filter(|own| is_serving(own) && trouble(own).is_none());
    let ready = sidecars.count() + if is_initializing(pod) { 0 } else { main.count() };
    let total = pod.spec.containers.len() + pod.spec.init_containers.iter().filter(|own| own.is_sidecar()).count();
    format!("{ready}/{total}")
}

fn ending(ended: &ContainerStateTerminated) -> String {
    match (ended.reason.as_str(), ended.signal) {
        ("", 0) => format!("ExitCode:{}", ended.exit_code),
        ("", signal) => format!("Signal:{signal}"),
        (reason, _) => reason.into(),
    }
}

fn waiting_reason(status: &ContainerStatus) -> Option<&str> {
    status.state.waiting.as_ref().map(|waiting| waiting.reason.as_str()).filter(|reason| !reason.is_empty())
}

/// Why a container is not running.
fn trouble(status: &ContainerStatus) -> Option<String> {
    waiting_reason(status).map(String::from).or_else(|| status.state.terminated.as_deref().map(ending))
}

fn state(pod: &Pod) -> String {
    let status = &pod.status;
    if pod.metadata.is_deleting() && status.reason == "NodeLost" {
        return "Unknown".into();
    }
    if pod.metadata.is_deleting() && !pod.is_finished() {
        return "Terminating".into();
    }
    let of_containers = if is_initializing(pod) { None } else { main_state(pod) };
    of_containers.or_else(|| init_state(pod)).unwrap_or_else(|| {
        let gated = pod.condition("PodScheduled").is_some_and(|condition| condition.reason == "SchedulingGated");
        if gated { "SchedulingGated".into() } else { or(&status.reason, &status.phase) }
    })
}

fn init_state(pod: &Pod) -> Option<String> {
    let index = pending_init(pod)?;
    let status = pod.status.init_container_statuses.get(index)?;
    let waiting = || waiting_reason(status).filter(|reason| *reason != "PodInitializing").map(String::from);
    let detail = status.state.terminated.as_deref().map(ending).or_else(waiting);
    Some(format!("Init:{}", detail.unwrap_or_else(|| format!("{index}/{}", pod.spec.init_containers.len()))))
}

fn main_state(pod: &Pod) -> Option<String> {
    let containers = || pod.status.container_statuses.iter();
    let first = containers().find_map(trouble)?;
    if first != "Completed" {
        return Some(first);
    }
    let serving = containers().any(is_serving);
    let failure = containers().filter_map(|own| own.state.terminated.as_deref()).find(|ended| ended.exit_code != 0);
    Some(match failure {
        _ if serving && pod.is_ready() => "Running".into(),
        Some(ended) => ending(ended),
        None if serving => "NotReady".into(),
        None => first,
    })
}

fn restarts(pod: &Pod, now: Time) -> String {
    let counted: Vec<&ContainerStatus> = if is_initializing(pod) {
        reached_init(pod).collect()
    } else {
        reached_init(pod).filter(|own| is_sidecar(pod, own)).chain(&pod.status.container_statuses).collect()
    };
    let total: i64 = counted.iter().map(|own| i64::from(own.restart_count)).sum();
    let last = counted.iter().filter_map(|own| Some(own.last_state.terminated.as_ref()?.finished_at)).max();
    match last.filter(|last| total != 0 && last.is_set()) {
        Some(last) => format!("{total} ({} ago)", table::since(last, now)),
        None => total.to_string(),
    }
}

fn readiness_gates(pod: &Pod) -> String {
    match pod.spec.readiness_gates.as_slice() {
        [] => or_none(""),
        gates => format!("{}/{}", gates.iter().filter(|gate| holds(pod, &gate.condition_type)).count(), gates.len()),
    }
}
