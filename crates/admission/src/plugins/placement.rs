//! Limits on which nodes a pod may choose.

use keelson_api::core::v1::{Namespace, Pod};
use keelson_api::{ApiError, ApiResult, Map, Object, Str, names};

use super::Plugin;
use crate::Request;

const NODE_SELECTOR: &str = "scheduler.alpha.kubernetes.io/node-selector";
const HOST_NAME: &str = "kubernetes.io/hostname";

/// A namespace's pods get the node selector in its annotation.
pub(super) struct PodNodeSelector;

impl Plugin for PodNodeSelector {
    fn mutate(&self, request: &Request<'_>, object: &mut dyn Object) -> ApiResult<()> {
        let Some(Pod { spec, .. }) = request.created_mut(object) else { return Ok(()) };
        let own = std::mem::replace(&mut spec.node_selector, namespace_selector(request)?);
        spec.node_selector.extend(own);
        self.validate(request, object)
    }

    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        let Some(Pod { spec, .. }) = request.created(object) else { return Ok(()) };
        let wanted = namespace_selector(request)?;
        if spec.node_selector.includes(&wanted) {
            return Ok(());
        }
        Err(request.forbidden(format_args!("the pod's node selector conflicts with its namespace's, {wanted:?}")))
    }
}

fn namespace_selector(request: &Request<'_>) -> ApiResult<Map<Str>> {
    let namespace = request.get::<Namespace>("", request.namespace);
    let text = namespace.as_ref().map_or("", |own| own.metadata.annotations.text(NODE_SELECTOR));
    let label = |entry: &str| {
        let (key, value) = entry.split_once('=').map(|(key, value)| (key.trim(), value.trim()))?;
        names::qualified_name(key).and(names::label_value(value)).ok().map(|()| (Str::from(key), Str::from(value)))
    };
    text.split_terminator(',').map(label).collect::<Option<_>>().ok_or_else(|| {
        ApiError::internal(format_args!(
            "the namespace's annotation {NODE_SELECTOR} must be like a=b,c=d, and is {text:?}"
        ))
    })
}

/// One pod may keep others off its node, but not out of a whole zone.
pub(super) struct LimitHardAntiAffinity;

impl Plugin for LimitHardAntiAffinity {
    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        let affinity =
            request.created::<Pod>(object).and_then(|pod| pod.spec.affinity.as_ref()?.pod_anti_affinity.as_ref());
        let mut terms = affinity.iter().flat_map(|own| &own.required_during_scheduling_ignored_during_execution);
        match terms.find(|term| term.topology_key != HOST_NAME) {
            Some(term) => Err(request.forbidden(format_args!(
                "required pod anti-affinity may only have the topologyKey {HOST_NAME}, not {}",
                term.topology_key
            ))),
            None => Ok(()),
        }
    }
}
