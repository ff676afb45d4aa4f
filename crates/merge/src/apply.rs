//! Server-side apply.

use std::fmt;

use serde_json::{Map, Value};

use crate::diff::Diff;
use crate::entry::{self, Entry, Operation, Writer};
use crate::field_set::FieldSet;
use crate::schema::Schema;
use crate::update::{self, NEVER_OWNED};
use crate::validate::{self, Fault};
use crate::{combine, json, last_applied, prune};

const EARLIER_WRITERS: &str = "before-first-apply";

#[derive(Clone, Debug)]
pub struct Applied {
    /// Still to be decoded and defaulted: it may hold nulls, and changes to the ignored paths.
    pub object: Value,
    pub entries: Vec<Entry>,
}

/// A field that the apply would change and that another entry owns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    pub manager: String,
    pub operation: Operation,
    pub api_version: String,
    pub subresource: String,
    /// Such as `.spec.containers[name="a"].image`.
    pub path: String,
}

impl Conflict {
    /// The owner as clients expect it after "conflict with ", such as `"kubelet" with subresource "status" using v1`.
    pub fn owner(&self) -> String {
        let mut text = format!("{:?}", self.manager);
        if !self.subresource.is_empty() {
            text += &format!(" with subresource {:?}", self.subresource);
        }
        if self.operation == Operation::Update {
            text += &format!(" using {}", self.api_version);
        }
        text
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApplyError {
    /// Grouped by owner.
    Conflicts(Vec<Conflict>),
    Malformed(Vec<Fault>),
}

impl ApplyError {
    /// The HTTP status that Kubernetes answers with.
    pub fn code(&self) -> u16 {
        match self {
            Self::Conflicts(_) => 409,
            Self::Malformed(_) => 500,
        }
    }
}

/// Conflicts keep Kubernetes' layout, because tools parse it.
impl fmt::Display for ApplyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Conflicts(conflicts) if let [only] = conflicts.as_slice() => {
                write!(f, "Apply failed with 1 conflict: conflict with {}: {}", only.owner(), only.path)
            }
            Self::Conflicts(conflicts) => {
                write!(f, "Apply failed with {} conflicts: ", conflicts.len())?;
                for (index, group) in conflicts.chunk_by(|a, b| a.owner() == b.owner()).enumerate() {
                    write!(f, "{}conflicts with {}:", if index > 0 { "\n" } else { "" }, group[0].owner())?;
                    group.iter().try_for_each(|conflict| write!(f, "\n- {}", conflict.path))?;
                }
                Ok(())
            }
            Self::Malformed(faults) => {
                let faults: Vec<_> = faults.iter().map(Fault::to_string).collect();
                write!(f, "the configuration cannot be applied: {}", faults.join("; "))
            }
        }
    }
}

/// Merges the configuration `applied` into `live`, which for a create is the kind's zero value. `who` comes to own
/// exactly the applied fields, and those that it dropped are removed unless somebody else owns them. Changing
/// another's field is a conflict unless `force` is set.
///
/// `ignored` is as for [`track_update`](crate::track_update).
pub fn apply(
    schema: &Schema,
    live: &Value,
    applied: &Value,
    entries: &[Entry],
    who: &Writer,
    force: bool,
    ignored: &[&str],
) -> Result<Applied, ApplyError> {
    let faults = validate::faults(schema, applied);
    if !faults.is_empty() {
        return Err(ApplyError::Malformed(faults));
    }
    let adopted;
    let entries = if update::is_untracked(live, entries) {
        adopted = adopt(schema, live, who, ignored);
        &adopted
    } else {
        entries
    };
    let fields_of = |entry: &Entry| {
        let mut fields = entry.field_set();
        fields.fit(schema);
        fields
    };
    let (own, others): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| entry.belongs_to(who, Operation::Apply));
    let others: Vec<_> = others.into_iter().map(|entry| (entry, fields_of(entry))).collect();
    let previous = own.last();

    let mut claimed = FieldSet::claimed_by(schema, applied);
    claimed.member = false;
    ignored.iter().for_each(|path| claimed.remove_subtree(path));

    let mut object = live.clone();
    combine::overlay(schema, &mut object, applied);
    if let Some(previous) = previous {
        let owned = FieldSet::union_of(others.iter().map(|(_, fields)| fields).chain([&claimed]).cloned());
        prune::prune(schema, &mut object, &fields_of(previous), &owned);
    }

    let diff = Diff::between(schema, live, &object, ignored);
    if !force {
        let conflicts = conflicts(schema, live, &others, &diff.written, who);
        if !conflicts.is_empty() {
            return Err(ApplyError::Conflicts(conflicts));
        }
    }
    let lost = diff.written.union(diff.removed);
    let mut entries: Vec<_> = others.iter().filter_map(|(entry, _)| entry.without(schema, &lost)).collect();
    claimed.subtract(&NEVER_OWNED);
    if !claimed.is_empty() {
        let time = if json::same(live, &object) { previous.and_then(|entry| entry.time) } else { Some(who.now) };
        entries.push(Entry { time, ..Entry::new(who, Operation::Apply, &claimed) });
    }
    entry::sort(&mut entries);
    if who.manager == last_applied::MANAGER {
        last_applied::refresh(&mut object, applied);
    }
    Ok(Applied { object, entries })
}

/// Gives the contents of an untracked object an owner, so that the first apply cannot change them unnoticed.
fn adopt(schema: &Schema, live: &Value, who: &Writer, ignored: &[&str]) -> Vec<Entry> {
    let empty = Value::Object(Map::new());
    let diff = Diff::between(schema, schema.zero.as_deref().unwrap_or(&empty), live, ignored);
    update::record(schema, diff, &[], &Writer { manager: EARLIER_WRITERS, ..*who })
}

fn conflicts(
    schema: &Schema,
    live: &Value,
    others: &[(&Entry, FieldSet)],
    written: &FieldSet,
    who: &Writer,
) -> Vec<Conflict> {
    let mut contested: Vec<_> = others.iter().map(|(entry, fields)| (*entry, fields.intersection(written))).collect();
    contested.retain(|(_, fields)| !fields.is_empty());
    if !contested.is_empty()
        && who.manager == last_applied::MANAGER
        && let Some(inherited) = last_applied::inherited(schema, live, who.api_version)
    {
        contested.iter_mut().for_each(|(_, fields)| _ = fields.subtract(&inherited));
    }
    contested.sort_by_key(|(entry, _)| (&entry.manager, entry.operation, &entry.api_version, &entry.subresource));
    let mut conflicts = Vec::new();
    for (entry, fields) in contested {
        conflicts.extend(fields.paths().into_iter().map(|path| Conflict {
            manager: entry.manager.clone(),
            operation: entry.operation,
            api_version: entry.api_version.clone(),
            subresource: entry.subresource.clone(),
            path,
        }));
    }
    conflicts
}
