//! What merging needs to know about a type.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use compact_str::CompactString;
use serde_json::Value;

use crate::step::Step;

/// The shape of a value and the rules for merging it. Clones share their children.
///
/// Ownership follows the constructor and [`atomic`](Self::atomic). Strategic merge patch follows
/// [`patch_merge`](Self::patch_merge) and [`patch_replace`](Self::patch_replace) alone: the two can disagree.
#[derive(Clone, Debug)]
pub struct Schema {
    pub(crate) shape: Arc<Shape>,
    pub(crate) atomic: bool,
    pub(crate) strategy: Strategy,
    pub(crate) zero: Option<Arc<Value>>,
}

#[derive(Debug)]
pub(crate) enum Shape {
    String,
    Number,
    Boolean,
    Scalar,
    Untyped,
    Object { fields: HashMap<CompactString, Schema>, others: Option<Schema> },
    List(List),
}

#[derive(Debug)]
pub(crate) struct List {
    pub items: Schema,
    /// Names in order, with their defaults. Empty when items are their own identity.
    pub keys: Vec<(CompactString, Option<Value>)>,
}

#[derive(Clone, Debug)]
pub(crate) enum Strategy {
    /// Objects merge and lists are replaced.
    Usual,
    Replace,
    Merge(Option<Arc<str>>),
}

static UNTYPED: LazyLock<Schema> = LazyLock::new(Schema::untyped);

impl Schema {
    fn of(shape: Shape) -> Self {
        Self { shape: Arc::new(shape), atomic: false, strategy: Strategy::Usual, zero: None }
    }

    pub fn string() -> Self {
        Self::of(Shape::String)
    }

    /// Integers and floats alike.
    pub fn number() -> Self {
        Self::of(Shape::Number)
    }

    pub fn boolean() -> Self {
        Self::of(Shape::Boolean)
    }

    /// A string, number or boolean: quantities, int-or-string values, times and bytes.
    pub fn scalar() -> Self {
        Self::of(Shape::Scalar)
    }

    /// Anything. Objects are owned key by key and lists whole. A RawExtension is `untyped().atomic()`.
    pub fn untyped() -> Self {
        Self::of(Shape::Untyped)
    }

    /// An object with these fields and no others.
    pub fn structure<N: AsRef<str>>(fields: impl IntoIterator<Item = (N, Schema)>) -> Self {
        Self::object(fields, None)
    }

    /// An object with any keys.
    pub fn map(values: Schema) -> Self {
        Self::of(Shape::Object { fields: HashMap::new(), others: Some(values) })
    }

    /// An object with these fields, and with other keys if `others` describes their values.
    pub fn object<N: AsRef<str>>(fields: impl IntoIterator<Item = (N, Schema)>, others: Option<Schema>) -> Self {
        let fields = fields.into_iter().map(|(name, schema)| (name.as_ref().into(), schema)).collect();
        Self::of(Shape::Object { fields, others })
    }

    /// List type `atomic`.
    pub fn list(items: Schema) -> Self {
        Self::set(items).atomic()
    }

    /// List type `set`.
    pub fn set(items: Schema) -> Self {
        Self::of(Shape::List(List { items, keys: Vec::new() }))
    }

    /// List type `map`. Each key comes with the value that stands in when an item leaves it out.
    /// In built-in kinds, a key that is never omitted from JSON defaults to its zero value (`""` or `0`).
    pub fn keyed_list<N: AsRef<str>>(items: Schema, keys: impl IntoIterator<Item = (N, Option<Value>)>) -> Self {
        let mut keys: Vec<(CompactString, _)> =
            keys.into_iter().map(|(name, default)| (name.as_ref().into(), default)).collect();
        keys.sort_by(|a, b| a.0.cmp(&b.0));
        Self::of(Shape::List(List { items, keys }))
    }

    /// Owned and applied as a whole.
    pub fn atomic(self) -> Self {
        Self { atomic: true, ..self }
    }

    /// Undoes [`atomic`](Self::atomic), for a field that overrides its type.
    pub fn granular(self) -> Self {
        Self { atomic: false, ..self }
    }

    /// Patch strategy `merge`, for a list: of objects by `key`, or of scalars without one.
    pub fn patch_merge(self, key: Option<&str>) -> Self {
        Self { strategy: Strategy::Merge(key.map(Arc::from)), ..self }
    }

    /// Patch strategy `replace`, for an object. (`retainKeys` only guides clients, so it has no counterpart.)
    pub fn patch_replace(self) -> Self {
        Self { strategy: Strategy::Replace, ..self }
    }

    /// For a kind's root: the encoding of its zero value, `{}` unless given. On the first apply to an object
    /// that has no owners, what differs from this goes to `before-first-apply`.
    pub fn with_zero(self, zero: Value) -> Self {
        Self { zero: Some(Arc::new(zero)), ..self }
    }

    /// The schema of an object's member, if the object may have it.
    pub(crate) fn member(&self, name: &str) -> Option<&Schema> {
        match &*self.shape {
            Shape::Object { fields, others } => fields.get(name).or(others.as_ref()),
            Shape::Untyped => Some(&UNTYPED),
            _ => None,
        }
    }

    pub(crate) fn member_or_untyped(&self, name: &str) -> &Schema {
        self.member(name).unwrap_or(&UNTYPED)
    }

    pub(crate) fn items_or_untyped(&self) -> &Schema {
        match &*self.shape {
            Shape::List(list) => &list.items,
            _ => &UNTYPED,
        }
    }

    pub(crate) fn child(&self, step: &Step) -> &Schema {
        step.field_name().map_or_else(|| self.items_or_untyped(), |name| self.member_or_untyped(name))
    }

    /// Whether `name` is a struct's field rather than a map's key.
    pub(crate) fn declares(&self, name: &str) -> bool {
        matches!(&*self.shape, Shape::Object { fields, .. } if fields.contains_key(name))
    }

    pub(crate) fn is_granular_object(&self) -> bool {
        !self.atomic && matches!(*self.shape, Shape::Object { .. } | Shape::Untyped)
    }

    pub(crate) fn granular_list(&self) -> Option<&List> {
        match &*self.shape {
            Shape::List(list) if !self.atomic => Some(list),
            _ => None,
        }
    }
}

impl List {
    /// The keys that an item has or gets by default.
    pub fn keys_of<'a>(&'a self, item: &'a Value) -> impl Iterator<Item = (&'a str, &'a Value)> {
        self.keys.iter().filter_map(|(name, default)| Some((&**name, item.get(&**name).or(default.as_ref())?)))
    }

    /// What identifies an item.
    pub fn step(&self, item: &Value) -> Step {
        if self.keys.is_empty() { Step::value(item) } else { Step::keys(self.keys_of(item)) }
    }
}
