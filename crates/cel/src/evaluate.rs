//! Walks a checked tree.

use std::collections::BTreeMap;

use crate::meter::Meter;
use crate::syntax::{Access, Call, Element, Expr, Fold, Loop, Node};
use crate::{Authorizer, Budget, Error, Value};

type Outcome<T = Value> = Result<T, Error>;

/// The values of an environment's variables.
pub trait Bindings {
    /// A value that is computed on demand draws on the budget.
    fn value(&self, name: &str, budget: &Budget) -> Option<Outcome>;

    fn authorizer(&self) -> Option<&dyn Authorizer> {
        None
    }
}

impl Bindings for Vec<(&str, Value)> {
    fn value(&self, name: &str, _: &Budget) -> Option<Outcome> {
        self.iter().find(|(known, _)| *known == name).map(|(_, value)| Ok(value.clone()))
    }
}

pub(crate) fn run(tree: &Expr, bindings: &dyn Bindings, budget: &Budget) -> Outcome {
    Machine { meter: Meter::new(bindings, budget), locals: Vec::new() }.value(tree)
}

struct Machine<'a> {
    meter: Meter<'a>,
    locals: Vec<Value>,
}

/// Terms of which one with the deciding value settles the outcome, even if others failed.
struct Vote {
    decider: bool,
    failure: Option<Error>,
}

impl Vote {
    fn is_decided_by(&mut self, term: Outcome) -> Outcome<bool> {
        match term.and_then(Value::truth) {
            Ok(truth) => Ok(truth == self.decider),
            Err(failure @ Error::Failed(_)) => {
                self.failure.get_or_insert(failure);
                Ok(false)
            }
            Err(fatal) => Err(fatal),
        }
    }

    fn undecided(self) -> Outcome {
        self.failure.map_or(Ok(Value::Bool(!self.decider)), Err)
    }
}

impl Machine<'_> {
    fn value(&mut self, tree: &Expr) -> Outcome {
        self.meter.descend()?;
        let outcome = match &tree.node {
            Node::Literal(value) => Ok(value.clone()),
            Node::Local(place) => self.meter.charge(1).map(|()| self.locals[*place].clone()),
            Node::Variable(name) => self.variable(name),
            Node::Select(operand, field, access) => self.select(operand, field, *access),
            Node::Index(pair, access) => self.index(pair, *access),
            Node::Call(call) => self.call(call),
            Node::Logic(decider, terms) => self.logic(*decider, terms),
            Node::Choice(parts) => self.choice(parts),
            Node::Fallback { pair, unwraps } => self.fallback(pair, *unwraps),
            Node::List(items) => self.list(items),
            Node::Map(entries) => self.map(entries),
            Node::Loop(own) => self.fold(own),
        };
        self.meter.ascend();
        outcome
    }

    fn variable(&mut self, name: &str) -> Outcome {
        self.meter.charge(1)?;
        let found = self.meter.bindings.value(name, self.meter.budget);
        found.unwrap_or_else(|| Err(Error::new(format_args!("no such attribute: {name}"))))
    }

    fn select(&mut self, operand: &Expr, field: &str, access: Access) -> Outcome {
        let operand = self.value(operand)?;
        self.meter.charge((access != Access::Test).into())?;
        reach(&operand, access, &|container| match container {
            Value::Map(map) => Ok(map.named(field).cloned()),
            _ => Ok(None),
        })?
        .ok_or_else(|| Error::new(format_args!("no such key: {field}")))
    }

    fn index(&mut self, [operand, key]: &[Expr; 2], access: Access) -> Outcome {
        let (operand, key) = (self.value(operand)?, self.value(key)?);
        self.meter.charge(1 + key.weight() / 10)?;
        reach(&operand, access, &|container| match (container, &key) {
            (Value::Map(map), _) => Ok(map.get(&key).cloned()),
            (Value::List(list), _) => Ok(position(&key)?.and_then(|at| list.items.get(at)).cloned()),
            _ => Ok(None),
        })?
        .ok_or_else(|| {
            let lack = if matches!(operand, Value::List(_)) { "index out of bounds" } else { "no such key" };
            Error::new(format_args!("{lack}: {}", crate::library::brief(&key)))
        })
    }

    fn call(&mut self, call: &Call) -> Outcome {
        let mut arguments = Vec::with_capacity(call.arguments.len());
        for argument in &call.arguments {
            arguments.push(self.value(argument)?);
        }
        let function = call.function.ok_or_else(|| Error::no_overload(&call.name, &arguments))?;
        function.call(&arguments, &mut self.meter)
    }

    fn logic(&mut self, decider: bool, terms: &[Expr]) -> Outcome {
        let mut vote = Vote { decider, failure: None };
        self.meter.charge_for(terms.len())?;
        for term in terms {
            if vote.is_decided_by(self.value(term))? {
                return Ok(decider.into());
            }
        }
        vote.undecided()
    }

    fn choice(&mut self, [condition, then, otherwise]: &[Expr; 3]) -> Outcome {
        // Kubernetes charges nothing for a choice, which a constant condition would make a way to work for free.
        self.meter.charge(matches!(condition.node, Node::Literal(_) | Node::Logic(..)).into())?;
        let chosen = if self.value(condition)?.truth()? { then } else { otherwise };
        self.value(chosen)
    }

    fn optional(&mut self, tree: &Expr) -> Outcome<Option<Value>> {
        match self.value(tree)? {
            Value::Optional(held) => Ok(held.as_deref().cloned()),
            other => Err(Error::new(format_args!("no such overload: expected an optional, got {}", other.type_name()))),
        }
    }

    fn fallback(&mut self, [first, other]: &[Expr; 2], unwraps: bool) -> Outcome {
        self.meter.charge(1)?;
        match self.optional(first)? {
            Some(held) if unwraps => Ok(held),
            None => self.value(other),
            held => Ok(held.into()),
        }
    }

    fn element(&mut self, element: &Element) -> Outcome<Option<Value>> {
        if element.optional { self.optional(&element.value) } else { self.value(&element.value).map(Some) }
    }

    fn list(&mut self, elements: &[Element]) -> Outcome {
        self.meter.charge(1 + elements.len() as u64 / 4)?;
        let mut items = Vec::with_capacity(elements.len());
        for element in elements {
            items.extend(self.element(element)?);
        }
        Value::from(items).within_depth()
    }

    fn map(&mut self, elements: &[(Expr, Element)]) -> Outcome {
        self.meter.charge(1)?;
        let mut entries = BTreeMap::new();
        for (key, element) in elements {
            let key = self.value(key)?;
            if let Some(value) = self.element(element)? {
                self.insert(&mut entries, key, value)?;
            }
        }
        Value::map(entries).within_depth()
    }

    /// Says whether the key is new.
    fn insert(&mut self, entries: &mut BTreeMap<Value, Value>, key: Value, value: Value) -> Outcome<bool> {
        if !matches!(key, Value::Bool(_) | Value::Int(_) | Value::Uint(_) | Value::Double(_) | Value::Text(_)) {
            return Err(Error::new(format_args!("a {} cannot be a map's key", key.type_name())));
        }
        self.meter.charge(1 + key.weight() / 10)?;
        Ok(entries.insert(key, value).is_none())
    }

    fn fold(&mut self, own: &Loop) -> Outcome {
        let outer = self.locals.len();
        let outcome = match own.fold {
            Fold::OptionalMap | Fold::OptionalFlatMap => self.fold_optional(own),
            _ => self.value(&own.range).and_then(|range| self.fold_range(own, &range)),
        };
        self.locals.truncate(outer);
        outcome?.within_depth()
    }

    fn fold_optional(&mut self, own: &Loop) -> Outcome {
        self.meter.charge(3)?;
        let Some(held) = self.optional(&own.range)? else { return Ok(Value::Optional(None)) };
        self.locals.push(held);
        let made = self.value(&own.body)?;
        Ok(if own.fold == Fold::OptionalMap { Some(made).into() } else { made })
    }

    fn fold_range(&mut self, own: &Loop, range: &Value) -> Outcome {
        let (outer, mut gathered) = (self.locals.len(), Gathered::for_loop(own.fold));
        for round in 0.. {
            self.locals.truncate(outer);
            if !bind(range, round, own.names.len(), &mut self.locals)? {
                break;
            }
            self.meter.charge(3)?;
            if let Some(filter) = &own.filter
                && !self.value(filter)?.truth()?
            {
                continue;
            }
            let made = self.value(&own.body);
            if let Some(decided) = self.gather(own.fold, &mut gathered, outer, made)? {
                return Ok(decided.into());
            }
        }
        match gathered {
            Gathered::Vote(vote) => vote.undecided(),
            Gathered::Items(items) if own.fold == Fold::ExistsOne => Ok((items.len() == 1).into()),
            Gathered::Items(items) => Ok(items.into()),
            Gathered::Entries(entries) => Ok(Value::map(entries)),
        }
    }

    /// Takes in what one round made. Gives the loop's outcome if that decides it.
    fn gather(&mut self, fold: Fold, gathered: &mut Gathered, first: usize, made: Outcome) -> Outcome<Option<bool>> {
        match gathered {
            Gathered::Vote(vote) => return Ok(vote.is_decided_by(made)?.then_some(vote.decider)),
            Gathered::Items(items) if fold == Fold::ToList => items.push(made?),
            Gathered::Items(items) => items.extend(made?.truth()?.then(|| self.locals[first].clone())),
            Gathered::Entries(entries) => {
                let added = match made? {
                    value if fold == Fold::ToMap => vec![(self.locals[first].clone(), value)],
                    Value::Map(map) => map.entries.clone(),
                    other => return Err(Error::no_overload("transformMapEntry", &[other])),
                };
                for (key, value) in added {
                    if !self.insert(entries, key, value)? {
                        return Err(Error::new("insert failed: the key exists already"));
                    }
                }
            }
        }
        Ok(None)
    }
}

enum Gathered {
    Vote(Vote),
    Items(Vec<Value>),
    Entries(BTreeMap<Value, Value>),
}

impl Gathered {
    fn for_loop(fold: Fold) -> Self {
        match fold {
            Fold::All | Fold::Exists => Self::Vote(Vote { decider: fold == Fold::Exists, failure: None }),
            Fold::ToMap | Fold::ToEntries => Self::Entries(BTreeMap::new()),
            _ => Self::Items(Vec::new()),
        }
    }
}

/// Adds the variables of one round of a loop, and says whether there is such a round.
fn bind(range: &Value, round: usize, count: usize, locals: &mut Vec<Value>) -> Outcome<bool> {
    let pair = match range {
        Value::List(list) if count == 1 => list.items.get(round).map(|item| [item.clone(), Value::Null]),
        Value::List(list) => list.items.get(round).map(|item| [round.into(), item.clone()]),
        Value::Map(map) => map.entries.get(round).map(|(key, value)| [key.clone(), value.clone()]),
        other => return Err(Error::new(format_args!("a loop needs a list or a map, got {}", other.type_name()))),
    };
    Ok(pair.map(|pair| locals.extend(pair.into_iter().take(count))).is_some())
}

/// Looks into a container, or into the one that an optional holds. Gives nothing if a plain access finds nothing.
fn reach(operand: &Value, access: Access, find: &dyn Fn(&Value) -> Outcome<Option<Value>>) -> Outcome<Option<Value>> {
    let (found, is_optional) = match operand {
        Value::Optional(held) => (held.as_deref().map(find).transpose()?.flatten(), true),
        container => (find(container)?, false),
    };
    Ok(match access {
        Access::Test => Some(found.is_some().into()),
        Access::Plain if !is_optional => found,
        _ => Some(found.into()),
    })
}

fn position(key: &Value) -> Outcome<Option<usize>> {
    match *key {
        Value::Int(at) => Ok(at.try_into().ok()),
        Value::Uint(at) => Ok(at.try_into().ok()),
        Value::Double(at) if at.fract() == 0.0 => Ok((at as i64).try_into().ok()),
        _ => Err(Error::new(format_args!("a {} cannot index a list", key.type_name()))),
    }
}
