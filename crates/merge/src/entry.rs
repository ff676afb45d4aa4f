//! The entries of `metadata.managedFields`.

use std::sync::Arc;

use serde_json::value::RawValue;

use crate::field_set::FieldSet;
use crate::schema::Schema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Apply,
    Update,
}

/// The fields that one manager owns through one operation on one endpoint.
#[derive(Clone, Debug)]
pub struct Entry {
    pub manager: String,
    pub operation: Operation,
    pub api_version: String,
    /// When the manager last changed the object, in Unix seconds.
    pub time: Option<i64>,
    /// Empty for the object itself.
    pub subresource: String,
    /// FieldsV1 text, parsed only when a write touches it. Text that [`FieldSet::parse`] refuses owns nothing.
    pub fields: Arc<RawValue>,
}

/// Who writes, through which endpoint, and when.
#[derive(Clone, Copy, Debug)]
pub struct Writer<'a> {
    pub manager: &'a str,
    pub api_version: &'a str,
    /// Empty for the object itself.
    pub subresource: &'a str,
    /// Unix seconds.
    pub now: i64,
}

impl Entry {
    pub(crate) fn new(who: &Writer, operation: Operation, fields: &FieldSet) -> Self {
        Self {
            manager: who.manager.into(),
            operation,
            api_version: who.api_version.into(),
            time: Some(who.now),
            subresource: who.subresource.into(),
            fields: fields.to_raw(),
        }
    }

    /// An applier keeps its entry when it moves to another version; an updater has one for each.
    pub(crate) fn belongs_to(&self, who: &Writer, operation: Operation) -> bool {
        self.operation == operation
            && self.manager == who.manager
            && self.subresource == who.subresource
            && (operation == Operation::Apply || self.api_version == who.api_version)
    }

    pub(crate) fn field_set(&self) -> FieldSet {
        FieldSet::parse(self.fields.get()).unwrap_or_default()
    }

    /// What remains once `lost` is taken away, if anything.
    pub(crate) fn without(&self, schema: &Schema, lost: &FieldSet) -> Option<Self> {
        if !lost.touches(self.fields.get()) {
            return (self.fields.get() != "{}").then(|| self.clone());
        }
        let mut fields = self.field_set();
        let changed = fields.fit(schema) | fields.subtract(lost);
        let text = || if changed { fields.to_raw() } else { self.fields.clone() };
        (!fields.is_empty()).then(|| Self { fields: text(), ..self.clone() })
    }

    fn identity(&self) -> (Operation, &str, &str, &str) {
        (self.operation, &self.manager, &self.api_version, &self.subresource)
    }
}

/// Appliers first, then oldest first.
pub(crate) fn sort(entries: &mut [Entry]) {
    let age = |entry: &Entry| (entry.operation, entry.time.unwrap_or(0));
    entries.sort_by(|a, b| age(a).cmp(&age(b)).then_with(|| a.identity().cmp(&b.identity())));
}

/// Whether two lists record the same ownership. When they do, and the rest of the object is as stored once
/// defaults are filled in, the write changes nothing and the stored entries should stay.
pub fn same_but_for_times(a: &[Entry], b: &[Entry]) -> bool {
    let [a, b] = [a, b].map(|entries| {
        let mut facts: Vec<_> = entries.iter().map(|entry| (entry.identity(), entry.fields.get())).collect();
        facts.sort_unstable();
        facts
    });
    a == b
}
