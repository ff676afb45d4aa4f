//! Moving from kubectl's client-side apply to server-side apply, and back.

use serde_json::Value;

use crate::diff::Diff;
use crate::field_set::FieldSet;
use crate::schema::Schema;
use crate::{json, validate};

/// The one manager that the migration is for.
pub const MANAGER: &str = "kubectl";
const ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

fn annotation(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][ANNOTATION].as_str().filter(|text| !text.is_empty())
}

/// The fields that client-side apply set and nobody has changed since. kubectl takes them without a conflict.
pub fn inherited(schema: &Schema, live: &Value, api_version: &str) -> Option<FieldSet> {
    let last: Value = serde_json::from_str(annotation(live)?).ok()?;
    if last["apiVersion"] != api_version || !validate::faults(schema, &last).is_empty() {
        return None;
    }
    let mut fields = FieldSet::claimed_by(schema, &last);
    let since = Diff::between(schema, &last, live, &[]);
    fields.subtract(&since.written.union(since.removed));
    Some(fields)
}

/// Keeps an existing annotation current, so that client-side apply still works. Drops it if it no longer fits.
pub fn refresh(object: &mut Value, applied: &Value) {
    if annotation(object).is_none() {
        return;
    }
    let mut applied = applied.clone();
    if let Some(Value::Object(annotations)) = applied.pointer_mut("/metadata/annotations") {
        annotations.remove(ANNOTATION);
    }
    if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
        annotations.insert(ANNOTATION.into(), (json::text(&applied) + "\n").into());
        let bytes: usize = annotations.iter().map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum();
        if bytes > MAX_ANNOTATION_BYTES {
            annotations.remove(ANNOTATION);
        }
    }
}
