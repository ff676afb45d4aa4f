//! Ownership after a create, an update or any patch other than an apply.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::Value;

use crate::diff::Diff;
use crate::entry::{self, Entry, Operation, Writer};
use crate::field_set::FieldSet;
use crate::schema::Schema;

const MAX_UPDATERS: usize = 10;
const OLDEST_UPDATERS: &str = "ancient-changes";

pub(crate) static NEVER_OWNED: LazyLock<FieldSet> = LazyLock::new(|| {
    FieldSet::from_paths(&[
        "apiVersion",
        "kind",
        "metadata",
        "metadata.clusterName",
        "metadata.creationTimestamp",
        "metadata.generation",
        "metadata.managedFields",
        "metadata.name",
        "metadata.namespace",
        "metadata.resourceVersion",
        "metadata.selfLink",
        "metadata.uid",
    ])
});

/// The entries after `who` turns `live` into `new`: it takes what it added or changed, and nobody keeps what it
/// removed. For a create, `live` is the kind's zero value.
///
/// `ignored` holds the dotted paths that this endpoint cannot change, such as `status` or `metadata.labels`.
/// A stored object (one with a UID) that has no entries gets none until somebody applies to it.
pub fn track_update(
    schema: &Schema,
    live: &Value,
    new: &Value,
    entries: &[Entry],
    who: &Writer,
    ignored: &[&str],
) -> Vec<Entry> {
    if is_untracked(live, entries) {
        return Vec::new();
    }
    record(schema, Diff::between(schema, live, new, ignored), entries, who)
}

pub(crate) fn is_untracked(live: &Value, entries: &[Entry]) -> bool {
    entries.is_empty() && live["metadata"]["uid"].as_str().is_some_and(|uid| !uid.is_empty())
}

pub(crate) fn record(schema: &Schema, diff: Diff, entries: &[Entry], who: &Writer) -> Vec<Entry> {
    let Diff { mut written, removed } = diff;
    written.subtract(&NEVER_OWNED);
    let gains = !written.is_empty();
    let is_rewritten = |entry: &&Entry| gains && entry.belongs_to(who, Operation::Update);

    let mut own = entries.iter().rfind(is_rewritten).map(Entry::field_set).unwrap_or_default();
    own.fit(schema);
    own.subtract(&removed);

    let mut others = entries.iter().filter(|entry| !is_rewritten(entry)).peekable();
    let mut result = Vec::with_capacity(entries.len() + 1);
    if others.peek().is_some() {
        let lost = removed.union(written.clone());
        result.extend(others.filter_map(|entry| entry.without(schema, &lost)));
    }
    if gains {
        result.push(Entry::new(who, Operation::Update, &own.union(written)));
    }
    entry::sort(&mut result);
    fold_oldest_updaters(result)
}

/// Bounds the sorted list by pooling its oldest updaters. Paths mean something only within a version, so each
/// version has a pool of its own.
fn fold_oldest_updaters(entries: Vec<Entry>) -> Vec<Entry> {
    let updaters = entries.iter().filter(|entry| entry.operation == Operation::Update).count();
    let mut excess = updaters.saturating_sub(MAX_UPDATERS);
    if excess == 0 {
        return entries;
    }
    let mut result = Vec::new();
    let mut pools: BTreeMap<String, Vec<Entry>> = BTreeMap::new();
    for entry in entries {
        if entry.operation == Operation::Apply || excess == 0 {
            result.push(entry);
        } else {
            let pool = pools.entry(entry.api_version.clone()).or_default();
            excess -= usize::from(!pool.is_empty());
            pool.push(entry);
        }
    }
    for (api_version, mut pool) in pools {
        if let [_, .., newest] = pool.as_slice() {
            let now = newest.time.unwrap_or(0);
            let (time, who) =
                (newest.time, Writer { manager: OLDEST_UPDATERS, api_version: &api_version, subresource: "", now });
            pool.extend(result.extract_if(.., |entry| entry.belongs_to(&who, Operation::Update)));
            let fields = FieldSet::union_of(pool.iter().map(Entry::field_set));
            pool = vec![Entry { time, ..Entry::new(&who, Operation::Update, &fields) }];
        }
        result.append(&mut pool);
    }
    entry::sort(&mut result);
    result
}
