//! A pod, from its wait for a node to its readiness.

use std::sync::Arc;

use keelson_api::Shared;
use keelson_api::core::v1::{Node, PersistentVolumeClaim, Pod};

use super::{blame, container, placement, sources};
use crate::health::statuses;
use crate::view::Lookup;
use crate::{Explanation, State, View};

/// Warnings that hold a pod up before any container is made.
const OBSTACLES: [(&str, &str); 4] = [
    ("FailedAttachVolume", "free the disk, or mend its driver, as the message says"),
    ("FailedMount", "mend the volume as the message says; the node keeps trying"),
    ("FailedCreatePodSandBox", "run `keelson doctor` on the pod's node"),
    ("Unsupported", "remove that field from the pod"),
];

pub(super) fn explain(view: &View<'_>, pod: &Arc<Pod>, why: &mut Explanation, depth: usize) {
    if pod.status.phase == "Succeeded" {
        return;
    } else if pod.spec.node_name.is_empty() {
        explain_claims(view, pod, why, depth, true);
        return placement::explain(view, pod, why);
    } else if pod.is_finished() && !pod.status.reason.is_empty() {
        let remedy = match &*pod.status.reason {
            "Evicted" => "give the pod requests that cover what it uses, or give its node more room",
            "DeadlineExceeded" => "raise activeDeadlineSeconds",
            _ => "leave nodeName to the scheduler, or change the pod as the message says",
        };
        return why.fail(format_args!("{}: {}", pod.status.reason, pod.status.message), remedy);
    }
    if !pod.is_finished() && !pod.is_ready() && !is_node_ready(view, pod, why, depth) {
        return;
    }
    if statuses(pod).any(|own| own.state.waiting.is_some()) || pod.status.container_statuses.is_empty() {
        sources::explain(view, pod, why);
        explain_claims(view, pod, why, depth, false);
    }
    statuses(pod).for_each(|status| container::explain(view, pod, status, why));
    if why.state != State::Healthy && why.causes.is_empty() && why.remedies.is_empty() {
        explain_delay(view, pod, why);
    }
}

/// As far as the caller can tell.
pub(super) fn is_node_ready(view: &View<'_>, pod: &Pod, why: &mut Explanation, depth: usize) -> bool {
    match view.get::<Node>("", &pod.spec.node_name) {
        Lookup::Found(node) if !node.is_ready() => blame(view, [node as Shared], why, depth),
        Lookup::Missing => {
            why.because(Explanation::missing("Node", "", &pod.spec.node_name, "correct the pod's nodeName"))
        }
        _ => return true,
    }
    false
}

fn explain_claims(view: &View<'_>, pod: &Pod, why: &mut Explanation, depth: usize, is_unplaced: bool) {
    let namespace = &pod.metadata.namespace;
    for name in pod.claims() {
        match view.get::<PersistentVolumeClaim>(namespace, &name) {
            // Such a claim waits for the pod, and not the pod for it.
            Lookup::Found(claim) if is_unplaced && super::claim::waits_for_a_pod(view, &claim) => {}
            Lookup::Found(claim) => blame(view, [claim as Shared], why, depth),
            Lookup::Missing => {
                why.because(Explanation::missing(
                    "PersistentVolumeClaim",
                    namespace,
                    &name,
                    "create it, or correct the volume's claimName",
                ));
            }
            Lookup::Hidden => {}
        }
    }
}

fn explain_delay(view: &View<'_>, pod: &Pod, why: &mut Explanation) {
    let is_held_up = statuses(pod).all(|own| own.state.running.is_none());
    let obstacle =
        |reason: &str| OBSTACLES.iter().find(|(own, _)| is_held_up && *own == reason).map(|(_, remedy)| remedy);
    let is_open = |gate: &str| pod.condition(gate).is_some_and(|own| own.status == "True");
    if let Some((remedy, event)) =
        view.warnings(&pod.metadata).find_map(|event| Some((obstacle(&event.reason)?, event)))
    {
        why.fail(&event.message, remedy);
    } else if let Some(own) =
        pod.status.init_container_statuses.iter().find(|own| own.state.running.is_some() && !own.ready)
    {
        why.detail(format_args!("The init container {} is still running.", own.name));
        why.remedy(format_args!("see what it waits for: kubectl logs {} -c {}", why.target(), own.name));
    } else if let Some(gate) = pod.spec.readiness_gates.iter().find(|gate| !is_open(&gate.condition_type)) {
        why.detail(format_args!("Its readiness gate {} is not True.", gate.condition_type));
        why.remedy("see to the controller that sets that condition");
    } else if let Some(event) = view.events(&pod.metadata).first() {
        why.detail(format_args!("Its latest event: {}", event.message));
    }
}
