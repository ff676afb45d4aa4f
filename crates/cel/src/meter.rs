//! The bounds on evaluation.

use std::{cell::Cell, fmt};

use crate::{Bindings, Value};

/// The most that one evaluation of one expression may cost.
pub const MOST_PER_EXPRESSION: u64 = 1_000_000;
/// Variables evaluate further expressions, so the height of one tree is no bound on the stack.
const MOST_DEPTH: usize = 300;

#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    /// The expression is wrong for these values. `||`, `&&`, `all` and `exists` can outvote this.
    Failed(String),
    TooCostly,
    OutOfBudget,
}

impl Error {
    pub(crate) fn new(why: impl fmt::Display) -> Self {
        const LONGEST: usize = 512;
        let mut text = why.to_string();
        text.truncate(text.floor_char_boundary(LONGEST));
        Self::Failed(text)
    }

    pub(crate) fn no_overload(name: &str, given: &[Value]) -> Self {
        let types: Vec<&str> = given.iter().map(Value::type_name).collect();
        Self::new(format_args!("no such overload: '{name}' applied to ({})", types.join(", ")))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Failed(why) => why,
            Self::TooCostly => "operation cancelled: actual cost limit exceeded",
            Self::OutOfBudget => "the expressions have used up their cost budget",
        })
    }
}

/// What a number of evaluations may cost together.
pub struct Budget {
    left: Cell<u64>,
    depth: Cell<usize>,
}

impl Budget {
    /// For all the rules on one custom object, or all the validations of one binding of a policy.
    pub fn for_validation() -> Self {
        Self::of(10_000_000)
    }

    pub fn for_match_conditions() -> Self {
        Self::of(2_500_000)
    }

    fn of(cost: u64) -> Self {
        Self { left: cost.into(), depth: 0.into() }
    }
}

/// One evaluation's account.
pub(crate) struct Meter<'a> {
    pub bindings: &'a dyn Bindings,
    pub budget: &'a Budget,
    spent: u64,
}

impl<'a> Meter<'a> {
    pub(crate) fn new(bindings: &'a dyn Bindings, budget: &'a Budget) -> Self {
        Self { bindings, budget, spent: 0 }
    }

    /// Work is paid for before it is done.
    pub(crate) fn charge(&mut self, cost: u64) -> Result<(), Error> {
        self.spent = self.spent.saturating_add(cost);
        let left = self.budget.left.get().checked_sub(cost.min(MOST_PER_EXPRESSION));
        self.budget.left.set(left.unwrap_or(0));
        match left {
            _ if self.spent > MOST_PER_EXPRESSION => Err(Error::TooCostly),
            None => Err(Error::OutOfBudget),
            Some(_) => Ok(()),
        }
    }

    /// For making or walking this many bytes or items.
    pub(crate) fn charge_for(&mut self, count: usize) -> Result<(), Error> {
        self.charge(count as u64 / 10)
    }

    pub(crate) fn descend(&self) -> Result<(), Error> {
        let depth = self.budget.depth.get();
        if depth == MOST_DEPTH {
            return Err(Error::new("the variables refer to each other too deeply"));
        }
        self.budget.depth.set(depth + 1);
        Ok(())
    }

    pub(crate) fn ascend(&self) {
        self.budget.depth.update(|depth| depth - 1);
    }
}
