//! JSON, as Kubernetes writes and reads it.

use base64::{display::Base64Display, prelude::BASE64_STANDARD};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;

pub use super::json_reader::{Remarks, read, read_value};
pub use super::json_writer::{write, write_item};
use crate::reflect::{FieldInfo, Struct, View};
use crate::{DecodeError, IntOrString};

pub fn to_vec(message: &dyn Struct) -> Vec<u8> {
    let mut out = Vec::with_capacity(1024);
    write(&mut out, message);
    out
}

pub fn to_string(message: &dyn Struct) -> String {
    String::from_utf8_lossy(&to_vec(message)).into_owned()
}

pub fn to_value(message: &dyn Struct) -> Value {
    to_value_without(message, &[])
}

/// Leaves out the named fields at the top level and in `metadata`.
pub fn to_value_without(message: &dyn Struct, omitted: &[&str]) -> Value {
    serde_json::to_value(Encoded { message, omitted }).unwrap_or_default()
}

/// Decodes a known type, and passes over unknown fields.
pub fn parse<T: Struct + Default>(text: &[u8]) -> Result<T, DecodeError> {
    let mut message = T::default();
    read(&mut message, text).map(|_| message)
}

pub fn from_value<T: Struct + Default>(value: &Value) -> Result<T, DecodeError> {
    let mut message = T::default();
    read_value(&mut message, value).map(|_| message)
}

pub(super) fn shown_fields<'a>(
    message: &'a dyn Struct,
    omitted: &[&str],
) -> impl Iterator<Item = (&'static FieldInfo, View<'a>)> {
    let (fields, zeros) = (message.info().fields.iter().enumerate(), message.zeros());
    fields
        .filter(move |(index, field)| !(field.omit_empty && zeros >> index & 1 == 1 || omitted.contains(&field.name)))
        .map(move |(index, field)| (field, message.field(index).view()))
}

#[derive(Clone, Copy)]
struct Encoded<'a> {
    message: &'a dyn Struct,
    omitted: &'a [&'a str],
}

impl Encoded<'_> {
    fn write_fields<M: SerializeMap>(self, map: &mut M) -> Result<(), M::Error> {
        for (field, view) in shown_fields(self.message, self.omitted) {
            match view {
                View::Struct(message) if field.name.is_empty() => Encoded { message, ..self }.write_fields(map)?,
                View::Map(members) if field.name.is_empty() => {
                    let mut wanted = members.entries().filter(|(name, _)| !self.omitted.contains(name));
                    wanted.try_for_each(|(name, member)| map.serialize_entry(name, &member.view()))?;
                }
                View::Struct(message) if field.name == "metadata" => {
                    map.serialize_entry(field.name, &Encoded { message, ..self })?;
                }
                view => map.serialize_entry(field.name, &view)?,
            }
        }
        Ok(())
    }
}

impl Serialize for Encoded<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.message.info().union {
            let chosen = usize::from(self.message.field(0).is_zero());
            return self.message.field(chosen).view().serialize(serializer);
        }
        let mut map = serializer.serialize_map(None)?;
        self.write_fields(&mut map)?;
        map.end()
    }
}

impl Serialize for View<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            View::Bool(value) => serializer.serialize_bool(value),
            View::Int(value) => serializer.serialize_i64(value),
            View::Float(value) if value == (value as i64) as f64 => serializer.serialize_i64(value as i64),
            View::Float(value) => serializer.serialize_f64(value),
            View::Str(text) => serializer.serialize_str(text),
            View::Bytes(bytes) => serializer.collect_str(&Base64Display::new(bytes, &BASE64_STANDARD)),
            View::Time(time) if time.is_set() => serializer.collect_str(&time),
            View::MicroTime(time) if time.is_set() => serializer.collect_str(&time),
            View::Quantity(quantity) => serializer.collect_str(quantity),
            View::IntOrString(IntOrString::Int(number)) => serializer.serialize_i32(*number),
            View::IntOrString(IntOrString::Str(text)) => serializer.serialize_str(text),
            View::Raw(json) => json.raw().map(|raw| &**raw).serialize(serializer),
            View::Struct(message) => Encoded { message, omitted: &[] }.serialize(serializer),
            View::List(list) if list.item(0).is_some() => serializer.collect_seq(list.items().map(|item| item.view())),
            View::Map(map) => serializer.collect_map(map.entries().map(|(key, value)| (key, value.view()))),
            View::Absent | View::Time(_) | View::MicroTime(_) | View::List(_) => serializer.serialize_none(),
        }
    }
}
