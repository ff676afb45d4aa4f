//! Keeps `metadata.managedFields`.

use std::borrow::Cow;

use keelson_api::meta::v1::ManagedFieldsEntry;
use keelson_api::{ApiError, ApiResult, Object, Time, json};
use keelson_merge::{ApplyError, Entry, FieldSet, Operation, Writer};
use serde_json::Value;

use super::Call;

/// Makes the caller the owner of what it changed.
pub(super) fn record_update(call: &Call, old: Option<&dyn Object>, new: &mut dyn Object) {
    let stored = old.map_or(&[][..], |old| &old.meta().managed_fields);
    let entries = match new.meta().managed_fields.as_slice() {
        sent if sent == stored || !call.subresource.is_empty() => read(stored),
        // This is how a client clears the records.
        [only] if *only == ManagedFieldsEntry::default() => Vec::new(),
        sent => checked(sent).unwrap_or_else(|| read(stored)),
    };
    let ignored = ignored(call);
    let mut omitted = vec!["managedFields"];
    omitted.extend(ignored.iter().map(String::as_str).filter(|path| matches!(*path, "spec" | "status")));
    omitted.extend(old.into_iter().flat_map(|old| unchanged_parts(old, new)));
    let live = old.map_or(Cow::Borrowed(call.endpoint.zero()), |old| Cow::Owned(json::to_value_without(old, &omitted)));
    let (schema, sent) = (call.endpoint.schema(), json::to_value_without(new, &omitted));
    let entries = keelson_merge::track_update(schema, &live, &sent, &entries, &writer(call), &as_strs(&ignored));
    new.meta_mut().managed_fields = write(entries);
}

/// Most updates leave the spec or the status alone, and what did not change has no new owner.
fn unchanged_parts<'a>(old: &dyn Object, new: &dyn Object) -> impl Iterator<Item = &'a str> {
    let fields = old.info().fields.iter().enumerate().filter(|_| std::ptr::eq(old.info(), new.info()));
    let parts = fields.filter(|(_, field)| matches!(field.name, "spec" | "status"));
    parts.filter(|(index, _)| old.field(*index).view() == new.field(*index).view()).map(|(_, field)| field.name)
}

/// Server-side apply.
pub(super) fn apply(
    call: &Call,
    old: Option<&dyn Object>,
    configuration: &Value,
    force: bool,
) -> ApiResult<Box<dyn Object>> {
    if configuration.pointer("/metadata/managedFields").is_some_and(|records| !records.is_null()) {
        return Err(ApiError::bad_request("metadata.managedFields must be nil"));
    }
    let endpoint = &call.endpoint;
    let live = old.map_or_else(|| endpoint.zero().clone(), |old| json::to_value_without(old, &["managedFields"]));
    let (entries, ignored) = (old.map(|old| read(&old.meta().managed_fields)).unwrap_or_default(), ignored(call));
    let applied = keelson_merge::apply(
        endpoint.schema(),
        &live,
        configuration,
        &entries,
        &writer(call),
        force,
        &as_strs(&ignored),
    );
    let applied = applied.map_err(refusal)?;
    let mut new = endpoint.new_object();
    json::read_value(&mut *new, &applied.object).map_err(|error| {
        let unreadable = || ApiError::new(500, "", format_args!("the configuration cannot be applied: {error}"));
        super::edit::overflow(call, &error).unwrap_or_else(unreadable)
    })?;
    new.meta_mut().managed_fields = write(applied.entries);
    Ok(new)
}

/// Whether `new` differs from `old` in nothing but the times of its ownership records.
pub(super) fn changes_nothing(old: &dyn Object, new: &mut dyn Object) -> bool {
    let stored = &old.meta().managed_fields;
    if !keelson_merge::same_but_for_times(&read(stored), &read(&new.meta().managed_fields)) {
        return false;
    }
    let retimed = std::mem::replace(&mut new.meta_mut().managed_fields, stored.clone());
    let same = new.equals(old);
    new.meta_mut().managed_fields = retimed;
    same
}

fn refusal(error: ApplyError) -> ApiError {
    let ApplyError::Conflicts(conflicts) = &error else { return ApiError::new(error.code(), "", error) };
    conflicts.iter().fold(ApiError::new(409, "Conflict", &error), |refusal, conflict| {
        refusal.with_cause("FieldManagerConflict", &conflict.path, format_args!("conflict with {}", conflict.owner()))
    })
}

fn writer(call: &Call) -> Writer<'_> {
    let (manager, api_version) = (&call.options.manager, &call.endpoint.type_meta.api_version);
    Writer { manager, api_version, subresource: &call.subresource, now: Time::now().unix() }
}

fn ignored(call: &Call) -> Vec<String> {
    let subresource = if call.subresource == "scale" { "" } else { &call.subresource };
    call.endpoint.rules.reset_fields(subresource).iter().map(|path| path.join(".")).collect()
}

fn as_strs(paths: &[String]) -> Vec<&str> {
    paths.iter().map(String::as_str).collect()
}

fn read(records: &[ManagedFieldsEntry]) -> Vec<Entry> {
    records.iter().filter_map(entry).collect()
}

fn entry(record: &ManagedFieldsEntry) -> Option<Entry> {
    let operation = match record.operation.as_str() {
        "Apply" => Operation::Apply,
        "Update" => Operation::Update,
        _ => return None,
    };
    Some(Entry {
        manager: record.manager.to_string(),
        operation,
        api_version: record.api_version.to_string(),
        time: record.time.map(Time::unix),
        subresource: record.subresource.to_string(),
        fields: record.fields_v1.as_ref()?.raw()?.clone(),
    })
}

/// Records from a client count only if there are some, and all are well formed.
fn checked(records: &[ManagedFieldsEntry]) -> Option<Vec<Entry>> {
    let check = |record: &ManagedFieldsEntry| {
        let entry = entry(record).filter(|_| record.fields_type == "FieldsV1" && !record.api_version.is_empty())?;
        Some(Entry { fields: FieldSet::parse(entry.fields.get()).ok()?.to_raw(), ..entry })
    };
    records.iter().map(check).collect::<Option<Vec<_>>>().filter(|entries| !entries.is_empty())
}

fn write(entries: Vec<Entry>) -> Vec<ManagedFieldsEntry> {
    let record = |entry: &Entry| ManagedFieldsEntry {
        manager: entry.manager.as_str().into(),
        operation: if entry.operation == Operation::Apply { "Apply" } else { "Update" }.into(),
        api_version: entry.api_version.as_str().into(),
        time: entry.time.map(Time::from_unix),
        fields_type: "FieldsV1".into(),
        fields_v1: Some(entry.fields.clone().into()),
        subresource: entry.subresource.as_str().into(),
    };
    entries.iter().map(record).collect()
}
