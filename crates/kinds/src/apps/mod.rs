//! The kinds that keep pods running, and the rules that they share.

mod daemon_set;
mod deployment;
mod replica_set;
mod stateful_set;

use keelson_api::Selector;
use keelson_api::autoscaling::v1::{Scale, ScaleSpec, ScaleStatus};
use keelson_api::core::v1::PodTemplateSpec;
use keelson_api::meta::v1::LabelSelector;

use crate::pod;
use crate::prelude::*;

/// The columns that end the table of a kind with a template and a label selector.
macro_rules! template_column {
    (containers) => {
        wide(text("Containers", "The names of the containers.", |own| $crate::pod::container_names(&own.spec.template)))
    };
    (images) => {
        wide(text("Images", "The images of the containers.", |own| $crate::pod::images(&own.spec.template)))
    };
    (selector) => {
        wide(text("Selector", "The labels of its pods.", |own| table::selector(own.spec.selector.as_deref())))
    };
}
pub(crate) use template_column;

fn scale(wanted: Option<i32>, present: i32, selector: Str) -> Option<Scale> {
    let spec = ScaleSpec { replicas: wanted.unwrap_or_default() };
    Some(Scale { spec, status: ScaleStatus { replicas: present, selector }, ..Scale::default() })
}

/// Checks `selector` and `template` in the spec at `at`.
fn selector_and_template(at: At<'_>, selector: &Option<Box<LabelSelector>>, template: &PodTemplateSpec) {
    if self::selector(at, selector, template) {
        long_running(at.field("template"), template);
    }
}

/// Says whether the selector could be understood.
fn selector(at: At<'_>, selector: &Option<Box<LabelSelector>>, template: &PodTemplateSpec) -> bool {
    let labels = &template.metadata.labels;
    let matches = match selector.as_deref() {
        None => {
            at.missing("selector");
            false
        }
        Some(selector) => {
            if !at.passes(|| metadata::selector(at.field("selector"), selector)) {
                at.invalid("selector", selector, "is not a valid label selector");
                return false;
            }
            if metadata::selects_everything(selector) {
                at.invalid("selector", selector, "may not be empty, since it would select every pod");
            }
            selects(selector, labels)
        }
    };
    if !matches {
        mismatch(at, labels);
    }
    true
}

pub fn selects(selector: &LabelSelector, labels: &Map<Str>) -> bool {
    if selector.match_expressions.is_empty() {
        return labels.includes(&selector.match_labels);
    }
    Selector::from_api(selector).is_ok_and(|selector| selector.matches(labels))
}

pub fn mismatch(at: At<'_>, labels: &Map<Str>) {
    at.invalid("template.metadata.labels", labels, "`selector` does not match template `labels`");
}

/// A template for pods that are meant never to finish.
fn long_running(at: At<'_>, template: &PodTemplateSpec) {
    pod::spec::template(at, template);
    at.one_of("spec.restartPolicy", &template.spec.restart_policy, &["Always"]);
    if template.spec.active_deadline_seconds.is_some() {
        at.forbidden("spec.activeDeadlineSeconds", "pods that are kept running cannot have a deadline");
    }
}

/// Checks a number or a percentage, and gives the figure in it.
pub fn amount_or_percentage(at: At<'_>, value: &Option<IntOrString>, may_exceed_all: bool) -> i64 {
    match value {
        None => 0,
        Some(IntOrString::Int(number)) => {
            at.non_negative("", *number);
            (*number).into()
        }
        Some(IntOrString::Str(text)) => {
            let Some(digits) = text.strip_suffix('%').filter(|digits| syntax::is_digits(digits)) else {
                at.invalid("", text, "must be an integer or a percentage, such as 25%");
                return text.parse().unwrap_or(0);
            };
            let percent = digits.parse().unwrap_or(i64::MAX);
            if percent > 100 && !may_exceed_all {
                at.invalid("", text, "must not be greater than 100%");
            }
            percent
        }
    }
}

/// Checks counts in a status. Each is paired with the name of its field.
fn counts(at: At<'_>, counts: &[(&str, i32)]) {
    counts.iter().for_each(|(field, count)| at.non_negative(field, *count));
}

fn at_most(at: At<'_>, parts: &[(&str, i32)], (whole_field, whole): (&str, i32)) {
    for (field, part) in parts.iter().filter(|(_, part)| *part > whole) {
        at.invalid(field, part, format_args!("cannot be greater than status.{whole_field}"));
    }
}

fn collisions_only_grow(at: At<'_>, new: Option<i32>, old: Option<i32>) {
    if new < old {
        at.invalid("status.collisionCount", new.unwrap_or_default(), "cannot be decremented");
    }
}

/// Pods are named after their owner and often take that name as their host name.
pub fn warn_of_name(name: &str, is_new: bool, warnings: &mut Vec<String>) {
    if let Some(rule) = names::dns_label(name).err().filter(|_| is_new) {
        warnings.push(format!(
            "metadata.name: pods' host names derive from it, so it is best as a DNS label, which {rule}"
        ));
    }
}
