//! What calls cost, by the sizes of their arguments. One formula serves the estimate and the meter.

use crate::Value;

/// The size of a value of which nothing is known.
pub(crate) const UNBOUNDED: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Class {
    /// A string or bytes.
    Text,
    List,
    Map,
    Unknown,
    Other,
}

/// What is known of an argument.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub class: Class,
    /// In bytes, items or entries.
    pub least: u64,
    pub most: u64,
    /// The most bytes in an item, for a list of text.
    pub item: u64,
    pub constant: Option<i64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Price {
    Fixed(u64),
    /// Reads the argument in this place once, if it is text.
    Scan(usize),
    /// Reads text, and gives no more of it.
    Rewrite,
    /// Between a string and bytes: the result may be this many times as long.
    Recode(u64),
    Quote,
    Replace,
    Split,
    Join,
    Contains,
    Match,
    Compare,
    Equal,
    Add,
    Member,
    /// Looks at each item of a list, or reads a string.
    Traverse,
    /// Compares each item of one list with each of another, this many times.
    Pairs(u64),
    /// Compares addresses at this cost, and may have to read the second.
    Network(u64),
    /// Matches the second argument against a pattern of about 128 bytes.
    Validate,
    Selector,
}

impl Extent {
    pub(crate) fn of(value: &Value) -> Self {
        let (class, size) = match value {
            Value::Text(text) => (Class::Text, text.len()),
            Value::Bytes(bytes) => (Class::Text, bytes.len()),
            Value::Pattern(pattern) => (Class::Text, pattern.source().len()),
            Value::List(list) => (Class::List, list.items.len()),
            Value::Map(map) => (Class::Map, map.entries.len()),
            _ => (Class::Other, 1),
        };
        let constant = if let Value::Int(number) = value { Some(*number) } else { None };
        Self { class, least: size as u64, most: size as u64, item: 0, constant }
    }

    fn may_be(self, class: Class) -> bool {
        self.class == class || self.class == Class::Unknown
    }
}

/// Reading ten bytes costs one unit.
fn scan(bytes: u64) -> u64 {
    bytes.div_ceil(10)
}

impl Price {
    pub(crate) fn cost(self, arguments: &[Extent]) -> u64 {
        let argument = |place: usize| arguments.get(place).copied().unwrap_or(Extent::of(&Value::Null));
        let (first, second) = (argument(0), argument(1));
        let if_text = |text: Extent, cost: u64| match text.class {
            Class::Text => cost,
            Class::Unknown => cost.max(1),
            _ => 1,
        };
        let both_text = first.may_be(Class::Text) && second.may_be(Class::Text);
        match self {
            Self::Fixed(cost) => cost,
            Self::Scan(place) => if_text(argument(place), scan(argument(place).most)),
            Self::Rewrite | Self::Quote => scan(first.most),
            Self::Recode(_) => if_text(first, scan(first.most)),
            Self::Replace | Self::Split => first.most.div_ceil(5),
            Self::Join => scan(self.result(arguments).unwrap_or(0)),
            Self::Contains => scan(first.most).saturating_mul(scan(second.most)),
            Self::Match => scan(first.most.saturating_add(1)).saturating_mul(second.most.div_ceil(4)),
            Self::Compare if both_text => if_text(first, scan(first.most.min(second.most))),
            Self::Equal => scan(first.most.min(second.most)),
            Self::Add if both_text => if_text(first, scan(first.most.saturating_add(second.most))),
            Self::Member if second.may_be(Class::List) => second.most,
            Self::Compare | Self::Add | Self::Member => 1,
            Self::Traverse if first.class == Class::List => first.most.saturating_mul(1 + scan(first.item)),
            Self::Traverse => scan(first.most),
            Self::Pairs(times) => first.most.saturating_mul(second.most).saturating_mul(times).saturating_add(1),
            Self::Network(cost) if second.may_be(Class::Text) => cost + scan(second.most),
            Self::Network(cost) => cost,
            Self::Validate => scan(second.most).saturating_mul(32),
            // Any two bytes can be a requirement, which is a struct to build.
            Self::Selector => (10 + scan(second.most)).saturating_add(second.most.div_ceil(2).saturating_mul(50)),
        }
    }

    /// The greatest size of the result, where that follows from the arguments.
    pub(crate) fn result(self, arguments: &[Extent]) -> Option<u64> {
        match (self, arguments) {
            (Self::Split, [text, _, Extent { constant: Some(limit), .. }]) => {
                Some(u64::try_from(*limit).unwrap_or(text.most))
            }
            (Self::Rewrite | Self::Match | Self::Split, [text, ..]) => Some(text.most),
            (Self::Recode(growth), [text]) if text.may_be(Class::Text) => Some(text.most.saturating_mul(growth)),
            (Self::Quote, [text]) => Some(text.most.saturating_mul(2).saturating_add(2)),
            (Self::Add, [one, other]) if one.class != Class::Other => Some(one.most.saturating_add(other.most)),
            (Self::Join, [list, separator @ ..]) => {
                let gaps = separator.first().map_or(0, |own| own.most.saturating_mul(list.most.saturating_sub(1)));
                Some(list.most.saturating_mul(list.item).saturating_add(gaps))
            }
            (Self::Replace, [text, old, new, ..]) => Some(match old.least {
                0 => text.most.saturating_add(1).saturating_mul(new.most).saturating_add(text.most),
                least if new.most <= least => text.most,
                least => text.most.div_ceil(least).saturating_mul(new.most),
            }),
            _ => None,
        }
    }

    /// What the formula overlooks: long strings given to a cheap function, and all that nests in lists and maps.
    pub(crate) fn surcharge(self, arguments: &[Value]) -> u64 {
        let weight = |place: usize| arguments.get(place).map_or(0, Value::weight);
        let length = |value: &Value| Extent::of(value).most;
        let is_flat = |value: &&Value| !matches!(value, Value::List(_) | Value::Map(_) | Value::Optional(_));
        let steps = match (self, arguments) {
            (Self::Equal, _) => weight(0).min(weight(1)),
            (Self::Member, [_, Value::List(_)]) => weight(1).min(weight(0).saturating_mul(length(&arguments[1]))),
            (Self::Member | Self::Traverse, _) => weight(0),
            (Self::Pairs(_), _) => weight(0).saturating_add(weight(1)).saturating_mul(10),
            (Self::Add, [one @ Value::List(_), other]) => length(one) + length(other),
            _ => arguments.iter().filter(is_flat).map(Value::weight).sum(),
        };
        steps / 10
    }
}
