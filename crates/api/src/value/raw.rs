use std::sync::Arc;

use serde_json::{Value, value::RawValue};

use crate::DecodeError;
use crate::codec::MAX_DEPTH;

/// JSON that the API carries without knowing its type, as compact text. The default is `null`.
#[derive(Clone, Debug, Default)]
pub struct RawJson(Option<Arc<RawValue>>);

impl RawJson {
    pub fn parse(text: &str) -> Result<Self, DecodeError> {
        // Streams put one event on a line, so no line break may survive in here.
        let _: &RawValue = serde_json::from_str(text)?;
        let compact = RawValue::from_string(compact(text)?)?;
        Ok(Self((compact.get() != "null").then(|| compact.into())))
    }

    pub fn text(&self) -> &str {
        self.0.as_deref().map_or("null", RawValue::get)
    }

    pub fn raw(&self) -> Option<&Arc<RawValue>> {
        self.0.as_ref()
    }

    pub fn to_value(&self) -> Value {
        serde_json::from_str(self.text()).unwrap_or_default()
    }
}

/// Drops the white space between the tokens of valid JSON, and keeps the order of keys.
fn compact(text: &str) -> Result<String, DecodeError> {
    let (mut compact, mut kept_from) = (String::with_capacity(text.len()), 0);
    let (mut depth, mut quoted, mut escaped) = (0, false, false);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => quoted = !quoted,
            _ if quoted => {}
            b'{' | b'[' if depth == MAX_DEPTH => return Err(DecodeError::too_deep()),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b' ' | b'\t' | b'\r' | b'\n' => {
                compact.push_str(&text[kept_from..at]);
                kept_from = at + 1;
            }
            _ => {}
        }
    }
    compact.push_str(&text[kept_from..]);
    Ok(compact)
}

impl PartialEq for RawJson {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

/// The text must already be compact.
impl From<Arc<RawValue>> for RawJson {
    fn from(raw: Arc<RawValue>) -> Self {
        Self(Some(raw))
    }
}

impl From<&Value> for RawJson {
    fn from(value: &Value) -> Self {
        Self(serde_json::value::to_raw_value(value).ok().filter(|_| !value.is_null()).map(Arc::from))
    }
}
