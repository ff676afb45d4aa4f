//! The Common Expression Language as Kubernetes 1.34 has it.
//!
//! An [`Environment`] declares variables and compiles text into a [`Program`]: parsed, checked for types, and open to
//! an estimate of its cost. Evaluation draws on a [`Budget`]. [`admission`] has the variables of webhooks and policies.

pub mod admission;
mod check;
mod estimate;
mod evaluate;
pub mod formats;
mod library;
mod meter;
mod pattern;
mod price;
mod shape;
mod syntax;
mod types;
mod unify;
mod value;

use keelson_api::Str;

pub use self::evaluate::Bindings;
pub use self::library::authorizer::{Authorizer, Check, Decision};
pub use self::meter::{Budget, Error, MOST_PER_EXPRESSION};
pub use self::pattern::Pattern;
pub use self::shape::{Form, Order, Shape};
use self::syntax::{Expr, Problem};
pub use self::types::Type;
pub use self::value::Value;

/// The variables that expressions may name. A name may have dots in it.
#[derive(Clone, Default)]
pub struct Environment(Vec<(Str, Type)>);

pub struct Program(Expr);

impl Environment {
    pub fn with(mut self, name: &str, type_: Type) -> Self {
        self.0.push((name.into(), type_));
        self
    }

    fn find(&self, name: &str) -> Option<&Type> {
        self.0.iter().rfind(|(known, _)| known == name).map(|(_, type_)| type_)
    }

    /// The error says where in the text the problem is.
    pub fn compile(&self, text: &str) -> Result<Program, String> {
        let compiled = syntax::parse(text).and_then(|mut tree| check::check(self, &mut tree).map(|()| tree));
        compiled.map(Program).map_err(|Problem { at, what }| {
            let before = &text[..text.floor_char_boundary(at)];
            let (line, column) = (before.split('\n').count(), before.chars().rev().take_while(|&c| c != '\n').count());
            format!("compilation failed: ERROR: <input>:{line}:{}: {what}", column + 1)
        })
    }

    /// Compiles an expression whose result must be of one of these types.
    pub fn compile_as(&self, text: &str, wanted: &[Type]) -> Result<Program, String> {
        let program = self.compile(text)?;
        if wanted.contains(program.result()) {
            return Ok(program);
        }
        let names: Vec<String> = wanted.iter().map(Type::to_string).collect();
        Err(format!("must evaluate to {}, but its type is {}", names.join(" or "), program.result()))
    }
}

impl Program {
    pub fn result(&self) -> &Type {
        &self.0.type_
    }

    pub fn mentions(&self, variable: &str) -> bool {
        self.0.mentions(variable)
    }

    /// The most that one evaluation can cost, if every variable is a value of this shape.
    pub fn worst_cost(&self, shape: &Shape) -> u64 {
        estimate::worst_cost(&self.0, shape)
    }

    pub fn evaluate(&self, bindings: &dyn Bindings, budget: &Budget) -> Result<Value, Error> {
        evaluate::run(&self.0, bindings, budget)
    }

    /// Evaluates a condition.
    pub fn holds(&self, bindings: &dyn Bindings, budget: &Budget) -> Result<bool, Error> {
        self.evaluate(bindings, budget)?.truth()
    }

    /// Evaluates the expression for a message. It gives nothing unless the result is one short line of text.
    pub fn message(&self, bindings: &dyn Bindings, budget: &Budget) -> Result<Option<String>, Error> {
        const LONGEST: usize = 5 * 1024;
        match self.evaluate(bindings, budget) {
            Ok(Value::Text(text)) => {
                let text = text.trim();
                Ok(((1..=LONGEST).contains(&text.len()) && !text.contains('\n')).then(|| text.to_owned()))
            }
            Ok(_) | Err(Error::Failed(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
