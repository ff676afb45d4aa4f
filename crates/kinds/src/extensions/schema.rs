//! The schema of one version of a definition: its keywords and its defaults.

use keelson_api::apiextensions::v1::SelectableField;

use super::schema_rules;
use super::structural::{self, branches, needs_type};
use crate::custom::coerce;
use crate::custom::expressions::Typed;
use crate::custom::extensions::embedded_object;
use crate::custom::formats::Patterns;
use crate::custom::json_path::field_path;
use crate::custom::schema::{OWN_FIELDS, Schema, Structural, walk};
use crate::custom::values::Checker;
use crate::prelude::*;

const LIST_TYPE: &str = "x-kubernetes-list-type";
const LIST_KEYS: &str = "x-kubernetes-list-map-keys";
const MAP_TYPE: &str = "x-kubernetes-map-type";
const MOST_SELECTABLE: usize = 8;

pub fn check(at: At<'_>, root: &Schema, has_status: bool) {
    if has_status {
        beside_status(at, root);
    }
    if root.nullable {
        at.forbidden("nullable", "must not be true at the root");
    }
    let mut is_representable = true;
    each_node(root, &mut |schema| is_representable &= unsupported(schema).next().is_none() && !refuses_to_keep(schema));
    let typed = (is_representable && at.passes(|| structural::check(at, root))).then(|| Typed::of(root, true));
    let typed = typed.filter(|typed| at.passes(|| defaults(at, root, Some(typed), true, &Patterns::default())));
    if at.passes(|| keywords(at, root, Place::Root))
        && let Some(typed) = typed
    {
        schema_rules::check_programs(at, root, &typed);
    }
}

pub fn each_node(schema: &Schema, visit: &mut dyn FnMut(&Schema)) {
    visit(schema);
    let branches = [&schema.all_of, &schema.any_of, &schema.one_of].into_iter().flatten().chain(schema.not.as_deref());
    let parts = schema.properties.values().chain(schema.item()).chain(schema.entry());
    parts.chain(branches).for_each(|part| each_node(part, visit));
}

/// A write to the status is checked against `properties.status` alone, so nothing else may bear on it.
fn beside_status(at: At<'_>, root: &Schema) {
    let bears = branches(&at, root).next().is_some()
        || root.default.is_some()
        || root.additional_properties.is_some()
        || !root.enum_.is_empty()
        || root.max_properties.or(root.min_properties).is_some()
        || root.nullable
        || root.x_kubernetes_embedded_resource
        || root.x_kubernetes_int_or_string
        || root.x_kubernetes_map_type.is_some();
    if bears {
        at.wrong(
            "",
            "with a status subresource, the root may only describe its properties, require them and have rules",
        );
    }
}

fn unsupported(schema: &Schema) -> impl Iterator<Item = &'static str> {
    let keywords = [
        ("id", !schema.id.is_empty()),
        ("$schema", !schema.schema.is_empty()),
        ("$ref", schema.ref_.is_some()),
        ("additionalItems", schema.additional_items.is_some()),
        ("patternProperties", !schema.pattern_properties.is_empty()),
        ("definitions", !schema.definitions.is_empty()),
        ("dependencies", !schema.dependencies.is_empty()),
        ("items", schema.items.as_ref().is_some_and(|items| !items.schemas.is_empty())),
    ];
    keywords.into_iter().filter_map(|(keyword, is_set)| is_set.then_some(keyword))
}

fn refuses_to_keep(schema: &Schema) -> bool {
    schema.x_kubernetes_preserve_unknown_fields == Some(false)
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Root,
    Content,
    /// In `apiVersion`, `kind` or `metadata`.
    Own {
        takes_defaults: bool,
    },
}

fn keywords(at: At<'_>, schema: &Schema, place: Place) {
    unsupported(schema).for_each(|keyword| at.forbidden(keyword, "is not supported in this form"));
    if !schema.type_.is_empty() {
        at.one_of("type", &schema.type_, &["array", "boolean", "integer", "number", "object", "string"]);
    }
    let is_closed_or_map = schema.additional_properties.as_ref().is_some_and(|own| !own.allows || own.schema.is_some());
    let is_embedded = schema.x_kubernetes_embedded_resource;
    for (keyword, is_wrong, why) in [
        ("type", schema.type_ == "null", "use nullable instead"),
        ("uniqueItems", schema.unique_items, "use x-kubernetes-list-type: set instead"),
        ("additionalProperties", is_closed_or_map && !schema.properties.is_empty(), "cannot go with properties"),
        (
            "default",
            schema.default.is_some() && place == Place::Own { takes_defaults: false },
            "must not be set in this part of the metadata",
        ),
        (
            "x-kubernetes-embedded-resource",
            is_embedded && matches!(place, Place::Own { .. }),
            "must not be set in metadata",
        ),
    ] {
        if is_wrong {
            at.forbidden(keyword, why);
        }
    }
    if refuses_to_keep(schema) {
        at.invalid("x-kubernetes-preserve-unknown-fields", false, "must be true or left out");
    }
    if schema.x_kubernetes_map_type.is_some() {
        needs_type(at, schema, "object", MAP_TYPE);
        at.one_of(MAP_TYPE, &schema.x_kubernetes_map_type, &["atomic", "granular"]);
    }
    list(at, schema);
    schema_rules::check_text(at, schema);

    let inner = if place == Place::Root { Place::Content } else { place };
    for (name, property) in &schema.properties {
        let is_own =
            inner == Place::Content && (place == Place::Root || is_embedded) && OWN_FIELDS.contains(&name.as_str());
        let place = if is_own { Place::Own { takes_defaults: place != Place::Root } } else { inner };
        keywords(at.key("properties", name), property, place);
    }
    if let Some(entry) = schema.entry() {
        let place = if inner == Place::Content { inner } else { Place::Own { takes_defaults: false } };
        keywords(at.field("additionalProperties"), entry, place);
    }
    let item = schema.item().map(|item| (at.field("items"), item));
    branches(&at, schema).chain(item).for_each(|(at, part)| keywords(at, part, inner));
}

fn list(at: At<'_>, schema: &Schema) {
    let (list_type, keys) = (&schema.x_kubernetes_list_type, &schema.x_kubernetes_list_map_keys);
    if list_type.is_some() {
        needs_type(at, schema, "array", LIST_TYPE);
        at.one_of(LIST_TYPE, list_type, &["atomic", "set", "map"]);
    }
    match (list_type.as_deref(), keys.is_empty()) {
        (Some("map"), true) => at.required(LIST_KEYS, "a list of type map needs them"),
        (None, false) => at.required(LIST_TYPE, "must be map, since the list has keys"),
        (Some(other), false) if other != "map" => at.invalid(LIST_TYPE, other, "must be map, since the list has keys"),
        _ => {}
    }
    let items = at.field("items");
    match (schema.list_type(), schema.item()) {
        ("map", None) => at.required("items", "a list of type map needs a schema for them"),
        ("map", Some(item)) if item.type_ != "object" => {
            items.invalid("type", &item.type_, "must be object in a list of type map")
        }
        ("map", Some(item)) => list_keys(at, keys, item),
        ("set", Some(item)) if item.type_ == "array" && item.list_type() != "atomic" => {
            items.wrong(LIST_TYPE, "must be atomic in a set")
        }
        ("set", Some(item)) if item.type_ == "object" && item.x_kubernetes_map_type.as_deref() != Some("atomic") => {
            items.wrong(MAP_TYPE, "must be atomic in a set");
        }
        _ => {}
    }
    if matches!(schema.list_type(), "set" | "map") && schema.item().is_some_and(|item| item.nullable) {
        items.forbidden("nullable", "the items of a set or a map cannot be null");
    }
}

fn list_keys(at: At<'_>, keys: &[Str], item: &Schema) {
    let mut seen = Seen::new();
    for key in keys {
        let Some(property) = item.properties.get(key).filter(|_| seen.insert(key)) else {
            at.invalid(LIST_KEYS, keys, "must name properties of the items, each once");
            continue;
        };
        let at = at.key("items.properties", key);
        if matches!(property.type_.as_str(), "array" | "object") {
            at.invalid("type", &property.type_, "a list's key must be a scalar");
        }
        if property.default.is_none() && !item.required.contains(key) {
            at.required("default", "a list's key must have a default or be required");
        }
        if property.nullable {
            at.forbidden("nullable", "a list's key cannot be null");
        }
    }
}

/// A default must be a value that the schema would leave as it is, and accept. `prunes` is unset within metadata.
fn defaults(at: At<'_>, schema: &Schema, typed: Option<&Typed>, prunes: bool, patterns: &Patterns) {
    if let Some(value) = schema.default_value() {
        let at = at.field("default");
        let pruning = coerce::prune(schema, &mut value.clone());
        if prunes && !pruning.unknown.is_empty() {
            at.invalid("", format_args!("{value}"), "must not have unknown fields");
        }
        if at.passes(|| walk(at, schema, &value, &mut embedded_object))
            && at.passes(|| _ = Checker { patterns, top: &at.path() }.check(at, schema, &value, None))
        {
            typed.into_iter().for_each(|typed| typed.run(at, schema, &value, None));
        }
    }
    if let Some(item) = schema.item() {
        defaults(at.field("items"), item, typed.and_then(|typed| typed.member.as_deref()), prunes, patterns);
    }
    for (name, property) in &schema.properties {
        let prunes = prunes && !(schema.x_kubernetes_embedded_resource && name == "metadata");
        defaults(
            at.key("properties", name),
            property,
            typed.and_then(|typed| typed.properties.get(name)),
            prunes,
            patterns,
        );
    }
}

pub fn selectable_fields(at: At<'_>, fields: &[SelectableField], root: &Schema) {
    let mut seen = Seen::new();
    for (at, SelectableField { json_path: path }) in at.each("", fields) {
        if !at.present("jsonPath", path) {
            continue;
        }
        match field_path(path, root) {
            _ if path.contains('[') => at.invalid("jsonPath", path, "must be names between dots"),
            Err(why) => at.invalid("jsonPath", path, why),
            Ok(_) if path.split('.').nth(1) == Some("metadata") => {
                at.invalid("jsonPath", path, "must not lead into metadata")
            }
            Ok((_, own)) if !matches!(own.type_.as_str(), "string" | "boolean" | "integer") => {
                at.invalid("jsonPath", path, "must lead to a string, a boolean or an integer");
            }
            Ok(_) => _ = at.unique("jsonPath", path, &mut seen),
        }
    }
    at.max_items("", fields.len(), MOST_SELECTABLE);
}
