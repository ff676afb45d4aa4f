//! Values that may be absent.

use super::{Outcome, UNIT, or_fail};
use crate::Error;
use crate::Value::{self, *};
use crate::meter::Meter;
use crate::price::{Class, Extent};

functions! {
    "optional.of" "(A): optional<A>", UNIT, |_| { [value] => Value::optional(Some(value.clone())).within_depth()?, }
    "optional.ofNonZeroValue" "(A): optional<A>", UNIT, |_| {
        [value] => Value::optional((!is_zero(value)).then(|| value.clone())).within_depth()?,
    }
    "optional.none" "(): optional<A>", UNIT, |_| { [] => Optional(None), }
    "hasValue" "optional<A>.(): bool", UNIT, |_| { [Optional(held)] => held.is_some(), }
    "value" "optional<A>.(): A", UNIT, |_| {
        [Optional(held)] => or_fail(held.as_deref(), "optional.none() dereference")?.clone(),
    }
    "first" "list<A>.(): optional<A>", UNIT, |_| { [List(list)] => list.items.first().cloned(), }
    "last" "list<A>.(): optional<A>", UNIT, |_| { [List(list)] => list.items.last().cloned(), }
    "optional.unwrap" "(list<optional<A>>): list<A>", UNIT, |meter| { [List(list)] => present(&list.items, meter)?, }
    "unwrapOpt" "list<optional<A>>.(): list<A>", UNIT, |meter| { [List(list)] => present(&list.items, meter)?, }
}

fn is_zero(value: &Value) -> bool {
    let Extent { class, most, .. } = Extent::of(value);
    matches!(value, Null | Bool(false) | Duration(0)) || *value == Int(0) || (class != Class::Other && most == 0)
}

fn present(items: &[Value], meter: &mut Meter<'_>) -> Outcome<Vec<Value>> {
    meter.charge_for(items.len())?;
    let held = |item: &Value| match item {
        Optional(held) => held.as_deref().cloned().map(Ok),
        other => Some(Err(Error::no_overload("optional.unwrap", std::slice::from_ref(other)))),
    };
    items.iter().filter_map(held).collect()
}
