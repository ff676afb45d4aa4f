//! Makes a value fit its schema: drops what the schema does not know, and fills in its defaults.

use keelson_api::json::{self, Remarks};
use keelson_api::meta::v1::ObjectMeta;
use serde_json::{Map, Value};

use super::schema::{OWN_FIELDS, Schema, Structural};
use crate::faults::{At, Faults};

pub const MOST_REMARKS: usize = 100;
/// Below this, a float holds every whole number exactly.
const EXACT: f64 = (1_u64 << 53) as f64;

#[derive(Default)]
pub struct Pruning {
    pub unknown: Remarks,
    /// Why an embedded object cannot be read.
    pub malformed: Option<String>,
}

pub fn prune(schema: &Schema, value: &mut Value) -> Pruning {
    let mut pruning = Pruning::default();
    pruning.value(Faults::default().root(), Some(schema), value, false);
    pruning
}

impl Pruning {
    /// `keeps` holds inside of something that keeps unknown fields, until the schema names a property again.
    fn value(&mut self, at: At<'_>, schema: Option<&Schema>, value: &mut Value, keeps: bool) {
        let keeps = keeps || schema.is_some_and(Schema::keeps_unknown_fields);
        match value {
            Value::Object(members) => self.members(at, schema, members, keeps),
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.value(at.index("", index), schema.and_then(Schema::item), item, keeps);
                }
            }
            // Go writes 1.0 as 1, and its clients cannot read the former into an integer.
            Value::Number(number) if number.is_f64() => {
                if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < EXACT) {
                    *number = (whole as i64).into();
                }
            }
            _ => {}
        }
    }

    fn members(&mut self, at: At<'_>, schema: Option<&Schema>, members: &mut Map<String, Value>, keeps: bool) {
        let is_embedded = schema.is_some_and(|schema| schema.x_kubernetes_embedded_resource);
        let is_map = schema.is_some_and(|schema| schema.additional_properties.is_some());
        members.retain(|name, value| {
            let (at, member) = (at.field(name), schema.and_then(|schema| schema.member(name)));
            if value.is_null() && member.is_some_and(|own| !own.nullable && own.default.is_none()) {
                return false;
            } else if is_embedded && OWN_FIELDS.contains(&name.as_str()) {
                self.own_field(at, name, value);
            } else if member.is_some() || is_map || keeps {
                self.value(at, member, value, member.is_none() && !is_map);
            } else {
                self.remark(&at.path());
                return false;
            }
            true
        });
    }

    fn own_field(&mut self, at: At<'_>, name: &str, value: &mut Value) {
        let mut meta = ObjectMeta::default();
        if name != "metadata" {
            if !value.is_string() {
                self.malformed = Some(format!("{} must be a string", at.path()));
            }
        } else if !value.is_null() {
            match json::read_value(&mut meta, value) {
                Ok(remarks) => {
                    let fields = remarks.iter().filter_map(|remark| remark.split_once('"'));
                    fields.for_each(|(_, field)| self.remark(&at.field(field.trim_end_matches('"')).path()));
                    *value = json::to_value(&meta);
                }
                Err(why) => self.malformed = Some(format!("{}: {why}", at.path())),
            }
        }
    }

    fn remark(&mut self, path: &str) {
        if self.unknown.len() < MOST_REMARKS {
            self.unknown.push(format!("unknown field {path:?}"));
        }
    }
}

/// A list of many items, each of which gets a large default, could take any amount of memory.
const MOST_DEFAULT_BYTES: usize = 8 << 20;

/// Stops once the value has grown far past what can be stored.
pub fn set_defaults(schema: &Schema, value: &mut Value) {
    fill(schema, value, &mut 0);
}

fn fill(schema: &Schema, value: &mut Value, added: &mut usize) {
    if *added > MOST_DEFAULT_BYTES {
        return;
    }
    if let Some(default) = schema.default.as_ref().filter(|_| value.is_null() && !schema.nullable) {
        (*value, *added) = (default.to_value(), *added + default.text().len());
    }
    match (value, schema.item()) {
        (Value::Array(items), Some(item)) => items.iter_mut().for_each(|value| fill(item, value, added)),
        (Value::Object(members), _) => {
            for (name, property) in &schema.properties {
                if let Some(default) = property.default.as_ref().filter(|_| !members.contains_key(name.as_str())) {
                    members.insert(name.to_string(), default.to_value());
                    *added += name.len() + default.text().len();
                }
            }
            for (name, value) in members {
                if let Some(member) = schema.member(name) {
                    fill(member, value, added);
                }
            }
        }
        _ => {}
    }
}
