//! The objects that a binding hands to its policy.

use keelson_api::admissionregistration::v1::{
    ParamKind, ValidatingAdmissionPolicy as Policy, ValidatingAdmissionPolicyBinding as Binding,
};
use keelson_api::meta::v1::StatusCause;
use keelson_api::{ApiError, ApiResult, Object, ObjectKey, Resource, Selector, format_str, json};
use keelson_auth::{Access, Subject};
use serde_json::Value;

use super::Case;
use crate::Request;

/// The policy is evaluated once for each. Without parameters, that is once with null.
pub(super) async fn of(request: &Request<'_>, case: &Case) -> Result<Vec<Value>, String> {
    let Some(kind) = &case.policy.spec.param_kind else { return Ok(vec![Value::Null]) };
    let resource = resource_of(request, kind).ok_or_else(|| {
        format!("failed to find resource referenced by paramKind: '{}, Kind={}'", kind.api_version, kind.kind)
    })?;
    let Some(wanted) = &case.binding.spec.param_ref else { return Ok(vec![Value::Null]) };
    let namespace = match (resource.namespaced, wanted.namespace.as_str()) {
        (false, "") => "",
        (false, _) => return Err("paramRef has a namespace, but the paramKind is cluster-scoped".into()),
        (true, "") if request.namespace.is_empty() => {
            return Err("paramRef needs a namespace, since the request has none".into());
        }
        (true, "") => request.namespace,
        (true, stated) => stated,
    };
    let found = match &wanted.selector {
        Some(selector) => {
            let selector = Selector::from_api(selector).map_err(|why| why.to_string())?;
            let all = request.cluster.objects(&resource, namespace).into_iter();
            all.filter(|object| selector.matches(&object.meta().labels)).collect()
        }
        None => Vec::from_iter(request.cluster.object(&resource, &ObjectKey::new(namespace, &wanted.name))),
    };
    if found.is_empty() && wanted.parameter_not_found_action.as_deref() == Some("Deny") {
        return Err("no params found for policy binding with `Deny` parameterNotFoundAction".into());
    }
    let mut sets = Vec::new();
    for object in found {
        // A view of the cluster cannot wait for a conversion webhook.
        sets.push(if object.type_meta().api_version == kind.api_version {
            json::to_value(&*object)
        } else {
            json::to_value(&*request.host.convert(&*object, &resource, &resource).await.map_err(|why| why.to_string())?)
        });
    }
    Ok(sets)
}

fn resource_of(request: &Request<'_>, kind: &ParamKind) -> Option<Resource> {
    request.host.resource_of(&kind.api_version, &kind.kind)
}

/// Messages can quote parameters, so whoever chooses them must be allowed to read them.
pub(super) fn authorize(request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
    let (field, kind, namespace, name) = if let Some(policy) = request.written::<Policy>(object, &[""]) {
        let kind = &policy.spec.param_kind;
        if kind.is_none() || request.old::<Policy>().is_some_and(|old| old.spec.param_kind == *kind) {
            return Ok(());
        }
        ("spec.paramKind", kind.clone(), "*", "*")
    } else if let Some(Binding { spec, .. }) = request.written(object, &[""]) {
        let is_same = |old: &Binding| old.spec.param_ref == spec.param_ref && old.spec.policy_name == spec.policy_name;
        let Some(wanted) = spec.param_ref.as_ref().filter(|_| !request.old().is_some_and(is_same)) else {
            return Ok(());
        };
        let kind = request.get::<Policy>("", &spec.policy_name).and_then(|policy| policy.spec.param_kind.clone());
        ("spec.paramRef", kind, wanted.namespace.as_str(), wanted.name.as_str())
    } else {
        return Ok(());
    };
    // A kind that is not known yet could become anything.
    let known = kind.and_then(|kind| resource_of(request, &kind));
    let (group, resource) = known.as_ref().map_or(("*", "*"), |own| (own.group.as_str(), own.plural.as_str()));
    let subject = Subject::Resource { group, resource, subresource: "", namespace, name, node: "" };
    let access = Access { user: request.user, verb: "get", subject };
    if access.is_allowed(request.cluster) {
        return Ok(());
    }
    let message = format_str!("Forbidden: {access}");
    let cause = StatusCause { reason: "FieldValueForbidden".into(), field: field.into(), message };
    Err(ApiError::invalid(&request.resource.group, &request.resource.kind, &object.meta().name, vec![cause]))
}
