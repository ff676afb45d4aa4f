//! Expressions as trees.

mod lexer;
mod parser;

use std::fmt::Display;

use keelson_api::Str;

pub(crate) use self::parser::parse;
use crate::library::Function;
use crate::{Type, Value};

/// Why a text does not compile.
pub(crate) struct Problem {
    /// In bytes.
    pub at: usize,
    pub what: String,
}

pub(crate) fn problem<T>(at: usize, what: impl Display) -> Result<T, Problem> {
    Err(Problem { at, what: what.to_string() })
}

pub(crate) struct Expr {
    pub node: Node,
    pub at: usize,
    /// The checker fills it in.
    pub type_: Type,
    height: usize,
}

pub(crate) enum Node {
    Literal(Value),
    Variable(Str),
    /// A loop's variable, by its place among those in scope. The checker makes it from a `Variable`.
    Local(usize),
    Select(Box<Expr>, Str, Access),
    /// The container and the key.
    Index(Box<[Expr; 2]>, Access),
    Call(Box<Call>),
    /// `||` if the value that decides it is true, and `&&` if that is false.
    Logic(bool, Vec<Expr>),
    Choice(Box<[Expr; 3]>),
    /// `or`, or `orValue` if it unwraps. The alternative is evaluated only if needed.
    Fallback {
        pair: Box<[Expr; 2]>,
        unwraps: bool,
    },
    List(Vec<Element>),
    Map(Vec<(Expr, Element)>),
    Loop(Box<Loop>),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Plain,
    Optional,
    /// `has`.
    Test,
}

pub(crate) struct Call {
    pub name: Str,
    /// The first argument stands before the dot.
    pub is_method: bool,
    pub arguments: Vec<Expr>,
    /// The checker fills it in.
    pub function: Option<&'static Function>,
}

pub(crate) struct Element {
    pub value: Expr,
    /// The value is an optional, and is left out if that is empty.
    pub optional: bool,
}

/// Any of the macros that bind variables.
pub(crate) struct Loop {
    pub fold: Fold,
    pub range: Expr,
    pub names: Vec<Str>,
    pub filter: Option<Expr>,
    pub body: Expr,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fold {
    All,
    Exists,
    ExistsOne,
    Filter,
    ToList,
    ToMap,
    ToEntries,
    OptionalMap,
    OptionalFlatMap,
}

/// Shared and exclusive walks have one definition.
macro_rules! children {
    ($node:expr, $iter:ident, $($borrow:tt)+) => {
        match $node {
            Node::Literal(_) | Node::Variable(_) | Node::Local(_) => Vec::new(),
            Node::Select(operand, ..) => vec![$($borrow)+ **operand],
            Node::Index(pair, _) | Node::Fallback { pair, .. } => pair.$iter().collect(),
            Node::Call(call) => call.arguments.$iter().collect(),
            Node::Logic(_, terms) => terms.$iter().collect(),
            Node::Choice(parts) => parts.$iter().collect(),
            Node::List(items) => items.$iter().map(|item| $($borrow)+ item.value).collect(),
            Node::Map(entries) => entries.$iter().flat_map(|(key, item)| [key, $($borrow)+ item.value]).collect(),
            Node::Loop(own) => {
                let Loop { range, filter, body, .. } = $($borrow)+ **own;
                [range, body].into_iter().chain(filter).collect()
            }
        }
    };
}

impl Node {
    fn children(&self) -> Vec<&Expr> {
        children!(self, iter, &)
    }

    pub(crate) fn children_mut(&mut self) -> Vec<&mut Expr> {
        children!(self, iter_mut, &mut)
    }
}

impl Expr {
    pub(crate) fn mentions(&self, variable: &str) -> bool {
        matches!(&self.node, Node::Variable(name) if name == variable)
            || self.node.children().iter().any(|child| child.mentions(variable))
    }

    /// The text of a name with any number of dots, such as `net.IP`.
    pub(crate) fn dotted_name(&self) -> Option<Str> {
        match &self.node {
            Node::Variable(name) => Some(name.clone()),
            Node::Select(operand, field, Access::Plain) => Some(operand.dotted_name()? + "." + field),
            _ => None,
        }
    }
}
