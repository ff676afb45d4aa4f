//! Values as text, and `format`.

use super::strings::quote;
use super::time::SECOND;
use super::{Outcome, or_fail};
use crate::Value::{self, *};
use crate::meter::Meter;
use crate::price::Price;
use crate::syntax::{Expr, Node};
use crate::{Error, Type};

const MOST_PRECISION: usize = 100;

functions! {
    "format" "string.(list<dyn>): string", Price::Scan(0), |meter| {
        [Text(template), List(list)] => format(template, &list.items, meter)?,
    }
}

/// What `string` makes of a value that is neither text nor a container.
pub(super) fn scalar(value: &Value) -> Option<String> {
    Some(match value {
        Bool(truth) => truth.to_string(),
        Int(number) => number.to_string(),
        Uint(number) => number.to_string(),
        Double(number) => double(*number),
        Duration(nanos) => format!("{}s", *nanos as f64 / SECOND as f64),
        Timestamp(instant) => instant.to_string(),
        Ip(address) => address.to_string(),
        Cidr(range) => range.to_string(),
        _ => return None,
    })
}

/// For an error's message.
pub(crate) fn brief(value: &Value) -> String {
    match value {
        Text(text) => text.chars().take(100).collect(),
        _ => scalar(value).unwrap_or_else(|| value.type_name().into()),
    }
}

fn with_exponent(text: &str) -> Option<(&str, i32)> {
    text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse().ok()?)))
}

/// As Go's `%g`.
fn double(number: f64) -> String {
    match with_exponent(&format!("{number:e}")) {
        Some((digits, exponent)) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ if number.is_infinite() => if number > 0.0 { "+Inf" } else { "-Inf" }.into(),
        _ => number.to_string(),
    }
}

enum Piece<'a> {
    Verbatim(&'a str),
    Clause { verb: char, precision: usize },
}

fn pieces(mut template: &str) -> Outcome<Vec<Piece<'_>>> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = template.split_once('%') {
        let digits = after.strip_prefix('.').map(|own| &own[..own.bytes().take_while(u8::is_ascii_digit).count()]);
        let precision = digits.map_or(Some(6), |own| own.parse().ok().filter(|&own| own <= MOST_PRECISION));
        let mut rest = after[digits.map_or(0, |own| 1 + own.len())..].chars();
        let piece = match (rest.next(), precision) {
            (Some('%'), _) if digits.is_none() => Piece::Verbatim("%"),
            (Some(verb), Some(precision)) if "sdfebxXo".contains(verb) => Piece::Clause { verb, precision },
            _ => return Err(Error::new("could not parse formatting clause")),
        };
        pieces.extend([Piece::Verbatim(before), piece]);
        template = rest.as_str();
    }
    pieces.push(Piece::Verbatim(template));
    Ok(pieces)
}

/// Checks a literal template against a literal list.
pub(super) fn check(template: &Expr, values: &Expr) -> Result<(), String> {
    let (Node::Literal(Text(template)), Node::List(values)) = (&template.node, &values.node) else { return Ok(()) };
    let pieces = pieces(template).map_err(|error| error.to_string())?;
    let verb = |piece: &Piece<'_>| if let Piece::Clause { verb, .. } = piece { Some(*verb) } else { None };
    let verbs: Vec<char> = pieces.iter().filter_map(verb).collect();
    if verbs.len() != values.len() {
        return Err(format!("the template has {} clauses for {} values", verbs.len(), values.len()));
    }
    let fits = |verb: char, type_: &Type| match type_ {
        Type::Dyn => true,
        Type::Int | Type::Uint => !"fe".contains(verb),
        Type::Double => "sfe".contains(verb),
        Type::String => "sfexX".contains(verb),
        Type::Bytes => "sxX".contains(verb),
        Type::Bool => "sb".contains(verb),
        Type::Opaque(_) | Type::Object(_) => false,
        _ => verb == 's',
    };
    let misfit = verbs.iter().zip(values).find(|(verb, own)| !own.optional && !fits(**verb, &own.value.type_));
    misfit.map_or(Ok(()), |(verb, own)| Err(format!("%{verb} cannot format a value of type '{}'", own.value.type_)))
}

fn format(template: &str, values: &[Value], meter: &mut Meter<'_>) -> Outcome<String> {
    let (mut out, mut values) = (String::new(), values.iter());
    for piece in pieces(template)? {
        match piece {
            Piece::Verbatim(text) => out.push_str(text),
            Piece::Clause { verb, precision } => {
                let value = or_fail(values.next(), "the template has more clauses than there are values")?;
                meter.charge(value.weight().saturating_mul(3))?;
                let text = clause(verb, precision, value);
                out +=
                    &text.ok_or_else(|| Error::new(format_args!("%{verb} cannot format a {}", value.type_name())))?;
            }
        }
    }
    Ok(out)
}

fn clause(verb: char, precision: usize, value: &Value) -> Option<String> {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let integer = |is_negative: bool, size: u64| {
        let sign = if is_negative { "-" } else { "" };
        match verb {
            'd' => Some(format!("{sign}{size}")),
            'b' => Some(format!("{sign}{size:b}")),
            'o' => Some(format!("{sign}{size:o}")),
            'x' => Some(format!("{sign}{size:x}")),
            _ => None,
        }
    };
    match (verb, value) {
        ('s', Text(text)) => Some(text.to_string()),
        ('s', Bytes(bytes)) => String::from_utf8(bytes.to_vec()).ok(),
        ('s', Null | Type(_) | List(_) | Map(_)) => as_literal(value),
        ('s', _) => scalar(value),
        ('X', _) => clause('x', precision, value).map(|text| text.to_uppercase()),
        ('x', Text(text)) => Some(hex(text.as_bytes())),
        ('x', Bytes(bytes)) => Some(hex(bytes)),
        ('b', Bool(truth)) => integer(false, (*truth).into()),
        ('f', Double(number)) => Some(grouped(&format!("{number:.precision$}"))),
        ('e', Double(number)) => Some(scientific(*number)),
        (_, Int(number)) => integer(*number < 0, number.unsigned_abs()),
        (_, Uint(number)) => integer(false, *number),
        _ => None,
    }
}

/// Kubernetes writes fixed and scientific numbers for the American locale.
fn grouped(number: &str) -> String {
    let (mut text, first) = (number.to_owned(), usize::from(number.starts_with('-')));
    for at in (first + 1..=number.find('.').unwrap_or(number.len())).rev().step_by(3).skip(1) {
        text.insert(at, ',');
    }
    text
}

fn scientific(number: f64) -> String {
    let text = format!("{number:.6e}");
    let Some((digits, exponent)) = with_exponent(&text) else { return text };
    let raised = |digit: char| digit.to_digit(10).and_then(|digit| "⁰¹²³⁴⁵⁶⁷⁸⁹".chars().nth(digit as usize));
    let power: String = format!("{:02}", exponent.abs()).chars().filter_map(raised).collect();
    format!("{digits}\u{a0}×\u{a0}10{}{power}", if exponent < 0 { "⁻" } else { "" })
}

/// How a value is shown inside a list or a map.
fn as_literal(value: &Value) -> Option<String> {
    Some(match value {
        Null => "null".into(),
        Type(name) => (*name).into(),
        Text(text) => quote(text),
        Bytes(bytes) => format!("b{}", quote(str::from_utf8(bytes).ok()?)),
        Double(number) => format!("{number:.6}"),
        Duration(_) => format!("duration({})", quote(&scalar(value)?)),
        Timestamp(_) => format!("timestamp({})", quote(&scalar(value)?)),
        List(list) => format!("[{}]", list.items.iter().map(as_literal).collect::<Option<Vec<_>>>()?.join(", ")),
        Map(map) => {
            let entry = |(key, value): &(Value, Value)| Some(format!("{}:{}", as_literal(key)?, as_literal(value)?));
            format!("{{{}}}", map.entries.iter().map(entry).collect::<Option<Vec<_>>>()?.join(", "))
        }
        _ => scalar(value)?,
    })
}
