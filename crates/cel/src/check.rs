//! Gives each part of a tree its type, and each name its meaning.

use keelson_api::{Str, format_str};

use crate::library::{self, Signature};
use crate::syntax::{Access, Call, Element, Expr, Fold, Loop, Node, Problem, problem};
use crate::types::{Container, listed};
use crate::unify::{Unifier, more_general};
use crate::{Environment, Type, Value};

type Checked<T = Type> = Result<T, Problem>;

pub(crate) fn check(environment: &Environment, tree: &mut Expr) -> Checked<()> {
    let mut checker = Checker { environment, locals: Vec::new(), unifier: Unifier::default() };
    let outcome = checker.check(tree).and_then(|_| checker.finish(tree, false));
    if checker.unifier.overwhelmed { problem(0, "a type in the expression nests too deeply") } else { outcome }
}

struct Checker<'a> {
    environment: &'a Environment,
    locals: Vec<(Str, Type)>,
    unifier: Unifier,
}

fn mismatch<T>(at: usize, wanted: &Type, found: &Type) -> Checked<T> {
    problem(at, format_args!("expected type '{wanted}' but found '{found}'"))
}

fn no_overload(at: usize, name: &str, given: &[Type]) -> Checked {
    problem(at, format_args!("found no matching overload for '{name}' applied to '({})'", listed(given)))
}

impl Checker<'_> {
    fn check(&mut self, tree: &mut Expr) -> Checked {
        self.look_up(tree);
        let at = tree.at;
        let type_ = match &mut tree.node {
            Node::Literal(value) => Ok(value.literal_type()),
            Node::Local(place) => Ok(self.locals[*place].1.clone()),
            Node::Variable(name) => self.variable(at, name),
            Node::Select(operand, field, access) => self.select(at, operand, field, *access),
            Node::Index(pair, access) => self.index(at, pair, *access),
            Node::Call(call) => self.call(at, call),
            Node::Logic(_, terms) => self.conditions(terms),
            Node::Choice(parts) => self.operator(at, "?:", &mut **parts),
            Node::Fallback { pair, unwraps } => self.operator(at, if *unwraps { "orValue" } else { "or" }, &mut **pair),
            Node::List(items) => self.list(items),
            Node::Map(entries) => self.map(entries),
            Node::Loop(own) => self.fold(own),
        }?;
        tree.type_ = self.unifier.resolve(&type_, false);
        Ok(tree.type_.clone())
    }

    fn local(&self, name: &str) -> Option<usize> {
        self.locals.iter().rposition(|(known, _)| known == name)
    }

    /// Replaces a name, which may have dots, with what it stands for.
    fn look_up(&self, tree: &mut Expr) {
        if let Node::Select(operand, field, Access::Test) = &tree.node
            && operand.dotted_name().is_some_and(|name| self.is_declared(&(name + "." + field)))
        {
            tree.node = Node::Literal(true.into());
        }
        let Some(name) = tree.dotted_name() else { return };
        if let Some(place) = self.local(&name) {
            tree.node = Node::Local(place);
        } else if self.is_declared(&name) {
            tree.node = Node::Variable(name);
        } else if let Some(type_) = Value::type_named(&name) {
            tree.node = Node::Literal(type_);
        }
    }

    fn is_declared(&self, name: &str) -> bool {
        self.environment.find(name).is_some() && name.split('.').next().and_then(|first| self.local(first)).is_none()
    }

    fn variable(&self, at: usize, name: &str) -> Checked {
        let found = self.environment.find(name).cloned();
        found.map_or_else(|| problem(at, format_args!("undeclared reference to '{name}'")), Ok)
    }

    fn expect(&mut self, tree: &mut Expr, wanted: Type) -> Checked {
        let found = self.check(tree)?;
        let fits = self.unifier.fit(std::slice::from_ref(&found), std::slice::from_ref(&wanted));
        if fits { Ok(self.unifier.resolve(&wanted, false)) } else { mismatch(tree.at, &wanted, &found) }
    }

    fn conditions(&mut self, terms: &mut [Expr]) -> Checked {
        for term in terms {
            self.expect(term, Type::Bool)?;
        }
        Ok(Type::Bool)
    }

    /// Gives the type of what the optional holds.
    fn optional(&mut self, tree: &mut Expr) -> Checked {
        let held = self.unifier.unknown();
        self.expect(tree, Type::optional(held.clone()))?;
        Ok(self.unifier.resolve(&held, false))
    }

    fn select(&mut self, at: usize, operand: &mut Expr, field: &mut Str, access: Access) -> Checked {
        let outer = self.check(operand)?;
        let held = outer.held(Container::Optional);
        let found = match held.unwrap_or(&outer) {
            Type::Dyn | Type::Unknown(_) => Type::Dyn,
            Type::Object(object) => {
                let Some((name, shape)) = object.0.field(field) else {
                    return problem(at, format_args!("undefined field '{field}'"));
                };
                *field = name;
                shape.type_()
            }
            other => match other.held(Container::Map) {
                Some(value) => value.clone(),
                None => return problem(at, format_args!("type '{other}' does not support field selection")),
            },
        };
        Ok(match access {
            Access::Test => Type::Bool,
            Access::Plain if held.is_none() => found,
            _ => Type::optional(found),
        })
    }

    fn index(&mut self, at: usize, pair: &mut [Expr; 2], access: Access) -> Checked {
        self.operator(at, if access == Access::Optional { "[?]" } else { "[]" }, pair)
    }

    fn operands(&mut self, operands: &mut [Expr]) -> Checked<Vec<Type>> {
        let mut types = Vec::new();
        for operand in operands {
            types.push(self.check(operand)?);
        }
        Ok(types)
    }

    fn operator(&mut self, at: usize, name: &str, operands: &mut [Expr]) -> Checked {
        let given = self.operands(operands)?;
        self.overload(library::operator(name).iter(), &given).map_or_else(|| no_overload(at, name, &given), Ok)
    }

    fn call(&mut self, at: usize, call: &mut Call) -> Checked {
        // A function's name may have a dot too, as `sets.contains` does.
        if let Some(prefix) = call.arguments.first().filter(|_| call.is_method).and_then(Expr::dotted_name)
            && let name = format_str!("{prefix}.{}", call.name)
            && library::find(&name).is_some()
        {
            call.arguments.remove(0);
            (call.name, call.is_method) = (name, false);
        }
        let given = self.operands(&mut call.arguments)?;
        let Some((function, signatures)) = library::find(&call.name) else {
            return problem(at, format_args!("undeclared reference to '{}'", call.name));
        };
        call.function = Some(function);
        let signatures = signatures.iter().filter(|signature| signature.is_method == call.is_method);
        self.overload(signatures, &given).map_or_else(|| no_overload(at, &call.name, &given), Ok)
    }

    /// The result of the signatures that fit, which is `dyn` if they disagree.
    fn overload<'s>(&mut self, signatures: impl Iterator<Item = &'s Signature>, given: &[Type]) -> Option<Type> {
        let mut agreed = None;
        for signature in signatures.filter(|signature| signature.parameters.len() == given.len()) {
            let (wanted, result) = signature.instance(&mut self.unifier);
            if self.unifier.fit(given, &wanted) {
                let result = self.unifier.resolve(&result, false);
                agreed = Some(if agreed.is_none_or(|before| before == result) { result } else { Type::Dyn });
            }
        }
        agreed
    }

    fn element(&mut self, element: &mut Element) -> Checked {
        if element.optional { self.optional(&mut element.value) } else { self.check(&mut element.value) }
    }

    fn common(&mut self, types: Vec<Type>) -> Type {
        let common = types.into_iter().reduce(|common, next| {
            let fits = self.unifier.fit(std::slice::from_ref(&common), std::slice::from_ref(&next));
            if fits { more_general(&common, &next).clone() } else { Type::Dyn }
        });
        common.unwrap_or_else(|| self.unifier.unknown())
    }

    fn list(&mut self, items: &mut [Element]) -> Checked {
        let mut types = Vec::new();
        for item in items {
            types.push(self.element(item)?);
        }
        Ok(Type::list(self.common(types)))
    }

    fn map(&mut self, entries: &mut [(Expr, Element)]) -> Checked {
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        for (key, value) in entries {
            keys.push(self.check(key)?);
            values.push(self.element(value)?);
        }
        Ok(Type::map(self.common(keys), self.common(values)))
    }

    /// The types of a loop's variables.
    fn range(&mut self, own: &mut Loop) -> Checked<Vec<Type>> {
        if matches!(own.fold, Fold::OptionalMap | Fold::OptionalFlatMap) {
            return Ok(vec![self.optional(&mut own.range)?]);
        }
        match self.check(&mut own.range)? {
            Type::Container(Container::List, item) if own.names.len() == 1 => Ok(item.to_vec()),
            Type::Container(Container::List, item) => Ok([&[Type::Int], &*item].concat()),
            Type::Container(Container::Map, parts) => Ok(parts.to_vec()),
            Type::Dyn | Type::Unknown(_) => Ok(vec![Type::Dyn, Type::Dyn]),
            other => problem(own.range.at, format_args!("a loop needs a list or a map, and this is of type '{other}'")),
        }
    }

    fn fold(&mut self, own: &mut Loop) -> Checked {
        let (variables, outer) = (self.range(own)?, self.locals.len());
        let first = variables[0].clone();
        self.locals.extend(own.names.iter().cloned().zip(variables));
        self.conditions(own.filter.as_mut_slice())?;
        let wanted = match own.fold {
            Fold::All | Fold::Exists | Fold::ExistsOne | Fold::Filter => Type::Bool,
            Fold::ToEntries => Type::map(self.unifier.unknown(), self.unifier.unknown()),
            Fold::OptionalFlatMap => Type::optional(self.unifier.unknown()),
            Fold::ToList | Fold::ToMap | Fold::OptionalMap => self.unifier.unknown(),
        };
        let body = self.expect(&mut own.body, wanted)?;
        self.locals.truncate(outer);
        Ok(match own.fold {
            Fold::Filter => Type::list(first),
            Fold::ToList => Type::list(body),
            Fold::ToMap => Type::map(first, body),
            Fold::OptionalMap => Type::optional(body),
            _ => body,
        })
    }

    /// Settles the types, and then checks what literals allow to be checked. `may_mix` holds for what is formatted.
    fn finish(&mut self, tree: &mut Expr, may_mix: bool) -> Checked<()> {
        tree.type_ = self.unifier.resolve(&tree.type_, true);
        let may_mix = may_mix || matches!(&tree.node, Node::Call(call) if call.name == "format");
        for child in tree.node.children_mut() {
            self.finish(child, may_mix)?;
        }
        match &mut tree.node {
            Node::List(items) if !may_mix => uniform(items.iter().map(stated)),
            Node::Map(entries) if !may_mix => {
                uniform(entries.iter().map(|(key, _)| (key.at, &key.type_)))?;
                uniform(entries.iter().map(|(_, value)| stated(value)))
            }
            Node::Call(call) => library::prepare(call).or_else(|what| problem(tree.at, what)),
            _ => Ok(()),
        }
    }
}

fn stated(element: &Element) -> (usize, &Type) {
    let Expr { at, type_, .. } = &element.value;
    (*at, type_.held(Container::Optional).filter(|_| element.optional).unwrap_or(type_))
}

/// Kubernetes allows no literal that mixes types.
fn uniform<'a>(mut types: impl Iterator<Item = (usize, &'a Type)>) -> Checked<()> {
    let Some((_, first)) = types.next() else { return Ok(()) };
    types.find(|(_, other)| *other != first).map_or(Ok(()), |(at, other)| mismatch(at, first, other))
}
