//! Which requests a policy or a binding is meant for.

use keelson_api::admissionregistration::v1::{MatchResources, NamedRuleWithOperations};
use keelson_api::{Object, Resource};

use crate::Request;

/// The version in which it wants to see the request, if it wants to. No rules at all match every resource.
pub(super) fn seen_as(request: &Request<'_>, object: &dyn Object, wanted: &MatchResources) -> Option<Resource> {
    let under = |rules: &[NamedRuleWithOperations]| {
        let is_named = |rule: &&NamedRuleWithOperations| {
            rule.resource_names.is_empty() || rule.resource_names.iter().any(|name| name == request.name_of(object))
        };
        let covers = |resource: &Resource| {
            rules.iter().filter(is_named).any(|rule| request.falls_under(&rule.rule_with_operations, resource))
        };
        request.seen_as(wanted.match_policy.as_deref(), covers)
    };
    let rules = &wanted.resource_rules;
    let seen_as = if rules.is_empty() { request.resource.clone() } else { under(rules)? };
    let is_selected = under(&wanted.exclude_resource_rules).is_none()
        && request.namespace_matches(wanted.namespace_selector.as_deref(), object)
        && request.object_matches(wanted.object_selector.as_deref(), object);
    is_selected.then_some(seen_as)
}
