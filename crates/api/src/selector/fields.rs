use std::{mem, str::FromStr};

use super::{SelectorError, check_size};
use crate::Str;

/// Terms such as `spec.nodeName=a,status.phase!=Failed`, all of which must hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldSelector(Vec<Term>);

#[derive(Clone, Debug, PartialEq)]
struct Term {
    field: Str,
    value: Str,
    equal: bool,
}

impl FieldSelector {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|term| term.field.as_str())
    }

    /// The one value that `field` may have, if the selector pins it.
    pub fn required_value(&self, field: &str) -> Option<&str> {
        self.0.iter().find(|term| term.equal && term.field == field).map(|term| term.value.as_str())
    }

    pub fn require(&mut self, field: &str, value: &str) {
        self.0.push(Term { field: field.into(), value: value.into(), equal: true });
    }

    pub fn matches(&self, value_of: &dyn Fn(&str) -> Str) -> bool {
        self.0.iter().all(|term| (value_of(&term.field) == term.value) == term.equal)
    }
}

impl FromStr for FieldSelector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        check_size(text)?;
        let mut escaped = false;
        let is_separator = |letter: char| {
            let is_literal = mem::take(&mut escaped);
            escaped = !is_literal && letter == '\\';
            !is_literal && letter == ','
        };
        text.split(is_separator).filter(|term| !term.is_empty()).map(parse_term).collect::<Result<_, _>>().map(Self)
    }
}

fn parse_term(term: &str) -> Result<Term, SelectorError> {
    let (left, right) =
        term.split_once('=').ok_or_else(|| SelectorError(format!("{term:?} needs '=', '==' or '!=' and a value")))?;
    let (field, escaped, equal) = match left.strip_suffix('!') {
        Some(field) => (field, right, false),
        None => (left, right.strip_prefix('=').unwrap_or(right), true),
    };
    let (mut value, mut letters) = (Str::default(), escaped.chars());
    while let Some(letter) = letters.next() {
        let literal = match letter {
            '\\' => letters.next().filter(|next| matches!(next, '\\' | ',' | '=')),
            '=' => None,
            plain => Some(plain),
        };
        let misused = || SelectorError(format!(r"in {term:?}, write '\', ',' and '=' as '\\', '\,' and '\='"));
        value.push(literal.ok_or_else(misused)?);
    }
    Ok(Term { field: field.into(), value, equal })
}
