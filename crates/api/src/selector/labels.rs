use std::{fmt, iter::Peekable, str::FromStr, vec};

use super::{SelectorError, check_size};
use crate::core::v1::NodeSelectorRequirement;
use crate::meta::v1::LabelSelector;
use crate::{Map, Str, names};

/// Requirements on labels, all of which must hold. The default matches everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq)]
struct Requirement {
    key: Str,
    test: Test,
}

#[derive(Clone, Debug, PartialEq)]
enum Test {
    Equals(Str),
    NotEquals(Str),
    In(Vec<Str>),
    NotIn(Vec<Str>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

impl Selector {
    pub fn from_labels(labels: &Map<Str>) -> Self {
        let equals = |(key, value): (&Str, &Str)| Requirement { key: key.clone(), test: Test::Equals(value.clone()) };
        Self(labels.iter().map(equals).collect())
    }

    pub fn from_api(selector: &LabelSelector) -> Result<Self, SelectorError> {
        let mut requirements = Self::from_labels(&selector.match_labels).0;
        for term in &selector.match_expressions {
            requirements.push(Requirement { key: term.key.clone(), test: Test::of_set(&term.operator, &term.values)? });
        }
        Self::checked(requirements)
    }

    /// Terms of a node selector, which may also compare numbers.
    pub fn from_node_terms(terms: &[NodeSelectorRequirement]) -> Result<Self, SelectorError> {
        let requirement = |term: &NodeSelectorRequirement| {
            let test = match (term.operator.as_str(), term.values.as_slice()) {
                ("Gt", [bound]) => Test::Above(number(bound)?),
                ("Lt", [bound]) => Test::Below(number(bound)?),
                (operator, values) => Test::of_set(operator, values)?,
            };
            Ok(Requirement { key: term.key.clone(), test })
        };
        Self::checked(terms.iter().map(requirement).collect::<Result<_, _>>()?)
    }

    fn checked(mut requirements: Vec<Requirement>) -> Result<Self, SelectorError> {
        for Requirement { key, test } in &requirements {
            names::qualified_name(key).map_err(|rule| SelectorError(format!("the key {key:?} {rule}")))?;
            for value in test.values() {
                names::label_value(value).map_err(|rule| SelectorError(format!("the value {value:?} {rule}")))?;
            }
        }
        requirements.sort_by(|left, right| left.key.cmp(&right.key));
        Ok(Self(requirements))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: &Map<Str>) -> bool {
        self.0.iter().all(|requirement| requirement.test.passes(labels.get(&requirement.key)))
    }
}

impl Test {
    fn of_set(operator: &str, values: &[Str]) -> Result<Self, SelectorError> {
        let mut values = values.to_vec();
        values.sort();
        match (operator, values.is_empty()) {
            ("In", false) => Ok(Self::In(values)),
            ("NotIn", false) => Ok(Self::NotIn(values)),
            ("Exists", true) => Ok(Self::Exists),
            ("DoesNotExist", true) => Ok(Self::Absent),
            ("In" | "NotIn" | "Exists" | "DoesNotExist" | "Gt" | "Lt", _) => {
                Err(SelectorError(format!("the operator {operator} cannot take {} values", values.len())))
            }
            _ => Err(SelectorError(format!("{operator:?} is not an operator"))),
        }
    }

    fn values(&self) -> &[Str] {
        match self {
            Self::Equals(value) | Self::NotEquals(value) => std::slice::from_ref(value),
            Self::In(values) | Self::NotIn(values) => values,
            _ => &[],
        }
    }

    fn passes(&self, label: Option<&Str>) -> bool {
        let listed = || label.is_some_and(|label| self.values().binary_search(label).is_ok());
        let number = || label.and_then(|label| label.parse::<i64>().ok());
        match self {
            Self::Equals(_) | Self::In(_) => listed(),
            Self::NotEquals(_) | Self::NotIn(_) => !listed(),
            Self::Exists => label.is_some(),
            Self::Absent => label.is_none(),
            Self::Above(bound) => number().is_some_and(|number| number > *bound),
            Self::Below(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

fn number(text: &str) -> Result<i64, SelectorError> {
    text.parse().map_err(|_| SelectorError(format!("a comparison needs a whole number, not {text:?}")))
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Requirement { key, test }) in self.0.iter().enumerate() {
            formatter.write_str(if index == 0 { "" } else { "," })?;
            match test {
                Test::Equals(value) => write!(formatter, "{key}={value}"),
                Test::NotEquals(value) => write!(formatter, "{key}!={value}"),
                Test::In(values) => write!(formatter, "{key} in ({})", values.join(",")),
                Test::NotIn(values) => write!(formatter, "{key} notin ({})", values.join(",")),
                Test::Exists => write!(formatter, "{key}"),
                Test::Absent => write!(formatter, "!{key}"),
                Test::Above(bound) => write!(formatter, "{key}>{bound}"),
                Test::Below(bound) => write!(formatter, "{key}<{bound}"),
            }?;
        }
        Ok(())
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        check_size(text)?;
        let (mut tokens, mut requirements) = (Tokens::of(text), Vec::new());
        while tokens.0.peek().is_some() {
            if !requirements.is_empty() {
                tokens.expect(",")?;
            }
            requirements.push(tokens.requirement()?);
        }
        Self::checked(requirements)
    }
}

const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '<', '>'];

struct Tokens<'a>(Peekable<vec::IntoIter<&'a str>>);

impl<'a> Tokens<'a> {
    fn of(text: &'a str) -> Self {
        let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
        while !rest.is_empty() {
            let word = rest.find(|letter: char| letter.is_whitespace() || SYMBOLS.contains(&letter));
            let length = match word {
                Some(0) if rest.starts_with("==") || rest.starts_with("!=") => 2,
                Some(0) => 1,
                _ => word.unwrap_or(rest.len()),
            };
            tokens.push(&rest[..length]);
            rest = rest[length..].trim_start();
        }
        Self(tokens.into_iter().peekable())
    }

    fn take(&mut self, symbol: &str) -> bool {
        self.0.next_if(|&token| token == symbol).is_some()
    }

    fn expect(&mut self, symbol: &str) -> Result<(), SelectorError> {
        if self.take(symbol) { Ok(()) } else { Err(self.unexpected(&format!("'{symbol}'"))) }
    }

    fn unexpected(&mut self, wanted: &str) -> SelectorError {
        let found = self.0.peek().map_or("the end".to_owned(), |token| format!("{token:?}"));
        SelectorError(format!("expected {wanted}, found {found}"))
    }

    /// The next word, or the empty string before a symbol.
    fn word(&mut self) -> Str {
        self.0.next_if(|token| !token.starts_with(SYMBOLS)).unwrap_or("").into()
    }

    fn requirement(&mut self) -> Result<Requirement, SelectorError> {
        let (negated, key) = (self.take("!"), self.word());
        let test = if key.is_empty() {
            return Err(self.unexpected("a label's key"));
        } else if negated {
            Test::Absent
        } else if self.take("=") || self.take("==") {
            Test::Equals(self.word())
        } else if self.take("!=") {
            Test::NotEquals(self.word())
        } else if self.take("in") {
            Test::In(self.set()?)
        } else if self.take("notin") {
            Test::NotIn(self.set()?)
        } else if self.take(">") {
            Test::Above(number(&self.word())?)
        } else if self.take("<") {
            Test::Below(number(&self.word())?)
        } else {
            Test::Exists
        };
        Ok(Requirement { key, test })
    }

    fn set(&mut self) -> Result<Vec<Str>, SelectorError> {
        self.expect("(")?;
        let mut values = vec![self.word()];
        while self.take(",") {
            values.push(self.word());
        }
        self.expect(")")?;
        values.sort();
        Ok(values)
    }
}
