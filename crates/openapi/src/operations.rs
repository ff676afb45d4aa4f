//! Writes a route as a path item.

use keelson_api::protobuf;
use serde_json::{Value, json};

use crate::Dialect;
use crate::parameters::{IN_PATH, Parameter};
use crate::routes::{Body, Operation, Route};
use crate::schemas::{body_schema, group_version_kind};

const ENCODINGS: &[&str] = &["application/json", "application/yaml", protobuf::MEDIA_TYPE];
const WATCH_ENCODINGS: &[&str] = &["application/json;stream=watch", "application/vnd.kubernetes.protobuf;stream=watch"];
const PATCH_TYPES: &[&str] = &[
    "application/json-patch+json",
    "application/merge-patch+json",
    "application/strategic-merge-patch+json",
    "application/apply-patch+yaml",
];

pub fn path_item(route: &Route, dialect: Dialect) -> Value {
    let mut item = json!({});
    let in_path = IN_PATH.iter().filter(|parameter| route.path.contains(&format!("{{{}}}", parameter.name)));
    let parameters: Vec<Value> = in_path.map(|found| parameter(found, "path", dialect)).collect();
    if !parameters.is_empty() {
        item["parameters"] = parameters.into();
    }
    for operation in &route.operations {
        item[operation.method] = describe(route, operation, dialect);
    }
    item
}

fn describe(route: &Route, operation: &Operation, dialect: Dialect) -> Value {
    let mut described = json!({
        "tags": [route.tag],
        "description": operation.description,
        "operationId": operation.id,
        "responses": responses(route, operation, dialect),
        "x-kubernetes-action": operation.action,
        "x-kubernetes-group-version-kind": group_version_kind(route.subject),
    });
    let query = operation.query.iter().copied().flatten();
    let mut parameters: Vec<Value> = query.map(|found| parameter(found, "query", dialect)).collect();
    let consumed = &taken(route, if operation.action == "patch" { PATCH_TYPES } else { &["*/*"] });
    if let Some(schema) = body_schema(operation.request, dialect) {
        let required = operation.method != "delete";
        match dialect {
            Dialect::V2 => {
                parameters.push(json!({"name": "body", "in": "body", "required": required, "schema": schema}))
            }
            Dialect::V3 => {
                described["requestBody"] = json!({"content": content(consumed, &schema), "required": required})
            }
        }
    }
    if !parameters.is_empty() {
        described["parameters"] = parameters.into();
    }
    if dialect == Dialect::V2 {
        described["consumes"] = json!(consumed);
        described["produces"] = produced(route, operation).into();
    }
    described
}

fn parameter(parameter: &Parameter, place: &str, dialect: Dialect) -> Value {
    let mut described = json!({"name": parameter.name, "in": place, "description": parameter.description});
    if place == "path" {
        described["required"] = true.into();
    }
    match dialect {
        Dialect::V2 => described["type"] = parameter.json_type.into(),
        Dialect::V3 => described["schema"] = json!({"type": parameter.json_type}),
    }
    described
}

fn responses(route: &Route, operation: &Operation, dialect: Dialect) -> Value {
    let successes: &[_] = match operation.action {
        "post" | "put" | "patch" => &[("200", "OK"), ("201", "Created")],
        "delete" => &[("200", "OK"), ("202", "Accepted")],
        _ => &[("200", "OK")],
    };
    let schema = body_schema(operation.response, dialect).unwrap_or_default();
    let mut responses = json!({"401": {"description": "Unauthorized"}});
    for (code, description) in successes {
        responses[*code] = match dialect {
            Dialect::V2 => json!({"description": description, "schema": schema}),
            Dialect::V3 => {
                json!({"description": description, "content": content(&produced(route, operation), &schema)})
            }
        };
    }
    responses
}

/// A custom kind has neither protobuf nor strategic patches.
fn taken(route: &Route, media_types: &[&'static str]) -> Vec<&'static str> {
    let is_for_built_ins = |media_type: &str| media_type.contains("protobuf") || media_type.contains("strategic");
    media_types.iter().copied().filter(|own| route.subject.custom.is_none() || !is_for_built_ins(own)).collect()
}

fn produced(route: &Route, operation: &Operation) -> Vec<&'static str> {
    match (operation.action, operation.response) {
        ("connect", _) => vec!["*/*"],
        (_, Body::Text) => vec!["text/plain"],
        ("list", _) => taken(route, &[ENCODINGS, WATCH_ENCODINGS].concat()),
        _ => taken(route, ENCODINGS),
    }
}

fn content(media_types: &[&str], schema: &Value) -> Value {
    media_types.iter().map(|&media_type| (media_type, json!({"schema": schema}))).collect()
}
