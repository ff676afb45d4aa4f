//! Collecting what is wrong with an object. A path becomes text only when there is a fault to report.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fmt::{self, Debug, Display};
use std::hash::Hash;
use std::ops::RangeInclusive;

use keelson_api::meta::v1::StatusCause;
use keelson_api::names::Verdict;
use keelson_api::{Str, format_str};

/// More faults than this help nobody, and a large body could hold millions.
const MOST_FAULTS: usize = 1000;
const LONGEST_MESSAGE: usize = 1024;

/// A check of a string's syntax, such as [`keelson_api::names::dns_label`].
pub type Syntax = fn(&str) -> Verdict;

#[derive(Default)]
pub struct Faults(RefCell<Vec<StatusCause>>);

impl Faults {
    /// The top of the object.
    pub fn root(&self) -> At<'_> {
        At { faults: self, parent: None, name: "", member: Member::Whole }
    }

    /// Runs `check` apart from any other, for its verdict alone.
    pub fn find_none(check: impl FnOnce(At<'_>)) -> bool {
        let faults = Self::default();
        check(faults.root());
        faults.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub fn has_any(&self, reasons: &[&str]) -> bool {
        self.0.borrow().iter().any(|fault| reasons.contains(&fault.reason.as_str()))
    }

    /// Drops each fault that `stored` has too. One that quotes its value may have moved within a list.
    pub fn forgive(&mut self, stored: Self) {
        let faults = self.0.get_mut();
        if faults.len() >= MOST_FAULTS {
            return;
        }
        let identity = |fault: &StatusCause| {
            let quotes_value = matches!(fault.reason.as_str(), "FieldValueInvalid" | "FieldValueNotSupported");
            let is_index = |part: &&str| quotes_value && part.parse::<usize>().is_ok();
            let field: Str = fault.field.split(['[', ']']).filter(|part| !is_index(part)).collect();
            (field, fault.message.clone())
        };
        let mut excused: HashMap<_, usize> = HashMap::new();
        stored.0.into_inner().iter().for_each(|fault| *excused.entry(identity(fault)).or_default() += 1);
        faults.retain(|fault| {
            let left = excused.get_mut(&identity(fault)).filter(|left| **left > 0);
            left.map(|left| *left -= 1).is_none()
        });
    }

    pub fn drop_within(&mut self, paths: &[&str]) {
        self.0.get_mut().retain(|fault| !paths.iter().any(|path| fault.field.starts_with(path)));
    }

    pub fn append(&mut self, more: Self) {
        self.0.get_mut().extend(more.0.into_inner());
    }

    pub fn into_causes(self) -> Vec<StatusCause> {
        let mut causes = self.0.into_inner();
        let mut seen = HashSet::new();
        causes.retain(|cause| seen.insert((cause.field.clone(), cause.message.clone())));
        for message in causes.iter_mut().map(|cause| &mut cause.message).filter(|text| text.len() > LONGEST_MESSAGE) {
            // The rule follows the value, so the middle is what can go.
            let head = message.floor_char_boundary(LONGEST_MESSAGE / 2);
            let tail = message.floor_char_boundary(message.len() - LONGEST_MESSAGE / 2);
            *message = format_str!("{}...{}", &message[..head], &message[tail..]);
        }
        causes
    }
}

/// A place in the object under validation. Methods take the name of a field below it, or `""` for the place itself.
#[derive(Clone, Copy)]
pub struct At<'a> {
    faults: &'a Faults,
    parent: Option<&'a At<'a>>,
    name: &'a str,
    member: Member<'a>,
}

#[derive(Clone, Copy)]
enum Member<'a> {
    Whole,
    Index(usize),
    Key(&'a str),
}

/// A string, or an optional one. An absent value passes every check but [`At::present`].
pub trait Text {
    fn given(&self) -> Option<&str>;
}

impl Text for str {
    fn given(&self) -> Option<&str> {
        Some(self)
    }
}

impl Text for Str {
    fn given(&self) -> Option<&str> {
        Some(self)
    }
}

impl Text for Option<Str> {
    fn given(&self) -> Option<&str> {
        self.as_deref()
    }
}

/// An integer, or an optional one. An absent value passes every check.
pub trait Number: Copy {
    fn given(self) -> Option<i64>;
}

impl Number for i32 {
    fn given(self) -> Option<i64> {
        Some(self.into())
    }
}

impl Number for i64 {
    fn given(self) -> Option<i64> {
        Some(self)
    }
}

impl<N: Number> Number for Option<N> {
    fn given(self) -> Option<i64> {
        self?.given()
    }
}

/// Moving about.
impl At<'_> {
    pub fn field<'b>(&'b self, name: &'b str) -> At<'b> {
        At { faults: self.faults, parent: Some(self), name, member: Member::Whole }
    }

    pub fn index<'b>(&'b self, name: &'b str, index: usize) -> At<'b> {
        At { member: Member::Index(index), ..self.field(name) }
    }

    pub fn key<'b>(&'b self, name: &'b str, key: &'b str) -> At<'b> {
        At { member: Member::Key(key), ..self.field(name) }
    }

    pub fn each<'b, 'v, T>(&'b self, name: &'b str, items: &'v [T]) -> impl Iterator<Item = (At<'b>, &'v T)> {
        items.iter().enumerate().map(move |(index, item)| (self.index(name, index), item))
    }

    pub fn some<'b, 'v, T>(&'b self, name: &'b str, value: &'v Option<Box<T>>) -> Option<(At<'b>, &'v T)> {
        Some((self.field(name), value.as_deref()?))
    }

    pub fn check_each<T>(&self, name: &str, items: &[T], check: impl Fn(At<'_>, &T)) {
        self.each(name, items).for_each(|(at, item)| check(at, item));
    }

    pub fn check_some<T>(&self, name: &str, value: &Option<Box<T>>, check: impl FnOnce(At<'_>, &T)) {
        if let Some(value) = value {
            check(self.field(name), value);
        }
    }

    pub fn top(&self) -> At<'_> {
        self.faults.root()
    }

    pub fn path(&self) -> String {
        let path = self.to_string();
        path.strip_prefix('.').unwrap_or(&path).into()
    }

    /// The same place, for faults that may or may not count. [`At::adopt`] makes them count.
    pub fn apart<'b>(&'b self, faults: &'b Faults) -> At<'b> {
        At { faults, ..*self }
    }

    pub fn adopt(&self, more: Faults) {
        let mut faults = self.faults.0.borrow_mut();
        faults.extend(more.0.into_inner());
        faults.truncate(MOST_FAULTS);
    }

    /// Runs `check` and says whether it found nothing.
    pub fn passes(&self, check: impl FnOnce()) -> bool {
        let before = self.faults.0.borrow().len();
        check();
        self.faults.0.borrow().len() == before
    }

    /// Starts checking fields of which only one may be set.
    pub fn union(&self) -> Union<'_> {
        Union { at: *self, chosen: None }
    }
}

/// Reporting.
impl At<'_> {
    #[cold]
    fn report(&self, name: &str, reason: &'static str, message: fmt::Arguments<'_>) {
        let mut faults = self.faults.0.borrow_mut();
        if faults.len() < MOST_FAULTS {
            let field = self.field(name).path().into();
            faults.push(StatusCause { reason: Str::const_new(reason), field, message: format_str!("{message}") });
        }
    }

    pub fn missing(&self, name: &str) {
        self.report(name, "FieldValueRequired", format_args!("Required value"));
    }

    pub fn required(&self, name: &str, why: impl Display) {
        self.report(name, "FieldValueRequired", format_args!("Required value: {why}"));
    }

    pub fn invalid(&self, name: &str, value: impl Debug, why: impl Display) {
        self.report(name, "FieldValueInvalid", format_args!("Invalid value: {value:?}: {why}"));
    }

    /// An invalid value that is too large, or too secret, to quote.
    pub fn wrong(&self, name: &str, why: impl Display) {
        self.report(name, "FieldValueInvalid", format_args!("Invalid value: {why}"));
    }

    pub fn mistyped(&self, name: &str, value: impl Debug, why: impl Display) {
        self.report(name, "FieldValueTypeInvalid", format_args!("Invalid value: {value:?}: {why}"));
    }

    pub fn forbidden(&self, name: &str, why: impl Display) {
        self.report(name, "FieldValueForbidden", format_args!("Forbidden: {why}"));
    }

    pub fn duplicate(&self, name: &str, value: impl Debug) {
        self.report(name, "FieldValueDuplicate", format_args!("Duplicate value: {value:?}"));
    }

    pub fn not_found(&self, name: &str, value: impl Debug) {
        self.report(name, "FieldValueNotFound", format_args!("Not found: {value:?}"));
    }

    pub fn unsupported(&self, name: &str, value: impl Debug, supported: &[&str]) {
        let listed = supported.join("\", \"");
        let message = format_args!("Unsupported value: {value:?}: supported values: \"{listed}\"");
        self.report(name, "FieldValueNotSupported", message);
    }
}

/// Common checks. Those that return something say whether the value passed.
impl At<'_> {
    pub fn present(&self, name: &str, value: &(impl Text + ?Sized)) -> bool {
        let present = value.given().is_some_and(|text| !text.is_empty());
        if !present {
            self.missing(name);
        }
        present
    }

    pub fn not_empty<T>(&self, name: &str, items: &[T]) -> bool {
        if items.is_empty() {
            self.required(name, "must have at least one item");
        }
        !items.is_empty()
    }

    pub fn syntax(&self, name: &str, value: &(impl Text + ?Sized), syntax: Syntax) -> bool {
        value.given().is_none_or(|text| syntax(text).map_err(|rule| self.invalid(name, text, rule)).is_ok())
    }

    /// The value may be empty.
    pub fn optional(&self, name: &str, value: &(impl Text + ?Sized), syntax: Syntax) -> bool {
        value.given() == Some("") || self.syntax(name, value, syntax)
    }

    /// An empty value is reported as missing.
    pub fn mandatory(&self, name: &str, value: &(impl Text + ?Sized), syntax: Syntax) -> bool {
        self.present(name, value) && self.syntax(name, value, syntax)
    }

    pub fn one_of(&self, name: &str, value: &(impl Text + ?Sized), supported: &[&str]) -> bool {
        let stranger = value.given().filter(|text| !supported.contains(text));
        stranger.map(|text| self.unsupported(name, text, supported)).is_none()
    }

    /// Like [`At::one_of`], but an empty value is reported as missing.
    pub fn choice(&self, name: &str, value: &(impl Text + ?Sized), supported: &[&str]) -> bool {
        self.present(name, value) && self.one_of(name, value, supported)
    }

    pub fn at_least(&self, name: &str, value: impl Number, least: i64) {
        if let Some(number) = value.given().filter(|number| *number < least) {
            self.invalid(name, number, format_args!("must be greater than or equal to {least}"));
        }
    }

    pub fn non_negative(&self, name: &str, value: impl Number) {
        self.at_least(name, value, 0);
    }

    pub fn within(&self, name: &str, value: impl Number, range: RangeInclusive<i64>) {
        if let Some(number) = value.given().filter(|number| !range.contains(number)) {
            self.invalid(
                name,
                number,
                format_args!("must be between {} and {}, inclusive", range.start(), range.end()),
            );
        }
    }

    pub fn port(&self, name: &str, value: impl Number) {
        self.within(name, value, 1..=65535);
    }

    pub fn max_bytes(&self, name: &str, length: usize, most: usize) -> bool {
        if length > most {
            let message = format_args!("Too long: may not be more than {most} bytes, and is {length}");
            self.report(name, "FieldValueTooLong", message);
        }
        length <= most
    }

    pub fn max_items(&self, name: &str, count: usize, most: usize) -> bool {
        if count > most {
            self.report(name, "FieldValueTooMany", format_args!("Too many: {count}: must have at most {most} items"));
        }
        count <= most
    }

    pub fn unique<T: Copy + Debug + Eq + Hash>(&self, name: &str, value: T, seen: &mut Seen<T>) -> bool {
        let new = seen.insert(value);
        if !new {
            self.duplicate(name, value);
        }
        new
    }

    pub fn immutable<T: Debug + PartialEq>(&self, name: &str, new: &T, old: &T) {
        if new != old {
            let shown = format!("{new:?}");
            let bare = shown.strip_prefix("Some(").and_then(|rest| rest.strip_suffix(')'));
            let bare = bare.unwrap_or(if shown == "None" { "null" } else { &shown });
            self.invalid(name, format_args!("{bare}"), "field is immutable");
        }
    }
}

impl Display for At<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parent.map_or(Ok(()), |parent| Display::fmt(parent, formatter))?;
        if !self.name.is_empty() {
            write!(formatter, ".{}", self.name)?;
        }
        match self.member {
            Member::Whole => Ok(()),
            Member::Index(index) => write!(formatter, "[{index}]"),
            Member::Key(key) => write!(formatter, "[{key}]"),
        }
    }
}

/// Fields of which only one may be set. The first is checked, and each later one is forbidden.
pub struct Union<'a> {
    at: At<'a>,
    chosen: Option<&'static str>,
}

impl Union<'_> {
    pub fn member<T>(self, name: &'static str, value: &Option<Box<T>>, check: impl FnOnce(At<'_>, &T)) -> Self {
        self.renamed(name, name, value, check)
    }

    /// For a member that Kubernetes reports under one name when it is forbidden and another when it is checked.
    pub fn renamed<T>(
        mut self,
        forbidden_as: &str,
        name: &'static str,
        value: &Option<Box<T>>,
        check: impl FnOnce(At<'_>, &T),
    ) -> Self {
        match (value, self.chosen) {
            (None, _) => {}
            (Some(_), Some(first)) => {
                self.at.forbidden(forbidden_as, format_args!("may not be set along with {first}"))
            }
            (Some(value), None) => {
                self.chosen = Some(name);
                check(self.at.field(name), value);
            }
        }
        self
    }

    pub fn needs_one(self, what: &str) {
        if self.chosen.is_none() {
            self.at.required("", format_args!("must specify {what}"));
        }
    }
}

/// A set that allocates only once it holds more than a few members.
pub struct Seen<T> {
    few: [Option<T>; 12],
    many: HashSet<T>,
}

impl<T: Copy + Eq + Hash> Seen<T> {
    pub fn new() -> Self {
        Self { few: [None; 12], many: HashSet::new() }
    }

    pub fn contains(&self, value: T) -> bool {
        self.few.contains(&Some(value)) || self.many.contains(&value)
    }

    /// Whether the value is new.
    pub fn insert(&mut self, value: T) -> bool {
        match self.few.iter_mut().find(|slot| slot.is_none_or(|member| member == value)) {
            Some(slot) => slot.replace(value).is_none(),
            None => self.many.insert(value),
        }
    }
}

impl<T: Copy + Eq + Hash> FromIterator<T> for Seen<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut seen = Self::new();
        for value in values {
            seen.insert(value);
        }
        seen
    }
}
