//! Lists, also taken as sets.

use std::cmp::Ordering;

use super::operators::add;
use super::{Outcome, or_fail};
use crate::Value::{self, *};
use crate::price::Price;
use crate::value::set_of;

const EXTREME: &str = "list<T>.(): T for int uint double bool duration timestamp string bytes";
const OF_SETS: &str = "(list<A>, list<A>): bool";

functions! {
    "isSorted" "list<T>.(): bool for int uint double bool duration timestamp string bytes", Price::Traverse, |_| {
        [List(list)] => {
            list.items.windows(2).try_fold(true, |sorted, pair| Ok(sorted && pair[0].compare(&pair[1])?.is_le()))?
        },
    }
    "sum" "list<T>.(): T for int uint double duration", Price::Traverse, |_| {
        [List(list)] => match list.items.split_first() {
            Some((first, rest)) => rest.iter().try_fold(first.clone(), |sum, item| add(&sum, item))?,
            None => Int(0),
        },
    }
    "min" EXTREME, Price::Traverse, |_| { [List(list)] => extreme(&list.items, Ordering::Less)?, }
    "max" EXTREME, Price::Traverse, |_| { [List(list)] => extreme(&list.items, Ordering::Greater)?, }
    "sets.contains" OF_SETS, Price::Pairs(1), |_| {
        [List(all), List(some)] => set_of(&all.items).is_superset(&set_of(&some.items)),
    }
    "sets.intersects" OF_SETS, Price::Pairs(1), |_| {
        [List(one), List(other)] => !set_of(&one.items).is_disjoint(&set_of(&other.items)),
    }
    "sets.equivalent" OF_SETS, Price::Pairs(2), |_| {
        [List(one), List(other)] => set_of(&one.items) == set_of(&other.items),
    }
}

fn extreme(items: &[Value], wanted: Ordering) -> Outcome {
    let first = or_fail(items.first(), "an empty list has no least or greatest item")?;
    items.iter().try_fold(first, |best, item| Ok(if item.compare(best)? == wanted { item } else { best })).cloned()
}
