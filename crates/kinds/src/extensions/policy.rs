//! ValidatingAdmissionPolicies and their bindings.

use keelson_api::admissionregistration::v1::*;

use keelson_cel::Type;
use keelson_cel::admission::Policy as Programs;

use super::webhook::{self, compiles};
use crate::prelude::*;

impl Strategy for ValidatingAdmissionPolicy {
    const POLICY: Policy = NEEDS_VERSION;
    const QUALIFIED_FINALIZERS: bool = false;
    const STATUS: Option<Status<Self>> = status!(keeps: SPEC_AND_METADATA);
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| new.spec == old.spec);
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        integer("Validations", "How many checks it makes.", |own| count(own.spec.validations.len())),
        text("ParamKind", "The kind of its parameters.", |own| {
            or(commas(own.spec.param_kind.as_ref().map(|own| format!("{}/{}", own.api_version, own.kind))), "<unset>")
        }),
        age(),
    ];

    fn set_defaults(&mut self) {
        self.spec.failure_policy.default_to("Fail");
        default_matching(&mut self.spec.match_constraints);
    }

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        at.one_of("failurePolicy", &spec.failure_policy, webhook::FAILURE_POLICIES);
        at.check_some("paramKind", &spec.param_kind, param_kind);
        match at.some("matchConstraints", &spec.match_constraints) {
            Some((at, own)) => {
                matching(at, own);
                at.not_empty("resourceRules", &own.resource_rules);
            }
            None => at.missing("matchConstraints"),
        }
        let programs = Programs::compile(spec, Type::Dyn, Type::Dyn);
        webhook::match_conditions(at.field("matchConditions"), &spec.match_conditions, &programs.match_conditions);
        for ((at, variable), (_, program)) in at.each("variables", &spec.variables).zip(&programs.variables) {
            if at.present("name", variable.name.trim()) {
                at.syntax("name", &variable.name, syntax::identifier);
            }
            compiles(at.field("expression"), &variable.expression, program);
        }
        if spec.validations.is_empty() && spec.audit_annotations.is_empty() {
            for field in ["validations", "auditAnnotations"] {
                at.required(field, "the policy needs a validation or an audit annotation");
            }
        }
        for ((at, own), (condition, message)) in at.each("validations", &spec.validations).zip(&programs.validations) {
            compiles(at.field("expression"), &own.expression, condition);
            if let Some(Err(why)) = message {
                at.invalid("messageExpression", &own.message_expression, why);
            }
            validation(at, own);
        }
        for ((at, own), program) in
            at.each("auditAnnotations", &spec.audit_annotations).zip(&programs.audit_annotations)
        {
            compiles(at.field("valueExpression"), &own.value_expression, program);
        }
        audit_annotations(at.field("auditAnnotations"), &spec.audit_annotations, &self.metadata.name);
    }

    fn validate_status(&self, at: At<'_>) {
        metadata::conditions(at.field("status.conditions"), &self.status.conditions);
        let warnings = self.status.type_checking.as_ref().map_or(&[][..], |own| &own.expression_warnings);
        for (at, warning) in at.each("status.typeChecking.expressionWarnings", warnings) {
            at.present("warning", &warning.warning);
            at.present("fieldRef", warning.field_ref.trim());
        }
    }
}

fn param_kind(at: At<'_>, own: &ParamKind) {
    at.mandatory("apiVersion", &own.api_version, |text| {
        let (group, version) = syntax::group_and_version(text).ok_or("must be GROUP/VERSION")?;
        if group.is_empty() { Ok(()) } else { names::dns_subdomain(group) }.and(names::dns_1035_label(version))
    });
    at.mandatory("kind", &own.kind, syntax::kind);
}

fn validation(at: At<'_>, own: &Validation) {
    let is_blank = |text: &str| !text.is_empty() && text.trim().is_empty();
    if is_blank(&own.message) || own.message.trim().contains('\n') {
        at.invalid("message", &own.message, "must be one line of text");
    }
    at.one_of("reason", &own.reason, &["Forbidden", "Invalid", "RequestEntityTooLarge"]);
}

fn audit_annotations(at: At<'_>, annotations: &[AuditAnnotation], policy: &str) {
    if annotations.len() > 20 {
        at.wrong("", "must not have more than 20 items");
    }
    let mut keys = Seen::new();
    for (at, own) in at.each("", annotations) {
        at.syntax("key", &format_str!("{policy}/{}", own.key), names::qualified_name);
        at.unique("key", &own.key, &mut keys);
        if own.value_expression.trim().len() > 5 * 1024 {
            at.required("valueExpression", "must be an expression of at most 5120 bytes");
        }
    }
}

fn default_matching(matching: &mut Option<Box<MatchResources>>) {
    let Some(own) = matching.as_deref_mut() else { return };
    own.match_policy.default_to("Equivalent");
    own.namespace_selector.get_or_insert_default();
    own.object_selector.get_or_insert_default();
    for named in own.resource_rules.iter_mut().chain(&mut own.exclude_resource_rules) {
        named.rule_with_operations.rule.scope.default_to("*");
    }
}

fn matching(at: At<'_>, own: &MatchResources) {
    at.one_of("matchPolicy", &own.match_policy, webhook::MATCH_POLICIES);
    at.check_some("namespaceSelector", &own.namespace_selector, metadata::selector);
    at.check_some("objectSelector", &own.object_selector, metadata::selector);
    for (at, named) in at
        .each("resourceRules", &own.resource_rules)
        .chain(at.each("excludeResourceRules", &own.exclude_resource_rules))
    {
        webhook::rule(at, &named.rule_with_operations);
        let mut seen = Seen::new();
        for (at, name) in at.each("resourceNames", &named.resource_names) {
            at.syntax("", name, names::path_segment);
            at.unique("", name, &mut seen);
        }
    }
}

impl Strategy for ValidatingAdmissionPolicyBinding {
    const POLICY: Policy = NEEDS_VERSION;
    const QUALIFIED_FINALIZERS: bool = false;
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| new.spec == old.spec);
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("PolicyName", "The policy that it puts in force.", |own| own.spec.policy_name.to_string()),
        text("ParamRef", "The parameters that it gives.", |own| match own.spec.param_ref.as_deref() {
            None => "<unset>".into(),
            Some(own) if own.name.is_empty() => table::selector(own.selector.as_deref()),
            Some(own) => format!("{}/{}", or(&own.namespace, "*"), own.name),
        }),
        age(),
    ];

    fn set_defaults(&mut self) {
        default_matching(&mut self.spec.match_resources);
    }

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        at.mandatory("policyName", &spec.policy_name, names::dns_subdomain);
        at.check_some("paramRef", &spec.param_ref, param_ref);
        at.check_some("matchResources", &spec.match_resources, matching);
        let mut actions = Seen::new();
        at.not_empty("validationActions", &spec.validation_actions);
        for (at, action) in at.each("validationActions", &spec.validation_actions) {
            at.one_of("", action, &["Audit", "Deny", "Warn"]);
            at.unique("", action.as_str(), &mut actions);
        }
        if actions.contains("Deny") && actions.contains("Warn") {
            at.invalid(
                "validationActions",
                &spec.validation_actions,
                "Deny already tells the client, so leave out Warn",
            );
        }
    }
}

fn param_ref(at: At<'_>, own: &ParamRef) {
    at.syntax("name", &own.name, names::path_segment);
    at.check_some("selector", &own.selector, metadata::selector);
    match (own.name.is_empty(), own.selector.is_none()) {
        (true, true) => at.required("", "must have name or selector"),
        (false, false) => ["name", "selector"]
            .iter()
            .for_each(|field| at.forbidden(field, "only one of name and selector may be set")),
        _ => {}
    }
    at.choice("parameterNotFoundAction", &own.parameter_not_found_action, &["Deny", "Allow"]);
}
