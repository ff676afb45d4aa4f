//! Asks whether the caller may do something.

use std::sync::Arc;

use keelson_api::user::User;
use keelson_api::{FieldSelector, Selector, Str, names};

use super::{Outcome, UNIT, or_fail};
use crate::Error;
use crate::Value::{self, Text};
use crate::meter::Meter;
use crate::price::Price;

/// The budget of an expression covers two checks.
const CHECK: Price = Price::Fixed(350_000);

pub trait Authorizer {
    fn decide(&self, user: &User, check: &Check) -> Decision;
}

/// A verb on a path if there is one, and else on a resource.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Check {
    pub verb: Str,
    pub path: Str,
    pub group: Str,
    pub resource: Str,
    pub subresource: Str,
    pub namespace: Str,
    pub name: Str,
    pub field_selector: Str,
    pub label_selector: Str,
}

#[derive(Default)]
pub struct Decision {
    pub allowed: bool,
    pub reason: String,
    /// Empty if there was none.
    pub error: String,
}

/// A check as far as an expression has built it.
#[derive(Clone)]
pub struct Question {
    pub(crate) user: Arc<User>,
    pub(crate) check: Check,
}

const NARROWING: &str = "ResourceCheck.(string): ResourceCheck";

functions! {
    "serviceAccount" "Authorizer.(string, string): Authorizer", UNIT, |_| {
        [Value::Question(_), Text(namespace), Text(name)] => {
            names::dns_label(namespace).and(names::dns_subdomain(name)).map_err(|_| Error::new("invalid service account"))?;
            let user = Arc::new(User::service_account(namespace, name));
            Value::Question(Arc::new(Question { user, check: Check::default() }))
        },
    }
    "path" "Authorizer.(string): PathCheck", UNIT, |_| {
        [Value::Question(own), Text(text)] => with(own, |check| &mut check.path, not_blank(text)?)?,
    }
    "group" "Authorizer.(string): GroupCheck", UNIT, |_| {
        [Value::Question(own), Text(text)] => with(own, |check| &mut check.group, text)?,
    }
    "resource" "GroupCheck.(string): ResourceCheck", UNIT, |_| {
        [Value::Question(own), Text(text)] => with(own, |check| &mut check.resource, not_blank(text)?)?,
    }
    "subresource" NARROWING, UNIT, |_| {
        [Value::Question(own), Text(text)] => with(own, |check| &mut check.subresource, text)?,
    }
    "namespace" NARROWING, UNIT, |_| {
        [Value::Question(own), Text(text)] => with(own, |check| &mut check.namespace, text)?,
    }
    "name" NARROWING, UNIT, |_| { [Value::Question(own), Text(text)] => with(own, |check| &mut check.name, text)?, }
    "fieldSelector" NARROWING, Price::Selector, |_| {
        [Value::Question(own), Text(text)] => with(own, |check| &mut check.field_selector, text)?,
    }
    "labelSelector" NARROWING, Price::Selector, |_| {
        [Value::Question(own), Text(text)] => with(own, |check| &mut check.label_selector, text)?,
    }
    "check" "T.(string): Decision for PathCheck ResourceCheck", CHECK, |meter| {
        [Value::Question(own), Text(verb)] => Value::Decision(Arc::new(decide(own, verb, meter)?)),
    }
    "allowed" "Decision.(): bool", UNIT, |_| { [Value::Decision(own)] => own.allowed, }
    "reason" "Decision.(): string", UNIT, |_| { [Value::Decision(own)] => own.reason.as_str(), }
    "errored" "Decision.(): bool", UNIT, |_| { [Value::Decision(own)] => !own.error.is_empty(), }
    "error" "Decision.(): string", UNIT, |_| { [Value::Decision(own)] => own.error.as_str(), }
}

fn not_blank(text: &str) -> Outcome<&str> {
    or_fail(Some(text).filter(|text| !text.trim().is_empty()), "a path or a resource must not be empty")
}

/// Each step copies the check, so its parts are kept short.
fn with(question: &Question, part: fn(&mut Check) -> &mut Str, text: &str) -> Outcome {
    const LONGEST: usize = 4096;
    let mut question = question.clone();
    *part(&mut question.check) =
        or_fail(Some(text).filter(|text| text.len() <= LONGEST), "the text is too long")?.into();
    Ok(Value::Question(Arc::new(question)))
}

fn decide(Question { user, check }: &Question, verb: &str, meter: &Meter<'_>) -> Outcome<Decision> {
    let authorizer = or_fail(meter.bindings.authorizer(), "no authorizer is available here")?;
    // A selector only narrows a request, so one that is malformed is left out.
    let mut check = Check { verb: verb.into(), ..check.clone() };
    if check.field_selector.parse::<FieldSelector>().is_err() {
        check.field_selector.clear();
    }
    if check.label_selector.parse::<Selector>().is_err() {
        check.label_selector.clear();
    }
    Ok(authorizer.decide(user, &check))
}
