//! FieldsV1, the JSON form of a field set.

use std::fmt;
use std::sync::Arc;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::value::RawValue;

use crate::field_set::FieldSet;
use crate::patch::MAX_DEPTH;
use crate::step::Step;

impl FieldSet {
    /// Reads FieldsV1 text, in any order and spelling.
    pub fn parse(text: &str) -> Result<Self, serde_json::Error> {
        let mut set = read(text, Tree { depth: 0 })?;
        set.member = false;
        Ok(set)
    }

    /// The FieldsV1 text, in Kubernetes' order.
    pub fn to_raw(&self) -> Arc<RawValue> {
        serde_json::value::to_raw_value(self).expect("a field set has only string keys").into()
    }

    /// Whether the set written in `text` has a path at or beneath one of our members. Builds nothing, and skips
    /// the branches that we lack. Unreadable text counts as touched.
    pub(crate) fn touches(&self, text: &str) -> bool {
        read(text, Overlap(self)).unwrap_or(true)
    }
}

impl Serialize for FieldSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if self.member && self.has_children() {
            map.serialize_entry(".", &Self::LEAF)?;
        }
        self.each_child(|step, child| map.serialize_entry(step.as_str(), child))?;
        map.end()
    }
}

fn read<'de, S: DeserializeSeed<'de>>(text: &'de str, seed: S) -> Result<S::Value, serde_json::Error> {
    let mut reader = serde_json::Deserializer::from_str(text);
    // The set of the deepest object is deeper than the reader's own limit. The visitors bound their recursion.
    reader.disable_recursion_limit();
    let value = seed.deserialize(&mut reader)?;
    reader.end()?;
    Ok(value)
}

enum Key {
    Itself,
    Step(Step),
    Unknown,
}

struct KeyReader;

impl Visitor<'_> for KeyReader {
    type Value = Key;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a path element")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Key, E> {
        if text == "." {
            return Ok(Key::Itself);
        }
        Ok(Step::parse(text).map_err(E::custom)?.map_or(Key::Unknown, Key::Step))
    }
}

impl<'de> de::Deserialize<'de> for Key {
    fn deserialize<D: de::Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_str(KeyReader)
    }
}

struct Tree {
    depth: usize,
}

impl<'de> DeserializeSeed<'de> for Tree {
    type Value = FieldSet;

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<FieldSet, D::Error> {
        if self.depth > MAX_DEPTH {
            return Err(de::Error::custom(format_args!("a path has more than {MAX_DEPTH} elements")));
        }
        reader.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Tree {
    type Value = FieldSet;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of path elements")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<FieldSet, M::Error> {
        let (mut member, mut children) = (false, Vec::new());
        while let Some(key) = map.next_key()? {
            if let Key::Step(step) = key {
                children.push((step, map.next_value_seed(Tree { depth: self.depth + 1 })?));
            } else {
                member |= matches!(key, Key::Itself);
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(FieldSet::new(member || children.is_empty(), children))
    }
}

struct Overlap<'a>(&'a FieldSet);

impl<'de> DeserializeSeed<'de> for Overlap<'_> {
    type Value = bool;

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<bool, D::Error> {
        reader.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Overlap<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of path elements")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<bool, M::Error> {
        let mut touched = self.0.member;
        while let Some(key) = map.next_key()? {
            match key {
                Key::Step(step) if !touched && let Some(ours) = self.0.child(&step) => {
                    touched = map.next_value_seed(Overlap(ours))?;
                }
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(touched)
    }
}
