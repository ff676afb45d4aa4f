//! Checks a value against the keywords of OpenAPI. The messages keep the phrases that operators' tests look for.

use std::cmp::Reverse;
use std::fmt::Arguments;

use serde_json::{Map, Number, Value};

use super::formats::Patterns;
use super::schema::{Schema, Structural, former_items};
use crate::faults::{At, Faults};

pub struct Checker<'a> {
    pub patterns: &'a Patterns,
    /// Kubernetes blames a failed `anyOf` and its kin on the top of what is being checked.
    pub top: &'a str,
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_i64() => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn refuse(at: At<'_>, value: impl std::fmt::Display, rule: Arguments<'_>) {
    at.invalid("", format_args!("{value}"), format_args!("{} in body {rule}", at.path()));
}

fn mistyped(at: At<'_>, wanted: &str, found: &str) {
    at.mistyped("", found, format_args!("{} in body must be of type {wanted}: {found:?}", at.path()));
}

fn exceeds(count: usize, most: Option<i64>) -> Option<usize> {
    most.filter(|&most| count as i64 > most).map(|most| most.max(0) as usize)
}

fn lacks(count: usize, least: Option<i64>) -> Option<i64> {
    least.filter(|&least| (count as i64) < least)
}

impl Checker<'_> {
    /// What has not changed since `old` passes unseen. Gives a measure of how much of the schema applied.
    pub fn check(&self, at: At<'_>, schema: &Schema, value: &Value, old: Option<&Value>) -> usize {
        if old == Some(value) {
            return 0;
        }
        let (wanted, found) = (schema.type_.as_str(), type_name(value));
        let wanted = if schema.x_kubernetes_int_or_string { "integer,string" } else { wanted };
        let fits = wanted.is_empty()
            || wanted.split(',').any(|wanted| wanted == found || (wanted, found) == ("number", "integer"))
            || (value.is_null() && schema.nullable);
        if !fits {
            mistyped(at, wanted, found);
        }
        let mut applied = 5 + usize::from(!wanted.is_empty() && fits);
        if !value.is_null() {
            applied += self.combinations(at, schema, value);
        }
        match (value, schema.item()) {
            (Value::String(text), _) => self.string(at, schema, text),
            (Value::Number(number), _) => self::number(at, schema, number),
            (Value::Object(members), _) => applied += self.object(at, schema, members, old),
            (Value::Array(items), item) => {
                for ((at, value), old) in at.each("", items).zip(former_items(schema, items, old)) {
                    applied += item.map_or(0, |item| self.check(at, item, value, old));
                }
                if let Some(least) = lacks(items.len(), schema.min_items) {
                    refuse(at, items.len(), format_args!("should have at least {least} items"));
                }
                exceeds(items.len(), schema.max_items).map(|most| at.max_items("", items.len(), most));
            }
            _ => {}
        }
        enumeration(at, schema, value);
        applied
    }

    fn string(&self, at: At<'_>, schema: &Schema, text: &str) {
        let (length, quoted) = (text.chars().count(), format_args!("{text:?}"));
        if let Some(most) = exceeds(length, schema.max_length) {
            at.max_bytes("", length, most);
        } else if let Some(least) = lacks(length, schema.min_length) {
            refuse(at, quoted, format_args!("should be at least {least} chars long"));
        } else if !schema.pattern.is_empty() && !self.patterns.get(&schema.pattern).is_ok_and(|own| own.is_match(text))
        {
            refuse(at, quoted, format_args!("should match '{}'", schema.pattern));
        }
        if !schema.format.is_empty() && self.patterns.has_format(text, &schema.format) == Some(false) {
            mistyped(at, &schema.format, text);
        }
    }

    fn object(&self, at: At<'_>, schema: &Schema, members: &Map<String, Value>, old: Option<&Value>) -> usize {
        if let Some(least) = lacks(members.len(), schema.min_properties) {
            refuse(at, members.len(), format_args!("should have at least {least} properties"));
            return 0;
        } else if let Some(most) = exceeds(members.len(), schema.max_properties) {
            at.max_items("", members.len(), most);
            return 0;
        }
        let is_closed = schema.additional_properties.as_ref().is_some_and(|own| !own.allows && own.schema.is_none());
        let mut applied = 0;
        for (name, value) in members {
            match schema.member(name) {
                Some(member) => applied += self.check(at.field(name), member, value, old.and_then(|old| old.get(name))),
                None if is_closed => refuse(at, format_args!("{name:?}"), format_args!("has a forbidden property")),
                None => {}
            }
        }
        schema.required.iter().filter(|name| !members.contains_key(name.as_str())).for_each(|name| at.missing(name));
        applied
    }

    fn combinations(&self, at: At<'_>, schema: &Schema, value: &Value) -> usize {
        let attempt = |branch: &Schema| {
            let faults = Faults::default();
            (self.check(at.apart(&faults), branch, value, None), faults)
        };
        let blame = |rule: &str| at.top().invalid(self.top, "", format_args!("{:?} must {rule}", at.path()));
        let mut applied = 0;
        for (branches, most, rule) in [
            (&schema.any_of, usize::MAX, "validate at least one schema (anyOf)"),
            (&schema.one_of, 1, "validate one and only one schema (oneOf)"),
        ] {
            let (passed, failed): (Vec<_>, Vec<_>) = branches.iter().map(attempt).partition(|own| own.1.is_empty());
            if passed.len() > most || (passed.is_empty() && !failed.is_empty()) {
                blame(rule);
            }
            // The branch that came closest says what is wrong.
            let closest = || failed.into_iter().min_by_key(|(applied, _)| Reverse(*applied));
            if let Some((more, faults)) = passed.into_iter().next().or_else(closest) {
                applied += more;
                at.adopt(faults);
            }
        }
        if !at.passes(|| schema.all_of.iter().for_each(|branch| applied += self.check(at, branch, value, None))) {
            blame("validate all the schemas (allOf)");
        }
        if schema.not.as_deref().is_some_and(|branch| attempt(branch).1.is_empty()) {
            blame("not validate the schema (not)");
        }
        applied
    }
}

fn number(at: At<'_>, schema: &Schema, number: &Number) {
    let float = number.as_f64().unwrap_or_default();
    if let Some(factor) = schema.multiple_of {
        let quotient = float / factor;
        let divides = match number.as_i64().filter(|_| factor.fract() == 0.0 && factor >= 1.0) {
            Some(whole) => whole % factor as i64 == 0,
            None => factor > 0.0 && (quotient - quotient.round()).abs() <= 1e-9 * quotient.abs(),
        };
        if !divides {
            refuse(at, number, format_args!("should be a multiple of {factor}"));
        }
    }
    for (bound, is_exclusive, sign, side) in [
        (schema.minimum, schema.exclusive_minimum, 1.0, "greater"),
        (schema.maximum, schema.exclusive_maximum, -1.0, "less"),
    ] {
        if let Some(bound) = bound.filter(|&bound| float * sign < bound * sign || (is_exclusive && float == bound)) {
            refuse(
                at,
                number,
                format_args!("should be {side} than {}{bound}", if is_exclusive { "" } else { "or equal to " }),
            );
        }
    }
}

fn enumeration(at: At<'_>, schema: &Schema, value: &Value) {
    let allowed = || schema.enum_.iter().map(|raw| raw.to_value());
    let is_same = |own: Value| own == *value || (own.is_number() && own.as_f64() == value.as_f64());
    if !schema.enum_.is_empty() && !allowed().any(is_same) {
        let words: Vec<String> =
            allowed().map(|own| own.as_str().map_or_else(|| own.to_string(), Into::into)).collect();
        at.unsupported("", format_args!("{value}"), &words.iter().map(String::as_str).collect::<Vec<_>>());
    }
}
