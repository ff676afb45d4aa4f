//! Sets of paths into an object.

use std::fmt::Write;

use serde_json::Value;

use crate::json;
use crate::schema::Schema;
use crate::step::Step;

/// A set of paths, as a tree. A path and the paths beneath it are members independently of each other.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSet {
    /// Whether the path that leads here is in the set.
    pub(crate) member: bool,
    /// In order of step, each step once, and none empty.
    children: Vec<(Step, FieldSet)>,
}

impl FieldSet {
    pub(crate) const LEAF: Self = Self { member: true, children: Vec::new() };

    pub(crate) fn new(member: bool, mut children: Vec<(Step, FieldSet)>) -> Self {
        children.retain(|(_, child)| !child.is_empty());
        children.sort_by(|a, b| a.0.cmp(&b.0));
        if children.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            let join = |repeats: &mut [(Step, Self)]| {
                (repeats[0].0.clone(), Self::union_of(repeats.iter_mut().map(|(_, set)| std::mem::take(set))))
            };
            children = children.chunk_by_mut(|a, b| a.0 == b.0).map(join).collect();
        }
        Self { member, children }
    }

    /// Unlike repeated calls of `union`, this stays fast for many sets.
    pub(crate) fn union_of(sets: impl IntoIterator<Item = Self>) -> Self {
        let (mut member, mut children) = (false, Vec::new());
        for mut set in sets {
            member |= set.member;
            children.append(&mut set.children);
        }
        Self::new(member, children)
    }

    /// The set of these dotted paths of field names, such as `spec.replicas`.
    pub fn from_paths(paths: &[&str]) -> Self {
        let wrap = |inner, name| Self::new(false, vec![(Step::field(name), inner)]);
        Self::union_of(paths.iter().map(|path| path.rsplit('.').fold(Self::LEAF, wrap)))
    }

    /// The paths that applying `value` lays claim to. A struct's field with something in it is not itself claimed,
    /// but a map's key and a list's item are.
    pub(crate) fn claimed_by(schema: &Schema, value: &Value) -> Self {
        match (value, schema.granular_list()) {
            (Value::Object(members), _) if schema.is_granular_object() && !members.is_empty() => {
                let claim = |(name, value): (&String, _)| {
                    let mut set = Self::claimed_by(schema.member_or_untyped(name), value);
                    set.member |= !schema.declares(name);
                    (Step::field(name), set)
                };
                Self::new(false, members.iter().map(claim).collect())
            }
            (Value::Array(items), Some(list)) => {
                let claim = |item| (list.step(item), Self { member: true, ..Self::claimed_by(&list.items, item) });
                Self::new(false, items.iter().map(claim).collect())
            }
            _ => Self::LEAF,
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub(crate) fn has_children(&self) -> bool {
        !self.children.is_empty()
    }

    fn position(&self, step: &Step) -> Option<usize> {
        self.children.binary_search_by(|child| child.0.cmp(step)).ok()
    }

    pub(crate) fn child(&self, step: &Step) -> Option<&FieldSet> {
        self.position(step).map(|at| &self.children[at].1)
    }

    pub fn union(mut self, other: Self) -> Self {
        self.absorb(other);
        self
    }

    fn absorb(&mut self, other: Self) {
        self.member |= other.member;
        let mut added = Vec::new();
        for (step, theirs) in other.children {
            match self.position(&step) {
                Some(at) => self.children[at].1.absorb(theirs),
                None => added.push((step, theirs)),
            }
        }
        if !added.is_empty() {
            self.children.append(&mut added);
            self.children.sort_by(|a, b| a.0.cmp(&b.0));
        }
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let shared = |(step, ours): &(Step, Self)| Some((step.clone(), ours.intersection(other.child(step)?)));
        Self::new(self.member && other.member, self.children.iter().filter_map(shared).collect())
    }

    /// Removes the members of `other`, leaving the paths beneath them. Tells whether there were any.
    pub fn subtract(&mut self, other: &Self) -> bool {
        let mut shrank = self.member && other.member;
        self.member &= !other.member;
        if other.has_children() {
            self.children.retain_mut(|(step, ours)| {
                shrank |= other.child(step).is_some_and(|theirs| ours.subtract(theirs));
                !ours.is_empty()
            });
        }
        shrank
    }

    /// Removes a dotted path of field names and everything beneath it.
    pub(crate) fn remove_subtree(&mut self, path: &str) {
        let (name, rest) = path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
        let Some(at) = self.position(&Step::field(name)) else { return };
        let child = &mut self.children[at].1;
        if let Some(rest) = rest {
            child.remove_subtree(rest);
        }
        if rest.is_none() || child.is_empty() {
            self.children.remove(at);
        }
    }

    /// Makes the owner of part of an atomic value the owner of all of it, which matters once a schema has changed.
    /// Tells whether there was such a part.
    pub(crate) fn fit(&mut self, schema: &Schema) -> bool {
        let mut changed = false;
        for (step, child) in self.children.iter_mut().filter(|(_, child)| child.has_children()) {
            let schema = schema.child(step);
            if schema.atomic {
                *child = Self::LEAF;
            }
            changed |= schema.atomic || child.fit(schema);
        }
        changed
    }

    /// Visits the children in Kubernetes' order, which compares list keys by value and not by text.
    pub(crate) fn each_child<E>(&self, mut visit: impl FnMut(&Step, &Self) -> Result<(), E>) -> Result<(), E> {
        if self.children.len() == 1 || self.children.iter().all(|(step, _)| step.field_name().is_some()) {
            return self.children.iter().try_for_each(|(step, child)| visit(step, child));
        }
        let mut ranked: Vec<_> = self.children.iter().map(|child| (child.0.rank(), child)).collect();
        ranked.sort_by(|(a, _), (b, _)| a.0.cmp(&b.0).then_with(|| json::compare(&a.1, &b.1)));
        ranked.into_iter().try_for_each(|(_, (step, child))| visit(step, child))
    }

    /// The members in the syntax of conflict reports, such as `.spec.containers[name="a"].image`.
    pub fn paths(&self) -> Vec<String> {
        let mut paths = Vec::new();
        // Writing to a string cannot fail.
        let _ = self.list_paths(&mut String::new(), &mut paths);
        paths
    }

    fn list_paths(&self, prefix: &mut String, paths: &mut Vec<String>) -> std::fmt::Result {
        self.each_child(|step, child| {
            paths.extend(child.member.then(|| format!("{prefix}{step}")));
            Ok(())
        })?;
        let length = prefix.len();
        self.each_child(|step, child| {
            prefix.truncate(length);
            write!(prefix, "{step}")?;
            child.list_paths(prefix, paths)
        })
    }
}
