//! Moving about in a structural schema, alone or beside a value. It is used as the definition holds it, uncopied.

use std::collections::HashMap;

pub use keelson_api::apiextensions::v1::JSONSchemaProps as Schema;
use serde_json::Value;

use crate::prelude::*;

/// The fields that every object has, whatever its schema says.
pub const OWN_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

pub trait Structural {
    fn item(&self) -> Option<&Schema>;
    /// The schema of a map's values.
    fn entry(&self) -> Option<&Schema>;
    fn member(&self, name: &str) -> Option<&Schema>;
    fn keeps_unknown_fields(&self) -> bool;
    fn list_type(&self) -> &str;
    fn default_value(&self) -> Option<Value>;
}

impl Structural for Schema {
    fn item(&self) -> Option<&Schema> {
        self.items.as_ref()?.schema.as_deref()
    }

    fn entry(&self) -> Option<&Schema> {
        self.additional_properties.as_ref()?.schema.as_deref()
    }

    fn member(&self, name: &str) -> Option<&Schema> {
        self.properties.get(name).or_else(|| self.entry())
    }

    fn keeps_unknown_fields(&self) -> bool {
        self.x_kubernetes_preserve_unknown_fields == Some(true)
    }

    fn list_type(&self) -> &str {
        self.x_kubernetes_list_type.as_deref().unwrap_or("atomic")
    }

    fn default_value(&self) -> Option<Value> {
        Some(self.default.as_ref()?.to_value()).filter(|value| !value.is_null())
    }
}

/// The place of an object's member: a property follows a dot, and a map's key stands in brackets.
pub fn member_at<'a>(at: &'a At<'_>, schema: &Schema, name: &'a str) -> At<'a> {
    if schema.properties.contains_key(name) { at.field(name) } else { at.key("", name) }
}

/// What identifies an item of a list of type `map`.
pub fn identity<'v>(list: &Schema, item: &'v Value) -> Vec<Option<&'v Value>> {
    list.x_kubernetes_list_map_keys.iter().map(|key| item.get(key.as_str())).collect()
}

/// The former state of each item. Only a list of type `map` can tell.
pub fn former_items<'v>(list: &Schema, items: &[Value], old: Option<&'v Value>) -> Vec<Option<&'v Value>> {
    let old = old.and_then(Value::as_array).filter(|_| list.list_type() == "map").into_iter().flatten();
    let by_identity: HashMap<_, _> = old.rev().map(|item| (identity(list, item), item)).collect();
    items.iter().map(|item| by_identity.get(&identity(list, item)).copied()).collect()
}

/// Visits a value, and each part of it that the schema describes.
pub fn walk(at: At<'_>, schema: &Schema, value: &Value, visit: &mut dyn FnMut(At<'_>, &Schema, &Value)) {
    visit(at, schema, value);
    match (value, schema.item()) {
        (Value::Array(items), Some(item)) => at.each("", items).for_each(|(at, value)| walk(at, item, value, visit)),
        (Value::Object(members), _) => {
            for (name, value) in members {
                if let Some(member) = schema.member(name) {
                    walk(member_at(&at, schema, name), member, value, visit);
                }
            }
        }
        _ => {}
    }
}
