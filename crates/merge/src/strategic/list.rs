//! Merging and ordering lists in a strategic merge patch.

use std::collections::{HashMap, HashSet};
use std::mem::{discriminant, take};

use serde_json::Value;

use super::{Object, PATCH, SET_ORDER, as_new_value, merge_object, unknown_directive};
use crate::json;
use crate::patch::PatchError;
use crate::schema::{Schema, Strategy};

/// Where each identity first appears in a list.
type Positions = HashMap<String, usize>;

/// How the items of one list are told apart: by their merge key, or else by value.
#[derive(Clone, Copy)]
struct Identity<'a> {
    list: &'a str,
    key: Option<&'a str>,
}

impl<'a> Identity<'a> {
    fn new(schema: &'a Schema, list: &'a str) -> Self {
        Self { list, key: if let Strategy::Merge(key) = &schema.strategy { key.as_deref() } else { None } }
    }

    fn of(self, item: &Value) -> Result<String, PatchError> {
        let Self { list, key } = self;
        let value = match key {
            Some(key) => item.get(key).ok_or_else(|| {
                PatchError::Unmergeable(format!("an item of {list:?} does not contain declared merge key: {key}"))
            })?,
            None => item,
        };
        Ok(json::text(value))
    }

    fn positions<'v>(self, items: impl IntoIterator<Item = &'v Value>) -> Result<Positions, PatchError> {
        let mut positions = Positions::new();
        for (at, item) in items.into_iter().enumerate() {
            positions.entry(self.of(item)?).or_insert(at);
        }
        Ok(positions)
    }
}

pub struct Merged {
    pub items: Vec<Value>,
    /// The stored order as `$setElementOrder` sees it: new items fill, at the end, the places of deleted ones.
    stored: Positions,
}

/// Merges a list whose patch strategy is `merge`.
pub fn merge(schema: &Schema, mut items: Vec<Value>, patch: &[Value], name: &str) -> Result<Merged, PatchError> {
    check_uniform(&items, patch, name)?;
    let identity = Identity::new(schema, name);
    let length = items.len();
    let (directives, additions): (Vec<_>, Vec<_>) = patch.iter().partition(|item| item.get(PATCH).is_some());

    let (mut deleted, mut replace) = (HashSet::new(), false);
    for item in directives {
        match item[PATCH].as_str() {
            Some("delete") => _ = deleted.insert(identity.of(item)?),
            Some("replace") => replace = true,
            _ => return Err(unknown_directive(&item[PATCH])),
        }
    }
    items.retain(|item| !identity.of(item).is_ok_and(|id| deleted.contains(&id)));
    if replace {
        let (stored, order) = (identity.positions(&items)?, identity.positions(additions.iter().copied())?);
        let items = arrange(identity, additions.into_iter().cloned().collect(), &order, &stored)?;
        return Ok(Merged { items, stored });
    }
    if identity.key.is_none() {
        let mut seen = HashSet::new();
        items.retain(|item| seen.insert(json::text(item)));
    }

    let stored = identity.positions(&items)?;
    let mut present = stored.clone();
    for &addition in &additions {
        let at = *present.entry(identity.of(addition)?).or_insert(items.len());
        match (items.get_mut(at), addition) {
            (Some(Value::Object(item)), Value::Object(patch)) => merge_object(schema.items_or_untyped(), item, patch)?,
            (Some(_), _) => {}
            (None, _) => items.push(addition.clone()),
        }
    }
    let items = arrange(identity, items, &identity.positions(additions)?, &stored)?;
    present.retain(|_, at| *at < length);
    Ok(Merged { items, stored: present })
}

/// Merges the list `name` of `object`, which has a `$setElementOrder` directive.
pub fn merge_in_order(
    schema: &Schema,
    object: &mut Object,
    name: &str,
    patch: Option<&Value>,
    order: &Value,
) -> Result<(), PatchError> {
    let not_lists = || PatchError::Unmergeable(format!("{SET_ORDER}/{name} and {name:?} must both be lists"));
    let order = order.as_array().ok_or_else(not_lists)?;
    let patch = patch.map(|patch| patch.as_array().ok_or_else(not_lists)).transpose()?;
    let items = object.get_mut(name).map(|items| items.as_array_mut().map(take).ok_or_else(not_lists)).transpose()?;
    let identity = Identity::new(schema, name);
    check_order(identity, patch.map_or(&[], Vec::as_slice), order)?;

    let merged = match (items, patch) {
        (None, None) => return Ok(()),
        (None, Some(patch)) => {
            let items = patch.iter().filter_map(|item| as_new_value(item, true)).collect();
            Merged { items, stored: Positions::new() }
        }
        (Some(items), Some(patch)) if matches!(schema.strategy, Strategy::Merge(_)) => {
            merge(schema, items, patch, name)?
        }
        (Some(items), patch) => Merged { stored: identity.positions(&items)?, items: patch.cloned().unwrap_or(items) },
    };
    let items = arrange(identity, merged.items, &identity.positions(order)?, &merged.stored)?;
    object.insert(name.into(), items.into());
    Ok(())
}

/// Carries out `$deleteFromPrimitiveList`.
pub fn delete(items: &mut Vec<Value>, unwanted: &[Value], name: &str) -> Result<(), PatchError> {
    check_uniform(items, unwanted, name)?;
    let unwanted: HashSet<_> = unwanted.iter().map(json::text).collect();
    items.retain(|item| !unwanted.contains(&json::text(item)));
    Ok(())
}

/// Puts the items that `wanted` names in its order. Each of the others goes ahead of the next named item only if
/// it was `stored` ahead of it, so new items come as early as they can.
fn arrange(
    identity: Identity,
    items: Vec<Value>,
    wanted: &Positions,
    stored: &Positions,
) -> Result<Vec<Value>, PatchError> {
    let mut result = Vec::with_capacity(items.len());
    let (mut named, mut others) = (Vec::new(), Vec::new());
    for item in items {
        let id = identity.of(&item)?;
        match wanted.get(&id) {
            Some(&rank) => named.push((rank, stored.get(&id), item)),
            None => others.push((stored.get(&id).copied().unwrap_or(usize::MAX), item)),
        }
    }
    named.sort_by_key(|item| item.0);
    others.sort_by_key(|item| item.0);
    let mut others = others.into_iter().peekable();
    for (_, was_at, item) in named {
        while let Some((_, other)) = others.next_if(|(at, _)| was_at.is_some_and(|was_at| at < was_at)) {
            result.push(other);
        }
        result.push(item);
    }
    result.extend(others.map(|(_, item)| item));
    Ok(result)
}

fn check_order(identity: Identity, patch: &[Value], order: &[Value]) -> Result<(), PatchError> {
    if order.is_empty() {
        return Ok(());
    }
    let mut order = order.iter().map(|item| identity.of(item)).collect::<Result<Vec<_>, _>>()?.into_iter();
    for item in patch.iter().filter(|item| item.get(PATCH).is_none()) {
        let id = identity.of(item)?;
        if !order.any(|listed| listed == id) {
            let list = identity.list;
            let problem = format!("{SET_ORDER}/{list} must name the patch's items in their order; check {id}");
            return Err(PatchError::Unmergeable(problem));
        }
    }
    Ok(())
}

fn check_uniform(items: &[Value], patch: &[Value], name: &str) -> Result<(), PatchError> {
    let mut all = items.iter().chain(patch);
    let Some(first) = all.next() else { return Ok(()) };
    if first.is_array() {
        return Err(PatchError::Inapplicable(format!("{name:?} is a list of lists, which cannot be merged")));
    }
    all.find(|item| discriminant(*item) != discriminant(first)).map_or(Ok(()), |odd| {
        let (first, odd) = (json::kind(first), json::kind(odd));
        Err(PatchError::Unmergeable(format!("the items of {name:?} must be of one type, not {first} and {odd}")))
    })
}
