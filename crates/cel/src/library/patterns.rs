//! Regular expressions.

use std::sync::Arc;

use super::strings::limit;
use super::{Outcome, texts};
use crate::Error;
use crate::Value::{self, *};
use crate::meter::Meter;
use crate::price::Price;
use crate::syntax::{Expr, Node};

/// A pattern that is no literal is compiled on each call. It is tried at each size in turn, and pays for each.
const SIZES: [usize; 3] = [16 << 10, 256 << 10, 4 << 20];
const BYTES_PER_UNIT: usize = 128;

functions! {
    "matches" "string.(string): bool | (string, string): bool", Price::Match, |meter| {
        [Text(text), pattern] => compiled(pattern, meter)?.is_match(text),
    }
    "find" "string.(string): string", Price::Match, |meter| {
        [Text(text), pattern] => compiled(pattern, meter)?.regex.find(text).map_or("", |found| found.as_str()),
    }
    "findAll" "string.(string): list<string> | string.(string, int): list<string>", Price::Match, |meter| {
        [Text(text), pattern] => find_all(text, pattern, -1, meter)?,
        [Text(text), pattern, Int(most)] => find_all(text, pattern, *most, meter)?,
    }
}

pub(super) fn compile_ahead(argument: &mut Expr) -> Result<(), String> {
    if let Node::Literal(Text(source)) = &argument.node {
        let pattern = crate::Pattern::new(source).map_err(|why| format!("invalid regular expression: {why}"))?;
        argument.node = Node::Literal(Pattern(Arc::new(pattern)));
    }
    Ok(())
}

fn compiled(pattern: &Value, meter: &mut Meter<'_>) -> Outcome<Arc<crate::Pattern>> {
    let source = match pattern {
        Pattern(pattern) => return Ok(pattern.clone()),
        Text(source) => source,
        other => return Err(Error::no_overload("matches", std::slice::from_ref(other))),
    };
    let mut failure = String::new();
    for size in SIZES {
        meter.charge((source.len() + size / BYTES_PER_UNIT) as u64)?;
        match crate::Pattern::within(source, size) {
            Ok(pattern) => return Ok(Arc::new(pattern)),
            Err(why) => failure = why,
        }
    }
    Err(Error::new(format_args!("invalid regular expression: {failure}")))
}

fn find_all(text: &str, pattern: &Value, most: i64, meter: &mut Meter<'_>) -> Outcome<Vec<Value>> {
    texts(compiled(pattern, meter)?.regex.find_iter(text).take(limit(most)).map(|found| found.as_str()), meter)
}
