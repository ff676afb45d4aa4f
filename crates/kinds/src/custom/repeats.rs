//! Reads JSON text, and notes the keys that an object has twice.

use std::fmt;

use keelson_api::json::Remarks;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::coerce::MOST_REMARKS;
use crate::faults::At;

pub fn read(at: At<'_>, text: &str, remarks: &mut Remarks) -> Result<Value, String> {
    let read = Reader { at, remarks }.deserialize(&mut serde_json::Deserializer::from_str(text));
    read.map_err(|why| format!("{}: {why}", at.path()))
}

struct Reader<'a> {
    at: At<'a>,
    remarks: &'a mut Remarks,
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        source.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident $type:ty),*) => {$(
        fn $method<E: Error>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    scalars!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str);

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let (Self { at, remarks }, mut items) = (self, Vec::new());
        while let Some(item) = source.next_element_seed(Reader { at: at.index("", items.len()), remarks })? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let (Self { at, remarks }, mut members) = (self, Map::new());
        while let Some(name) = source.next_key::<String>()? {
            let value = source.next_value_seed(Reader { at: at.field(&name), remarks })?;
            if members.contains_key(&name) && remarks.len() < MOST_REMARKS {
                remarks.push(format!("duplicate field {:?}", at.field(&name).path()));
            }
            members.insert(name, value);
        }
        Ok(members.into())
    }
}
