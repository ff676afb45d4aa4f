//! Tolerations that follow from a pod's requests and from its namespace.

use keelson_api::core::v1::{Namespace, Pod, PodSpec, Toleration};
use keelson_api::{ApiError, ApiResult, Object, Str, json};

use super::Plugin;
use crate::Request;

const DEFAULTS: &str = "scheduler.alpha.kubernetes.io/defaultTolerations";
const ALLOWED: &str = "scheduler.alpha.kubernetes.io/tolerationsWhitelist";

fn of_no_schedule(key: &str) -> Toleration {
    Toleration { key: key.into(), operator: "Exists".into(), effect: "NoSchedule".into(), ..Toleration::default() }
}

/// Whether `wide` tolerates all that `narrow` does, for as long.
fn covers(wide: &Toleration, narrow: &Toleration) -> bool {
    let seconds = |own: &Toleration| own.toleration_seconds.unwrap_or(i64::MAX);
    (wide.key.is_empty() || wide.key == narrow.key)
        && (wide.effect.is_empty() || wide.effect == narrow.effect)
        && (wide.operator == "Exists" || narrow.operator != "Exists" && wide.value == narrow.value)
        && seconds(wide) >= seconds(narrow)
}

/// Adds those that the pod's own do not cover.
pub(super) fn add(spec: &mut PodSpec, more: impl IntoIterator<Item = Toleration>) {
    for toleration in more {
        if !spec.tolerations.iter().any(|own| covers(own, &toleration)) {
            spec.tolerations.push(toleration);
        }
    }
}

/// A pod that asks for `example.com/gpu` may use the nodes that have a taint of that name.
pub(super) struct ExtendedResourceToleration;

impl Plugin for ExtendedResourceToleration {
    fn mutate(&self, request: &Request<'_>, object: &mut dyn Object) -> ApiResult<()> {
        if let Some(Pod { spec, .. }) = request.written_mut(object, &[""]) {
            let requests = spec.total_requests();
            add(spec, requests.keys().filter(|name| keelson_quota::is_extended(name)).map(|name| of_no_schedule(name)));
        }
        Ok(())
    }
}

/// A namespace's annotations give its pods tolerations, and limit those that they may have.
pub(super) struct PodTolerationRestriction;

impl Plugin for PodTolerationRestriction {
    fn mutate(&self, request: &Request<'_>, object: &mut dyn Object) -> ApiResult<()> {
        let Some(Pod { spec, .. }) = request.written_mut(object, &[""]) else { return Ok(()) };
        if request.creates() {
            add(spec, annotated(request, DEFAULTS)?);
        }
        if spec.qos_class() != "BestEffort" {
            add(spec, [of_no_schedule("node.kubernetes.io/memory-pressure")]);
        }
        Ok(())
    }

    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        let Some(Pod { spec, .. }) = request.written(object, &[""]) else { return Ok(()) };
        let (allowed, held) =
            (annotated(request, ALLOWED)?, request.old::<Pod>().map_or(&[][..], |old| &old.spec.tolerations));
        let is_allowed =
            |own: &&Toleration| allowed.is_empty() || allowed.iter().chain(held).any(|wide| covers(wide, own));
        match spec.tolerations.iter().find(|own| !is_allowed(own)) {
            Some(own) => Err(request.forbidden(format_args!("the namespace's {ALLOWED} does not allow {own:?}"))),
            None => Ok(()),
        }
    }
}

fn annotated(request: &Request<'_>, key: &str) -> ApiResult<Vec<Toleration>> {
    let namespace = request.get::<Namespace>("", request.namespace);
    let text: Option<&Str> = namespace.as_ref().and_then(|own| own.metadata.annotations.get(key));
    let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(Vec::new()) };
    json::parse::<PodSpec>(format!(r#"{{"tolerations": {text}}}"#).as_bytes()).map(|spec| spec.tolerations).map_err(
        |error| {
            ApiError::internal(format_args!(
                "the namespace's annotation {key} must be a JSON list of tolerations: {error}"
            ))
        },
    )
}
