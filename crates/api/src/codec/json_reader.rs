//! Fills a typed value from JSON, and notes the unknown and repeated fields on the way.

use std::fmt::{self, Display};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Unexpected, Visitor,
};
use serde_json::{Value, value::RawValue};

use super::{MAX_DEPTH, OUT_OF_RANGE, Room};
use crate::reflect::{List, Mapping, Reflect, Shape, Slot, Struct, StructInfo};
use crate::{DecodeError, IntOrString, RawJson, Str};

/// What strict field validation objects to, such as `unknown field "spec.replica"`.
pub type Remarks = Vec<String>;

const MAX_REMARKS: usize = 100;

pub fn read(message: &mut dyn Struct, text: &[u8]) -> Result<Remarks, DecodeError> {
    let mut source = serde_json::Deserializer::from_slice(text);
    let remarks = read_from(message, &mut source)?;
    source.end()?;
    Ok(remarks)
}

pub fn read_value(message: &mut dyn Struct, value: &Value) -> Result<Remarks, DecodeError> {
    Ok(read_from(message, value)?)
}

fn read_from<'de, D: Deserializer<'de>>(message: &mut dyn Struct, source: D) -> Result<Remarks, D::Error> {
    let (mut remarks, room) = (Remarks::new(), Room::bounded());
    let path = Path { parent: None, step: Step::Key(""), depth: 0, room: &room };
    source.deserialize_any(Filler { slot: Slot::Struct(message), path, remarks: &mut remarks })?;
    Ok(remarks)
}

/// Where the reader is. It becomes text only for a message.
#[derive(Clone, Copy)]
struct Path<'a> {
    parent: Option<&'a Path<'a>>,
    step: Step<'a>,
    depth: usize,
    room: &'a Room,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl<'a> Path<'a> {
    fn child(&'a self, step: Step<'a>) -> Self {
        Self { parent: Some(self), step, depth: self.depth + 1, room: self.room }
    }

    fn error<E: de::Error>(&self, cause: impl Display) -> E {
        E::custom(format_args!("{self}: {cause}"))
    }

    fn remark(&self, remarks: &mut Remarks, problem: &str) {
        if remarks.len() < MAX_REMARKS {
            remarks.push(format!("{problem} field {:?}", self.to_string()));
        }
    }
}

impl Display for Path<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.parent, self.step) {
            (None, _) => formatter.write_str("the top level"),
            (Some(parent), Step::Key(key)) if parent.depth == 0 => formatter.write_str(key),
            (Some(parent), Step::Key(key)) => write!(formatter, "{parent}.{key}"),
            (Some(parent), Step::Index(index)) => write!(formatter, "{parent}[{index}]"),
        }
    }
}

/// A value that may be `null`.
struct Nullable<'a> {
    target: &'a mut dyn Reflect,
    path: Path<'a>,
    remarks: &'a mut Remarks,
}

impl<'de> DeserializeSeed<'de> for Nullable<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<(), D::Error> {
        source.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Nullable<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a value for {}", self.path)
    }

    fn visit_none<E: de::Error>(self) -> Result<(), E> {
        self.target.set_null();
        Ok(())
    }

    fn visit_some<D: Deserializer<'de>>(self, source: D) -> Result<(), D::Error> {
        let Self { target, path, remarks } = self;
        if path.depth > MAX_DEPTH {
            return Err(de::Error::custom(DecodeError::too_deep()));
        }
        match target.slot() {
            Slot::Raw(raw) => {
                *raw =
                    RawJson::parse(Box::<RawValue>::deserialize(source)?.get()).map_err(|cause| path.error(cause))?;
                Ok(())
            }
            slot => source.deserialize_any(Filler { slot, path, remarks }),
        }
    }
}

/// A value that is present.
struct Filler<'a> {
    slot: Slot<'a>,
    path: Path<'a>,
    remarks: &'a mut Remarks,
}

impl Filler<'_> {
    /// Steps into a union's field: the first holds an object, and the second anything else.
    fn choose(mut self, is_object: bool) -> Self {
        self.slot = match self.slot {
            Slot::Struct(union) if union.info().union => {
                // A schema in place of `true` allows what it describes.
                if let Slot::Bool(allows) = union.field_mut(1).slot() {
                    *allows = true;
                }
                union.field_mut(usize::from(!is_object)).slot()
            }
            other => other,
        };
        self
    }

    fn refuse<E: de::Error>(&self, found: Unexpected<'_>) -> Result<(), E> {
        Err(E::invalid_type(found, self))
    }
}

impl<'de> Visitor<'de> for Filler<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wanted = match self.slot {
            Slot::Bool(_) => "true or false",
            Slot::Int32(_) => "a 32-bit integer",
            Slot::Int64(_) => "a 64-bit integer",
            Slot::Float(_) => "a number",
            Slot::Str(_) => "a string",
            Slot::Bytes(_) => "a base64 string",
            Slot::Time(_) | Slot::MicroTime(_) => "a time",
            Slot::Quantity(_) => "a quantity",
            Slot::IntOrString(_) => "a 32-bit integer or a string",
            Slot::List(_) => "a list",
            Slot::Raw(_) | Slot::Struct(_) | Slot::Map(_) => "an object",
        };
        write!(formatter, "{wanted} for {}", self.path)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        let mut chosen = self.choose(false);
        match &mut chosen.slot {
            Slot::Bool(slot) => **slot = value,
            _ => return chosen.refuse(Unexpected::Bool(value)),
        }
        Ok(())
    }

    fn visit_i64<E: de::Error>(mut self, value: i64) -> Result<(), E> {
        match (&mut self.slot, i32::try_from(value)) {
            (Slot::Int32(slot), Ok(narrow)) => **slot = narrow,
            (Slot::IntOrString(slot), Ok(narrow)) => **slot = IntOrString::Int(narrow),
            (Slot::Int32(_) | Slot::IntOrString(_), Err(_)) => return Err(self.path.error(OUT_OF_RANGE)),
            (Slot::Int64(slot), _) => **slot = value,
            (Slot::Float(slot), _) => **slot = value as f64,
            (Slot::Quantity(_), _) => return self.visit_str(&value.to_string()),
            _ => return self.refuse(Unexpected::Signed(value)),
        }
        Ok(())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        match i64::try_from(value) {
            Ok(signed) => self.visit_i64(signed),
            Err(_) => self.visit_f64(value as f64),
        }
    }

    fn visit_f64<E: de::Error>(mut self, value: f64) -> Result<(), E> {
        match &mut self.slot {
            Slot::Float(slot) => **slot = value,
            Slot::Quantity(_) => return self.visit_str(&value.to_string()),
            _ if value.fract() == 0.0 && value.abs() < 2_f64.powi(53) => return self.visit_i64(value as i64),
            _ => return self.refuse(Unexpected::Float(value)),
        }
        Ok(())
    }

    fn visit_str<E: de::Error>(mut self, text: &str) -> Result<(), E> {
        let path = self.path;
        match &mut self.slot {
            Slot::Str(slot) => **slot = text.into(),
            Slot::IntOrString(slot) => **slot = IntOrString::Str(text.into()),
            Slot::Quantity(slot) => **slot = text.trim().parse().map_err(|cause| path.error(cause))?,
            Slot::Time(slot) => **slot = text.parse().map_err(|cause| path.error(cause))?,
            Slot::MicroTime(slot) => **slot = text.parse().map_err(|cause| path.error(cause))?,
            Slot::Bytes(slot) => {
                let decoded = BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""));
                slot.0 = decoded.map_err(|cause| path.error(format_args!("illegal base64 data: {cause}")))?;
            }
            _ => return self.refuse(Unexpected::Str(text)),
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut chosen = self.choose(false);
        let Slot::List(list) = &mut chosen.slot else { return chosen.refuse(Unexpected::Seq) };
        list.remove_all();
        for index in 0.. {
            let (path, remarks) = (chosen.path.child(Step::Index(index)), &mut *chosen.remarks);
            if items.next_element_seed(NextItem { list: &mut **list, path, remarks })?.is_none() {
                break;
            }
        }
        list.settle();
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let mut chosen = self.choose(true);
        match &mut chosen.slot {
            Slot::Struct(message) => return fill_struct(&mut **message, entries, chosen.path, chosen.remarks),
            Slot::Map(map) => {
                while let Some(key) = entries.next_key::<Str>()? {
                    let (target, path) = (map.push_default(key.clone()), chosen.path.child(Step::Key(&key)));
                    entries.next_value_seed(Nullable { target, path, remarks: chosen.remarks })?;
                }
                for key in map.settle() {
                    chosen.path.child(Step::Key(&key)).remark(chosen.remarks, "duplicate");
                }
            }
            _ => return chosen.refuse(Unexpected::Map),
        }
        Ok(())
    }
}

/// Grows the list only once the source proves to have another item.
struct NextItem<'a> {
    list: &'a mut dyn List,
    path: Path<'a>,
    remarks: &'a mut Remarks,
}

impl<'de> DeserializeSeed<'de> for NextItem<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<(), D::Error> {
        let target = self.path.room.push(self.list).map_err(de::Error::custom)?;
        Nullable { target, path: self.path, remarks: self.remarks }.deserialize(source)
    }
}

fn fill_struct<'de, A: MapAccess<'de>>(
    message: &mut dyn Struct,
    mut entries: A,
    path: Path<'_>,
    remarks: &mut Remarks,
) -> Result<(), A::Error> {
    let mut seen = 0_u128;
    while let Some(key) = entries.next_key::<Str>()? {
        let path = path.child(Step::Key(&key));
        let mut ordinal = 0;
        if let Some(target) = find_field(message, &key, &mut ordinal) {
            if seen & (1 << ordinal) != 0 {
                path.remark(remarks, "duplicate");
            }
            seen |= 1 << ordinal;
            entries.next_value_seed(Nullable { target, path, remarks })?;
        } else if let Some(others) = other_members(message) {
            entries.next_value_seed(Nullable { target: others.push_default(key.clone()), path, remarks })?;
        } else {
            path.remark(remarks, "unknown");
            entries.next_value::<IgnoredAny>()?;
        }
    }
    for key in other_members(message).map(|others| others.settle()).unwrap_or_default() {
        path.child(Step::Key(&key)).remark(remarks, "duplicate");
    }
    Ok(())
}

/// The flattened map that takes the members which no field does. Where there is one, it is the last field.
fn other_members(message: &mut dyn Struct) -> Option<&mut dyn Mapping> {
    let (last, before) = message.info().fields.split_last()?;
    if !last.name.is_empty() || last.inlined().is_some() {
        return None;
    }
    match message.field_mut(before.len()).slot() {
        Slot::Map(others) => Some(others),
        _ => None,
    }
}

/// Looks through inlined structs too. `ordinal` counts the fields passed, and so identifies the one found.
fn find_field<'a>(message: &'a mut dyn Struct, name: &str, ordinal: &mut u32) -> Option<&'a mut dyn Reflect> {
    for (index, field) in message.info().fields.iter().enumerate() {
        match field.shape {
            Shape::Struct(inner) if field.name.is_empty() => {
                if has_field(inner, name) {
                    let Slot::Struct(inner) = message.field_mut(index).slot() else { return None };
                    return find_field(inner, name, ordinal);
                }
                *ordinal += field_count(inner);
            }
            _ if field.name == name && !name.is_empty() => return Some(message.field_mut(index)),
            _ => *ordinal += 1,
        }
    }
    None
}

fn has_field(info: &StructInfo, name: &str) -> bool {
    info.fields.iter().any(|field| field.inlined().map_or(field.name == name, |inner| has_field(inner, name)))
}

fn field_count(info: &StructInfo) -> u32 {
    info.fields.iter().map(|field| field.inlined().map_or(1, field_count)).sum()
}
