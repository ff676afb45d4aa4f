//! Strategic merge patch: a merge patch that can merge lists, steered by the schema and by `$` directives.

mod list;

use std::collections::HashSet;
use std::mem::{discriminant, take};

use serde_json::{Map, Value};

use crate::json;
use crate::patch::PatchError;
use crate::schema::{Schema, Strategy};

const PATCH: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const DELETE_FROM_LIST: &str = "$deleteFromPrimitiveList";
const SET_ORDER: &str = "$setElementOrder";

type Object = Map<String, Value>;

/// Applies a strategic merge patch.
pub fn strategic_patch(schema: &Schema, object: Value, patch: &Value) -> Result<Value, PatchError> {
    let Value::Object(patch) = patch else {
        let kind = json::kind(patch);
        return Err(PatchError::Malformed(format!("a strategic merge patch must be an object, not {kind}")));
    };
    let mut members = if let Value::Object(members) = object { members } else { Object::new() };
    merge_object(schema, &mut members, patch)?;
    Ok(members.into())
}

fn merge_object(schema: &Schema, object: &mut Object, patch: &Object) -> Result<(), PatchError> {
    if let Some(directive) = patch.get(PATCH) {
        *object = match directive.as_str() {
            Some("replace") => patch.clone(),
            Some("delete") => Object::new(),
            _ => return Err(unknown_directive(directive)),
        };
        object.remove(PATCH);
        return Ok(());
    }
    retain_keys(object, patch)?;

    let mut ordered = HashSet::new();
    for (key, order) in patch {
        if let Some(name) = subject(key, SET_ORDER)? {
            list::merge_in_order(schema.member_or_untyped(name), object, name, patch.get(name), order)?;
            ordered.insert(name);
        }
    }
    for (name, value) in patch {
        if !is_directive(name) && !ordered.contains(name.as_str()) {
            merge_member(schema.member_or_untyped(name), object, name, value)?;
        }
    }
    for (key, unwanted) in patch {
        if let Some(name) = subject(key, DELETE_FROM_LIST)? {
            match (object.get_mut(name), unwanted) {
                (_, Value::Null) => _ = object.remove(name),
                (Some(Value::Array(items)), Value::Array(unwanted)) => list::delete(items, unwanted, name)?,
                _ => {}
            }
        }
    }
    Ok(())
}

fn merge_member(schema: &Schema, object: &mut Object, name: &str, patch: &Value) -> Result<(), PatchError> {
    match (object.get_mut(name), patch, &schema.strategy) {
        (Some(Value::Object(members)), Value::Object(patch), Strategy::Usual | Strategy::Merge(_)) => {
            merge_object(schema, members, patch)?;
        }
        (Some(Value::Array(items)), Value::Array(patch), Strategy::Merge(_)) => {
            *items = list::merge(schema, take(items), patch, name)?.items;
        }
        (Some(value), _, _) if !patch.is_null() && discriminant(value) == discriminant(patch) => *value = patch.clone(),
        _ => match as_new_value(patch, false).filter(|value| !value.is_null()) {
            Some(value) => _ = object.insert(name.into(), value),
            None => _ = object.remove(name),
        },
    }
    Ok(())
}

/// A part of the patch that has nothing to merge with. Its `$patch` objects have nothing to act on, so they go.
fn as_new_value(patch: &Value, keep_nulls: bool) -> Option<Value> {
    match patch {
        Value::Object(members) if members.contains_key(PATCH) => None,
        Value::Object(members) => {
            let wanted = members.iter().filter(|(_, value)| keep_nulls || !value.is_null());
            Some(wanted.filter_map(|(name, value)| Some((name.clone(), as_new_value(value, keep_nulls)?))).collect())
        }
        Value::Array(items) => Some(items.iter().filter_map(|item| as_new_value(item, keep_nulls)).collect()),
        scalar => Some(scalar.clone()),
    }
}

fn retain_keys(object: &mut Object, patch: &Object) -> Result<(), PatchError> {
    let Some(names) = patch.get(RETAIN_KEYS) else { return Ok(()) };
    let names = names.as_array().ok_or_else(|| PatchError::Malformed(format!("{RETAIN_KEYS} must be a list")))?;
    let names: HashSet<&str> = names.iter().filter_map(Value::as_str).collect();
    let is_set = |(name, value): &(&String, &Value)| !value.is_null() && !is_directive(name);
    if let Some((name, _)) = patch.iter().filter(is_set).find(|(name, _)| !names.contains(name.as_str())) {
        return Err(PatchError::Malformed(format!("the patch sets {name:?}, so {RETAIN_KEYS} must list it")));
    }
    object.retain(|name, _| names.contains(name.as_str()));
    Ok(())
}

fn is_directive(key: &str) -> bool {
    key == RETAIN_KEYS || key.starts_with(SET_ORDER) || key.starts_with(DELETE_FROM_LIST)
}

/// The field in a key of the form `directive/field`.
fn subject<'a>(key: &'a str, directive: &str) -> Result<Option<&'a str>, PatchError> {
    let malformed = || PatchError::Malformed(format!("{key:?} must have the form {directive}/FIELD"));
    key.strip_prefix(directive).map(|rest| rest.strip_prefix('/').ok_or_else(malformed)).transpose()
}

fn unknown_directive(directive: &Value) -> PatchError {
    let hint = if directive == "merge" { "; leave it out to merge as the field's type says" } else { "" };
    PatchError::Unmergeable(format!("{PATCH} takes \"replace\" or \"delete\", not {directive}{hint}"))
}
