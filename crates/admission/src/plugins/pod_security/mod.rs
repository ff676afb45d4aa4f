//! Holds pods to the Pod Security Standard that their namespace's labels name.

mod checks;
mod labels;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use keelson_api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use keelson_api::batch::v1::{CronJob, Job};
use keelson_api::core::v1::{Namespace, Pod, PodSpec, PodTemplate, PodTemplateSpec, ReplicationController};
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::{ApiError, ApiResult, Kind, Object, Str};

use self::checks::violations;
use self::labels::{Level, Modes, Standard};
use super::{Plugin, pods};
use crate::Request;

/// How many of a namespace's pods are tried against a new standard.
const MOST_PODS_TRIED: usize = 3000;

pub(super) struct PodSecurity;

impl Plugin for PodSecurity {
    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        if let Some(pod) = request.written::<Pod>(object, &["", "ephemeralcontainers"]) {
            // A pod that runs already may go on, and be labelled or finalized, under a stricter standard.
            if request.old::<Pod>().is_none_or(|old| pods::runs_new_image(&pod.spec, &old.spec)) {
                let modes = modes_of(request);
                let outcome = enforce(request, modes.enforce, pod);
                let warn = if outcome.is_ok() { modes.warn } else { Standard::default() };
                advise(request, Modes { warn, ..modes }, &pod.metadata, &pod.spec);
                return outcome;
            }
        } else if let Some(namespace) = request.written(object, &[""]) {
            return relabel(request, namespace);
        } else if let Some(template) = template(object).filter(|_| request.writes(&[""])) {
            advise(request, modes_of(request), &template.metadata, &template.spec);
        }
        Ok(())
    }
}

fn modes_of(request: &Request<'_>) -> Modes {
    request.get::<Namespace>("", request.namespace).map(|own| Modes::read(&own.metadata.labels).0).unwrap_or_default()
}

fn template(object: &dyn Object) -> Option<&PodTemplateSpec> {
    macro_rules! of {
        ($($kind:ty),*) => { None$(.or(object.downcast_ref::<$kind>().map(|own| &own.spec.template)))* };
    }
    of!(DaemonSet, Deployment, Job, ReplicaSet, StatefulSet)
        .or(object.downcast_ref::<CronJob>().map(|own| &own.spec.job_template.spec.template))
        .or(object.downcast_ref::<ReplicationController>().and_then(|own| own.spec.template.as_deref()))
        .or(object.downcast_ref::<PodTemplate>().map(|own| &own.template))
}

fn explain(standard: Standard, meta: &ObjectMeta, spec: &PodSpec) -> Option<String> {
    let found = violations(standard, &meta.annotations, spec);
    let listed: Vec<String> = found.iter().map(|(rule, detail)| format!("{rule} ({detail})")).collect();
    (!found.is_empty()).then(|| format!("PodSecurity \"{standard}\": {}", listed.join(", ")))
}

fn enforce(request: &Request<'_>, standard: Standard, pod: &Pod) -> ApiResult<()> {
    request.notes.annotate("pod-security.kubernetes.io/enforce-policy", standard.to_string());
    explain(standard, &pod.metadata, &pod.spec)
        .map_or(Ok(()), |why| Err(request.forbidden(format_args!("violates {why}"))))
}

fn advise(request: &Request<'_>, modes: Modes, meta: &ObjectMeta, spec: &PodSpec) {
    if let Some(why) = explain(modes.audit, meta, spec) {
        request.notes.annotate("pod-security.kubernetes.io/audit-violations", format!("would violate {why}"));
    }
    if let Some(why) = explain(modes.warn, meta, spec) {
        request.notes.warn(format!("would violate {why}"));
    }
}

fn relabel(request: &Request<'_>, namespace: &Namespace) -> ApiResult<()> {
    let (modes, mut faults) = Modes::read(&namespace.metadata.labels);
    let old = request.old::<Namespace>().map(|old| Modes::read(&old.metadata.labels));
    faults.retain(|fault| old.as_ref().is_none_or(|(_, stored)| !stored.contains(fault)));
    if !faults.is_empty() {
        return Err(ApiError::invalid("", Namespace::KIND, &namespace.metadata.name, faults));
    }
    let (new, name) = (modes.enforce, &namespace.metadata.name);
    let may_tighten = |old: Standard| new.level > old.level || new.pinned != old.pinned;
    if new.level > Level::Privileged && old.is_some_and(|(old, _)| may_tighten(old.enforce)) {
        warn_of_existing_pods(request, name, new);
    }
    Ok(())
}

fn warn_of_existing_pods(request: &Request<'_>, namespace: &str, standard: Standard) {
    let existing: Vec<_> = request.cluster.list::<Pod>(namespace).collect();
    if existing.len() > MOST_PODS_TRIED {
        request.notes.warn(format!("only {MOST_PODS_TRIED} of {} existing pods were checked", existing.len()));
    }
    let mut by_rules: BTreeMap<String, Vec<&Str>> = BTreeMap::new();
    for Pod { metadata, spec, .. } in existing.iter().take(MOST_PODS_TRIED).map(|pod| &**pod) {
        let rules: Vec<&str> =
            violations(standard, &metadata.annotations, spec).into_iter().map(|(rule, _)| rule).collect();
        if !rules.is_empty() {
            by_rules.entry(rules.join(", ")).or_default().push(&metadata.name);
        }
    }
    if !by_rules.is_empty() {
        request.notes.warn(format!(
            "existing pods in namespace {namespace:?} violate the new PodSecurity enforce level \"{standard}\""
        ));
    }
    for (rules, names) in by_rules {
        match names.len() - 1 {
            0 => request.notes.warn(format!("{}: {rules}", names[0])),
            1 => request.notes.warn(format!("{} (and 1 other pod): {rules}", names[0])),
            others => request.notes.warn(format!("{} (and {others} other pods): {rules}", names[0])),
        }
    }
}
