//! Builds the schemas that patches and applies need, from the types' descriptors.

use std::collections::HashMap;
use std::sync::LazyLock;

use keelson_api::reflect::{FieldInfo, Shape, StructInfo};
use keelson_merge::Schema;
use parking_lot::Mutex;
use serde_json::Value;

/// By type name, so that kinds share the schemas of what they have in common.
type Built = HashMap<&'static str, Schema>;

static BUILT: LazyLock<Mutex<Built>> = LazyLock::new(Mutex::default);

pub(crate) fn of_type(info: &'static StructInfo) -> Schema {
    of_struct(info, &mut BUILT.lock())
}

fn of_struct(info: &'static StructInfo, built: &mut Built) -> Schema {
    if let Some(schema) = built.get(info.name) {
        return schema.clone();
    }
    // A type that contains itself finds this there.
    built.insert(info.name, Schema::untyped());
    if info.union {
        return Schema::untyped();
    }
    let fields: Vec<_> = info.json_fields().into_iter().map(|field| (field.name, of_field(field, built))).collect();
    let schema = if info.atomic { Schema::structure(fields).atomic() } else { Schema::structure(fields) };
    built.insert(info.name, schema.clone());
    schema
}

fn of_shape(shape: &Shape, built: &mut Built) -> Schema {
    match shape {
        Shape::Bool => Schema::boolean(),
        Shape::Int32 | Shape::Int64 | Shape::Float => Schema::number(),
        Shape::Str => Schema::string(),
        Shape::Bytes | Shape::Time | Shape::MicroTime | Shape::Quantity | Shape::IntOrString => Schema::scalar(),
        Shape::FieldsV1 | Shape::AnyJson => Schema::untyped(),
        Shape::RawExtension => Schema::untyped().atomic(),
        Shape::Struct(info) => of_struct(info, built),
        Shape::List(item) => Schema::list(of_shape(item, built)),
        Shape::Map(value) => Schema::map(of_shape(value, built)),
    }
}

fn of_field(field: &FieldInfo, built: &mut Built) -> Schema {
    let facts = field.merge;
    let Shape::List(item) = field.shape else {
        let schema = of_shape(field.shape, built);
        let schema = if facts.patch_strategy == "replace" { schema.patch_replace() } else { schema };
        return match facts.map_type {
            "atomic" => schema.atomic(),
            "granular" => schema.granular(),
            _ => schema,
        };
    };
    let (items, merges) = (of_shape(item, built), facts.patch_strategy.contains("merge"));
    let keyed = |items, keys: &[&str]| Schema::keyed_list(items, keys.iter().map(|key| (key, key_default(item, key))));
    let schema = match facts.list_type {
        "set" => Schema::set(items),
        "map" => keyed(items, facts.list_keys),
        "" if merges => keyed(items, &[facts.patch_key]),
        _ => Schema::list(items),
    };
    if merges { schema.patch_merge(Some(facts.patch_key).filter(|key| !key.is_empty())) } else { schema }
}

/// What stands in for a key that an item leaves out. One that JSON always shows has its zero value.
fn key_default(item: &Shape, key: &str) -> Option<Value> {
    let Shape::Struct(info) = item else { return None };
    let field = info.json_fields().into_iter().find(|field| field.name == key)?;
    match (field.merge.default, field.shape) {
        (Some(default), _) => serde_json::from_str(default).ok(),
        (None, Shape::Str) if !field.omit_empty || info.name == "core/v1.LocalObjectReference" => Some("".into()),
        (None, Shape::Int32) if !field.omit_empty => Some(0.into()),
        _ => None,
    }
}
