//! Fills a typed value from protobuf. Unknown fields are skipped.

use super::protobuf::{DELIMITED, FIXED32, FIXED64, MAGIC, VARINT};
use super::{MAX_DEPTH, Room};
use crate::meta::v1::TypeMeta;
use crate::reflect::{List, Mapping, Shape, Slot, Struct};
use crate::{DecodeError, IntOrString, MicroTime, RawJson, Str};

type Result<T> = std::result::Result<T, DecodeError>;

/// Reads a bare message of any size, such as one that was stored.
pub fn read(message: &mut dyn Struct, bytes: &[u8]) -> Result<()> {
    read_struct(message, bytes, Limits { depth: 0, room: &Room(usize::MAX.into()) })
}

/// Reads a bare message from a client, within the same bound on memory as JSON.
pub fn read_bounded(message: &mut dyn Struct, bytes: &[u8]) -> Result<()> {
    read_struct(message, bytes, Limits { depth: 0, room: &Room::bounded() })
}

#[derive(Clone, Copy)]
struct Limits<'a> {
    depth: usize,
    room: &'a Room,
}

/// The kind that an envelope names, and the bare message in it.
pub fn open_envelope(bytes: &[u8]) -> Result<(TypeMeta, &[u8])> {
    let envelope = bytes.strip_prefix(MAGIC).ok_or_else(|| malformed("it does not start with \"k8s\\0\""))?;
    let names = bytes_of(envelope, 1)?;
    let type_meta = TypeMeta { api_version: text(bytes_of(names, 1)?), kind: text(bytes_of(names, 2)?) };
    Ok((type_meta, bytes_of(envelope, 2)?))
}

/// The event type and the enveloped object in one frame of a watch stream, after its length.
pub fn read_watch_event(frame: &[u8]) -> Result<(Str, &[u8])> {
    Ok((text(bytes_of(frame, 1)?), bytes_of(bytes_of(frame, 2)?, 1)?))
}

/// The bare messages in a list of any kind: its metadata, and its items.
pub fn split_list(list: &[u8]) -> Result<(&[u8], Vec<&[u8]>)> {
    let (mut fields, mut items) = (Fields(list), Vec::new());
    while let Some((number, wire)) = fields.next()? {
        if number == 2 {
            items.push(wire.bytes()?);
        }
    }
    Ok((bytes_of(list, 1)?, items))
}

fn malformed(why: &str) -> DecodeError {
    DecodeError::new(format_args!("malformed protobuf: {why}"))
}

fn text(bytes: &[u8]) -> Str {
    str::from_utf8(bytes).map_or_else(|_| Str::from_utf8_lossy(bytes), Str::from)
}

#[derive(Clone, Copy)]
enum Wire<'a> {
    Varint(u64),
    Fixed(&'a [u8]),
    Delimited(&'a [u8]),
}

impl<'a> Wire<'a> {
    fn int(self) -> Result<i64> {
        if let Self::Varint(value) = self { Ok(value as i64) } else { Err(malformed("a field should be a number")) }
    }

    fn bytes(self) -> Result<&'a [u8]> {
        if let Self::Delimited(bytes) = self { Ok(bytes) } else { Err(malformed("a field should have a length")) }
    }
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for (index, &byte) in self.0.iter().take(10).enumerate() {
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                self.0 = &self.0[index + 1..];
                return Ok(value);
            }
        }
        Err(malformed("a number does not end"))
    }

    fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        self.0.split_off(..length).ok_or_else(|| malformed("a field runs past the end"))
    }

    fn next(&mut self) -> Result<Option<(u64, Wire<'a>)>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let tag = self.varint()?;
        let wire = match tag & 7 {
            VARINT => Wire::Varint(self.varint()?),
            FIXED64 => Wire::Fixed(self.take(8)?),
            FIXED32 => Wire::Fixed(self.take(4)?),
            DELIMITED => {
                let length = self.varint()?;
                Wire::Delimited(self.take(length)?)
            }
            _ => return Err(malformed("a field has an unknown wire type")),
        };
        Ok(Some((tag >> 3, wire)))
    }
}

/// The last occurrence of a field.
fn find(message: &[u8], wanted: u64) -> Result<Option<Wire<'_>>> {
    let (mut fields, mut found) = (Fields(message), None);
    while let Some((number, wire)) = fields.next()? {
        if number == wanted {
            found = Some(wire);
        }
    }
    Ok(found)
}

fn bytes_of(message: &[u8], number: u64) -> Result<&[u8]> {
    find(message, number)?.map_or(Ok(&[]), Wire::bytes)
}

fn int_of(message: &[u8], number: u64) -> Result<i64> {
    find(message, number)?.map_or(Ok(0), Wire::int)
}

fn read_struct(message: &mut dyn Struct, bytes: &[u8], limits: Limits<'_>) -> Result<()> {
    // A union is a level here but none in JSON, and what JSON accepted must read back.
    if limits.depth > 2 * MAX_DEPTH {
        return Err(DecodeError::too_deep());
    }
    let (info, mut fields, mut collections) = (message.info(), Fields(bytes), 0_u64);
    while let Some((number, wire)) = fields.next()? {
        let found = info.wire_order.binary_search_by_key(&number, |&at| info.fields[usize::from(at)].number.into());
        let Ok(position) = found else { continue };
        let index = usize::from(info.wire_order[position]);
        let field = &info.fields[index];
        collections |= u64::from(matches!(field.shape, Shape::List(_) | Shape::Map(_))) << index;
        match (message.field_mut(index).slot(), field.shape, wire) {
            (Slot::List(list), ..) if field.wrapped => read_wrapped(list, wire, limits)?,
            (Slot::List(list), Shape::List(Shape::Int32 | Shape::Int64), Wire::Delimited(packed)) => {
                let mut numbers = Fields(packed);
                while !numbers.0.is_empty() {
                    fill(limits.room.push(list)?.slot(), Wire::Varint(numbers.varint()?), limits)?;
                }
            }
            (slot, ..) => fill(slot, wire, limits)?,
        }
    }
    while collections != 0 {
        match message.field_mut(collections.trailing_zeros() as usize).slot() {
            Slot::List(list) => list.settle(),
            Slot::Map(map) => drop(map.settle()),
            _ => {}
        }
        collections &= collections - 1;
    }
    Ok(())
}

fn fill(slot: Slot<'_>, wire: Wire<'_>, limits: Limits<'_>) -> Result<()> {
    match slot {
        Slot::Bool(slot) => *slot = wire.int()? != 0,
        Slot::Int32(slot) => *slot = wire.int()? as i32,
        Slot::Int64(slot) => *slot = wire.int()?,
        Slot::Float(slot) => {
            let bytes = if let Wire::Fixed(bytes) = wire { bytes.try_into().ok() } else { None };
            let number = bytes.map(f64::from_le_bytes).filter(|number| number.is_finite());
            *slot = number.ok_or_else(|| malformed("a field should be a finite double"))?;
        }
        Slot::Str(slot) => *slot = text(wire.bytes()?),
        Slot::Bytes(slot) => slot.0 = wire.bytes()?.to_vec(),
        Slot::Time(slot) => *slot = read_time(wire.bytes()?)?.into(),
        Slot::MicroTime(slot) => *slot = read_time(wire.bytes()?)?,
        Slot::Quantity(slot) => match bytes_of(wire.bytes()?, 1)? {
            [] => {}
            written => *slot = text(written).parse().map_err(DecodeError::new)?,
        },
        Slot::IntOrString(slot) => {
            let message = wire.bytes()?;
            *slot = match int_of(message, 1)? {
                0 => IntOrString::Int(int_of(message, 2)? as i32),
                _ => IntOrString::Str(text(bytes_of(message, 3)?)),
            };
        }
        Slot::Raw(slot) => match bytes_of(wire.bytes()?, 1)? {
            [] => {}
            json => *slot = RawJson::parse(&String::from_utf8_lossy(json))?,
        },
        Slot::Struct(message) => read_struct(message, wire.bytes()?, Limits { depth: limits.depth + 1, ..limits })?,
        Slot::List(list) => fill(limits.room.push(list)?.slot(), wire, limits)?,
        Slot::Map(map) => read_entry(map, wire.bytes()?, limits)?,
    }
    Ok(())
}

fn read_time(message: &[u8]) -> Result<MicroTime> {
    if message.is_empty() {
        return Ok(MicroTime::default());
    }
    let micros = int_of(message, 1)?.saturating_mul(1_000_000).saturating_add(int_of(message, 2)? / 1000);
    Ok(MicroTime::from_unix_micros(micros))
}

fn read_entry(map: &mut dyn Mapping, entry: &[u8], limits: Limits<'_>) -> Result<()> {
    match (map.push_default(text(bytes_of(entry, 1)?)).slot(), find(entry, 2)?) {
        (_, None) => Ok(()),
        (Slot::List(list), Some(wire)) => read_wrapped(list, wire, limits),
        (slot, Some(wire)) => fill(slot, wire, limits),
    }
}

fn read_wrapped(list: &mut dyn List, wrapper: Wire<'_>, limits: Limits<'_>) -> Result<()> {
    let mut fields = Fields(wrapper.bytes()?);
    while let Some((number, wire)) = fields.next()? {
        if number == 1 {
            fill(limits.room.push(list)?.slot(), wire, limits)?;
        }
    }
    Ok(())
}
