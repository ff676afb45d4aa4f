//! One element of a path into an object.

use std::fmt;

use compact_str::CompactString;
use serde_json::Value;

use crate::json;

/// A step in its canonical FieldsV1 spelling: `f:name`, `k:{"name":"a"}`, `v:"a"` or `i:3`. Equal steps have equal
/// text, so comparing them needs no parsing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Step(CompactString);

impl Step {
    pub fn field(name: &str) -> Self {
        let mut text = CompactString::with_capacity(name.len() + 2);
        text.push_str("f:");
        text.push_str(name);
        Self(text)
    }

    /// `keys` come in order of name.
    pub fn keys<'a>(keys: impl IntoIterator<Item = (&'a str, &'a Value)>) -> Self {
        let mut text = String::with_capacity(48);
        text.push_str("k:");
        json::write_object(&mut text, keys);
        Self(text.into())
    }

    pub fn value(value: &Value) -> Self {
        Self::prefixed("v:", value)
    }

    pub fn index(index: usize) -> Self {
        Self::prefixed("i:", &index.into())
    }

    fn prefixed(prefix: &str, value: &Value) -> Self {
        let mut text = String::from(prefix);
        json::write(&mut text, value);
        Self(text.into())
    }

    /// Reads any spelling. A prefix that a later Kubernetes may define gives `None`.
    pub fn parse(text: &str) -> Result<Option<Self>, String> {
        let malformed = || format!("{text:?} is not a field, list key, value or index");
        let (prefix, rest) = text.split_at_checked(2).filter(|parts| parts.0.ends_with(':')).ok_or_else(malformed)?;
        let fits = match prefix {
            "f:" => return Ok(Some(Self(text.into()))),
            "k:" => Value::is_object,
            "v:" => |_: &Value| true,
            "i:" => Value::is_u64,
            _ => return Ok(None),
        };
        let value = serde_json::from_str(rest).ok().filter(fits).ok_or_else(malformed)?;
        Ok(Some(Self::prefixed(prefix, &value)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn field_name(&self) -> Option<&str> {
        self.0.strip_prefix("f:")
    }

    /// The step's place among the four sorts, and what orders it within its sort.
    pub fn rank(&self) -> (u8, Value) {
        let (prefix, rest) = self.0.split_at(2);
        let content = || serde_json::from_str(rest).unwrap_or_default();
        match prefix {
            "f:" => (0, rest.into()),
            "k:" => (1, content()),
            "v:" => (2, content()),
            _ => (3, content()),
        }
    }
}

/// The syntax of conflict reports: `.name`, `[name="a",port=80]`, `[="a"]` or `[3]`.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rank() {
            (0, Value::String(name)) => write!(f, ".{name}"),
            (1, Value::Object(keys)) => {
                let keys: Vec<_> = keys.iter().map(|(name, value)| format!("{name}={value}")).collect();
                write!(f, "[{}]", keys.join(","))
            }
            (2, value) => write!(f, "[={value}]"),
            (_, index) => write!(f, "[{index}]"),
        }
    }
}
