//! The types that a function takes and gives.

use crate::Type;
use crate::unify::Unifier;

/// Written as `(int, A): list<A>` for a function, and `string.(int): bool` for a method. `A` and `B` stand for any
/// type. A suffix such as `for int uint` makes one signature for each of those types in place of `T`.
pub(crate) struct Signature {
    pub is_method: bool,
    /// With the receiver first.
    pub parameters: Vec<Type>,
    result: Type,
}

impl Signature {
    /// Alternatives have bars between them.
    pub(super) fn all(text: &'static str) -> Vec<Self> {
        let expand = |alternative: &'static str| {
            let (text, choices) = alternative.split_once(" for ").unwrap_or((alternative, "dyn"));
            choices.split_whitespace().map(move |choice| {
                let words = text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
                let mut words = words.map(|word| if word == "T" { choice } else { word }).peekable();
                let mut parameters: Vec<Type> =
                    std::iter::from_fn(|| words.peek().is_some().then(|| read(&mut words))).collect();
                Self { is_method: text.contains(".("), result: parameters.pop().unwrap_or(Type::Dyn), parameters }
            })
        };
        text.split('|').flat_map(expand).collect()
    }

    /// The parameters and the result, with new unknowns for `A` and `B`.
    pub(crate) fn instance(&self, unifier: &mut Unifier) -> (Vec<Type>, Type) {
        fn fill(type_: &Type, unknowns: &mut [Option<Type>; 2], unifier: &mut Unifier) -> Type {
            match type_ {
                &Type::Unknown(letter) => unknowns[letter].get_or_insert_with(|| unifier.unknown()).clone(),
                Type::Container(container, parts) => {
                    Type::Container(*container, parts.iter().map(|part| fill(part, unknowns, unifier)).collect())
                }
                _ => type_.clone(),
            }
        }

        let unknowns = &mut [None, None];
        let parameters = self.parameters.iter().map(|own| fill(own, unknowns, unifier)).collect();
        (parameters, fill(&self.result, unknowns, unifier))
    }
}

fn read(words: &mut dyn Iterator<Item = &'static str>) -> Type {
    match words.next().unwrap_or_default() {
        "dyn" => Type::Dyn,
        "bool" => Type::Bool,
        "int" => Type::Int,
        "uint" => Type::Uint,
        "double" => Type::Double,
        "string" => Type::String,
        "bytes" => Type::Bytes,
        "duration" => Type::Duration,
        "timestamp" => Type::Timestamp,
        "type" => Type::Type,
        "list" => Type::list(read(words)),
        "map" => Type::map(read(words), read(words)),
        "optional" => Type::optional(read(words)),
        "A" => Type::Unknown(0),
        "B" => Type::Unknown(1),
        name => Type::Opaque(name),
    }
}
