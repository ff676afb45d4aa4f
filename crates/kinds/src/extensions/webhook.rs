//! Admission webhooks, and the ways of matching requests that they share with admission policies.

use keelson_api::admissionregistration::v1::*;
use keelson_cel::admission::{Compiled, match_condition};

use super::client_config;
use crate::prelude::*;

pub const FAILURE_POLICIES: &[&str] = &["Fail", "Ignore"];
pub const MATCH_POLICIES: &[&str] = &["Equivalent", "Exact"];

/// The two kinds differ only in `reinvocationPolicy`, which the two closures default and check.
macro_rules! configuration {
    ($kind:ident, $default_more:expr, $check_more:expr) => {
        impl Strategy for $kind {
            const POLICY: Policy = NEEDS_VERSION;
            const QUALIFIED_FINALIZERS: bool = false;
            const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| new.webhooks == old.webhooks);
            const COLUMNS: &'static [TableColumn<Self>] =
                &[name(), integer("Webhooks", "How many webhooks it has.", |own| count(own.webhooks.len())), age()];

            fn set_defaults(&mut self) {
                for hook in &mut self.webhooks {
                    hook.failure_policy.default_to("Fail");
                    hook.match_policy.default_to("Equivalent");
                    hook.namespace_selector.get_or_insert_default();
                    hook.object_selector.get_or_insert_default();
                    hook.timeout_seconds.get_or_insert(10);
                    hook.rules.iter_mut().for_each(|own| own.rule.scope.default_to("*"));
                    hook.client_config.service.iter_mut().for_each(|service| _ = service.port.get_or_insert(443));
                    $default_more(hook);
                }
            }

            fn validate(&self, at: At<'_>) {
                let mut hook_names = Seen::new();
                for (at, hook) in at.each("webhooks", &self.webhooks) {
                    if at.present("name", &hook.name) {
                        at.syntax("name", &hook.name, webhook_name);
                        at.unique("name", &hook.name, &mut hook_names);
                    }
                    at.check_each("rules", &hook.rules, rule);
                    at.one_of("failurePolicy", &hook.failure_policy, FAILURE_POLICIES);
                    at.one_of("matchPolicy", &hook.match_policy, MATCH_POLICIES);
                    side_effects(at.field("sideEffects"), &hook.side_effects);
                    at.within("timeoutSeconds", hook.timeout_seconds, 1..=30);
                    at.check_some("namespaceSelector", &hook.namespace_selector, metadata::selector);
                    at.check_some("objectSelector", &hook.object_selector, metadata::selector);
                    client_config!(at.field("clientConfig"), hook.client_config);
                    super::review_versions(at.field("admissionReviewVersions"), &hook.admission_review_versions);
                    let programs: Vec<_> =
                        hook.match_conditions.iter().map(|own| match_condition(&own.expression)).collect();
                    match_conditions(at.field("matchConditions"), &hook.match_conditions, &programs);
                    $check_more(at, hook);
                }
            }
        }
    };
}

configuration!(ValidatingWebhookConfiguration, |_| {}, |_, _| {});
configuration!(
    MutatingWebhookConfiguration,
    |hook: &mut MutatingWebhook| hook.reinvocation_policy.default_to("Never"),
    |at: At<'_>, hook: &MutatingWebhook| at.one_of(
        "reinvocationPolicy",
        &hook.reinvocation_policy,
        &["IfNeeded", "Never"]
    )
);

fn webhook_name(name: &str) -> names::Verdict {
    names::dns_subdomain(name)?;
    syntax::holds(name.split('.').count() >= 3, "must have at least three parts, as in check.example.com")
}

fn side_effects(at: At<'_>, class: &Option<Str>) {
    if class.is_none() {
        at.required("", "must be None or NoneOnDryRun");
    }
    at.one_of("", class, &["None", "NoneOnDryRun"]);
}

pub fn rule(at: At<'_>, RuleWithOperations { operations, rule }: &RuleWithOperations) {
    for (field, list) in
        [("operations", operations), ("apiGroups", &rule.api_groups), ("apiVersions", &rule.api_versions)]
    {
        if at.not_empty(field, list) && list.len() > 1 && list.iter().any(|item| item == "*") {
            at.invalid(field, list, "'*' must be the only entry");
        }
    }
    at.check_each("operations", operations, |at, own| {
        _ = at.one_of("", own, &["*", "CONNECT", "CREATE", "DELETE", "UPDATE"])
    });
    at.check_each("apiVersions", &rule.api_versions, |at, version| _ = at.present("", version));
    resources(at.field("resources"), &rule.resources);
    at.one_of("scope", &rule.scope, &["*", "Cluster", "Namespaced"]);
}

/// No entry may repeat what a wildcard covers.
fn resources(at: At<'_>, resources: &[Str]) {
    at.not_empty("", resources);
    let mut earlier = Seen::new();
    for (at, entry) in at.each("", resources) {
        at.present("", entry);
        if let Some((resource, subresource)) = entry.split_once('/') {
            if earlier.contains((resource, "*")) || earlier.contains(("*", subresource)) {
                at.invalid("", entry, "is covered by an earlier wildcard");
            }
            earlier.insert((resource, subresource));
        }
    }
    let last_plain = resources.iter().rfind(|entry| !entry.is_empty() && !entry.contains('/'));
    let has = |wildcard: &str| resources.iter().any(|entry| entry == wildcard);
    if has("*/*") && resources.len() > 1 || has("*") && last_plain.is_some_and(|entry| entry != "*") {
        at.invalid("", resources, "may not list what '*' or '*/*' already covers");
    }
}

pub fn compiles(at: At<'_>, text: &str, program: &Compiled) {
    if at.present("", text.trim())
        && let Err(why) = program
    {
        at.invalid("", text, why);
    }
}

pub fn match_conditions(at: At<'_>, conditions: &[MatchCondition], programs: &[Compiled]) {
    at.max_items("", conditions.len(), 64);
    let mut seen = Seen::new();
    for ((at, condition), program) in at.each("", conditions).zip(programs) {
        compiles(at.field("expression"), &condition.expression, program);
        if at.present("name", &condition.name) {
            at.syntax("name", &condition.name, names::qualified_name);
            at.unique("name", &condition.name, &mut seen);
        }
    }
}
