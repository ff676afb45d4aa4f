//! Writes pieces of an OpenAPI 2 document as the messages of gnostic's `openapi.v2` package.

use keelson_api::protobuf::{put, put_message};
use keelson_api::reflect::View;
use serde_json::Value;

type Out = Vec<u8>;

pub fn document(
    info: &Value,
    paths: impl Iterator<Item = (String, Value)>,
    definitions: impl Iterator<Item = (String, Value)>,
) -> Vec<u8> {
    let mut out = Vec::new();
    put(&mut out, 1, View::Str("2.0"));
    put_message(&mut out, 2, |out| scalars(out, info, &[("title", 1), ("version", 2)]));
    put_message(&mut out, 8, |out| paths.for_each(|(path, item)| named(out, 2, &path, |out| path_item(out, &item))));
    put_message(&mut out, 9, |out| {
        definitions.for_each(|(name, value)| named(out, 1, &name, |out| schema(out, &value)))
    });
    out
}

fn path_item(out: &mut Out, item: &Value) {
    let methods = [("get", 2), ("put", 3), ("post", 4), ("delete", 5), ("options", 6), ("head", 7), ("patch", 8)];
    for (method, number) in methods {
        if let Some(found) = item.get(method) {
            put_message(out, number, |out| operation(out, found));
        }
    }
    parameters(out, 9, item);
}

fn operation(out: &mut Out, value: &Value) {
    scalars(out, value, &[("tags", 1), ("description", 3), ("operationId", 5), ("produces", 6), ("consumes", 7)]);
    parameters(out, 8, value);
    put_message(out, 9, |out| {
        for (code, found) in members(&value["responses"]) {
            named(out, 1, code, |out| put_message(out, 1, |out| response(out, found)));
        }
    });
    extensions(out, 13, value);
}

fn response(out: &mut Out, value: &Value) {
    scalars(out, value, &[("description", 1)]);
    nested_schema(out, &[2, 1], value.get("schema"));
}

fn parameters(out: &mut Out, number: u8, owner: &Value) {
    const COMMON: &[(&str, u8)] = &[("required", 1), ("in", 2), ("description", 3), ("name", 4)];
    for parameter in owner["parameters"].as_array().into_iter().flatten() {
        match parameter["in"].as_str() {
            Some("body") => nested(out, &[number, 1, 1], &|out| {
                scalars(out, parameter, &[("name", 2), ("in", 3), ("required", 4)]);
                nested_schema(out, &[5], parameter.get("schema"));
            }),
            Some("path") => nested(out, &[number, 1, 2, 4], &|out| {
                scalars(out, parameter, COMMON);
                scalars(out, parameter, &[("type", 5)]);
            }),
            _ => nested(out, &[number, 1, 2, 3], &|out| {
                scalars(out, parameter, COMMON);
                scalars(out, parameter, &[("type", 6)]);
            }),
        }
    }
}

fn schema(out: &mut Out, value: &Value) {
    scalars(out, value, &[("$ref", 1), ("format", 2), ("title", 3), ("description", 4), ("pattern", 13)]);
    scalars(out, value, &[("exclusiveMaximum", 8), ("exclusiveMinimum", 10), ("required", 19)]);
    for (name, number) in [("multipleOf", 6), ("maximum", 7), ("minimum", 9)] {
        put(out, number, value[name].as_f64().map_or(View::Absent, View::Float));
    }
    for (counted, number) in [("Length", 11), ("Items", 14), ("Properties", 17)] {
        for (side, number) in [("max", number), ("min", number + 1)] {
            put(out, number, value[format!("{side}{counted}")].as_i64().map_or(View::Absent, View::Int));
        }
    }
    for choice in value["enum"].as_array().into_iter().flatten() {
        put_message(out, 20, |out| put(out, 2, View::Str(&choice.to_string())));
    }
    match value.get("additionalProperties") {
        Some(&Value::Bool(allows)) => put_message(out, 21, |out| put(out, 2, View::Bool(allows))),
        entries => nested_schema(out, &[21, 1], entries),
    }
    if value.get("type").is_some() {
        put_message(out, 22, |out| scalars(out, value, &[("type", 1)]));
    }
    nested_schema(out, &[23, 1], value.get("items"));
    if let Some(properties) = value.get("properties") {
        put_message(out, 25, |out| {
            members(properties).for_each(|(name, property)| named(out, 1, name, |out| schema(out, property)));
        });
    }
    extensions(out, 31, value);
}

/// The value of an extension travels as YAML text, which JSON text is.
fn extensions(out: &mut Out, number: u8, owner: &Value) {
    for (name, value) in members(owner).filter(|(name, _)| name.starts_with("x-")) {
        named(out, number, name, |out| put(out, 2, View::Str(&value.to_string())));
    }
}

/// Writes the members that are text, flags or lists of text, under the given field numbers.
fn scalars(out: &mut Out, owner: &Value, fields: &[(&str, u8)]) {
    for &(name, number) in fields {
        let value = &owner[name];
        for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            match item {
                Value::String(text) => put(out, number, View::Str(text)),
                Value::Bool(true) => put(out, number, View::Bool(true)),
                _ => {}
            }
        }
    }
}

/// One entry of a map, which gnostic writes as a list of names with values.
fn named(out: &mut Out, number: u8, name: &str, value: impl FnOnce(&mut Out)) {
    put_message(out, number, |out| {
        put(out, 1, View::Str(name));
        put_message(out, 2, value);
    });
}

/// Gnostic wraps each choice between alternatives in a message; `numbers` leads through the wrappers.
fn nested(out: &mut Out, numbers: &[u8], content: &dyn Fn(&mut Out)) {
    match numbers {
        [] => content(out),
        [number, inner @ ..] => put_message(out, *number, |out| nested(out, inner, content)),
    }
}

fn nested_schema(out: &mut Out, numbers: &[u8], value: Option<&Value>) {
    if let Some(value) = value {
        nested(out, numbers, &|out| schema(out, value));
    }
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}
