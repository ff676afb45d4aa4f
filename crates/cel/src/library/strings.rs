//! Strings, which are indexed by code point.

use super::{Outcome, UNIT, or_fail, texts};
use crate::Error;
use crate::Value::{self, *};
use crate::meter::Meter;
use crate::price::Price;

const SEARCH: &str = "string.(string): int | string.(string, int): int | list<A>.(A): int";

functions! {
    "contains" "string.(string): bool", Price::Contains, |_| { [Text(text), Text(part)] => text.contains(&**part), }
    "startsWith" "string.(string): bool", Price::Scan(1), |_| {
        [Text(text), Text(part)] => text.starts_with(&**part),
    }
    "endsWith" "string.(string): bool", Price::Scan(1), |_| { [Text(text), Text(part)] => text.ends_with(&**part), }
    "lowerAscii" "string.(): string", Price::Rewrite, |_| { [Text(text)] => text.to_ascii_lowercase(), }
    "upperAscii" "string.(): string", Price::Rewrite, |_| { [Text(text)] => text.to_ascii_uppercase(), }
    "trim" "string.(): string", Price::Rewrite, |_| { [Text(text)] => text.trim(), }
    "strings.quote" "(string): string", Price::Quote, |_| { [Text(text)] => quote(text), }
    "charAt" "string.(int): string", UNIT, |meter| {
        [Text(text), Int(at)] => {
            meter.charge_for(text.len() / 10)?;
            text[offset(text, *at)?..].chars().take(1).collect::<String>()
        },
    }
    "substring" "string.(int): string | string.(int, int): string", Price::Rewrite, |_| {
        [Text(text), Int(start)] => &text[offset(text, *start)?..],
        [Text(text), Int(start), Int(end)] => {
            or_fail(text.get(offset(text, *start)?..offset(text, *end)?), "the substring ends before it starts")?
        },
    }
    "indexOf" SEARCH, Price::Traverse, |_| {
        [List(list), wanted] => place(list.items.iter().position(|item| item.equals(wanted))),
        [Text(text), Text(part)] => index(text, text.find(&**part)),
        [Text(text), Text(part), Int(from)] => {
            let from = clamped_offset(text, *from)?;
            index(text, text[from..].find(&**part).map(|at| from + at))
        },
    }
    "lastIndexOf" SEARCH, Price::Traverse, |_| {
        [List(list), wanted] => place(list.items.iter().rposition(|item| item.equals(wanted))),
        [Text(text), Text(part)] => index(text, text.rfind(&**part)),
        [Text(text), Text(part), Int(from)] => {
            index(text, text[..text.floor_char_boundary(clamped_offset(text, *from)? + part.len())].rfind(&**part))
        },
    }
    "replace" "string.(string, string): string | string.(string, string, int): string", Price::Replace, |meter| {
        [Text(text), Text(old), Text(new)] => replace(text, old, new, -1, meter)?,
        [Text(text), Text(old), Text(new), Int(most)] => replace(text, old, new, *most, meter)?,
    }
    "split" "string.(string): list<string> | string.(string, int): list<string>", Price::Split, |meter| {
        [Text(text), Text(separator)] => split(text, separator, -1, meter)?,
        [Text(text), Text(separator), Int(most)] => split(text, separator, *most, meter)?,
    }
    "join" "list<string>.(): string | list<string>.(string): string", Price::Join, |meter| {
        [List(list)] => join(&list.items, "", meter)?,
        [List(list), Text(separator)] => join(&list.items, separator, meter)?,
    }
}

/// Where a code point starts. The end counts too.
fn offset(text: &str, index: i64) -> Outcome<usize> {
    let mut starts = text.char_indices().map(|(at, _)| at).chain([text.len()]);
    let found = usize::try_from(index).ok().and_then(|index| starts.nth(index));
    found.ok_or_else(|| Error::new(format_args!("index out of range: {index}")))
}

fn clamped_offset(text: &str, index: i64) -> Outcome<usize> {
    offset(text, index.min(text.chars().count() as i64))
}

fn place(found: Option<usize>) -> i64 {
    found.map_or(-1, |at| at as i64)
}

fn index(text: &str, offset: Option<usize>) -> i64 {
    place(offset.map(|at| text[..at].chars().count()))
}

/// A negative limit is none.
pub(super) fn limit(most: i64) -> usize {
    most.try_into().unwrap_or(usize::MAX)
}

fn replace(text: &str, old: &str, new: &str, most: i64, meter: &mut Meter<'_>) -> Outcome<String> {
    meter
        .charge_for(text.matches(old).take(limit(most)).count().saturating_mul(new.len().saturating_sub(old.len())))?;
    Ok(text.replacen(old, new, limit(most)))
}

fn split(text: &str, separator: &str, most: i64, meter: &mut Meter<'_>) -> Outcome<Vec<Value>> {
    if separator.is_empty() && most != 0 {
        // The empty string is also found before the first code point and after the last.
        let parts = text.splitn(limit(most).saturating_add(1), "").filter(|part| !part.is_empty());
        return texts(parts, meter);
    }
    texts(text.splitn(limit(most), separator), meter)
}

fn join<'a>(items: &'a [Value], separator: &str, meter: &mut Meter<'_>) -> Outcome<String> {
    let as_text = |item: &'a Value| if let Text(text) = item { Some(&**text) } else { None };
    let parts: Vec<&str> = or_fail(items.iter().map(as_text).collect(), "join takes a list of strings")?;
    meter.charge_for(parts.iter().map(|part| part.len().max(1)).sum())?;
    Ok(parts.join(separator))
}

pub(super) fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for letter in text.chars() {
        match letter {
            '\x07'..='\r' => quoted.extend(['\\', b"abtnvfr"[letter as usize - 7].into()]),
            '\\' | '"' => quoted.extend(['\\', letter]),
            _ => quoted.push(letter),
        }
    }
    quoted + "\""
}
