//! Whatever owns pods or other workloads, custom resources among them.

use keelson_api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use keelson_api::batch::v1::{CronJob, Job};
use keelson_api::core::v1::{PersistentVolumeClaim, Pod, ResourceQuota, Service};
use keelson_api::{Resource, Served, Shared};

use super::{RECENT_SECONDS, blame, placement};
use crate::health::{Condition, Headcount};
use crate::{Explanation, State, View};

/// A phrase of an admission plugin's refusal, and what to do about it.
const REFUSALS: [(&str, &str); 8] = [
    (
        "must specify",
        "give every container the requests and limits that the quota counts, or add a LimitRange with defaults",
    ),
    (
        "violates PodSecurity",
        "change the template's securityContext as the message says, or relax the namespace's label pod-security.kubernetes.io/enforce",
    ),
    ("failed calling webhook", "bring the webhook's server back, or remove its configuration"),
    ("admission webhook", "change the template so that the webhook accepts it"),
    ("ValidatingAdmissionPolicy", "change the template so that it meets the policy"),
    ("looking up service account", "create that ServiceAccount, or correct serviceAccountName in the template"),
    ("PriorityClass", "create that PriorityClass, or correct priorityClassName in the template"),
    (" per ", "bring the template's requests and limits within the namespace's LimitRange"),
];

/// What an object may own, and whether the caller may see all of that.
pub(super) fn dependents(view: &View<'_>, owner: &Shared) -> (Vec<Shared>, bool) {
    let kinds: &[&Resource] = match &*owner.type_meta().kind {
        "Deployment" => &[ReplicaSet::resource()],
        "CronJob" => &[Job::resource()],
        "ReplicaSet" | "ReplicationController" | "StatefulSet" | "DaemonSet" | "Job" => &[Pod::resource()],
        _ => &[
            Deployment::resource(),
            StatefulSet::resource(),
            DaemonSet::resource(),
            CronJob::resource(),
            Job::resource(),
            Pod::resource(),
            Service::resource(),
            PersistentVolumeClaim::resource(),
        ],
    };
    let (meta, listings) =
        (owner.meta(), Vec::from_iter(kinds.iter().map(|kind| view.objects(kind, &owner.meta().namespace))));
    let all = listings.iter().flatten().flat_map(|objects| objects.iter());
    let owned = all.filter(|own| own.meta().owner_references.iter().any(|reference| reference.uid == meta.uid));
    (owned.cloned().collect(), listings.iter().all(Option::is_some))
}

pub(super) fn explain(view: &View<'_>, object: &Shared, why: &mut Explanation, depth: usize) {
    let ((mut owned, sees_all), conditions) = (dependents(view, object), Condition::all_of(&**object));
    if conditions.iter().any(|own| own.type_ == "Complete" && own.status == "True") {
        return;
    }
    if let Some(CronJob { spec, .. }) = object.downcast_ref() {
        owned = Vec::from_iter(owned.into_iter().max_by_key(|job| job.meta().creation_timestamp));
        why.remedy(if spec.suspend == Some(true) { "set spec.suspend to false, if it should run" } else { "" });
    }
    // Pods that have been replaced are kept for their record, and are no longer the workload's trouble.
    let count = Headcount::of(&**object);
    owned.retain(|own| count.is_none() || !own.downcast_ref().is_some_and(Pod::is_finished));
    let job = object.downcast_ref::<Job>();
    let lacks_pods = count.as_ref().map_or(job.is_none_or(has_room), |count| count.existing < count.wanted);
    // Others do not say how many they want, so a refusal stands until they have made something since.
    let latest =
        owned.iter().filter(|_| count.is_none() && job.is_none()).map(|own| own.meta().creation_timestamp).max();
    blame(view, owned, why, depth);

    let stated = conditions.iter().find(|own| own.type_ == "ReplicaFailure").map(|own| own.message.clone());
    let mut recent =
        view.warnings(object.meta()).filter(|event| view.now < event.last_timestamp.plus_seconds(RECENT_SECONDS));
    let noted = recent
        .find(|event| event.reason == "FailedCreate" && lacks_pods && latest < Some(event.last_timestamp))
        .map(|event| event.message.clone());
    let is_passed_up = object.downcast_ref::<Deployment>().is_some() && !why.causes.is_empty();
    if let Some(refusal) = stated.or(noted).filter(|_| !is_passed_up) {
        explain_refusal(view, &refusal, why);
    }
    if let Some(deployment) = object.downcast_ref::<Deployment>().filter(|_| why.state != State::Healthy) {
        explain_rollout(deployment, why);
    } else if count.is_none() {
        conditions.iter().filter(|own| own.is_ill()).for_each(|condition| why.detail(condition));
    }
    if let Some(set) = object.downcast_ref::<DaemonSet>().filter(|set| set.status.desired_number_scheduled == 0) {
        placement::explain_absence(view, &set.spec.template.spec, why);
    }
    if job.is_some_and(|job| job.spec.suspend == Some(true)) {
        why.remedy("set spec.suspend to false");
    }
    if why.state != State::Healthy && why.causes.is_empty() && why.remedies.is_empty() {
        view.warnings(object.meta()).take(1).for_each(|event| why.detail(&event.message));
        why.detail(if sees_all { "" } else { "You may not list what it owns, where the cause may lie." });
    }
}

fn has_room(Job { spec, status, .. }: &Job) -> bool {
    let (parallelism, left) =
        (spec.parallelism.unwrap_or(1), spec.completions.map(|all| all.saturating_sub(status.succeeded)));
    status.active < left.map_or(parallelism, |left| left.min(parallelism))
}

fn explain_rollout(deployment: &Deployment, why: &mut Explanation) {
    let target = why.target();
    if deployment.spec.paused {
        why.detail("Its rollout is paused.");
        why.remedy(format_args!("kubectl rollout resume {target}"));
    } else if why.state == State::Failing && deployment.status.updated_replicas < deployment.status.replicas {
        why.remedy(format_args!("to go back to the version that ran before: kubectl rollout undo {target}"));
    }
}

fn explain_refusal(view: &View<'_>, refusal: &str, why: &mut Explanation) {
    let made = if why.kind == "CronJob" { "Jobs" } else { "pods" };
    let detail = format!("It cannot create {made}: {}", refusal.trim_start_matches("Error creating: "));
    let Some(quota) = refusal.split_once("exceeded quota: ").and_then(|(_, rest)| rest.split(',').next()) else {
        let known = REFUSALS.iter().find(|(phrase, _)| refusal.contains(phrase));
        return why.fail(detail, known.map_or("change the template as the message says", |(_, remedy)| remedy));
    };
    let namespace = why.namespace.clone();
    why.fail(
        detail,
        format_args!(
            "ask for less, remove other pods, or raise the quota: kubectl edit -n {namespace} resourcequota/{quota}"
        ),
    );
    if let Some(ResourceQuota { status, .. }) = view.get(&namespace, quota).found().as_deref() {
        let use_of = |(name, most)| format!("{name} {} of {most}", status.used.get(name).copied().unwrap_or_default());
        let uses = Vec::from_iter(status.hard.iter().map(|(name, most)| use_of((name.as_str(), most))));
        why.detail(format_args!("The quota {quota} stands at: {}", uses.join(", ")));
    }
}
