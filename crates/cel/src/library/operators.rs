//! Arithmetic, comparison and membership.

use std::collections::BTreeMap;

use super::{Outcome, UNIT, or_fail, time};
use crate::Value::{self, *};
use crate::meter::Meter;
use crate::price::Price;
use crate::value::Items;
use crate::{Error, Order};

const ORDERED: &str = "(T, T): bool for bool string bytes duration timestamp \
    | (int, T): bool for int uint double | (uint, T): bool for int uint double | (double, T): bool for int uint double";

functions! {
    "!" "(bool): bool", UNIT, |_| { [Bool(truth)] => !truth, }
    "==" "(A, A): bool", Price::Equal, |_| { [one, other] => one.equals(other), }
    "!=" "(A, A): bool", Price::Equal, |_| { [one, other] => !one.equals(other), }
    "<" ORDERED, Price::Compare, |_| { [one, other] => one.compare(other)?.is_lt(), }
    "<=" ORDERED, Price::Compare, |_| { [one, other] => one.compare(other)?.is_le(), }
    ">" ORDERED, Price::Compare, |_| { [one, other] => one.compare(other)?.is_gt(), }
    ">=" ORDERED, Price::Compare, |_| { [one, other] => one.compare(other)?.is_ge(), }
    "in" "(A, list<A>): bool | (A, map<A, B>): bool", Price::Member, |_| {
        [wanted, List(list)] => list.items.iter().any(|item| item.equals(wanted)),
        [wanted, Map(map)] => map.get(wanted).is_some(),
    }
    "+" "(T, T): T for int uint double string bytes duration | (list<A>, list<A>): list<A> \
        | (timestamp, duration): timestamp | (duration, timestamp): timestamp", Price::Add, |meter| {
        [Text(one), Text(other)] => [&**one, other].concat(),
        [Bytes(one), Bytes(other)] => Bytes([&**one, other].concat().into()),
        [List(one), List(other)] => concatenate(one, other, meter)?,
        [Timestamp(instant), Duration(nanos)] | [Duration(nanos), Timestamp(instant)] => {
            time::instant(instant.as_nanosecond() + i128::from(*nanos))?
        },
        [one, other] => add(one, other)?,
    }
    "-" "(T): T for int double | (T, T): T for int uint double duration \
        | (timestamp, timestamp): duration | (timestamp, duration): timestamp", UNIT, |_| {
        [Int(number)] => in_range(number.checked_neg())?,
        [Double(number)] => -number,
        [Int(one), Int(other)] => in_range(one.checked_sub(*other))?,
        [Uint(one), Uint(other)] => in_range(one.checked_sub(*other))?,
        [Double(one), Double(other)] => one - other,
        [Duration(one), Duration(other)] => Duration(in_range(one.checked_sub(*other))?),
        [Timestamp(one), Timestamp(other)] => {
            Duration(in_range((one.as_nanosecond() - other.as_nanosecond()).try_into().ok())?)
        },
        [Timestamp(instant), Duration(nanos)] => time::instant(instant.as_nanosecond() - i128::from(*nanos))?,
    }
    "*" "(T, T): T for int uint double", UNIT, |_| {
        [Int(one), Int(other)] => in_range(one.checked_mul(*other))?,
        [Uint(one), Uint(other)] => in_range(one.checked_mul(*other))?,
        [Double(one), Double(other)] => one * other,
    }
    "/" "(T, T): T for int uint double", UNIT, |_| {
        [Int(one), Int(other)] if *other != 0 => in_range(one.checked_div(*other))?,
        [Int(one), Int(other)] => or_fail(one.checked_div(*other), "division by zero")?,
        [Uint(one), Uint(other)] => or_fail(one.checked_div(*other), "division by zero")?,
        [Double(one), Double(other)] => one / other,
    }
    "%" "(T, T): T for int uint", UNIT, |_| {
        [Int(one), Int(other)] if *other != 0 => in_range(one.checked_rem(*other))?,
        [Int(one), Int(other)] => or_fail(one.checked_rem(*other), "modulus by zero")?,
        [Uint(one), Uint(other)] => or_fail(one.checked_rem(*other), "modulus by zero")?,
    }
    "size" "(T): int for string bytes | (list<A>): int | (map<A, B>): int \
        | T.(): int for string bytes | list<A>.(): int | map<A, B>.(): int", UNIT, |_| {
        [Text(text)] => text.chars().count(),
        [Bytes(bytes)] => bytes.len(),
        [List(list)] => list.items.len(),
        [Map(map)] => map.entries.len(),
    }
}

pub(super) fn in_range<T>(number: Option<T>) -> Outcome<T> {
    or_fail(number, "integer overflow")
}

pub(super) fn add(one: &Value, other: &Value) -> Outcome {
    match (one, other) {
        (Int(one), Int(other)) => in_range(one.checked_add(*other)).map(Int),
        (Uint(one), Uint(other)) => in_range(one.checked_add(*other)).map(Uint),
        (Double(one), Double(other)) => Ok(Double(one + other)),
        (Duration(one), Duration(other)) => in_range(one.checked_add(*other)).map(Duration),
        _ => Err(Error::no_overload("+", &[one.clone(), other.clone()])),
    }
}

/// Where the first list is a set or a map, an item of the second takes the place of the one with its identity.
fn concatenate(one: &Items, other: &Items, meter: &mut Meter<'_>) -> Outcome {
    let identity = |item: &Value| match (&one.order, item) {
        (Order::Keys(keys), Map(map)) => keys.iter().map(|key| map.named(key).cloned()).collect(),
        _ => vec![Some(item.clone())],
    };
    if matches!(one.order, Order::Position) {
        return Ok([&*one.items, &other.items].concat().into());
    }
    let (mut items, mut places) = (Vec::new(), BTreeMap::new());
    for item in one.items.iter().chain(&other.items) {
        meter.charge(1 + item.weight() / 10)?;
        let place = *places.entry(identity(item)).or_insert(items.len());
        match items.get_mut(place) {
            Some(held) => *held = item.clone(),
            None => items.push(item.clone()),
        }
    }
    Ok(Value::ordered(items, one.order.clone()))
}
