//! The rules in a definition's schema: whether they are well written, compile, and are cheap enough on any object.

use std::cmp::Reverse;

use crate::custom::expressions::{REQUEST_BYTES, Typed};
use crate::custom::json_path::field_path;
use crate::custom::schema::{Schema, Structural};
use crate::prelude::*;

const RULES: &str = "x-kubernetes-validations";
const REASONS: &[&str] = &["FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired"];
const MOST_PER_RULE: u64 = 10_000_000;
const MOST_PER_SCHEMA: u64 = 100_000_000;
const ADVICE: &str =
    "simplify it, or set maxItems, maxProperties and maxLength on the lists, maps and strings around and in it";

pub fn check_text(at: At<'_>, schema: &Schema) {
    for (at, own) in at.each(RULES, &schema.x_kubernetes_validations) {
        let (rule, message) = (own.rule.trim(), own.message.trim());
        if rule.is_empty() {
            at.missing("rule");
        } else if (message.is_empty() && !own.message.is_empty()) || message.contains(['\n', '\r']) {
            at.invalid("message", &own.message, "must be one line of text");
        } else if message.is_empty() && rule.contains(['\n', '\r']) {
            at.required("message", "a rule of several lines needs one");
        }
        if !own.message_expression.is_empty() {
            at.present("messageExpression", own.message_expression.trim());
        }
        at.one_of("reason", &own.reason, REASONS);
        if let Err(why) = field_path(&own.field_path, schema) {
            at.invalid("fieldPath", &own.field_path, why);
        }
    }
}

pub fn check_programs(at: At<'_>, root: &Schema, typed: &Typed) {
    let mut costs = Vec::new();
    programs(at, root, typed, Reach { count: Some(1), has_past: true }, &mut costs);
    let total = costs.iter().fold(0_u64, |total, (cost, _)| total.saturating_add(*cost));
    if total > MOST_PER_SCHEMA {
        costs.sort_by_key(|(cost, _)| Reverse(*cost));
        for (_, path) in costs.iter().take(4).filter(|(cost, _)| *cost >= MOST_PER_SCHEMA / 100) {
            at.top().forbidden(path, "is among the costliest rules of a schema that is over its budget");
        }
        over_budget(at, "the estimated cost of all the schema's rules", total, MOST_PER_SCHEMA);
    }
}

#[derive(Clone, Copy)]
struct Reach {
    /// How many values one object can have at this place, if the schema bounds that.
    count: Option<u64>,
    /// Whether an update can tell which old value a new one replaces.
    has_past: bool,
}

fn over_budget(at: At<'_>, what: &str, cost: u64, most: u64) {
    let factor = cost as f64 / most as f64;
    let factor = if factor > 100.0 { "more than 100".into() } else { format!("{factor:.2}") };
    at.forbidden("", format_args!("{what} exceeds budget by factor of {factor}x; {ADVICE}"));
}

fn programs(at: At<'_>, schema: &Schema, typed: &Typed, reach: Reach, costs: &mut Vec<(u64, String)>) {
    let count = reach.count.unwrap_or(REQUEST_BYTES / (typed.least_bytes + 1));
    for ((at, source), rule) in at.each(RULES, &schema.x_kubernetes_validations).zip(&typed.rules) {
        let message = rule.message.iter().map(|own| ("messageExpression", &source.message_expression, own, 1));
        for (field, text, compiled, count) in
            [("rule", &source.rule, &rule.condition, count)].into_iter().chain(message)
        {
            match compiled {
                Ok(program) => {
                    let cost = typed.shape.as_ref().map_or(0, |shape| program.worst_cost(shape)).saturating_mul(count);
                    if cost > MOST_PER_RULE {
                        over_budget(at.field(field), &format!("estimated {field} cost"), cost, MOST_PER_RULE);
                    }
                    costs.push((cost, at.field(field).path()));
                }
                Err(why) => at.invalid(field, text, why),
            }
        }
        if rule.compares_with_old && !reach.has_past {
            at.invalid("rule", &source.rule, "oldSelf cannot be used inside of a list that is not of type map");
        } else if !rule.compares_with_old && source.optional_old_self.is_some() {
            at.wrong("optionalOldSelf", "may be set only for a rule that uses oldSelf");
        }
    }
    for (name, property) in &schema.properties {
        if let Some(typed) = typed.properties.get(name) {
            programs(at.key("properties", name), property, typed, reach, costs);
        }
    }
    let (field, member, most, has_past) = match schema.item() {
        Some(item) => ("items", Some(item), schema.max_items, schema.list_type() == "map"),
        None => ("additionalProperties", schema.entry(), schema.max_properties, true),
    };
    if let Some((member, typed)) = member.zip(typed.member.as_deref()) {
        let count = reach.count.zip(most).map(|(count, most)| count.saturating_mul(most.max(0).unsigned_abs()));
        programs(at.field(field), member, typed, Reach { count, has_past: reach.has_past && has_past }, costs);
    }
}
