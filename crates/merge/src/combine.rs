//! Laying an applied configuration over the live object.

use std::collections::HashMap;

use serde_json::Value;

use crate::schema::{List, Schema};

/// Null and empty values leave a granular object or list as it is: only dropping a field that one owns removes it.
pub fn overlay(schema: &Schema, live: &mut Value, applied: &Value) {
    match (live, applied) {
        (Value::Object(members), Value::Object(applied)) if schema.is_granular_object() => {
            for (name, value) in applied {
                match members.get_mut(name) {
                    Some(member) => overlay(schema.member_or_untyped(name), member, value),
                    None => _ = members.insert(name.clone(), value.clone()),
                }
            }
        }
        (Value::Array(items), Value::Array(applied)) if let Some(list) = schema.granular_list() => {
            *items = overlay_items(list, std::mem::take(items), applied);
        }
        (Value::Object(members), Value::Null) if schema.is_granular_object() && !members.is_empty() => {}
        (Value::Array(items), Value::Null) if schema.granular_list().is_some() && !items.is_empty() => {}
        (live, _) => *live = applied.clone(),
    }
}

/// Applied items come in the applied order. The others keep their order, and their place relative to the applied
/// items that did not move. A new item goes as late as that allows.
fn overlay_items(list: &List, live: Vec<Value>, applied: &[Value]) -> Vec<Value> {
    let positions: HashMap<_, _> = applied.iter().enumerate().map(|(at, item)| (list.step(item), at)).collect();

    enum Slot {
        Unmentioned(Value),
        Applied(usize),
    }
    let mut counterparts: Vec<Vec<Value>> = vec![Vec::new(); applied.len()];
    let mut slots = Vec::with_capacity(live.len());
    for item in live {
        slots.push(match positions.get(&list.step(&item)) {
            Some(&at) => {
                counterparts[at].push(item);
                Slot::Applied(at)
            }
            None => Slot::Unmentioned(item),
        });
    }
    let shared: Vec<usize> = (0..applied.len()).filter(|&at| !counterparts[at].is_empty()).collect();
    let mut merged = applied.iter().zip(counterparts).map(|(applied, counterparts)| {
        // Live duplicates give way to the one applied item.
        let mut item = <[Value; 1]>::try_from(counterparts).map_or(Value::Null, |[only]| only);
        overlay(&list.items, &mut item, applied);
        item
    });

    let (mut result, mut placed) = (Vec::new(), 0);
    let mut awaited = shared.into_iter().peekable();
    for slot in slots {
        let until = match slot {
            Slot::Unmentioned(item) => {
                result.push(item);
                continue;
            }
            Slot::Applied(at) if awaited.next_if_eq(&at).is_some() => at + 1,
            // A further duplicate of an item already placed makes room for one new item.
            Slot::Applied(_) if awaited.peek().is_none() => placed + 1,
            Slot::Applied(_) => continue,
        };
        result.extend(merged.by_ref().take(until - placed));
        placed = until;
    }
    result.extend(merged);
    result
}
