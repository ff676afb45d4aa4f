//! The paths at which two values differ.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::field_set::FieldSet;
use crate::json;
use crate::schema::{List, Schema};
use crate::step::Step;

#[derive(Default)]
pub struct Diff {
    /// Added or modified.
    pub written: FieldSet,
    pub removed: FieldSet,
}

impl Diff {
    /// Compares whole objects, apart from the `ignored` paths.
    pub fn between(schema: &Schema, old: &Value, new: &Value, ignored: &[&str]) -> Self {
        let mut diff = compare(schema, Some(old), Some(new));
        for set in [&mut diff.written, &mut diff.removed] {
            set.member = false;
            ignored.iter().for_each(|path| set.remove_subtree(path));
        }
        diff
    }
}

#[derive(Default)]
struct Children {
    written: Vec<(Step, FieldSet)>,
    removed: Vec<(Step, FieldSet)>,
}

impl Children {
    fn add(&mut self, step: impl Fn() -> Step, diff: Diff) {
        if !diff.written.is_empty() {
            self.written.push((step(), diff.written));
        }
        if !diff.removed.is_empty() {
            self.removed.push((step(), diff.removed));
        }
    }
}

fn compare(schema: &Schema, old: Option<&Value>, new: Option<&Value>) -> Diff {
    let [old_members, new_members] =
        [old, new].map(|value| value.and_then(Value::as_object).filter(|members| !members.is_empty()));
    let (old_items, new_items) = (json::items(old), json::items(new));
    let mut children = Children::default();
    let mut modified = false;
    if schema.is_granular_object() && (old_members.is_some() || new_members.is_some()) {
        compare_members(schema, old_members, new_members, &mut children);
        modified = [old, new].into_iter().flatten().any(|value| !value.is_object() && !value.is_null());
    } else if let Some(list) = schema.granular_list().filter(|_| !old_items.is_empty() || !new_items.is_empty()) {
        compare_items(list, old_items, new_items, &mut children);
    } else if let (Some(old), Some(new)) = (old, new) {
        modified = !json::same(old, new);
    }
    Diff {
        written: FieldSet::new(new.is_some() && (old.is_none() || modified), children.written),
        removed: FieldSet::new(old.is_some() && new.is_none(), children.removed),
    }
}

type Members<'a> = Option<&'a Map<String, Value>>;

fn compare_members(schema: &Schema, old: Members, new: Members, children: &mut Children) {
    let mut visit = |name: &str, old, new| {
        if old != new {
            children.add(|| Step::field(name), compare(schema.member_or_untyped(name), old, new));
        }
    };
    let mut kept = 0;
    for (name, value) in new.into_iter().flatten() {
        let before = old.and_then(|old| old.get(name));
        kept += usize::from(before.is_some());
        visit(name, before, Some(value));
    }
    for (name, value) in old.filter(|old| old.len() > kept).into_iter().flatten() {
        if !new.is_some_and(|new| new.contains_key(name)) {
            visit(name, Some(value), None);
        }
    }
}

/// Items that share a key, as environment variables and ports may, count as one indivisible item.
fn compare_items(list: &List, old: &[Value], new: &[Value], children: &mut Children) {
    let mut by_key: BTreeMap<Step, [Vec<&Value>; 2]> = BTreeMap::new();
    for (side, items) in [old, new].into_iter().enumerate() {
        for item in items {
            by_key.entry(list.step(item)).or_default()[side].push(item);
        }
    }
    for (step, [old, new]) in by_key.into_iter().filter(|(_, [old, new])| old != new) {
        let [old_single, new_single] = [&old, &new].map(|items| items.first().copied().filter(|_| items.len() == 1));
        let mut diff = compare(&list.items, old_single, new_single);
        diff.written.member |= new.len() > 1;
        diff.removed.member |= old.len() > 1 && new.len() <= 1;
        children.add(|| step.clone(), diff);
    }
}
