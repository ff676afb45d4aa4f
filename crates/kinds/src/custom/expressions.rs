//! The rules in `x-kubernetes-validations`: compiled against the types of their schema, and run on values.

use std::sync::Arc;

use keelson_api::apiextensions::v1::ValidationRule;
use keelson_cel::admission::Compiled;
use keelson_cel::{Bindings, Budget, Environment, Error, Form, Order, Shape, Type};
use serde_json::Value;

use super::json_path::field_path;
use super::schema::{Schema, Structural, former_items, member_at};
use crate::prelude::*;

/// Whatever the schema leaves unbounded must still fit in a request.
pub const REQUEST_BYTES: u64 = 3 << 20;

/// What expressions make of one place in a schema, and of the places below it.
pub struct Typed {
    /// `None` where the schema states no type.
    pub shape: Option<Arc<Shape>>,
    /// The length of the shortest JSON that fits.
    pub least_bytes: u64,
    pub rules: Vec<Rule>,
    /// Only those with rules at or below them.
    pub properties: Map<Typed>,
    /// A list's items or a map's values, if there are rules at or below them.
    pub member: Option<Box<Typed>>,
}

pub struct Rule {
    pub condition: Compiled,
    pub message: Option<Compiled>,
    pub compares_with_old: bool,
}

impl Typed {
    /// `is_object` holds at the top of a custom object or of an embedded one.
    pub fn of(schema: &Schema, is_object: bool) -> Self {
        let below = |own: &Schema| Self::of(own, own.x_kubernetes_embedded_resource);
        let properties: Map<Self> = schema.properties.iter().map(|(name, own)| (name.clone(), below(own))).collect();
        let member = schema.item().or(schema.entry()).map(below);
        let sized = shape(schema, is_object, &properties, member.as_ref());
        let (shape, least_bytes) = sized.map_or((None, 0), |(shape, least)| (Some(shape), least));
        let compile = |rule| Rule::compile(rule, shape.as_ref());
        Self {
            rules: schema.x_kubernetes_validations.iter().map(compile).collect(),
            properties: properties.into_iter().filter(|(_, own)| own.has_rules()).collect(),
            member: member.filter(Self::has_rules).map(Box::new),
            shape,
            least_bytes,
        }
    }

    pub fn has_rules(&self) -> bool {
        !self.rules.is_empty() || !self.properties.is_empty() || self.member.is_some()
    }

    pub fn run(&self, at: At<'_>, schema: &Schema, value: &Value, old: Option<&Value>) {
        // The fault that ends the run has been reported.
        let _ = self.descend(at, schema, Change { value, old, is_same: false }, &Budget::for_validation());
    }

    fn descend(&self, at: At<'_>, schema: &Schema, change: Change<'_>, budget: &Budget) -> Result<(), Error> {
        let Change { value, old, is_same } = change;
        if value.is_null() {
            return Ok(());
        }
        let (old, is_same) = (old.filter(|old| !old.is_null()), is_same || old == Some(value));
        self.evaluate(at, schema, Change { value, old, is_same }, budget)?;
        match (value, self.member.as_deref().zip(schema.item())) {
            (Value::Array(items), Some((typed, item))) => {
                for ((at, value), old) in at.each("", items).zip(former_items(schema, items, old)) {
                    typed.descend(at, item, Change { value, old, is_same }, budget)?;
                }
            }
            (Value::Object(members), _) => {
                for (name, value) in members {
                    let typed = self.properties.get(name).or(self.member.as_deref());
                    if let Some((typed, member)) = typed.zip(schema.member(name)) {
                        let change = Change { value, old: old.and_then(|old| old.get(name)), is_same };
                        typed.descend(member_at(&at, schema, name), member, change, budget)?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn evaluate(&self, at: At<'_>, schema: &Schema, change: Change<'_>, budget: &Budget) -> Result<(), Error> {
        let applies = |(rule, source): &(&Rule, &ValidationRule)| match rule.compares_with_old {
            true => change.old.is_some() || source.optional_old_self == Some(true),
            false => !change.is_same,
        };
        let rules: Vec<_> = self.rules.iter().zip(&schema.x_kubernetes_validations).filter(applies).collect();
        let Some(shape) = self.shape.as_ref().filter(|_| !rules.is_empty()) else { return Ok(()) };
        let needs_old = rules.iter().any(|(rule, _)| rule.compares_with_old);
        let (new, old) = (shape.read(change.value), change.old.filter(|_| needs_old).map(|old| shape.read(old)));
        for (rule, source) in rules {
            let old = if source.optional_old_self == Some(true) { Some(old.clone().into()) } else { old.clone() };
            let bindings: Vec<_> = [("self", new.clone())].into_iter().chain(old.map(|old| ("oldSelf", old))).collect();
            match rule.complaint(source, &bindings, budget) {
                Ok(None) => {}
                Ok(Some(message)) => report(at, schema, change.value, source, &message),
                Err(error) => {
                    let named = if source.message.is_empty() { &source.rule } else { &source.message };
                    at.invalid("", &schema.type_, format_args!("{error} evaluating rule: {}", named.trim()));
                    if !matches!(error, Error::Failed(_)) {
                        return Err(error);
                    }
                }
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Change<'a> {
    value: &'a Value,
    old: Option<&'a Value>,
    /// It, or something around it, is as it was. Such a value passes every rule but those about changes.
    is_same: bool,
}

impl Rule {
    fn compile(source: &ValidationRule, shape: Option<&Arc<Shape>>) -> Self {
        let environment = shape.map(Shape::type_).map(|own| {
            let old = if source.optional_old_self == Some(true) { Type::optional(own.clone()) } else { own.clone() };
            Environment::default().with("self", own).with("oldSelf", old)
        });
        let compile = |text: &str, result: Type| {
            environment.as_ref().ok_or("the schema gives the value no type")?.compile_as(text, &[result])
        };
        let condition: Compiled = compile(&source.rule, Type::Bool);
        Self {
            compares_with_old: condition.as_ref().is_ok_and(|program| program.mentions("oldSelf")),
            message: (!source.message_expression.is_empty()).then(|| compile(&source.message_expression, Type::String)),
            condition,
        }
    }

    /// Nothing, if the rule holds.
    fn complaint(
        &self,
        source: &ValidationRule,
        bindings: &dyn Bindings,
        budget: &Budget,
    ) -> Result<Option<String>, Error> {
        if self.condition.as_ref().map_err(|why| Error::Failed(why.clone()))?.holds(bindings, budget)? {
            return Ok(None);
        }
        let computed = self.message.iter().flatten().next().map(|program| program.message(bindings, budget));
        Ok(Some(computed.transpose()?.flatten().unwrap_or_else(|| match source.message.trim() {
            "" => format!("failed rule: {}", source.rule.trim()),
            message => message.into(),
        })))
    }
}

fn report(at: At<'_>, schema: &Schema, value: &Value, source: &ValidationRule, message: &str) {
    let below = field_path(&source.field_path, schema).map(|(path, _)| path).unwrap_or_default();
    let shown = if value.is_object() || value.is_array() { format!("{:?}", schema.type_) } else { value.to_string() };
    match source.reason.as_deref() {
        Some("FieldValueForbidden") => at.forbidden(&below, message),
        Some("FieldValueRequired") => at.required(&below, message),
        Some("FieldValueDuplicate") => at.duplicate(&below, format_args!("{shown}: {message}")),
        _ => at.invalid(&below, format_args!("{shown}"), message),
    }
}

/// With the length of the shortest JSON that fits. The sizes are those by which Kubernetes estimates costs.
fn shape(
    schema: &Schema,
    is_object: bool,
    properties: &Map<Typed>,
    member: Option<&Typed>,
) -> Option<(Arc<Shape>, u64)> {
    let stated = |limit: Option<i64>| limit.map(|limit| limit.max(0).unsigned_abs());
    let (room, length) = (REQUEST_BYTES - 2, stated(schema.max_length));
    let characters = length.map(|length| length.saturating_mul(4));
    let scalar = |type_, largest, least| Some((Shape::new(Form::Scalar(type_), largest), least));
    let member = || member.and_then(|own| Some((own.shape.clone()?, own.least_bytes)));
    match (schema.type_.as_str(), schema.format.as_str()) {
        _ if schema.x_kubernetes_int_or_string => scalar(Type::Dyn, characters.unwrap_or(room), 1),
        ("boolean", _) => scalar(Type::Bool, 0, 4),
        ("integer", _) => scalar(Type::Int, 0, 1),
        ("number", _) => scalar(Type::Double, 0, 1),
        ("string", "byte") => scalar(Type::Bytes, length.unwrap_or(room), 2),
        ("string", "duration") => scalar(Type::Duration, 32, 3),
        ("string", "date") => scalar(Type::Timestamp, 12, 12),
        ("string", "date-time") => scalar(Type::Timestamp, 32, 21),
        ("string", _) => {
            let longest = schema.enum_.iter().map(|word| word.to_value().as_str().map_or(0, str::len) as u64).max();
            scalar(Type::String, characters.or(longest).unwrap_or(room), 2)
        }
        ("array", _) => member().map(|(item, least)| {
            let order = match schema.list_type() {
                "set" => Order::Value,
                "map" => Order::Keys(schema.x_kubernetes_list_map_keys.as_slice().into()),
                _ => Order::Position,
            };
            (Shape::new(Form::List(item, order), stated(schema.max_items).unwrap_or(room / (least + 1))), 2)
        }),
        ("object", _) if schema.entry().is_some() => member().map(|(value, least)| {
            (Shape::new(Form::Map(value), stated(schema.max_properties).unwrap_or(room / (least + 6))), 2)
        }),
        ("object", _) => {
            let (mut fields, mut least) = (Vec::new(), 2);
            for ((name, typed), source) in properties.iter().zip(schema.properties.values()) {
                let Some(shape) = &typed.shape else { continue };
                fields.push((name.clone(), shape.clone()));
                if source.default.is_none() && schema.required.contains(name) {
                    least += name.len() as u64 + typed.least_bytes + 4;
                }
            }
            let fields = fields.into_iter().collect();
            Some((Shape::new(Form::Object(if is_object { with_own_fields(fields) } else { fields }), 0), least))
        }
        _ => None,
    }
}

/// Of the metadata, expressions see only the name, unless the schema spells out all of these and more.
fn with_own_fields(mut fields: Map<Arc<Shape>>) -> Map<Arc<Shape>> {
    let has = |fields: &Map<Arc<Shape>>, names: [&str; 2]| names.iter().all(|name| fields.contains_key(name));
    let (outer, inner) = (["apiVersion", "kind"], ["generateName", "name"]);
    let metadata = fields.get("metadata").map(|metadata| &metadata.form);
    if !has(&fields, outer) || !matches!(metadata, Some(Form::Object(own)) if has(own, inner)) {
        let texts = |names: [&'static str; 2]| {
            names.map(|name| (name, Shape::new(Form::Scalar(Type::String), REQUEST_BYTES - 2)))
        };
        fields.extend(texts(outer));
        fields.insert("metadata", Shape::new(Form::Object(texts(inner).into()), 0));
    }
    fields
}
