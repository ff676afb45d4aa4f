//! A node changes only itself and its own pods, and cannot draw other work or credentials to itself.

use keelson_api::authentication::v1::TokenRequest;
use keelson_api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod, Volume};
use keelson_api::policy::v1::Eviction;
use keelson_api::storage::v1::CSIDriver;
use keelson_api::{ApiResult, Object, Str};

use super::Plugin;
use crate::{Operation, Request};

/// The labels under Kubernetes' own domains that a node may give itself.
const OWN_LABELS: [&str; 10] = [
    "kubernetes.io/hostname",
    "kubernetes.io/arch",
    "kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

type Verdict = Result<(), &'static str>;

pub(super) struct NodeRestriction;

impl Plugin for NodeRestriction {
    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        let Some(own) = request.user.as_node() else { return Ok(()) };
        let verdict = if let Some(pod) = object.downcast_ref() {
            check_pod(request, own, pod)
        } else if let Some(node) = object.downcast_ref() {
            check_node(request, own, node)
        } else if let Some(token) = object.downcast_ref() {
            check_token(request, own, token)
        } else if let Some(PersistentVolumeClaim { status, .. }) = object.downcast_ref() {
            let old = request.old.and_then(|old| old.downcast_ref::<PersistentVolumeClaim>());
            let is_resize = |old: &PersistentVolumeClaim| {
                (&old.status.phase, &old.metadata.labels, &old.metadata.annotations, &old.metadata.finalizers)
                    == (&status.phase, &object.meta().labels, &object.meta().annotations, &object.meta().finalizers)
                    && old.metadata.owner_references == object.meta().owner_references
            };
            holds(old.is_some_and(is_resize), "may only report a claim's resizing")
        } else if object.downcast_ref::<Eviction>().is_some() {
            let pod = request.cluster.get::<Pod>(request.namespace, request.name);
            holds(pod.is_none_or(|pod| pod.spec.node_name == own), "may only evict its own pods")
        } else {
            let is_per_node = matches!(request.resource.plural.as_str(), "leases" | "csinodes");
            holds(!is_per_node || object.meta().name == own, "may only write the one with its own name")
        };
        verdict.map_err(|rule| request.forbidden(format_args!("node {own:?} {rule}")))
    }
}

fn holds(condition: bool, rule: &'static str) -> Verdict {
    if condition { Ok(()) } else { Err(rule) }
}

fn check_pod(request: &Request<'_>, own: &str, pod: &Pod) -> Verdict {
    let old = request.old.and_then(|old| old.downcast_ref::<Pod>());
    holds(old.unwrap_or(pod).spec.node_name == own, "may only write its own pods")?;
    if let Some(old) = old {
        return holds(old.metadata.labels == pod.metadata.labels, "may not change a pod's labels");
    }
    let (meta, spec) = (&pod.metadata, &pod.spec);
    holds(meta.annotations.contains_key(super::MIRROR_POD), "may only create mirror pods")?;
    let is_owned = matches!(meta.owner_references.as_slice(), [owner] if owner.kind == "Node" && owner.name == own);
    holds(is_owned, "must be the one owner of a mirror pod")?;
    // Whatever a pod on the node names, the node may read.
    let names_objects = !spec.service_account_name.is_empty()
        || spec.secrets().chain(spec.config_maps()).next().is_some()
        || pod.claims().next().is_some()
        || !spec.resource_claims.is_empty();
    holds(!names_objects, "may not create a pod that refers to other objects")
}

fn check_node(request: &Request<'_>, own: &str, node: &Node) -> Verdict {
    holds(node.metadata.name == own && request.operation != Operation::Delete, "may only write its own Node")?;
    let (blank, old) = (Node::default(), request.old.and_then(|old| old.downcast_ref::<Node>()));
    if let Some(old) = old {
        holds(old.spec.taints == node.spec.taints, "may not change its taints")?;
        holds(old.metadata.owner_references == node.metadata.owner_references, "may not change its owners")?;
    }
    let (before, after) = (&old.unwrap_or(&blank).metadata.labels, &node.metadata.labels);
    let mut changed = before.keys().chain(after.keys()).filter(|key| before.get(key) != after.get(key));
    holds(changed.all(|key| may_set_label(key)), "may not set labels under kubernetes.io or k8s.io")
}

fn may_set_label(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let is_under =
        |parent: &str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    let is_open = is_under("kubelet.kubernetes.io") || is_under("node.kubernetes.io") || OWN_LABELS.contains(&key);
    is_open || !(is_under("kubernetes.io") || is_under("k8s.io"))
}

fn check_token(request: &Request<'_>, own: &str, token: &TokenRequest) -> Verdict {
    let bound = token.spec.bound_object_ref.as_ref().filter(|bound| bound.kind == "Pod" && !bound.uid.is_empty());
    let pod = bound.and_then(|bound| request.cluster.get::<Pod>(request.namespace, &bound.name));
    let pod =
        pod.filter(|pod| pod.spec.node_name == own).ok_or("may only get tokens that are bound to its own pods")?;
    let projected = || pod.spec.projections().flat_map(|part| &part.service_account_token);
    let driver = |volume: &Volume| match pod.claim_for(volume) {
        Some(name) => {
            let claim = request.cluster.get::<PersistentVolumeClaim>(request.namespace, &name)?;
            let bound = request.cluster.get::<PersistentVolume>("", &claim.spec.volume_name)?;
            request.cluster.get::<CSIDriver>("", &bound.spec.persistent_volume_source.csi.as_ref()?.driver)
        }
        None => request.cluster.get("", &volume.volume_source.csi.as_ref()?.driver),
    };
    let is_wanted = |audience: &Str| {
        projected().any(|part| part.audience == audience)
            || pod
                .spec
                .volumes
                .iter()
                .filter_map(driver)
                .any(|own| own.spec.token_requests.iter().any(|own| own.audience == audience))
    };
    holds(
        token.spec.audiences.iter().all(is_wanted),
        "may only get tokens for the audiences that the pod or its drivers ask for",
    )
}
