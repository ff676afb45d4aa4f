//! What a schema tells expressions: the types of values, how to read them from JSON, and how large they can be.

use std::sync::Arc;

use keelson_api::reflect::{self, StructInfo};
use keelson_api::{Map, Str};
use serde_json::Value as Json;

use crate::types::Fields;
use crate::{Type, Value, formats};

/// A field with one of these names can be written between pairs of underscores.
const KEYWORDS: [&str; 21] = [
    "as",
    "break",
    "const",
    "continue",
    "else",
    "false",
    "for",
    "function",
    "if",
    "import",
    "in",
    "let",
    "loop",
    "namespace",
    "null",
    "package",
    "return",
    "true",
    "var",
    "void",
    "while",
];
const ESCAPES: [(&str, &str); 4] = [("__underscores__", "__"), ("__dot__", "."), ("__dash__", "-"), ("__slash__", "/")];

pub struct Shape {
    pub form: Form,
    /// The most items, entries or bytes that a value can have.
    pub largest: u64,
}

pub enum Form {
    Scalar(Type),
    List(Arc<Shape>, Order),
    Map(Arc<Shape>),
    /// By their names in JSON.
    Object(Map<Arc<Shape>>),
}

/// What identifies the items of a list.
#[derive(Clone, Default)]
pub enum Order {
    #[default]
    Position,
    Value,
    Keys(Arc<[Str]>),
}

impl Shape {
    pub fn new(form: Form, largest: u64) -> Arc<Self> {
        Arc::new(Self { form, largest })
    }

    /// The shape of a built-in type. It says nothing of sizes.
    pub fn of_struct(info: &'static StructInfo) -> Arc<Self> {
        Self::of_field(&reflect::Shape::Struct(info), &mut Vec::new())
    }

    fn of_field(shape: &reflect::Shape, within: &mut Vec<&'static str>) -> Arc<Self> {
        use reflect::Shape::*;
        let form = match *shape {
            Bool => Form::Scalar(Type::Bool),
            Int32 | Int64 => Form::Scalar(Type::Int),
            Float => Form::Scalar(Type::Double),
            Str => Form::Scalar(Type::String),
            Bytes => Form::Scalar(Type::Bytes),
            Time | MicroTime => Form::Scalar(Type::Timestamp),
            List(item) => Form::List(Self::of_field(item, within), Order::Position),
            Map(value) => Form::Map(Self::of_field(value, within)),
            Struct(info) if !info.union && !within.contains(&info.name) => {
                within.push(info.name);
                let fields = info.json_fields().into_iter();
                let fields = fields.map(|field| (field.name, Self::of_field(field.shape, within))).collect();
                within.pop();
                Form::Object(fields)
            }
            _ => Form::Scalar(Type::Dyn),
        };
        Self::new(form, 0)
    }

    pub fn type_(self: &Arc<Self>) -> Type {
        match &self.form {
            Form::Scalar(type_) => type_.clone(),
            Form::List(item, _) => Type::list(item.type_()),
            Form::Map(value) => Type::map(Type::String, value.type_()),
            Form::Object(_) => Type::Object(Fields(self.clone())),
        }
    }

    /// The field that an expression means by this name, with its name in JSON.
    pub(crate) fn field(&self, written: &str) -> Option<(Str, &Arc<Self>)> {
        let Form::Object(fields) = &self.form else { return None };
        let name = unescape(written)?;
        fields.get(&name).map(|shape| (name, shape))
    }

    /// A part that does not fit the shape is read as it is, and fails the expressions that use it.
    pub fn read(&self, json: &Json) -> Value {
        let read = match (&self.form, json) {
            (Form::Scalar(Type::Int), Json::Number(number)) if number.is_f64() => {
                number.as_f64().filter(|number| number.fract() == 0.0).map(|number| Value::Int(number as i64))
            }
            (Form::Scalar(Type::Double), _) => json.as_f64().map(Value::Double),
            (Form::Scalar(Type::Bytes), Json::String(text)) => {
                formats::base64(text).map(|own| Value::Bytes(own.into()))
            }
            (Form::Scalar(Type::Duration), Json::String(text)) => formats::loose_duration(text).map(Value::Duration),
            (Form::Scalar(Type::Timestamp), Json::String(text)) => {
                formats::date_time(text).or_else(|| formats::date(text)).map(Value::Timestamp)
            }
            (Form::List(item, order), Json::Array(items)) => {
                Some(Value::ordered(items.iter().map(|one| item.read(one)).collect(), order.clone()))
            }
            (Form::Map(value), Json::Object(entries)) => {
                Some(Value::object(entries.iter().map(|(key, one)| (key.as_str(), value.read(one)))))
            }
            (Form::Object(fields), Json::Object(entries)) => {
                let entries = entries.iter().filter_map(|(key, one)| match fields.get(key) {
                    Some(_) if one.is_null() => None,
                    Some(field) => Some((key.as_str(), field.read(one))),
                    None => Some((key.as_str(), one.into())),
                });
                Some(Value::object(entries))
            }
            _ => None,
        };
        read.unwrap_or_else(|| json.into())
    }
}

fn unescape(written: &str) -> Option<Str> {
    let keyword = written.strip_prefix("__").and_then(|rest| rest.strip_suffix("__"));
    if let Some(keyword) = keyword.filter(|keyword| KEYWORDS.contains(keyword)) {
        return Some(keyword.into());
    }
    let (mut name, mut rest) = (Str::default(), written);
    while let Some(at) = rest.find("__") {
        let escape = ESCAPES.iter().find(|(escape, _)| rest[at..].starts_with(escape));
        // One underscore may come just before an escape.
        let (length, meaning) = match escape {
            Some((escape, meaning)) => (escape.len(), *meaning),
            None if rest[at..].starts_with("___") => (1, "_"),
            None => return None,
        };
        name.extend([&rest[..at], meaning]);
        rest = &rest[at + length..];
    }
    Some(name + rest)
}
