//! JSON patch (RFC 6902) and JSON merge patch (RFC 7386).

use json_patch::PatchOperation;
use serde_json::{Map, Value};

use crate::json;

pub const MAX_OPERATIONS: usize = 10_000;
/// What one JSON patch may copy, or move deeper, in all. Each copy can double the object.
pub const MAX_COPIED_BYTES: usize = 3 * 1024 * 1024;
/// Objects and lists nest fewer levels than this, which is what `serde_json` reads back.
pub const MAX_DEPTH: usize = 128;
/// Inserting into a list or removing from it shifts the items that follow.
const MAX_SHIFTED_ITEMS: usize = 100_000_000;

/// Why a patch was refused, sorted by the HTTP status that Kubernetes answers with.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatchError {
    /// 400: it is not a patch of this type.
    #[error("{0}")]
    Malformed(String),
    /// 413.
    #[error("a JSON patch may have at most {MAX_OPERATIONS} operations, and this one has {0}")]
    TooManyOperations(usize),
    /// 422: it does not apply to this object.
    #[error("{0}")]
    Inapplicable(String),
    /// 500: a strategic merge patch misuses a directive or lacks a merge key.
    #[error("{0}")]
    Unmergeable(String),
}

impl PatchError {
    pub fn code(&self) -> u16 {
        match self {
            Self::Malformed(_) => 400,
            Self::TooManyOperations(_) => 413,
            Self::Inapplicable(_) => 422,
            Self::Unmergeable(_) => 500,
        }
    }
}

/// Applies a JSON merge patch. As in Kubernetes, a null member is left out even inside a list.
pub fn merge_patch(mut object: Value, patch: &Value) -> Result<Value, PatchError> {
    if !patch.is_object() {
        return Err(PatchError::Malformed(format!("a merge patch must be an object, not {}", json::kind(patch))));
    }
    let mut patch = patch.clone();
    drop_nulls_within_lists(&mut patch, false);
    json_patch::merge(&mut object, &patch);
    Ok(object)
}

fn drop_nulls_within_lists(value: &mut Value, within_list: bool) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| drop_nulls_within_lists(item, true)),
        Value::Object(members) => members.retain(|_, member| {
            drop_nulls_within_lists(member, within_list);
            !(within_list && member.is_null())
        }),
        _ => {}
    }
}

/// Applies a JSON patch, with the liberties that Kubernetes allows: negative list indices count from the end, and
/// an object's missing member can be replaced, or tested and copied as null.
pub fn json_patch(mut object: Value, patch: &Value) -> Result<Value, PatchError> {
    let operations: Vec<_> = (patch.as_array().and_then(|list| list.iter().map(Value::as_object).collect()))
        .ok_or_else(|| PatchError::Malformed("a JSON patch must be a list of objects, one per operation".into()))?;
    if operations.len() > MAX_OPERATIONS {
        return Err(PatchError::TooManyOperations(operations.len()));
    }
    let mut spent = Effort::default();
    for (index, operation) in operations.into_iter().enumerate() {
        perform(&mut object, operation.clone(), &mut spent).map_err(|problem| {
            let [op, path] = ["op", "path"].map(|name| operation.get(name).and_then(Value::as_str).unwrap_or("?"));
            PatchError::Inapplicable(format!("operation {index} of the JSON patch ({op} {path}) failed: {problem}"))
        })?;
    }
    Ok(object)
}

#[derive(Default)]
struct Effort {
    copied_bytes: usize,
    shifted_items: usize,
}

fn perform(object: &mut Value, mut operation: Map<String, Value>, spent: &mut Effort) -> Result<(), String> {
    let op = operation.get("op").and_then(Value::as_str).unwrap_or_default().to_owned();
    let inserts = matches!(op.as_str(), "add" | "copy" | "move");
    let path = Place::find(object, &mut operation, "path", inserts)?;
    let mut depth = 0;
    if op == "copy" || op == "move" {
        let from = Place::find(object, &mut operation, "from", false)?;
        if op == "copy" || path.depth > from.depth {
            let size = from.value.map(Size::of).unwrap_or_default();
            spent.copied_bytes += size.bytes;
            depth = size.depth;
        }
        if op == "move" {
            spent.shifted_items += from.items_after;
        } else if from.is_missing_member {
            operation.extend([("op".into(), "add".into()), ("value".into(), Value::Null)]);
        }
    } else {
        let value = operation.entry("value").or_insert(Value::Null);
        depth = Size::of(value).depth;
        match op.as_str() {
            "test" if path.value.map_or(path.is_missing_member && value.is_null(), |v| json::same(v, value)) => {
                return Ok(());
            }
            "replace" if path.is_missing_member => _ = operation.insert("op".into(), "add".into()),
            _ => {}
        }
    }
    if inserts || op == "remove" {
        spent.shifted_items += path.items_after;
    }
    if path.depth + depth >= MAX_DEPTH {
        return Err(format!("the object would be nested {MAX_DEPTH} levels deep or more"));
    }
    if spent.copied_bytes > MAX_COPIED_BYTES {
        return Err(format!("the patch copies more than {MAX_COPIED_BYTES} bytes"));
    }
    if spent.shifted_items > MAX_SHIFTED_ITEMS {
        return Err("the patch edits a long list too many times; replace the list instead".into());
    }
    let operation: PatchOperation = serde_json::from_value(operation.into()).map_err(|error| error.to_string())?;
    // Nothing needs undoing after a failure, because the object is dropped.
    json_patch::patch_unsafe(object, &[operation]).map_err(|error| error.kind.to_string())
}

/// What a JSON pointer leads to.
struct Place<'a> {
    value: Option<&'a Value>,
    depth: usize,
    is_missing_member: bool,
    items_after: usize,
}

impl<'a> Place<'a> {
    /// Follows the pointer in the operation's `field`, and rewrites its negative indices.
    fn find(object: &'a Value, operation: &mut Map<String, Value>, field: &str, inserts: bool) -> Result<Self, String> {
        let Some(Value::String(pointer)) = operation.get_mut(field) else {
            return Err(format!("it needs a string in {field:?}"));
        };
        let mut tokens: Vec<String> = pointer.splitn(MAX_DEPTH + 1, '/').map(String::from).collect();
        let depth = tokens.len() - 1;
        let mut place = Self { value: Some(object), depth, is_missing_member: false, items_after: 0 };
        for (level, token) in tokens.iter_mut().enumerate().skip(1) {
            let parent = place.value;
            place.items_after = 0;
            place.value = match parent {
                Some(Value::Object(members)) => members.get(&token.replace("~1", "/").replace("~0", "~")),
                Some(Value::Array(items)) => token.parse::<isize>().ok().and_then(|index| {
                    let end = items.len() + usize::from(inserts && level == depth);
                    let index = usize::try_from(index).ok().or(end.checked_add_signed(index))?;
                    *token = index.to_string();
                    place.items_after = items.len().saturating_sub(index);
                    items.get(index)
                }),
                _ => None,
            };
            place.is_missing_member = place.value.is_none() && parent.is_some_and(Value::is_object);
        }
        *pointer = tokens.join("/");
        Ok(place)
    }
}

#[derive(Default)]
struct Size {
    /// Close to the length of the JSON text.
    bytes: usize,
    depth: usize,
}

impl Size {
    fn of(value: &Value) -> Self {
        let around = |total: Self, (label, child): (usize, &Value)| {
            let child = Self::of(child);
            Self { bytes: total.bytes + label + child.bytes + 1, depth: total.depth.max(child.depth + 1) }
        };
        let brackets = Self { bytes: 2, depth: 1 };
        match value {
            Value::Array(items) => items.iter().map(|item| (0, item)).fold(brackets, around),
            Value::Object(members) => members.iter().map(|(name, v)| (name.len() + 3, v)).fold(brackets, around),
            Value::String(text) => Self { bytes: text.len() + 2, depth: 0 },
            _ => Self { bytes: 4, depth: 0 },
        }
    }
}
