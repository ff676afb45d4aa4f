//! PodSecurityPolicy, as Kubernetes 1.24 had it: a pod must fit a policy that its maker or its account may `use`.

mod defaults;
mod profiles;
mod rules;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use keelson_api::core::v1::Pod;
use keelson_api::policy::v1beta1::PodSecurityPolicy;
use keelson_api::user::User;
use keelson_api::{ApiResult, Object, Served};
use keelson_auth::{Access, Subject};

use super::Plugin;
use crate::Request;

/// On a pod, the name of the policy that admitted it.
const ADMITTED_BY: &str = "kubernetes.io/psp";

pub(super) struct SecurityPolicies;

impl Plugin for SecurityPolicies {
    fn mutate(&self, request: &Request<'_>, object: &mut dyn Object) -> ApiResult<()> {
        let Some(pod) = request.created_mut::<Pod>(object) else { return Ok(()) };
        profiles::adopt_seccomp_annotations(pod);
        let (policy, completed) = choose(request, pod, true)?;
        *pod = completed;
        pod.metadata.annotations.insert(ADMITTED_BY, policy.metadata.name.clone());
        request.notes.annotate("podsecuritypolicy.policy.k8s.io/admit-policy", policy.metadata.name.clone());
        Ok(())
    }

    /// Later plugins and webhooks may have changed a new pod, so it is tried again.
    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        let Some(pod) = request.written::<Pod>(object, &["", "ephemeralcontainers"]) else { return Ok(()) };
        if request.old::<Pod>().is_none_or(|old| !only_concerns_collection(pod, old)) {
            let (policy, _) = choose(request, pod, false)?;
            request.notes.annotate("podsecuritypolicy.policy.k8s.io/validate-policy", policy.metadata.name.clone());
        }
        Ok(())
    }
}

/// A pod must be able to go, whatever has become of its policy.
fn only_concerns_collection(pod: &Pod, old: &Pod) -> bool {
    pod.spec == old.spec
        && pod.metadata.labels == old.metadata.labels
        && pod.metadata.annotations == old.metadata.annotations
}

/// The first policy by name that takes the pod as it is, or else the first that takes it with its defaults.
fn choose(request: &Request<'_>, pod: &Pod, may_complete: bool) -> ApiResult<(Arc<PodSecurityPolicy>, Pod)> {
    let mut policies: Vec<_> = request.all::<PodSecurityPolicy>().collect();
    if !may_complete {
        policies.sort_by_key(|policy| policy.metadata.name != pod.metadata.annotations.text(ADMITTED_BY));
    }
    let (mut fallback, mut refusals) = (None, Vec::new());
    for policy in policies.into_iter().filter(|policy| may_use(request, pod, policy)) {
        let mut completed = pod.clone();
        defaults::fill_in(&policy, &mut completed);
        let (name, faults) = (&policy.metadata.name, rules::faults(&policy, &completed));
        if !faults.is_empty() {
            refusals.push(format!("policy {name}: {}", faults.join(", ")));
        } else if completed == *pod {
            return Ok((policy, completed));
        } else if may_complete {
            fallback.get_or_insert((policy, completed));
        } else {
            refusals.push(format!("policy {name}: the pod lacks defaults that only a new pod can be given"));
        }
    }
    fallback.ok_or_else(|| {
        if refusals.is_empty() {
            refusals.push("there is no policy that the user or the pod's service account may use".into());
        }
        request.forbidden(format_args!("PodSecurityPolicy: unable to admit pod: [{}]", refusals.join("; ")))
    })
}

fn may_use(request: &Request<'_>, pod: &Pod, policy: &PodSecurityPolicy) -> bool {
    let (namespace, account) = (request.namespace, &pod.spec.service_account_name);
    let account = (!account.is_empty()).then(|| User {
        username: format!("system:serviceaccount:{namespace}:{account}").into(),
        groups: vec!["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}").into()],
        ..User::default()
    });
    // Roles from before the resource moved name it in the group `extensions`.
    account.iter().chain([request.user]).any(|user| {
        ["policy", "extensions"].into_iter().any(|group| {
            let (resource, name) = (&PodSecurityPolicy::resource().plural, &policy.metadata.name);
            let subject = Subject::Resource { group, resource, subresource: "", namespace, name, node: "" };
            Access { user, verb: "use", subject }.is_allowed(request.cluster)
        })
    })
}
