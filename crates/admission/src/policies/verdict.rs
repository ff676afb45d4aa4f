//! Evaluates policies, and does what their bindings say with the failures.

use std::collections::{BTreeMap, BTreeSet};

use keelson_api::{ApiError, ApiResult, Object, Str, format_str};
use keelson_cel::admission::{Compiled, Policy as Programs, Scope, all_hold, holds};
use keelson_cel::{Budget, Value};
use serde_json::json;

use super::Case;
use crate::Request;

const LONGEST_ANNOTATION: usize = 10 * 1024;
const MOST_AUDITED: usize = 50;

#[derive(Default)]
pub(super) struct Verdict {
    /// The first one, with its reason.
    denial: Option<(String, Str)>,
    warnings: Vec<String>,
    audited: Vec<serde_json::Value>,
    annotations: BTreeMap<Str, BTreeSet<String>>,
}

impl Case {
    fn fails_closed(&self) -> bool {
        self.policy.spec.failure_policy.as_deref() != Some("Ignore")
    }

    fn title(&self) -> String {
        let (policy, binding) = (&self.policy.metadata.name, &self.binding.metadata.name);
        format!("ValidatingAdmissionPolicy '{policy}' with binding '{binding}'")
    }
}

impl Verdict {
    /// Denies, whatever the binding's actions.
    pub(super) fn misconfigured(&mut self, case: &Case, why: String) {
        if case.fails_closed() {
            self.deny(case, &format!("failed to configure binding: {why}"), None);
        }
    }

    pub(super) fn evaluate(&mut self, case: &Case, programs: &Programs, scope: &Scope<'_>) {
        let spec = &case.policy.spec;
        let conditions = spec.match_conditions.iter().map(|own| own.expression.as_str());
        match all_hold(conditions.zip(&programs.match_conditions), scope) {
            Ok(true) => {}
            Err(why) if case.fails_closed() => return self.fail(case, 0, &why, None),
            _ => return,
        }
        let budget = Budget::for_validation();
        for (index, (source, (condition, message))) in spec.validations.iter().zip(&programs.validations).enumerate() {
            match holds(&source.expression, condition, scope, &budget) {
                Ok(false) => {
                    let computed = message.iter().flatten().find_map(|own| own.message(scope, &budget).ok()?);
                    let message = computed.unwrap_or_else(|| match source.message.trim() {
                        "" => format!("failed expression: {}", source.expression.trim()),
                        stated => stated.into(),
                    });
                    self.fail(case, index, &message, source.reason.as_ref());
                }
                Err(why) if case.fails_closed() => self.fail(case, index, &why, None),
                _ => {}
            }
        }
        let budget = Budget::for_validation();
        for (source, program) in spec.audit_annotations.iter().zip(&programs.audit_annotations) {
            match annotation(program, scope, &budget) {
                Ok(text) if !text.is_empty() => {
                    let key = format_str!("{}/{}", case.policy.metadata.name, source.key);
                    self.annotations.entry(key).or_default().insert(text);
                }
                Err(why) if case.fails_closed() => {
                    let why = format!("expression '{}' resulted in error: {why}", source.value_expression.trim());
                    self.deny(case, &why, None);
                }
                _ => {}
            }
        }
    }

    fn fail(&mut self, case: &Case, index: usize, message: &str, reason: Option<&Str>) {
        let actions = &case.binding.spec.validation_actions;
        for action in actions {
            match action.as_str() {
                "Deny" => self.deny(case, message, reason),
                "Warn" => self.warnings.push(format!("Validation failed for {}: {message}", case.title())),
                _ if self.audited.len() < MOST_AUDITED => self.audited.push(json!({
                    "message": message, "policy": case.policy.metadata.name, "binding": case.binding.metadata.name,
                    "expressionIndex": index, "validationActions": actions,
                })),
                _ => {}
            }
        }
    }

    fn deny(&mut self, case: &Case, message: &str, reason: Option<&Str>) {
        let reason = reason.cloned().unwrap_or(Str::const_new("Invalid"));
        self.denial.get_or_insert_with(|| (format!("{} denied request: {message}", case.title()), reason));
    }

    pub(super) fn announce(self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        self.warnings.into_iter().for_each(|warning| request.notes.warn(warning));
        for (key, values) in self.annotations {
            request.notes.annotate(key, Vec::from_iter(values).join(", "));
        }
        if !self.audited.is_empty() {
            request
                .notes
                .annotate("validation.policy.admission.k8s.io/validation_failure", json!(self.audited).to_string());
        }
        let Some((message, reason)) = self.denial else { return Ok(()) };
        let mut error =
            ApiError::forbidden(request.resource, request.name_of(object), &message).with_cause("", "", message);
        error.0.code = match reason.as_str() {
            "Unauthorized" => 401,
            "Forbidden" => 403,
            "RequestEntityTooLarge" => 413,
            _ => 422,
        };
        error.0.reason = reason;
        Err(error)
    }
}

/// Empty if there is nothing to record.
fn annotation(program: &Compiled, scope: &Scope<'_>, budget: &Budget) -> Result<String, String> {
    let value = program.as_ref().map_err(String::clone)?.evaluate(scope, budget).map_err(|why| why.to_string())?;
    let text = if let Value::Text(text) = &value { text.trim() } else { "" };
    Ok(text[..text.floor_char_boundary(LONGEST_ANNOTATION)].into())
}
