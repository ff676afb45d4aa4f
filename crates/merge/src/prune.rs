//! Removing what an applier no longer asks for.

use std::collections::HashMap;

use serde_json::Value;

use crate::field_set::FieldSet;
use crate::schema::Schema;
use crate::step::Step;

/// Removes from `value` what the applier held `before` and nobody, the applier included, has `owned` now.
///
/// Owning something inside a struct's field holds that field too, so a struct goes, with its defaults, when its
/// last owned part does. Owning something inside a list item or a map's value does not hold the item.
pub fn prune(schema: &Schema, value: &mut Value, before: &FieldSet, owned: &FieldSet) {
    if !before.has_children() {
        return;
    }
    let nobody = FieldSet::default();
    let survives = |step: &Step, value: &mut Value, divisible: bool| {
        let Some(before) = before.child(step) else { return true };
        let owned = owned.child(step).unwrap_or(&nobody);
        let is_field = step.field_name().is_some_and(|name| schema.declares(name));
        let holds = |set: &FieldSet| set.member || (is_field && set.has_children());
        let dropped = holds(before) && !holds(owned) && !is_unclaimable(schema.child(step), value);
        if !dropped && divisible {
            prune(schema.child(step), value, before, owned);
        }
        !dropped
    };
    let emptied = match (&mut *value, schema.granular_list()) {
        (Value::Object(members), _) if schema.is_granular_object() && !members.is_empty() => {
            members.retain(|name, member| survives(&Step::field(name), member, true));
            members.is_empty()
        }
        (Value::Array(items), Some(list)) if !items.is_empty() => {
            let mut counts: HashMap<Step, usize> = HashMap::new();
            items.iter().for_each(|item| *counts.entry(list.step(item)).or_default() += 1);
            items.retain_mut(|item| {
                let step = list.step(item);
                survives(&step, item, counts.get(&step) == Some(&1))
            });
            items.is_empty()
        }
        _ => false,
    };
    if emptied {
        *value = Value::Null;
    }
}

/// An empty granular list has no path to own, so applying one must not read as dropping it.
fn is_unclaimable(schema: &Schema, value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty() && schema.granular_list().is_some(),
        Value::Object(members) if schema.is_granular_object() && !members.is_empty() => {
            let inert = |(name, value): (&String, _)| {
                schema.declares(name) && is_unclaimable(schema.member_or_untyped(name), value)
            };
            members.iter().all(inert)
        }
        _ => false,
    }
}
