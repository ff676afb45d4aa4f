//! Protobuf, byte for byte as Kubernetes writes it: every field that is not optional, in the order of the numbers.

use std::io::Write;

pub use super::protobuf_reader::{open_envelope, read, read_bounded, read_watch_event, split_list};
use crate::meta::v1::TypeMeta;
use crate::reflect::{List, Struct, View};
use crate::{IntOrString, Time};

pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
pub(super) const MAGIC: &[u8] = b"k8s\0";
pub(super) const VARINT: u64 = 0;
pub(super) const FIXED64: u64 = 1;
pub(super) const DELIMITED: u64 = 2;
pub(super) const FIXED32: u64 = 5;

/// Writes the bare message, with no envelope.
pub fn write(out: &mut Vec<u8>, message: &dyn Struct) {
    let info = message.info();
    for &index in info.wire_order {
        let field = &info.fields[usize::from(index)];
        match message.field(index.into()).view() {
            View::List(list) if field.wrapped => put_wrapped(out, field.number, list),
            view => put(out, field.number, view),
        }
    }
}

/// The message as a request or response carries it, in the envelope that names its kind.
pub fn to_envelope(type_meta: &TypeMeta, message: &dyn Struct) -> Vec<u8> {
    let mut out = Vec::with_capacity(1024);
    put_envelope_type(&mut out, type_meta);
    put_message(&mut out, 2, |out| write(out, message));
    out.extend(ENVELOPE_END);
    out
}

/// What comes before a message of `length` bytes that is sent in pieces. [`ENVELOPE_END`] follows it.
pub fn envelope_start(type_meta: &TypeMeta, length: usize) -> Vec<u8> {
    let mut out = Vec::new();
    put_envelope_type(&mut out, type_meta);
    put_tag(&mut out, 2, DELIMITED);
    put_varint(&mut out, length as u64);
    out
}

/// An empty content encoding and content type.
pub const ENVELOPE_END: &[u8] = b"\x1a\0\x22\0";

fn put_envelope_type(out: &mut Vec<u8>, type_meta: &TypeMeta) {
    out.extend(MAGIC);
    put_message(out, 1, |out| {
        put_bytes(out, 1, type_meta.api_version.as_bytes());
        put_bytes(out, 2, type_meta.kind.as_bytes());
    });
}

/// One frame of a watch stream, around an object that is already in its envelope.
pub fn watch_frame(event_type: &str, envelope: &[u8]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(envelope.len() + 32);
    frame.extend([0; 4]);
    put_bytes(&mut frame, 1, event_type.as_bytes());
    put_message(&mut frame, 2, |out| put_bytes(out, 1, envelope));
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    frame
}

/// Writes one field of a message. A list repeats it.
pub fn put(out: &mut Vec<u8>, number: u8, view: View<'_>) {
    match view {
        View::Absent => {}
        View::Bool(value) => put_int(out, number, value.into()),
        View::Int(value) => put_int(out, number, value),
        View::Float(value) => {
            put_tag(out, number, FIXED64);
            out.extend(value.to_le_bytes());
        }
        View::Str(text) => put_bytes(out, number, text.as_bytes()),
        View::Bytes([]) => {}
        View::Bytes(bytes) => put_bytes(out, number, bytes),
        View::Time(time) => put(out, number, View::MicroTime(time.into())),
        View::MicroTime(time) => put_message(out, number, |out| {
            if time.is_set() {
                put_int(out, 1, Time::from(time).unix());
                put_int(out, 2, time.unix_micros().rem_euclid(1_000_000) * 1000);
            }
        }),
        View::Quantity(quantity) => put_message(out, number, |out| {
            put_message(out, 1, |out| write!(out, "{quantity}").expect("a vector takes every byte"));
        }),
        View::IntOrString(value) => put_message(out, number, |out| {
            let (kind, int, text) = match value {
                IntOrString::Int(int) => (0, *int, ""),
                IntOrString::Str(text) => (1, 0, text.as_str()),
            };
            put_int(out, 1, kind);
            put_int(out, 2, int.into());
            put_bytes(out, 3, text.as_bytes());
        }),
        View::Raw(json) => put_message(out, number, |out| {
            if let Some(raw) = json.raw() {
                put_bytes(out, 1, raw.get().as_bytes());
            }
        }),
        View::Struct(message) => put_message(out, number, |out| write(out, message)),
        View::List(list) => list.items().for_each(|item| put(out, number, item.view())),
        View::Map(map) => map.entries().for_each(|(key, value)| {
            put_message(out, number, |out| {
                put_bytes(out, 1, key.as_bytes());
                match value.view() {
                    View::List(list) => put_wrapped(out, 2, list),
                    View::Bytes(bytes) => put_bytes(out, 2, bytes),
                    view => put(out, 2, view),
                }
            });
        }),
    }
}

fn put_wrapped(out: &mut Vec<u8>, number: u8, list: &dyn List) {
    put_message(out, number, |out| put(out, 1, View::List(list)));
}

/// Writes a nested message. Its length comes first but is known last, so the content moves if one byte is too few.
pub fn put_message(out: &mut Vec<u8>, number: u8, content: impl FnOnce(&mut Vec<u8>)) {
    put_tag(out, number, DELIMITED);
    out.push(0);
    let start = out.len();
    content(out);
    let length = out.len() - start;
    if length < 0x80 {
        out[start - 1] = length as u8;
    } else {
        out[start - 1] = length as u8 | 0x80;
        put_varint(out, length as u64 >> 7);
        let extra = out.len() - start - length;
        out[start..].rotate_right(extra);
    }
}

fn put_bytes(out: &mut Vec<u8>, number: u8, bytes: &[u8]) {
    put_tag(out, number, DELIMITED);
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

fn put_int(out: &mut Vec<u8>, number: u8, value: i64) {
    put_tag(out, number, VARINT);
    put_varint(out, value as u64);
}

fn put_tag(out: &mut Vec<u8>, number: u8, wire_type: u64) {
    put_varint(out, u64::from(number) << 3 | wire_type);
}

fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
