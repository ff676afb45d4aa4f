//! Writes JSON text. Lists and watches spend most of their time here, so the punctuation and the text that needs no
//! escapes are copied straight out, and only other values pass through `serde_json`.

use super::json::shown_fields;
use crate::reflect::{Struct, View};

pub fn write(out: &mut Vec<u8>, message: &dyn Struct) {
    write_view(out, View::Struct(message));
}

/// Writes an item of a list, which names its kind only once.
pub fn write_item(out: &mut Vec<u8>, message: &dyn Struct) {
    enclose(out, *b"{}", |out| write_fields(out, message, &["kind", "apiVersion"]));
}

/// `members` ends each member with a comma.
fn enclose(out: &mut Vec<u8>, [open, close]: [u8; 2], members: impl FnOnce(&mut Vec<u8>)) {
    out.push(open);
    members(out);
    out.pop_if(|last| *last == b',');
    out.push(close);
}

fn write_fields(out: &mut Vec<u8>, message: &dyn Struct, omitted: &[&str]) {
    for (field, view) in shown_fields(message, omitted) {
        match view {
            View::Struct(inlined) if field.name.is_empty() => write_fields(out, inlined, omitted),
            View::Map(members) if field.name.is_empty() => {
                let wanted = members.entries().filter(|(name, _)| !omitted.contains(name));
                wanted.for_each(|(name, member)| write_member(out, name, member.view()));
            }
            _ => {
                write_plain(out, field.name);
                write_after_name(out, view);
            }
        }
    }
}

fn write_member(out: &mut Vec<u8>, name: &str, view: View<'_>) {
    write_view(out, View::Str(name));
    write_after_name(out, view);
}

fn write_after_name(out: &mut Vec<u8>, view: View<'_>) {
    out.push(b':');
    write_view(out, view);
    out.push(b',');
}

fn write_plain(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

/// It does not stop early, so that it is compiled to vector instructions.
fn needs_escapes(text: &str) -> bool {
    text.bytes().fold(false, |needs, byte| needs | (byte < b' ') | (byte == b'"') | (byte == b'\\'))
}

fn write_view(out: &mut Vec<u8>, view: View<'_>) {
    match view {
        View::Str(text) if !needs_escapes(text) => write_plain(out, text),
        View::Struct(message) if !message.info().union => enclose(out, *b"{}", |out| write_fields(out, message, &[])),
        View::List(list) if list.item(0).is_some() => enclose(out, *b"[]", |out| {
            for item in list.items() {
                write_view(out, item.view());
                out.push(b',');
            }
        }),
        View::Map(map) => {
            enclose(out, *b"{}", |out| map.entries().for_each(|(key, value)| write_member(out, key, value.view())));
        }
        _ => serde_json::to_writer(out, &view).expect("every key is a string, and a vector takes every byte"),
    }
}
