//! The columns of `kubectl get`: each heading sits beside the function that fills its cells.

use keelson_api::meta::v1::LabelSelector;
use keelson_api::{Map, Object, Selector, Str, Time};
use serde_json::Value;

use crate::Column;

pub struct TableColumn<T> {
    pub heading: Column<'static>,
    source: Source<T>,
}

enum Source<T> {
    Name,
    Age,
    CreatedAt,
    Text(fn(&T) -> String),
    Timed(fn(&T, Time) -> String),
    Integer(fn(&T) -> i64),
    Optional(fn(&T) -> Option<i32>),
    Boolean(fn(&T) -> bool),
}

impl<T: Object> TableColumn<T> {
    pub fn cell(&self, object: &T, now: Time) -> Value {
        match self.source {
            Source::Name => object.meta().name.as_str().into(),
            Source::Age => since(object.meta().creation_timestamp, now).into(),
            Source::CreatedAt => object.meta().creation_timestamp.to_string().into(),
            Source::Text(read) => read(object).into(),
            Source::Timed(read) => read(object, now).into(),
            Source::Integer(read) => read(object).into(),
            Source::Optional(read) => read(object).map_or("<none>".into(), Value::from),
            Source::Boolean(read) => read(object).into(),
        }
    }
}

type Words = &'static str;

const fn column<T>(name: Words, type_: Words, description: Words, source: Source<T>) -> TableColumn<T> {
    TableColumn { heading: Column { name, type_, format: "", description, priority: 0 }, source }
}

pub const fn name<T>() -> TableColumn<T> {
    as_name(column("Name", "string", "The object's name.", Source::Name))
}

/// Marks the column before which kubectl writes the kind when it lists several.
pub const fn as_name<T>(mut column: TableColumn<T>) -> TableColumn<T> {
    column.heading.format = "name";
    column
}

pub const fn age<T>() -> TableColumn<T> {
    column("Age", "string", "How long ago the object was created.", Source::Age)
}

pub const fn created_at<T>() -> TableColumn<T> {
    column("Created At", "date", "When the object was created.", Source::CreatedAt)
}

pub const fn text<T>(name: Words, description: Words, read: fn(&T) -> String) -> TableColumn<T> {
    column(name, "string", description, Source::Text(read))
}

/// Text that depends on the present time.
pub const fn timed<T>(name: Words, description: Words, read: fn(&T, Time) -> String) -> TableColumn<T> {
    column(name, "string", description, Source::Timed(read))
}

pub const fn integer<T>(name: Words, description: Words, read: fn(&T) -> i64) -> TableColumn<T> {
    column(name, "integer", description, Source::Integer(read))
}

/// A number, or `<none>`.
pub const fn optional<T>(name: Words, description: Words, read: fn(&T) -> Option<i32>) -> TableColumn<T> {
    column(name, "string", description, Source::Optional(read))
}

pub const fn boolean<T>(name: Words, description: Words, read: fn(&T) -> bool) -> TableColumn<T> {
    column(name, "boolean", description, Source::Boolean(read))
}

/// Shown only with `-o wide`.
pub const fn wide<T>(mut column: TableColumn<T>) -> TableColumn<T> {
    column.heading.priority = 1;
    column
}

pub fn count(length: usize) -> i64 {
    i64::try_from(length).unwrap_or(i64::MAX)
}

pub fn or(text: impl AsRef<str>, otherwise: &str) -> String {
    if text.as_ref().is_empty() { otherwise } else { text.as_ref() }.to_owned()
}

pub fn or_none(text: impl AsRef<str>) -> String {
    or(text, "<none>")
}

pub fn commas(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// The first three items, and how many more there are.
pub fn first_few(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = items.into_iter();
    let shown = commas(items.by_ref().take(3));
    match items.count() {
        0 => shown,
        more => format!("{shown} + {more} more..."),
    }
}

pub fn labels(labels: &Map<Str>) -> String {
    or_none(commas(labels.iter().map(|(key, value)| format!("{key}={value}"))))
}

pub fn selector(selector: Option<&LabelSelector>) -> String {
    match selector.map(Selector::from_api) {
        Some(Err(_)) => "<error>".into(),
        Some(Ok(selector)) => or_none(selector.to_string()),
        None => or_none(""),
    }
}

pub fn since(then: Time, now: Time) -> String {
    if then.is_set() { duration(now.unix() - then.unix()) } else { "<unknown>".into() }
}

/// Two or three significant figures, such as `5m30s` or `12d`.
pub fn duration(seconds: i64) -> String {
    const MINUTE: (i64, char) = (60, 'm');
    const HOUR: (i64, char) = (3600, 'h');
    const DAY: (i64, char) = (86_400, 'd');
    const YEAR: (i64, char) = (365 * DAY.0, 'y');
    let ((size, unit), detail) = match seconds {
        ..-1 => return "<invalid>".into(),
        -1..120 => return format!("{}s", seconds.max(0)),
        _ if seconds < 10 * MINUTE.0 => (MINUTE, Some((1, 's'))),
        _ if seconds < 3 * HOUR.0 => (MINUTE, None),
        _ if seconds < 8 * HOUR.0 => (HOUR, Some(MINUTE)),
        _ if seconds < 2 * DAY.0 => (HOUR, None),
        _ if seconds < 8 * DAY.0 => (DAY, Some(HOUR)),
        _ if seconds < 2 * YEAR.0 => (DAY, None),
        _ if seconds < 8 * YEAR.0 => (YEAR, Some(DAY)),
        _ => (YEAR, None),
    };
    match detail.map(|(small, unit)| (seconds % size / small, unit)) {
        Some((rest @ 1.., small_unit)) => format!("{}{unit}{rest}{small_unit}", seconds / size),
        _ => format!("{}{unit}", seconds / size),
    }
}
