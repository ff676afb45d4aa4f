//! Whether a schema is structural: it gives each field one type, outside of `anyOf` and its kin.

use crate::custom::formats::Patterns;
use crate::custom::schema::{Schema, Structural};
use crate::prelude::*;

pub fn check(at: At<'_>, root: &Schema) {
    node(at, root, true, &Patterns::default());
    if root.additional_properties.is_some() {
        at.forbidden("additionalProperties", "must not be used at the root");
    }
    if !matches!(root.type_.as_str(), "" | "object") {
        at.invalid("type", &root.type_, "must be object at the root");
    }
    if let Some(metadata) = root.properties.get("metadata") {
        let mut rest = Schema { type_: Str::default(), default: None, example: None, ..metadata.clone() };
        rest.properties.retain(|name, _| name != "name" && name != "generateName");
        if rest != Schema::default() {
            at.key("properties", "metadata").forbidden("", "may describe only name and generateName");
        }
    }
    branches(&at, root).for_each(|(_, branch)| described_outside(at, Some(root), branch));
}

/// Each schema in `allOf`, `anyOf`, `oneOf` and `not`.
pub fn branches<'a>(at: &'a At<'_>, schema: &'a Schema) -> impl Iterator<Item = (At<'a>, &'a Schema)> {
    let lists = [("allOf", &schema.all_of), ("anyOf", &schema.any_of), ("oneOf", &schema.one_of)];
    lists.into_iter().flat_map(|(name, list)| at.each(name, list)).chain(at.some("not", &schema.not))
}

/// The schemas of a list's items and of an object's properties.
fn parts<'a>(at: &'a At<'_>, schema: &'a Schema) -> impl Iterator<Item = (At<'a>, &'a Schema)> {
    let properties = schema.properties.iter().map(|(name, own)| (at.key("properties", name), own));
    schema.item().map(|item| (at.field("items"), item)).into_iter().chain(properties)
}

/// Refuses a schema that is not of the type that `keyword` needs.
pub fn needs_type(at: At<'_>, schema: &Schema, wanted: &str, keyword: &str) {
    let why = format_args!("must be {wanted} where {keyword} is set");
    match schema.type_.as_str() {
        "" => at.required("type", why),
        other if other != wanted => at.invalid("type", other, why),
        _ => {}
    }
}

fn node(at: At<'_>, schema: &Schema, is_root: bool, patterns: &Patterns) {
    let (is_embedded, is_either) = (schema.x_kubernetes_embedded_resource, schema.x_kubernetes_int_or_string);
    if schema.type_ == "array" && schema.item().is_none() {
        at.required("items", "must be specified");
    }
    let entry = schema.entry().map(|entry| (at.field("additionalProperties"), entry));
    parts(&at, schema).chain(entry).for_each(|(at, part)| node(at, part, false, patterns));
    for (keyword, is_set) in [
        ("x-kubernetes-preserve-unknown-fields", schema.keeps_unknown_fields()),
        ("x-kubernetes-embedded-resource", is_embedded),
    ] {
        if is_set && is_either {
            at.invalid(keyword, true, "must be false if x-kubernetes-int-or-string is true");
        }
    }
    constraints(at, schema, 2, patterns);
    if is_embedded {
        needs_type(at, schema, "object", "x-kubernetes-embedded-resource");
        if schema.additional_properties.is_some() {
            at.forbidden("additionalProperties", "must not be used in an embedded resource");
        }
        if schema.properties.is_empty() && !schema.keeps_unknown_fields() {
            at.required("properties", "an embedded resource needs them, or x-kubernetes-preserve-unknown-fields");
        }
    } else if schema.type_.is_empty() && !is_either && !schema.keeps_unknown_fields() {
        at.required("type", "must not be empty");
    }
    for (name, wanted) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        if let Some(own) = schema.properties.get(name).filter(|own| (is_root || is_embedded) && own.type_ != wanted) {
            at.key("properties", name).invalid("type", &own.type_, format_args!("must be {wanted}"));
        }
    }
}

/// `leeway` counts down the levels in which `anyOf` may spell out an integer or a string: here, and in the first `allOf`.
fn constraints(at: At<'_>, schema: &Schema, leeway: u8, patterns: &Patterns) {
    let typed = |type_: &str| Schema { type_: type_.into(), ..Schema::default() };
    let spells_either = leeway > 0 && schema.any_of.len() == 2 && schema.any_of == [typed("integer"), typed("string")];
    for (at, branch) in branches(&at, schema) {
        let is_among = |list: &[Schema]| list.as_ptr_range().contains(&std::ptr::from_ref(branch));
        if !(spells_either && is_among(&schema.any_of)) {
            let is_first = is_among(schema.all_of.get(..1).unwrap_or_default());
            within_branch(at, branch, u8::from(is_first && leeway == 2), patterns);
        }
    }
    if let Some(Err(why)) = (!schema.pattern.is_empty()).then(|| patterns.get(&schema.pattern)) {
        at.invalid("pattern", &schema.pattern, format_args!("must be a regular expression: {why}"));
    }
}

fn within_branch(at: At<'_>, schema: &Schema, leeway: u8, patterns: &Patterns) {
    constraints(at, schema, leeway, patterns);
    parts(&at, schema).for_each(|(at, part)| within_branch(at, part, 0, patterns));
    for (keyword, is_set) in [
        ("type", !schema.type_.is_empty()),
        ("additionalProperties", schema.additional_properties.is_some()),
        ("default", schema.default.is_some()),
        ("title", !schema.title.is_empty()),
        ("description", !schema.description.is_empty()),
        ("nullable", schema.nullable),
        ("x-kubernetes-preserve-unknown-fields", schema.keeps_unknown_fields()),
        ("x-kubernetes-embedded-resource", schema.x_kubernetes_embedded_resource),
        ("x-kubernetes-int-or-string", schema.x_kubernetes_int_or_string),
        ("x-kubernetes-list-map-keys", !schema.x_kubernetes_list_map_keys.is_empty()),
        ("x-kubernetes-list-type", schema.x_kubernetes_list_type.is_some()),
        ("x-kubernetes-map-type", schema.x_kubernetes_map_type.is_some()),
        ("x-kubernetes-validations", !schema.x_kubernetes_validations.is_empty()),
        ("properties[metadata]", schema.properties.contains_key("metadata")),
    ] {
        if is_set {
            at.forbidden(keyword, "must not be set inside of allOf, anyOf, oneOf or not");
        }
    }
}

/// Kubernetes asks this only of the branches at the root.
fn described_outside(at: At<'_>, schema: Option<&Schema>, branch: &Schema) {
    let Some(schema) = schema else { return at.required("", "because allOf, anyOf, oneOf or not names it") };
    branches(&at, branch).for_each(|(_, inner)| described_outside(at, Some(schema), inner));
    branch.item().into_iter().for_each(|item| described_outside(at.field("items"), schema.item(), item));
    for (name, property) in &branch.properties {
        described_outside(at.key("properties", name), schema.properties.get(name), property);
    }
}
