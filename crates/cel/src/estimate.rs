//! The worst that an expression can cost. A definition is refused by this figure, so it follows Kubernetes' own
//! reckoning, blind spots included: what is accepted there must be accepted here.

use crate::price::{Class, Extent, Price, UNBOUNDED};
use crate::syntax::{Access, Call, Expr, Fold, Loop, Node};
use crate::types::Container;
use crate::{Form, Shape, Type};

const NEW_LIST: u64 = 10;
const NEW_MAP: u64 = 30;
/// Kubernetes puts no size on a map's keys.
static KEY: Shape = Shape { form: Form::Scalar(Type::String), largest: 0 };

pub(crate) fn worst_cost(tree: &Expr, root: &Shape) -> u64 {
    Estimator { root, locals: Vec::new() }.guess(tree).cost
}

/// Where in the schema a value comes from.
#[derive(Clone, Copy, Default)]
enum Source<'a> {
    #[default]
    Computed,
    Schema(&'a Shape),
    Lost,
}

#[derive(Clone, Copy, Default)]
struct Guess<'a> {
    cost: u64,
    source: Source<'a>,
    /// The least and the most.
    size: Option<(u64, u64)>,
    /// The greatest size of the values in a list or map that the expression builds.
    entry: Option<u64>,
}

struct Estimator<'a> {
    root: &'a Shape,
    locals: Vec<Guess<'a>>,
}

fn total(costs: impl IntoIterator<Item = u64>) -> u64 {
    costs.into_iter().fold(0, u64::saturating_add)
}

fn class(type_: &Type) -> Class {
    match type_ {
        Type::String | Type::Bytes => Class::Text,
        Type::Container(Container::List, _) => Class::List,
        Type::Container(Container::Map, _) => Class::Map,
        Type::Dyn => Class::Unknown,
        _ => Class::Other,
    }
}

fn has_fixed_size(type_: &Type) -> bool {
    matches!(type_, Type::Bool | Type::Int | Type::Uint | Type::Double | Type::Duration | Type::Timestamp)
        || matches!(type_, Type::Opaque(name) if *name != "URL")
        || type_.held(Container::Optional).is_some_and(has_fixed_size)
}

fn member(shape: &Shape) -> Option<&Shape> {
    match &shape.form {
        Form::List(member, _) | Form::Map(member) => Some(member),
        _ => None,
    }
}

impl Guess<'_> {
    fn most(&self) -> u64 {
        self.size.map_or(UNBOUNDED, |(_, most)| most)
    }

    fn costing(cost: u64) -> Self {
        Self { cost, ..Self::default() }
    }
}

impl<'a> Estimator<'a> {
    fn guess(&mut self, tree: &Expr) -> Guess<'a> {
        let mut guess = match &tree.node {
            Node::Literal(value) => {
                Guess { size: Some((Extent::of(value).most, Extent::of(value).most)), ..Guess::default() }
            }
            Node::Variable(_) => Guess { cost: 1, source: Source::Schema(self.root), ..Guess::default() },
            Node::Local(place) => Guess { cost: 1, ..self.locals[*place] },
            Node::Select(operand, field, access) => self.select(operand, field, *access),
            Node::Index(pair, access) => self.index(pair, *access),
            Node::Call(call) => self.call(call),
            Node::Logic(_, terms) => Guess::costing(self.cost(terms)),
            Node::Choice(parts) => self.choice(parts),
            Node::Fallback { pair, .. } => Guess::costing(self.cost(&**pair).saturating_add(1)),
            Node::List(items) => self.literal(NEW_LIST, items.iter().map(|item| &item.value).collect()),
            Node::Map(entries) => {
                let keys = self.cost(entries.iter().map(|(key, _)| key));
                self.literal(keys.saturating_add(NEW_MAP), entries.iter().map(|(_, item)| &item.value).collect())
            }
            Node::Loop(own) => self.fold(own),
        };
        if let (None, Source::Schema(shape)) = (guess.size, guess.source) {
            guess.size = Some((0, shape.largest));
        }
        guess.size = guess.size.or(has_fixed_size(&tree.type_).then_some((1, 1)));
        guess
    }

    fn cost<'t>(&mut self, trees: impl IntoIterator<Item = &'t Expr>) -> u64 {
        total(trees.into_iter().map(|tree| self.guess(tree).cost))
    }

    /// Kubernetes takes any part of a computed value to be as large as the variable itself.
    fn step(&self, from: Source<'a>, part: impl FnOnce(&'a Shape) -> Option<&'a Shape>) -> Source<'a> {
        match from {
            Source::Computed => Source::Schema(self.root),
            Source::Schema(shape) => part(shape).map_or(Source::Lost, Source::Schema),
            Source::Lost => Source::Lost,
        }
    }

    fn select(&mut self, operand: &Expr, field: &str, access: Access) -> Guess<'a> {
        let Guess { cost, source, .. } = self.guess(operand);
        let is_typed = matches!(operand.type_, Type::Object(_) | Type::Container(Container::Map, _));
        let source = self.step(source, |shape| match &shape.form {
            Form::Object(fields) => fields.get(field).map(|field| &**field),
            _ => None,
        });
        match access {
            Access::Test => Guess::costing(cost),
            Access::Optional => Guess::costing(cost.saturating_add(1)),
            Access::Plain => Guess { cost: cost.saturating_add(is_typed.into()), source, ..Guess::default() },
        }
    }

    fn index(&mut self, [container, key]: &[Expr; 2], access: Access) -> Guess<'a> {
        let outer = self.guess(container);
        let cost = total([outer.cost, self.guess(key).cost, 1]);
        if access == Access::Optional || class(&container.type_) == Class::Other {
            return Guess::costing(cost);
        }
        Guess { cost, source: self.step(outer.source, member), size: outer.entry.map(|most| (0, most)), entry: None }
    }

    fn call(&mut self, call: &Call) -> Guess<'a> {
        let mut guesses = Vec::new();
        for argument in &call.arguments {
            guesses.push(self.guess(argument));
        }
        let extents: Vec<Extent> = call.arguments.iter().zip(&guesses).map(|(tree, own)| extent(tree, own)).collect();
        let price = match (call.function.map_or(Price::Fixed(1), |function| function.price), call.arguments.as_slice())
        {
            (Price::Recode(_), [only])
                if only.type_ == if call.name == "bytes" { Type::Bytes } else { Type::String } =>
            {
                Price::Fixed(1)
            }
            (Price::Equal, [one, _]) if matches!(one.type_, Type::Opaque(_)) => Price::Fixed(1),
            (Price::Match, _) if !call.is_method => Price::Fixed(1),
            (price, _) => price,
        };
        let cost = total(guesses.iter().map(|guess| guess.cost)).saturating_add(price.cost(&extents));
        match (call.name.as_str(), guesses.as_slice()) {
            ("dyn", [only]) => Guess { cost, source: Source::Computed, ..*only },
            ("matches", _) => Guess::costing(cost),
            _ => {
                let entry = guesses.iter().map(|guess| guess.entry).reduce(|one, other| Some(one?.max(other?)));
                let entry = entry.flatten().filter(|_| price == Price::Add);
                Guess { cost, size: price.result(&extents).map(|most| (0, most)), entry, source: Source::Computed }
            }
        }
    }

    fn choice(&mut self, [condition, then, otherwise]: &[Expr; 3]) -> Guess<'a> {
        let (then, otherwise) = (self.guess(then), self.guess(otherwise));
        Guess {
            cost: self.guess(condition).cost.saturating_add(then.cost.max(otherwise.cost)),
            size: Some((0, then.most().max(otherwise.most()))),
            entry: then.entry.zip(otherwise.entry).map(|(one, other)| one.max(other)),
            source: Source::Computed,
        }
    }

    fn literal(&mut self, base: u64, values: Vec<&Expr>) -> Guess<'a> {
        let (mut cost, mut entry, count) = (base, 0, values.len() as u64);
        for value in values {
            let guess = self.guess(value);
            (cost, entry) = (cost.saturating_add(guess.cost), entry.max(guess.most()));
        }
        Guess { cost, size: Some((count, count)), entry: Some(entry), source: Source::Computed }
    }

    fn variables(&self, own: &Loop, range: Guess<'a>) -> [Guess<'a>; 2] {
        let from = |source| match source {
            Source::Lost => Guess { source, size: range.entry.map(|most| (0, most)), ..Guess::default() },
            _ => Guess { source, ..Guess::default() },
        };
        let value = from(self.step(range.source, member));
        let key = from(self.step(range.source, |shape| matches!(shape.form, Form::Map(_)).then_some(&KEY)));
        match own.fold {
            Fold::OptionalMap | Fold::OptionalFlatMap => [Guess::default(); 2],
            _ if class(&own.range.type_) == Class::List && own.names.len() == 1 => [value; 2],
            _ => [key, value],
        }
    }

    fn fold(&mut self, own: &Loop) -> Guess<'a> {
        let (range, outer) = (self.guess(&own.range), self.locals.len());
        self.locals.extend(self.variables(own, range).into_iter().take(own.names.len()));
        let (filter, body) = (self.cost(&own.filter), self.guess(&own.body));
        self.locals.truncate(outer);
        // Each macro's own work: once, and in each round.
        let (once, each) = match own.fold {
            Fold::All => (1, 3),
            Fold::Exists => (1, 4),
            Fold::ExistsOne => (2, 2),
            Fold::Filter => (NEW_LIST + 1, NEW_LIST + 3),
            Fold::ToList => (NEW_LIST + 1, NEW_LIST + 2),
            Fold::ToMap => (NEW_MAP + 1, 3),
            Fold::ToEntries => (NEW_MAP + 1, 2),
            Fold::OptionalMap | Fold::OptionalFlatMap => {
                let wrapping = u64::from(own.fold == Fold::OptionalMap);
                return Guess::costing(total([range.cost, range.cost, body.cost, NEW_LIST + 2, wrapping]));
            }
        };
        let cost = total([range.cost, once, range.most().saturating_mul(total([each, filter, body.cost]))]);
        match own.fold {
            Fold::All | Fold::Exists | Fold::ExistsOne => Guess::costing(cost),
            _ => Guess {
                cost,
                size: Some((0, range.most())),
                entry: body.size.filter(|_| own.fold == Fold::ToList).map(|(_, most)| most),
                source: Source::Computed,
            },
        }
    }
}

fn extent(tree: &Expr, guess: &Guess<'_>) -> Extent {
    let (least, most) = guess.size.unwrap_or((0, UNBOUNDED));
    let item = match (tree.type_.held(Container::List).map(class), guess.source) {
        (Some(Class::Text), Source::Schema(shape)) => member(shape).map_or(UNBOUNDED, |item| item.largest),
        (Some(Class::Text), _) => UNBOUNDED,
        _ => 0,
    };
    let constant = if let Node::Literal(value) = &tree.node { Extent::of(value).constant } else { None };
    Extent { class: class(&tree.type_), least, most, item, constant }
}
