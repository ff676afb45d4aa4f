//! The values that expressions work on. Copies share their contents.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::{net::IpAddr, sync::Arc};

use ipnet::IpNet;
use jiff::Timestamp;
use keelson_api::Quantity;
use serde_json::Value as Json;

use crate::library::authorizer::{Decision, Question};
use crate::{Error, Order, Pattern, Type};

/// How deep the values that an expression builds may nest.
const MOST_DEPTH: u16 = 128;

const TYPE_NAMES: [&str; 15] = [
    "bool",
    "bytes",
    "double",
    "google.protobuf.Duration",
    "google.protobuf.Timestamp",
    "int",
    "list",
    "map",
    "net.CIDR",
    "net.IP",
    "null_type",
    "optional_type",
    "string",
    "type",
    "uint",
];

#[derive(Clone)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Text(Arc<str>),
    Bytes(Arc<[u8]>),
    /// In nanoseconds.
    Duration(i64),
    Timestamp(Timestamp),
    Type(&'static str),
    List(Arc<Items>),
    Map(Arc<Entries>),
    Optional(Option<Arc<Value>>),
    Quantity(Quantity),
    Ip(IpAddr),
    Cidr(IpNet),
    Url(Arc<str>),
    Semver(Arc<semver::Version>),
    Format(&'static str),
    /// A literal regular expression, compiled ahead.
    Pattern(Arc<Pattern>),
    Question(Arc<Question>),
    Decision(Arc<Decision>),
}

pub struct Items {
    pub(crate) items: Vec<Value>,
    pub(crate) order: Order,
    bulk: Bulk,
}

pub struct Entries {
    /// In the order of their keys.
    pub(crate) entries: Vec<(Value, Value)>,
    bulk: Bulk,
}

/// Parts are shared, so a cheap expression can build a value that is vast to walk. Whoever walks one pays by this.
#[derive(Clone, Copy)]
struct Bulk {
    weight: u64,
    depth: u16,
}

impl Bulk {
    fn around<'a>(parts: impl Iterator<Item = &'a Value>) -> Self {
        parts.map(Value::bulk).fold(Self { weight: 1, depth: 1 }, |whole, part| Self {
            weight: whole.weight.saturating_add(part.weight),
            depth: whole.depth.max(part.depth + 1),
        })
    }
}

impl Entries {
    pub(crate) fn get(&self, key: &Value) -> Option<&Value> {
        self.entries.binary_search_by(|(own, _)| own.cmp(key)).ok().map(|at| &self.entries[at].1)
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Value> {
        let order = |(key, _): &(Value, Value)| match key {
            Value::Text(text) => (**text).cmp(name),
            _ => Ordering::Less,
        };
        self.entries.binary_search_by(order).ok().map(|at| &self.entries[at].1)
    }
}

impl Value {
    pub fn optional(value: Option<Self>) -> Self {
        Self::Optional(value.map(Arc::new))
    }

    pub(crate) fn ordered(items: Vec<Self>, order: Order) -> Self {
        Self::List(Arc::new(Items { bulk: Bulk::around(items.iter()), items, order }))
    }

    /// The keys must be numbers, booleans or strings.
    pub(crate) fn map(entries: BTreeMap<Self, Self>) -> Self {
        let bulk = Bulk::around(entries.iter().flat_map(|(key, value)| [key, value]));
        Self::Map(Arc::new(Entries { entries: entries.into_iter().collect(), bulk }))
    }

    pub(crate) fn object<'a>(entries: impl Iterator<Item = (&'a str, Self)>) -> Self {
        Self::map(entries.map(|(key, value)| (key.into(), value)).collect())
    }

    fn bulk(&self) -> Bulk {
        let leaf = |bytes: usize| Bulk { weight: 1 + bytes as u64 / 32, depth: 0 };
        match self {
            Self::List(list) => list.bulk,
            Self::Map(map) => map.bulk,
            Self::Optional(held) => Bulk::around(held.as_deref().into_iter()),
            Self::Text(text) | Self::Url(text) => leaf(text.len()),
            Self::Bytes(bytes) => leaf(bytes.len()),
            Self::Semver(version) => leaf(version.pre.len()),
            _ => leaf(0),
        }
    }

    /// How many steps a walk of the whole value takes.
    pub(crate) fn weight(&self) -> u64 {
        self.bulk().weight
    }

    pub(crate) fn within_depth(self) -> Result<Self, Error> {
        let is_shallow = self.bulk().depth <= MOST_DEPTH;
        if is_shallow { Ok(self) } else { Err(Error::new(format_args!("a value nests more than {MOST_DEPTH} deep"))) }
    }

    pub(crate) fn truth(self) -> Result<bool, Error> {
        match self {
            Self::Bool(truth) => Ok(truth),
            other => Err(Error::new(format_args!("no such overload: expected a bool, got {}", other.type_name()))),
        }
    }

    pub(crate) fn type_named(name: &str) -> Option<Self> {
        TYPE_NAMES.iter().find(|known| **known == name).map(|known| Self::Type(known))
    }

    pub(crate) fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::Text(_) | Self::Pattern(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::Duration(_) => "google.protobuf.Duration",
            Self::Timestamp(_) => "google.protobuf.Timestamp",
            Self::Type(_) => "type",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Optional(_) => "optional_type",
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Ip(_) => "net.IP",
            Self::Cidr(_) => "net.CIDR",
            Self::Url(_) => "kubernetes.URL",
            Self::Semver(_) => "kubernetes.Semver",
            Self::Format(_) => "kubernetes.NamedFormat",
            Self::Question(_) => "kubernetes.authorization.Authorizer",
            Self::Decision(_) => "kubernetes.authorization.Decision",
        }
    }

    pub(crate) fn literal_type(&self) -> Type {
        match self {
            Self::Null => Type::Null,
            Self::Bool(_) => Type::Bool,
            Self::Int(_) => Type::Int,
            Self::Uint(_) => Type::Uint,
            Self::Double(_) => Type::Double,
            Self::Text(_) => Type::String,
            Self::Bytes(_) => Type::Bytes,
            Self::Type(_) => Type::Type,
            _ => Type::Dyn,
        }
    }

    fn is_nan(&self) -> bool {
        matches!(self, Self::Double(number) if number.is_nan())
    }

    /// What `==` says.
    pub(crate) fn equals(&self, other: &Self) -> bool {
        self == other && !self.is_nan()
    }

    /// What `<` and its kin go by.
    pub(crate) fn compare(&self, other: &Self) -> Result<Ordering, Error> {
        use Value::*;
        match (self, other) {
            _ if self.is_nan() || other.is_nan() => Err(Error::new("NaN values cannot be ordered")),
            (Int(_) | Uint(_) | Double(_), Int(_) | Uint(_) | Double(_))
            | (Bool(_), Bool(_))
            | (Text(_), Text(_))
            | (Bytes(_), Bytes(_))
            | (Duration(_), Duration(_))
            | (Timestamp(_), Timestamp(_)) => Ok(self.cmp(other)),
            _ => Err(Error::no_overload("<", &[self.clone(), other.clone()])),
        }
    }

    /// Numbers of the three types are one family. Strings come after the other kinds of key.
    fn family(&self) -> &'static str {
        if matches!(self, Self::Int(_) | Self::Uint(_)) { "double" } else { self.type_name() }
    }

    /// The whole part, and the number as a float.
    fn magnitude(&self) -> Option<(i128, f64)> {
        match *self {
            Self::Int(number) => Some((number.into(), number as f64)),
            Self::Uint(number) => Some((number.into(), number as f64)),
            Self::Double(number) if number.is_nan() => Some((i128::MAX, f64::NAN)),
            // Adding zero makes a negative zero positive.
            Self::Double(number) => Some((number as i128, number + 0.0)),
            _ => None,
        }
    }
}

/// An order of all values, for keys and sets. Those that are equal to an expression are equal in it.
impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        use Value::*;
        match (self, other) {
            (Text(one), Text(other)) | (Url(one), Url(other)) => one.cmp(other),
            (Bool(one), Bool(other)) => one.cmp(other),
            (Bytes(one), Bytes(other)) => one.cmp(other),
            (Duration(one), Duration(other)) => one.cmp(other),
            (Timestamp(one), Timestamp(other)) => one.cmp(other),
            (Type(one), Type(other)) | (Format(one), Format(other)) => one.cmp(other),
            (Optional(one), Optional(other)) => one.cmp(other),
            (Quantity(one), Quantity(other)) => one.cmp(other),
            (Ip(one), Ip(other)) => one.cmp(other),
            (Cidr(one), Cidr(other)) => one.cmp(other),
            (Semver(one), Semver(other)) => one.cmp_precedence(other),
            (Map(one), Map(other)) => one.entries.cmp(&other.entries),
            (List(one), List(other)) => one.items.len().cmp(&other.items.len()).then_with(|| match one.order {
                Order::Position => one.items.cmp(&other.items),
                _ => set_of(&one.items).cmp(&set_of(&other.items)),
            }),
            _ => match (self.magnitude(), other.magnitude()) {
                (Some(one), Some(other)) => one.0.cmp(&other.0).then(one.1.total_cmp(&other.1)),
                _ => self.family().cmp(other.family()),
            },
        }
    }
}

/// Inserts one by one: sorting may panic where lists with and without an order meet.
pub(crate) fn set_of(items: &[Value]) -> BTreeSet<&Value> {
    let mut set = BTreeSet::new();
    set.extend(items);
    set
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

macro_rules! conversions {
    ($($type:ty: |$given:ident| $made:expr;)*) => {$(
        impl From<$type> for Value {
            fn from($given: $type) -> Self {
                $made
            }
        }
    )*};
}

conversions! {
    bool: |truth| Self::Bool(truth);
    i64: |number| Self::Int(number);
    usize: |count| Self::Int(count as i64);
    u64: |number| Self::Uint(number);
    f64: |number| Self::Double(number);
    &str: |text| Self::Text(text.into());
    String: |text| Self::Text(text.into());
    Vec<Value>: |items| Self::ordered(items, Order::Position);
    Option<Value>: |held| Self::optional(held);
    &Json: |json| match json {
        Json::Null => Self::Null,
        Json::Bool(truth) => Self::Bool(*truth),
        Json::Number(number) => number.as_i64().map_or(Self::Double(number.as_f64().unwrap_or_default()), Self::Int),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(Self::from).collect::<Vec<_>>().into(),
        Json::Object(entries) => Self::object(entries.iter().map(|(key, value)| (key.as_str(), value.into()))),
    };
}
