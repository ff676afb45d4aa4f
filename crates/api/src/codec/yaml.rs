//! YAML 1.1, read as Kubernetes reads it: by way of JSON, so `on` is true, `0644` is octal and keys become strings.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Options, budget::BudgetBreach};

use super::MAX_DEPTH;
pub use super::yaml_outline::Outline;
use crate::DecodeError;
use crate::reflect::Struct;

/// Bounds on what aliases may expand to.
const MAX_NODES: usize = 1_000_000;
const MAX_SCALAR_BYTES: usize = 16 << 20;

/// Each document that is not empty, as JSON text. Repeated keys stay, for field validation to find.
pub fn documents(yaml: &[u8]) -> Result<Vec<String>, DecodeError> {
    let documents: Vec<Json> = serde_saphyr::from_slice_multiple_with_options(yaml, options()).map_err(explain)?;
    Ok(documents.into_iter().map(|document| document.0).filter(|json| json != "null").collect())
}

/// The first document as JSON text.
pub fn to_json(yaml: &[u8]) -> Result<String, DecodeError> {
    documents(yaml)?.into_iter().next().ok_or_else(|| DecodeError::new("the YAML holds no document"))
}

/// Decodes a known type, and passes over unknown fields.
pub fn parse<T: Struct + Default>(yaml: &str) -> Result<T, DecodeError> {
    super::json::parse(to_json(yaml.as_bytes())?.as_bytes())
}

pub fn from_value(value: &Value) -> Result<String, DecodeError> {
    serde_saphyr::to_string(value).map_err(DecodeError::new)
}

fn explain(error: serde_saphyr::Error) -> DecodeError {
    match error.budget_breach() {
        Some(BudgetBreach::Depth { .. }) => DecodeError::too_deep(),
        Some(BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. } | BudgetBreach::ScalarBytes { .. }) => {
            DecodeError::new(format_args!(
                "the YAML expands to more than {MAX_NODES} values or {MAX_SCALAR_BYTES} bytes"
            ))
        }
        _ => DecodeError::new(format_args!("invalid YAML: {}", error.without_snippet())),
    }
}

pub(super) fn options() -> Options {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.max_nodes = MAX_NODES;
    budget.max_events = 2 * MAX_NODES;
    budget.max_total_scalar_bytes = MAX_SCALAR_BYTES;
    budget.max_documents = 100_000;
    budget.enforce_alias_anchor_ratio = false;
    let mut options = Options::default();
    options.budget = Some(budget);
    options.legacy_octal_numbers = true;
    // Without this, a key such as `no` would stay a word.
    options.no_schema = true;
    options.duplicate_keys = DuplicateKeyPolicy::PassThrough;
    options
}

struct Json(String);

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(Transcoder).map(Self)
    }
}

struct Transcoder;

impl<'de> Visitor<'de> for Transcoder {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a value that JSON can hold")
    }

    fn visit_unit<E: de::Error>(self) -> Result<String, E> {
        Ok("null".to_owned())
    }

    fn visit_none<E: de::Error>(self) -> Result<String, E> {
        self.visit_unit()
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<String, E> {
        Ok(value.to_string())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<String, E> {
        Ok(value.to_string())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<String, E> {
        Ok(value.to_string())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<String, E> {
        if value.is_finite() { Ok(value.to_string()) } else { Err(E::custom("JSON has no infinite numbers")) }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
        Ok(Value::from(text).to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<String, A::Error> {
        let mut items = Vec::new();
        while let Some(Json(item)) = source.next_element()? {
            items.push(item);
        }
        Ok(format!("[{}]", items.join(",")))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<String, A::Error> {
        let mut entries = Vec::new();
        while let Some((Json(key), Json(value))) = source.next_entry()? {
            entries.push(match key.as_bytes() {
                [b'"', ..] => format!("{key}:{value}"),
                [b'[' | b'{', ..] | b"null" => return Err(de::Error::custom("a key must be a string")),
                _ => format!("\"{key}\":{value}"),
            });
        }
        Ok(format!("{{{}}}", entries.join(",")))
    }
}
