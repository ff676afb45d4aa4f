//! The named schemas that a document's operations reach.

use std::collections::BTreeMap;

use keelson_api::meta::v1::{ListMeta, ObjectMeta};
use keelson_api::reflect::{FieldInfo, Shape, Struct, StructInfo, View};
use serde_json::{Value, json};

use crate::descriptions::Descriptions;
use crate::routes::{Body, Subject};
use crate::{CustomKind, Dialect, custom};

const PATCH: &str = "io.k8s.apimachinery.pkg.apis.meta.v1.Patch";

#[derive(Clone, Copy)]
enum Definition<'a> {
    Struct(&'static StructInfo),
    /// A type with an encoding of its own.
    Scalar(&'static Shape),
    Custom(Subject<'a>, CustomKind<'a>),
    CustomList(Subject<'a>, CustomKind<'a>),
}

#[derive(Default)]
pub struct Definitions<'a> {
    by_name: BTreeMap<String, Definition<'a>>,
    /// The `x-kubernetes-group-version-kind` of each descriptor that is a kind.
    kinds: BTreeMap<&'static str, Value>,
}

impl<'a> Definitions<'a> {
    pub fn include(&mut self, body: Body<'a>) {
        match body {
            Body::Object(info) => self.include_struct(info),
            Body::Patch => _ = self.by_name.insert(PATCH.into(), Definition::Scalar(&Shape::RawExtension)),
            Body::Custom(subject, kind) => self.include_custom(subject, Definition::Custom(subject, kind)),
            Body::CustomList(subject, kind) => {
                self.include_custom(Subject { kind: kind.list_kind, ..subject }, Definition::CustomList(subject, kind));
            }
            Body::None | Body::Text => {}
        }
    }

    /// Clients find the schema of a kind, and of its list, by this mark.
    pub fn name_kind(&mut self, subject: Subject) {
        for suffix in ["", "List"] {
            if let Some(info) = subject.info(suffix) {
                let mut kind = group_version_kind(subject);
                kind["kind"] = format!("{}{suffix}", subject.kind).into();
                self.kinds.insert(info.name, kind);
            }
        }
    }

    pub fn schemas(&self, dialect: Dialect, descriptions: Descriptions) -> impl Iterator<Item = (String, Value)> {
        self.by_name.iter().map(move |(name, definition)| {
            let mut schema = match *definition {
                Definition::Scalar(shape) => scalar_schema(shape, dialect),
                Definition::Custom(subject, kind) => custom::of_object(subject, kind, dialect),
                Definition::CustomList(subject, kind) => custom::of_list(subject, kind, dialect),
                Definition::Struct(info) if info.union => json!({}),
                Definition::Struct(info) => self.struct_schema(name, info, dialect, &descriptions),
            };
            if let Some(text) = descriptions.of_type(name) {
                schema["description"] = text.into();
            }
            (name.clone(), schema)
        })
    }

    /// A group can be named so that its kinds spell a built-in type's name, which they do not get.
    fn include_custom(&mut self, subject: Subject<'_>, definition: Definition<'a>) {
        self.by_name.entry(custom::name(subject)).or_insert(definition);
        self.include_struct(ObjectMeta::default().info());
        self.include_struct(ListMeta::default().info());
    }

    fn include_struct(&mut self, info: &'static StructInfo) {
        if self.by_name.insert(struct_name(info), Definition::Struct(info)).is_none() && !info.union {
            info.json_fields().iter().for_each(|field| self.include_shape(field.shape));
        }
    }

    fn include_shape(&mut self, shape: &'static Shape) {
        match shape {
            Shape::Struct(info) => self.include_struct(info),
            Shape::List(item) | Shape::Map(item) => self.include_shape(item),
            _ => self.by_name.extend(definition_name(shape).map(|name| (name, Definition::Scalar(shape)))),
        }
    }

    fn struct_schema(&self, name: &str, info: &StructInfo, dialect: Dialect, descriptions: &Descriptions) -> Value {
        let mut schema = json!({"type": "object"});
        let mut required = Vec::new();
        for_each_field(&*(info.create)(), &mut |field, optional| {
            let description = descriptions.of_field(name, field.name).or_else(|| list_description(info, field));
            schema["properties"][field.name] = field_schema(info, field, optional, description, dialect);
            required.extend(field.required.then_some(field.name));
        });
        if !required.is_empty() {
            schema["required"] = required.into();
        }
        if info.atomic {
            schema["x-kubernetes-map-type"] = "atomic".into();
        }
        if let Some(kind) = self.kinds.get(info.name) {
            schema["x-kubernetes-group-version-kind"] = json!([kind]);
        } else if let Some(kind @ ("Status" | "DeleteOptions")) = info.name.strip_prefix("meta/v1.") {
            let subject = Subject { group: "", version: "v1", kind, custom: None };
            schema["x-kubernetes-group-version-kind"] = json!([group_version_kind(subject)]);
        }
        schema
    }
}

pub fn group_version_kind(subject: Subject) -> Value {
    json!({"group": subject.group, "version": subject.version, "kind": subject.kind})
}

pub fn body_schema(body: Body, dialect: Dialect) -> Option<Value> {
    match body {
        Body::None => None,
        Body::Text => Some(json!({"type": "string"})),
        Body::Patch => Some(reference(PATCH, dialect)),
        Body::Object(info) => Some(reference(&struct_name(info), dialect)),
        Body::Custom(subject, _) => Some(reference(&custom::name(subject), dialect)),
        Body::CustomList(subject, kind) => {
            Some(reference(&custom::name(Subject { kind: kind.list_kind, ..subject }), dialect))
        }
    }
}

/// Visits the fields as JSON shows them. Only an empty value tells which are optional rather than zero.
fn for_each_field(empty: &dyn Struct, visit: &mut dyn FnMut(&'static FieldInfo, bool)) {
    for (index, field) in empty.info().fields.iter().enumerate() {
        match field.inlined() {
            Some(inlined) => for_each_field(&*(inlined.create)(), visit),
            None => visit(field, matches!(empty.field(index).view(), View::Absent)),
        }
    }
}

fn field_schema(
    owner: &StructInfo,
    field: &FieldInfo,
    optional: bool,
    description: Option<&str>,
    dialect: Dialect,
) -> Value {
    let merge = field.merge;
    let mut schema = shape_schema(field.shape, dialect);
    let texts = [
        ("description", description.unwrap_or_default()),
        ("x-kubernetes-patch-strategy", merge.patch_strategy),
        ("x-kubernetes-patch-merge-key", merge.patch_key),
        ("x-kubernetes-list-type", merge.list_type),
        ("x-kubernetes-map-type", merge.map_type),
    ];
    for (key, text) in texts.into_iter().filter(|(_, text)| !text.is_empty()) {
        schema[key] = text.into();
    }
    if !merge.list_keys.is_empty() {
        schema["x-kubernetes-list-map-keys"] = merge.list_keys.into();
    }
    let stated = merge.default.and_then(|text| serde_json::from_str(text).ok());
    // The name of a local reference is a list key that JSON may omit, so an apply needs its default.
    let reference_name = field.name == "name" && names_local_object(owner);
    let always_present = !optional && (!field.omit_empty || reference_name);
    with_default(schema, stated.or_else(|| zero(field.shape).filter(|_| always_present)), dialect)
}

fn names_local_object(info: &StructInfo) -> bool {
    info.name == "core/v1.LocalObjectReference"
        || info.fields.iter().filter_map(FieldInfo::inlined).any(names_local_object)
}

fn shape_schema(shape: &Shape, dialect: Dialect) -> Value {
    let element = |shape| with_default(shape_schema(shape, dialect), zero(shape), dialect);
    match (definition_name(shape), shape) {
        (Some(name), _) => reference(&name, dialect),
        (_, Shape::List(item)) => json!({"type": "array", "items": element(item)}),
        (_, Shape::Map(item)) => json!({"type": "object", "additionalProperties": element(item)}),
        _ => scalar_schema(shape, dialect),
    }
}

/// Kubernetes states defaults in version 3 alone. There a `$ref` may have no siblings, and moves into an `allOf`.
pub fn with_default(mut schema: Value, default: Option<Value>, dialect: Dialect) -> Value {
    if let (Dialect::V3, Some(members)) = (dialect, schema.as_object_mut()) {
        members.extend(default.map(|default| ("default".to_owned(), default)));
        if members.len() > 1
            && let Some(target) = members.remove("$ref")
        {
            members.insert("allOf".into(), json!([{"$ref": target}]));
        }
    }
    schema
}

fn zero(shape: &Shape) -> Option<Value> {
    match shape {
        Shape::Bool => Some(false.into()),
        Shape::Int32 | Shape::Int64 | Shape::Float => Some(0.into()),
        Shape::Str => Some("".into()),
        Shape::Struct(info) if !info.union => Some(json!({})),
        _ => None,
    }
}

fn scalar_schema(shape: &Shape, dialect: Dialect) -> Value {
    match (shape, dialect) {
        (Shape::Bool, _) => json!({"type": "boolean"}),
        (Shape::Int32, _) => json!({"type": "integer", "format": "int32"}),
        (Shape::Int64, _) => json!({"type": "integer", "format": "int64"}),
        (Shape::Float, _) => json!({"type": "number", "format": "double"}),
        (Shape::Str, _) | (Shape::Quantity, Dialect::V2) => json!({"type": "string"}),
        (Shape::Bytes, _) => json!({"type": "string", "format": "byte"}),
        (Shape::Time | Shape::MicroTime, _) => json!({"type": "string", "format": "date-time"}),
        (Shape::Quantity, Dialect::V3) => json!({"oneOf": [{"type": "string"}, {"type": "number"}]}),
        (Shape::IntOrString, Dialect::V2) => json!({"type": "string", "format": "int-or-string"}),
        (Shape::IntOrString, Dialect::V3) => {
            json!({"format": "int-or-string", "oneOf": [{"type": "integer"}, {"type": "string"}]})
        }
        (Shape::FieldsV1 | Shape::RawExtension, _) => json!({"type": "object"}),
        (Shape::AnyJson | Shape::Struct(_) | Shape::List(_) | Shape::Map(_), _) => json!({}),
    }
}

pub fn reference(name: &str, dialect: Dialect) -> Value {
    let section = if dialect == Dialect::V2 { "definitions" } else { "components/schemas" };
    json!({"$ref": format!("#/{section}/{name}")})
}

fn definition_name(shape: &Shape) -> Option<String> {
    let name = match shape {
        Shape::Struct(info) => return Some(struct_name(info)),
        Shape::Time => "apimachinery.pkg.apis.meta.v1.Time",
        Shape::MicroTime => "apimachinery.pkg.apis.meta.v1.MicroTime",
        Shape::FieldsV1 => "apimachinery.pkg.apis.meta.v1.FieldsV1",
        Shape::Quantity => "apimachinery.pkg.api.resource.Quantity",
        Shape::IntOrString => "apimachinery.pkg.util.intstr.IntOrString",
        Shape::RawExtension => "apimachinery.pkg.runtime.RawExtension",
        Shape::AnyJson => "apiextensions-apiserver.pkg.apis.apiextensions.v1.JSON",
        _ => return None,
    };
    Some(format!("io.k8s.{name}"))
}

/// Definitions are named after the Go packages of Kubernetes, and clients rely on some of those names.
fn struct_name(info: &StructInfo) -> String {
    let module = match info.name.split('/').next() {
        Some("meta") => "apimachinery.pkg.apis",
        Some("apiextensions") => "apiextensions-apiserver.pkg.apis",
        Some("apiregistration") => "kube-aggregator.pkg.apis",
        _ => "api",
    };
    format!("io.k8s.{module}.{}", info.name.replace('/', "."))
}

/// The source of the descriptions has one generic list type instead of one for each kind.
fn list_description(owner: &StructInfo, field: &FieldInfo) -> Option<&'static str> {
    match field.name {
        _ if !owner.name.ends_with("List") => None,
        "apiVersion" => Some("The group and version of the list."),
        "kind" => Some("The kind of the list."),
        "metadata" => Some("The list's revision, and the token for its next page."),
        "items" => Some("The objects."),
        _ => None,
    }
}
