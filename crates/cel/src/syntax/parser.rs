//! Builds a tree from tokens, and recognizes the macros.

use keelson_api::Str;

use super::lexer::{self, Token};
use super::{Access, Call, Element, Expr, Fold, Loop, Node, Problem, problem};
use crate::{Type, Value};

const MOST_CHARACTERS: usize = 100_000;
/// These two keep every walk of a tree within a thread's stack.
const MOST_BRACKETS: usize = 100;
const MOST_HEIGHT: usize = 250;

const RESERVED: [&str; 17] = [
    "as",
    "break",
    "const",
    "continue",
    "else",
    "for",
    "function",
    "if",
    "import",
    "let",
    "loop",
    "namespace",
    "package",
    "return",
    "var",
    "void",
    "while",
];
/// From the loosest to the tightest.
const OPERATORS: [&[&str]; 5] =
    [&["||"], &["&&"], &["==", "!=", "<", "<=", ">", ">=", "in"], &["+", "-"], &["*", "/", "%"]];

type Parsed<T = Expr> = Result<T, Problem>;

pub(crate) fn parse(text: &str) -> Parsed {
    if text.chars().nth(MOST_CHARACTERS).is_some() {
        return problem(0, format_args!("the expression has more than {MOST_CHARACTERS} characters"));
    }
    let mut parser = Parser { tokens: lexer::tokens(text)?, next: 0, depth: 0 };
    let tree = parser.expression()?;
    match parser.peek() {
        (Token::End, _) => Ok(tree),
        _ => parser.unexpected("an operator"),
    }
}

fn build(at: usize, node: Node) -> Parsed {
    let height = 1 + node.children().iter().map(|child| child.height).max().unwrap_or(0);
    if height > MOST_HEIGHT {
        return problem(at, format_args!("the expression nests more than {MOST_HEIGHT} operations deep"));
    }
    Ok(Expr { node, at, type_: Type::Dyn, height })
}

fn call(at: usize, name: &str, is_method: bool, arguments: Vec<Expr>) -> Parsed {
    build(at, Node::Call(Box::new(Call { name: name.into(), is_method, arguments, function: None })))
}

struct Parser<'a> {
    tokens: Vec<(Token<'a>, usize)>,
    /// It never passes the final `End`.
    next: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> (&Token<'a>, usize) {
        let (token, at) = &self.tokens[self.next];
        (token, *at)
    }

    fn takes(&mut self, wanted: &str) -> bool {
        let found = matches!(self.peek(), (Token::Symbol(symbol), _) if *symbol == wanted);
        self.next += usize::from(found);
        found
    }

    fn unexpected<T>(&self, wanted: &str) -> Parsed<T> {
        problem(self.peek().1, format_args!("Syntax error: expected {wanted}"))
    }

    fn expect(&mut self, symbol: &str) -> Parsed<()> {
        if self.takes(symbol) { Ok(()) } else { self.unexpected(&format!("'{symbol}'")) }
    }

    fn name(&mut self) -> Parsed<&'a str> {
        let (&Token::Name(name), _) = self.peek() else { return self.unexpected("a name") };
        self.next += 1;
        Ok(name)
    }

    fn expression(&mut self) -> Parsed {
        if self.depth == MOST_BRACKETS {
            return problem(self.peek().1, format_args!("the expression nests more than {MOST_BRACKETS} levels deep"));
        }
        self.depth += 1;
        let mut tree = self.operations()?;
        if self.takes("?") {
            tree = self.choice(tree)?;
        }
        self.depth -= 1;
        Ok(tree)
    }

    fn choice(&mut self, condition: Expr) -> Parsed {
        let (at, then) = (self.peek().1, self.operations()?);
        self.expect(":")?;
        build(at, Node::Choice(Box::new([condition, then, self.expression()?])))
    }

    /// Binary operators wait on a stack, so that only brackets recurse.
    fn operations(&mut self) -> Parsed {
        let mut waiting: Vec<(Expr, &str, usize, usize)> = Vec::new();
        loop {
            let mut right = self.unary()?;
            let operator = match self.peek() {
                (&Token::Symbol(symbol), at) => {
                    OPERATORS.iter().position(|level| level.contains(&symbol)).map(|level| (symbol, level, at))
                }
                _ => None,
            };
            while let Some((left, symbol, _, at)) = waiting.pop_if(|top| operator.is_none_or(|next| next.1 <= top.2)) {
                right = combine(at, symbol, left, right)?;
            }
            let Some((symbol, level, at)) = operator else { return Ok(right) };
            self.next += 1;
            waiting.push((right, symbol, level, at));
        }
    }

    fn unary(&mut self) -> Parsed {
        let (at, first) = (self.peek().1, self.next);
        let symbol = if matches!(self.peek().0, Token::Symbol("!")) { "!" } else { "-" };
        while self.takes(symbol) {}
        let mut negates = (self.next - first) % 2 == 1;
        let mut tree = match *self.peek().0 {
            Token::Integer(magnitude) => {
                let is_negative = symbol == "-" && std::mem::take(&mut negates);
                self.integer(if is_negative { -i128::from(magnitude) } else { magnitude.into() })
            }
            _ => self.primary(),
        }?;
        while let (&Token::Symbol(symbol @ ("." | "[")), at) = self.peek() {
            self.next += 1;
            tree = if symbol == "." { self.member(at, tree) } else { self.index(at, tree) }?;
        }
        if negates { call(at, symbol, false, vec![tree]) } else { Ok(tree) }
    }

    fn integer(&mut self, number: i128) -> Parsed {
        let at = self.peek().1;
        self.next += 1;
        let number = i64::try_from(number).or_else(|_| problem(at, "Syntax error: the number is out of range"))?;
        build(at, Node::Literal(Value::Int(number)))
    }

    fn access(&mut self) -> Access {
        if self.takes("?") { Access::Optional } else { Access::Plain }
    }

    fn index(&mut self, at: usize, operand: Expr) -> Parsed {
        let (access, key) = (self.access(), self.expression()?);
        self.expect("]")?;
        build(at, Node::Index(Box::new([operand, key]), access))
    }

    fn member(&mut self, at: usize, operand: Expr) -> Parsed {
        let (access, name) = (self.access(), self.name()?);
        if access == Access::Plain && self.takes("(") {
            return method(at, operand, name, self.series(")", Self::expression)?);
        }
        build(at, Node::Select(Box::new(operand), name.into(), access))
    }

    fn primary(&mut self) -> Parsed {
        let at = self.peek().1;
        let node = if let Token::Literal(value) = self.peek().0 {
            let literal = Node::Literal(value.clone());
            self.next += 1;
            literal
        } else if self.takes("(") {
            let inner = self.expression();
            return inner.and_then(|inner| self.expect(")").map(|()| inner));
        } else if self.takes("[") {
            Node::List(self.series("]", Self::item)?)
        } else if self.takes("{") {
            Node::Map(self.series("}", Self::entry)?)
        } else {
            return self.named(at);
        };
        build(at, node)
    }

    fn item(&mut self) -> Parsed<Element> {
        Ok(Element { optional: self.takes("?"), value: self.expression()? })
    }

    fn entry(&mut self) -> Parsed<(Expr, Element)> {
        let (optional, key) = (self.takes("?"), self.expression()?);
        self.expect(":")?;
        Ok((key, Element { optional, value: self.expression()? }))
    }

    fn named(&mut self, at: usize) -> Parsed {
        self.takes(".");
        let name = self.name().or_else(|_| self.unexpected("a value"))?;
        if RESERVED.contains(&name) {
            problem(at, format_args!("reserved identifier: {name}"))
        } else if self.takes("(") {
            function(at, name, self.series(")", Self::expression)?)
        } else {
            build(at, Node::Variable(name.into()))
        }
    }

    /// Items with commas between them. A list or a map may have one at its end too.
    fn series<T>(&mut self, end: &str, item: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !((items.is_empty() || end != ")") && self.takes(end)) {
            items.push(item(self)?);
            if !self.takes(",") {
                self.expect(end)?;
                break;
            }
        }
        Ok(items)
    }
}

fn combine(at: usize, symbol: &str, mut left: Expr, right: Expr) -> Parsed {
    let decider = match symbol {
        "||" => true,
        "&&" => false,
        _ => return call(at, symbol, false, vec![left, right]),
    };
    // A long chain stays flat.
    match &mut left.node {
        Node::Logic(own, terms) if *own == decider && right.height < MOST_HEIGHT => {
            left.height = left.height.max(right.height + 1);
            terms.push(right);
            Ok(left)
        }
        _ => build(at, Node::Logic(decider, vec![left, right])),
    }
}

fn function(at: usize, name: &str, mut arguments: Vec<Expr>) -> Parsed {
    let is_test = name == "has" && arguments.len() == 1;
    match arguments.pop_if(|_| is_test) {
        None => call(at, name, false, arguments),
        Some(Expr { node: Node::Select(operand, field, Access::Plain), at, .. }) => {
            build(at, Node::Select(operand, field, Access::Test))
        }
        Some(_) => problem(at, "has() takes the selection of a field, as in has(a.b)"),
    }
}

fn method(at: usize, target: Expr, name: &str, mut arguments: Vec<Expr>) -> Parsed {
    let count = arguments.len();
    let as_macro = match (name, count) {
        ("all", 2 | 3) => Some((Fold::All, count - 1)),
        ("exists", 2 | 3) => Some((Fold::Exists, count - 1)),
        ("exists_one", 2 | 3) | ("existsOne", 3) => Some((Fold::ExistsOne, count - 1)),
        ("filter", 2) => Some((Fold::Filter, 1)),
        ("map", 2 | 3) => Some((Fold::ToList, 1)),
        ("transformList", 3 | 4) => Some((Fold::ToList, 2)),
        ("transformMap", 3 | 4) => Some((Fold::ToMap, 2)),
        ("transformMapEntry", 3 | 4) => Some((Fold::ToEntries, 2)),
        ("optMap", 2) => Some((Fold::OptionalMap, 1)),
        ("optFlatMap", 2) => Some((Fold::OptionalFlatMap, 1)),
        _ => None,
    };
    let is_fallback = matches!((name, count), ("or" | "orValue", 1));
    match (arguments.pop_if(|_| as_macro.is_some() || is_fallback), as_macro) {
        (Some(body), Some((fold, variables))) => {
            let filter = arguments.split_off(variables).pop();
            let own = Loop { fold, range: target, names: loop_variables(arguments)?, filter, body };
            build(at, Node::Loop(Box::new(own)))
        }
        (Some(other), None) => build(at, Node::Fallback { pair: Box::new([target, other]), unwraps: name != "or" }),
        (None, _) => {
            arguments.insert(0, target);
            call(at, name, true, arguments)
        }
    }
}

fn loop_variables(arguments: Vec<Expr>) -> Parsed<Vec<Str>> {
    let mut names = Vec::new();
    for argument in arguments {
        match argument.node {
            Node::Variable(name) if !names.contains(&name) => names.push(name),
            _ => return problem(argument.at, "a loop's variable must be a plain name of its own"),
        }
    }
    Ok(names)
}
