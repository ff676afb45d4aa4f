//! On which lines the fields of a YAML file are, for messages about them.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

/// Of one value: the line of each field or item in it.
#[derive(Clone, Default)]
pub struct Outline {
    pub line: u64,
    /// `None` for null.
    parts: Option<Vec<(String, Outline)>>,
}

impl Outline {
    /// One for each of [`documents`](super::yaml::documents).
    pub fn of_documents(yaml: &[u8]) -> Vec<Self> {
        let all = serde_saphyr::from_slice_multiple_with_options(yaml, super::yaml::options()).unwrap_or_default();
        all.into_iter().map(Self::placed).filter(|own| own.parts.is_some()).collect()
    }

    fn placed(spanned: Spanned<Self>) -> Self {
        Self { line: spanned.referenced.line(), ..spanned.value }
    }

    /// A field by its name, or an item by its index in brackets.
    pub fn part(&self, name: &str) -> Option<&Self> {
        self.parts.iter().flatten().rfind(|(own, _)| own == name).map(|(_, part)| part)
    }

    /// The line of the first field that a message names by its path, such as `spec.ports[0].name`, or as near as the
    /// text comes to it.
    pub fn line_for(&self, message: &str) -> u64 {
        let mut words = message.split([' ', '"', ':', ',']).map(|word| word.trim_start_matches('['));
        words.find_map(|path| self.follow(path)).unwrap_or(self.line)
    }

    fn follow(&self, path: &str) -> Option<u64> {
        self.parts.iter().flatten().rev().find_map(|(name, part)| {
            let rest = path.strip_prefix(name).filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))?;
            Some(part.follow(rest.trim_start_matches('.')).unwrap_or(part.line))
        })
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(Parts).map(|parts| Self { line: 0, parts })
    }
}

struct Parts;

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E: de::Error>(self, _: $type) -> Result<Self::Value, E> {
            Ok(Some(Vec::new()))
        })*
    };
}

impl<'de> Visitor<'de> for Parts {
    type Value = Option<Vec<(String, Outline)>>;

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a value that JSON can hold")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_none<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = source.next_element()? {
            items.push((format!("[{}]", items.len()), Outline::placed(item)));
        }
        Ok(Some(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::new();
        while let Some((key, value)) = source.next_entry::<Spanned<serde_json::Value>, Outline>()? {
            let name = key.value.as_str().map_or_else(|| key.value.to_string(), String::from);
            fields.push((name, Outline { line: key.referenced.line(), ..value }));
        }
        Ok(Some(fields))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_leads_to_the_line_of_its_field() {
        let text = "\u{feff}# note\n---\n---\na: 1\n---\n\nkind: K\nspec:\n  ports:\n  - port: 1\n  - port: 2\n    on: x\n    nam: b\n";
        let outlines = Outline::of_documents(text.replace('\n', "\r\n").as_bytes());
        assert_eq!(Vec::from_iter(outlines.iter().map(|own| own.line)), [4, 7]);
        let messages = [r#"unknown field "spec.ports[1].nam""#, "[spec.ports[0].name: Required value", "specs are odd"];
        assert_eq!(messages.map(|message| outlines[1].line_for(message)), [13, 10, 7]);
    }
}
