//! Whether an applied configuration fits its schema.

use std::collections::HashSet;

use serde_json::Value;

use crate::json;
use crate::schema::{List, Schema, Shape};
use crate::step::Step;

/// More would bury the first, and let a small request ask for a huge answer.
const MAX_FAULTS: usize = 50;

/// One reason why a configuration cannot be applied.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct Fault {
    pub path: String,
    pub problem: String,
}

pub(crate) fn faults(schema: &Schema, value: &Value) -> Vec<Fault> {
    let mut checker = Checker::default();
    if value.is_object() {
        checker.check(schema, value);
    } else {
        checker.report(format!("expected an object, got {}", json::kind(value)));
    }
    checker.faults
}

#[derive(Default)]
struct Checker {
    path: Vec<Step>,
    faults: Vec<Fault>,
}

impl Checker {
    fn report(&mut self, problem: String) {
        if self.faults.len() < MAX_FAULTS {
            let path = if self.path.is_empty() { ".".into() } else { self.path.iter().map(Step::to_string).collect() };
            self.faults.push(Fault { path, problem });
        }
    }

    fn at(&mut self, step: Step, check: impl FnOnce(&mut Self)) {
        self.path.push(step);
        check(self);
        self.path.pop();
    }

    fn check(&mut self, schema: &Schema, value: &Value) {
        let expected = match (&*schema.shape, value) {
            (Shape::Untyped, _)
            | (_, Value::Null)
            | (Shape::String | Shape::Scalar, Value::String(_))
            | (Shape::Number | Shape::Scalar, Value::Number(_))
            | (Shape::Boolean | Shape::Scalar, Value::Bool(_)) => return,
            (Shape::Object { .. }, Value::Object(members)) => {
                for (name, value) in members {
                    self.at(Step::field(name), |checker| match schema.member(name) {
                        Some(schema) => checker.check(schema, value),
                        // Clients look for these words.
                        None => checker.report("field not declared in schema".into()),
                    });
                }
                return;
            }
            (Shape::List(list), Value::Array(items)) => return self.check_items(list, schema.atomic, items),
            (Shape::String, _) => "a string",
            (Shape::Number, _) => "a number",
            (Shape::Boolean, _) => "a boolean",
            (Shape::Scalar, _) => "a string, number or boolean",
            (Shape::Object { .. }, _) => "an object",
            (Shape::List(_), _) => "a list",
        };
        self.report(format!("expected {expected}, got {}", json::kind(value)));
    }

    fn check_items(&mut self, list: &List, atomic: bool, items: &[Value]) {
        let mut seen = HashSet::new();
        for (index, item) in items.iter().enumerate() {
            if atomic {
                self.at(Step::index(index), |checker| checker.check(&list.items, item));
            } else if let Some(problem) = lack_of_identity(list, item) {
                self.at(Step::index(index), |checker| checker.report(problem));
            } else {
                let step = list.step(item);
                if !seen.insert(step.clone()) {
                    self.report(format!("duplicate entries for key {step}"));
                }
                self.at(step, |checker| checker.check(&list.items, item));
            }
        }
    }
}

fn lack_of_identity(list: &List, item: &Value) -> Option<String> {
    if list.keys.is_empty() {
        item.is_null().then(|| "a set cannot hold null".into())
    } else if !item.is_object() {
        Some(format!("expected an object, got {}", json::kind(item)))
    } else if list.keys_of(item).next().is_none() {
        let names: Vec<_> = list.keys.iter().map(|(name, _)| name.as_str()).collect();
        Some(format!("the item lacks the list's key; set {}", names.join(" and ")))
    } else {
        None
    }
}
