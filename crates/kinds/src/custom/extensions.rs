//! What Kubernetes' own keywords ask of a value: lists without repeats, and embedded objects that are well formed.

use std::collections::HashSet;

use keelson_api::json;
use keelson_api::meta::v1::ObjectMeta;
use serde_json::Value;

use super::schema::{Schema, Structural, identity};
use crate::metadata::MetaRules;
use crate::prelude::*;

pub fn unique_items(at: At<'_>, schema: &Schema, value: &Value) {
    let Some(items) = value.as_array().filter(|_| schema.list_type() != "atomic") else { return };
    let (is_set, mut seen, mut reported) = (schema.list_type() == "set", HashSet::new(), HashSet::new());
    for (at, item) in at.each("", items) {
        if !is_set && !item.is_object() && !item.is_null() {
            return at.invalid("", format_args!("{item}"), "must be an object, since the list is of type map");
        }
        let key = if is_set { vec![Some(item)] } else { identity(schema, item) };
        if !seen.insert(key.clone()) && reported.insert(key.clone()) {
            let named = schema.x_kubernetes_list_map_keys.iter().zip(key);
            let keys: Value = named.filter_map(|(name, value)| Some((name.as_str(), value?.clone()))).collect();
            at.duplicate("", format_args!("{}", if is_set { item } else { &keys }));
        }
    }
}

pub fn embedded_object(at: At<'_>, schema: &Schema, value: &Value) {
    if !schema.x_kubernetes_embedded_resource || !value.is_object() {
        return;
    }
    let api_version: Syntax = |text| {
        syntax::holds(!text.is_empty() && syntax::group_and_version(text).is_some(), "must be VERSION or GROUP/VERSION")
    };
    for (name, syntax) in [("apiVersion", api_version), ("kind", syntax::kind)] {
        match value.get(name) {
            Some(text) => _ = at.syntax(name, text.as_str().unwrap_or_default(), syntax),
            None => at.missing(name),
        }
    }
    match value.get("metadata").filter(|meta| !meta.is_null()).map(json::from_value::<ObjectMeta>) {
        Some(Ok(mut meta)) => {
            // It needs no name yet.
            meta.name.default_to("unnamed");
            let namespaced = !meta.namespace.is_empty();
            let rules = MetaRules { name: Some(names::path_segment), namespaced, qualified_finalizers: false };
            metadata::validate(at.field("metadata"), &meta, rules);
        }
        Some(Err(why)) => at.wrong("metadata", why),
        None => {}
    }
}
