//! The schemas of a custom kind and of its list.

use keelson_api::apiextensions::v1::CustomResourceDefinitionVersion;
use keelson_api::json;
use serde_json::{Map, Value, json};

use crate::Dialect;
use crate::routes::Subject;
use crate::schemas::{group_version_kind, reference, with_default};

const META: &str = "io.k8s.apimachinery.pkg.apis.meta.v1";
const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

#[derive(Clone, Copy)]
pub struct CustomKind<'a> {
    pub list_kind: &'a str,
    pub version: &'a CustomResourceDefinitionVersion,
}

/// Such as `com.example.v1.Widget`.
pub(crate) fn name(subject: Subject<'_>) -> String {
    subject.group.rsplit('.').chain([subject.version, subject.kind]).collect::<Vec<_>>().join(".")
}

pub(crate) fn of_object(subject: Subject<'_>, kind: CustomKind<'_>, dialect: Dialect) -> Value {
    let stated = kind.version.schema.as_ref().and_then(|own| own.open_apiv3_schema.as_deref());
    let mut schema = stated.map_or_else(|| json!({KEEPS_UNKNOWN: true}), |own| json::to_value(own));
    // kubectl would refuse whatever such a schema did not name.
    if dialect == Dialect::V2 && schema[KEEPS_UNKNOWN] == true {
        schema = json!({"type": "object"});
    } else {
        publish(&mut schema, dialect);
        add_own_fields(&mut schema, "ObjectMeta", dialect);
    }
    schema["x-kubernetes-group-version-kind"] = json!([group_version_kind(subject)]);
    if !kind.version.selectable_fields.is_empty() {
        let fields = kind.version.selectable_fields.iter();
        schema["x-kubernetes-selectable-fields"] =
            fields.map(|own| json!({"fieldPath": own.json_path.trim_start_matches('.')})).collect();
    }
    schema
}

pub(crate) fn of_list(subject: Subject<'_>, kind: CustomKind<'_>, dialect: Dialect) -> Value {
    let list = Subject { kind: kind.list_kind, ..subject };
    let mut schema = json!({
        "type": "object",
        "description": format!("A list of {} objects.", subject.kind),
        "required": ["items"],
        "properties": {"items": {"type": "array", "description": "The objects.", "items": reference(&name(subject), dialect)}},
        "x-kubernetes-group-version-kind": [group_version_kind(list)],
    });
    add_own_fields(&mut schema, "ListMeta", dialect);
    schema
}

fn add_own_fields(schema: &mut Value, meta: &str, dialect: Dialect) {
    let mut metadata = reference(&format!("{META}.{meta}"), dialect);
    metadata["description"] = "Standard metadata.".into();
    let properties = &mut schema["properties"];
    // These are the first words of Kubernetes' descriptions, which tools look for.
    properties["apiVersion"] =
        json!({"type": "string", "description": "APIVersion defines the group and version of the schema."});
    properties["kind"] =
        json!({"type": "string", "description": "Kind is a string value that names the type of the object."});
    properties["metadata"] = with_default(metadata, None, dialect);
}

fn publish(schema: &mut Value, dialect: Dialect) {
    let Some(members) = schema.as_object_mut() else { return };
    members.remove("example");
    members.remove("externalDocs");
    if dialect == Dialect::V2 {
        loosen(members);
    } else if members.contains_key("x-kubernetes-int-or-string") && !members.contains_key("anyOf") {
        members.insert("anyOf".into(), json!([{"type": "integer"}, {"type": "string"}]));
    }
    for (keyword, below) in members.iter_mut() {
        match (keyword.as_str(), below) {
            ("items" | "additionalProperties", below) => publish(below, dialect),
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(|own| publish(own, dialect)),
            _ => {}
        }
    }
    if schema["x-kubernetes-embedded-resource"] == true && (dialect == Dialect::V3 || schema["type"] == "object") {
        add_own_fields(schema, "ObjectMeta", dialect);
        let mut required = schema["required"].as_array().cloned().unwrap_or_default();
        let missing: Vec<_> =
            ["kind", "apiVersion"].map(Value::from).into_iter().filter(|own| !required.contains(own)).collect();
        required.extend(missing);
        schema["required"] = required.into();
    }
}

/// Version 2 lacks some keywords. What is left must never refuse an object that the server accepts.
fn loosen(members: &mut Map<String, Value>) {
    let is_nullable = |schema: &Value| schema["nullable"] == true;
    let may_be_null = |name: &Value| {
        let property = name.as_str().and_then(|name| members.get("properties")?.get(name));
        property.or(members.get("additionalProperties")).is_some_and(is_nullable)
    };
    let required = members.get("required").and_then(Value::as_array).into_iter().flatten();
    let required: Vec<Value> = required.filter(|name| !may_be_null(name)).cloned().collect();
    let is_compound = members.get("type").is_some_and(|own| own == "object" || own == "array");
    let is_open = members.contains_key("nullable") || (is_compound && members.contains_key(KEEPS_UNKNOWN));
    members.retain(|keyword, _| match keyword.as_str() {
        "allOf" | "anyOf" | "oneOf" | "not" | "default" | "nullable" | "required" => false,
        "type" | "items" | "properties" => !is_open,
        _ => true,
    });
    if !required.is_empty() {
        members.insert("required".into(), required.into());
    }
}
