//! The functions and operators. Each is declared once: its signatures, its price and what it does.

/// A row is a name, signatures in the notation of [`Signature`], a price, and a result for each pattern of arguments.
macro_rules! functions {
    ($($name:literal $signatures:expr, $price:expr, |$meter:pat_param| {
        $($arguments:pat $(if $guard:expr)? => $result:expr,)+
    })*) => {
        pub(super) static FUNCTIONS: &[$crate::library::Function] = &[$($crate::library::Function {
            name: $name,
            signatures: $signatures,
            price: $price,
            run: |arguments, $meter| match arguments {
                $($arguments $(if $guard)? => Ok($crate::Value::from($result)),)+
                _ => Err($crate::Error::no_overload($name, arguments)),
            },
        }),*];
    };
}

pub(crate) mod authorizer;
mod conversions;
mod formatting;
mod lists;
mod named_formats;
mod network;
mod operators;
mod optionals;
mod patterns;
mod quantities;
mod signature;
mod strings;
mod time;

use std::collections::HashMap;
use std::sync::LazyLock;

pub(crate) use self::formatting::brief;
pub(crate) use self::signature::Signature;
use crate::meter::Meter;
use crate::price::{Extent, Price};
use crate::syntax::{Call, Node};
use crate::{Budget, Error, Value};

type Outcome<T = Value> = Result<T, Error>;

const UNIT: Price = Price::Fixed(1);

/// The operators that have nodes of their own.
const OPERATORS: [(&str, &str); 5] = [
    ("?:", "(bool, A, A): A"),
    ("or", "(optional<A>, optional<A>): optional<A>"),
    ("orValue", "(optional<A>, A): A"),
    (
        "[]",
        "(list<A>, int): A | (map<A, B>, A): B \
         | (optional<list<A>>, int): optional<A> | (optional<map<A, B>>, A): optional<B>",
    ),
    (
        "[?]",
        "(list<A>, int): optional<A> | (map<A, B>, A): optional<B> \
         | (optional<list<A>>, int): optional<A> | (optional<map<A, B>>, A): optional<B>",
    ),
];

pub(crate) struct Function {
    name: &'static str,
    signatures: &'static str,
    pub price: Price,
    run: fn(&[Value], &mut Meter<'_>) -> Outcome,
}

impl Function {
    pub(crate) fn call(&self, arguments: &[Value], meter: &mut Meter<'_>) -> Outcome {
        let extents: [Extent; 3] = std::array::from_fn(|at| Extent::of(arguments.get(at).unwrap_or(&Value::Null)));
        let cost = self.price.cost(&extents[..arguments.len().min(3)]);
        meter.charge(cost.max(1).saturating_add(self.price.surcharge(arguments)))?;
        (self.run)(arguments, meter)
    }
}

static FUNCTIONS: LazyLock<HashMap<&str, (&Function, Vec<Signature>)>> = LazyLock::new(|| {
    let libraries = [
        authorizer::FUNCTIONS,
        conversions::FUNCTIONS,
        formatting::FUNCTIONS,
        lists::FUNCTIONS,
        named_formats::FUNCTIONS,
        network::FUNCTIONS,
        operators::FUNCTIONS,
        optionals::FUNCTIONS,
        patterns::FUNCTIONS,
        quantities::FUNCTIONS,
        strings::FUNCTIONS,
        time::FUNCTIONS,
    ];
    libraries.into_iter().flatten().map(|own| (own.name, (own, Signature::all(own.signatures)))).collect()
});

pub(crate) fn find(name: &str) -> Option<(&'static Function, &'static [Signature])> {
    FUNCTIONS.get(name).map(|(function, signatures)| (*function, signatures.as_slice()))
}

pub(crate) fn operator(name: &str) -> &'static [Signature] {
    static PARSED: LazyLock<[(&str, Vec<Signature>); 5]> =
        LazyLock::new(|| OPERATORS.map(|(name, signatures)| (name, Signature::all(signatures))));
    PARSED.iter().find(|(known, _)| *known == name).map_or(&[], |(_, signatures)| signatures)
}

/// Finds the faults that a call's literal arguments give away, and compiles a literal pattern.
pub(crate) fn prepare(call: &mut Call) -> Result<(), String> {
    let Some(function) = call.function else { return Ok(()) };
    match call.arguments.as_mut_slice() {
        [_, pattern, ..] if function.price == Price::Match => patterns::compile_ahead(pattern),
        [template, values] if function.name == "format" => formatting::check(template, values),
        [only] if conversions::FUNCTIONS.iter().any(|own| own.name == function.name) => {
            let Node::Literal(value) = &only.node else { return Ok(()) };
            let outcome =
                function.call(std::slice::from_ref(value), &mut Meter::new(&Vec::new(), &Budget::for_validation()));
            outcome.map(drop).map_err(|error| format!("invalid {} argument: {error}", function.name))
        }
        _ => Ok(()),
    }
}

fn or_fail<T>(value: Option<T>, why: &str) -> Outcome<T> {
    value.ok_or_else(|| Error::new(why))
}

/// `what` follows "is not".
fn parsed<T>(value: Option<T>, text: &str, what: &str) -> Outcome<T> {
    value.ok_or_else(|| Error::new(format_args!("{:?} is not {what}", &text[..text.floor_char_boundary(100)])))
}

/// Makes a list of strings, paying as it goes.
fn texts<'a>(texts: impl Iterator<Item = &'a str>, meter: &mut Meter<'_>) -> Outcome<Vec<Value>> {
    let paid = |(index, text): (usize, &str)| meter.charge((index % 4 == 3).into()).map(|()| text.into());
    texts.enumerate().map(paid).collect()
}
