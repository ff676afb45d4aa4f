//! Writes one struct and one descriptor for each type.

use std::collections::BTreeMap;
use std::fmt::{Result, Write};

use crate::facts::{Facts, Field, Type, rust_path, split};

pub fn write(out: &mut String, facts: &Facts) -> Result {
    let mut groups: BTreeMap<&str, BTreeMap<&str, String>> = BTreeMap::new();
    let mut constructors = String::new();
    for (full_name, described) in &facts.types {
        let (package, name) = split(full_name, '.');
        let (group, version) = split(package, '/');
        let module = groups.entry(group).or_default().entry(version).or_default();
        write_struct(module, full_name, described)?;
        if described.has_type_meta() {
            let api_version = facts.api_version(package);
            writeln!(module, "crate::object::impl_kind!({name}, {api_version:?});")?;
        }
        if described.is_object() {
            writeln!(module, "crate::object::impl_object!({name});")?;
        }
        writeln!(constructors, "&{}_INFO,", rust_path(full_name))?;
    }
    for (group, versions) in groups {
        writeln!(out, "pub mod {group} {{")?;
        for (version, module) in versions {
            writeln!(out, "pub mod {version} {{ use crate::reflect::*; {module} }}")?;
        }
        writeln!(out, "}}")?;
    }
    writeln!(out, "/// Every type, ordered by name.")?;
    writeln!(out, "pub static TYPES: &[&crate::reflect::StructInfo] = &[{constructors}];")
}

fn write_struct(out: &mut String, full_name: &str, described: &Type) -> Result {
    let name = split(full_name, '.').1;
    let (mut members, mut indexed, mut infos) = (String::new(), String::new(), String::new());
    for (index, field) in described.fields.iter().enumerate() {
        write!(members, "pub {}: {}, ", field.rust_name(), rust_type(&field.type_name))?;
        write!(indexed, "{index} {} ", field.rust_name())?;
        writeln!(infos, "{},", field_info(full_name, field))?;
    }
    let mut wire_order: Vec<usize> = (0..described.fields.len()).filter(|&at| described.fields[at].proto > 0).collect();
    wire_order.sort_by_key(|&at| described.fields[at].proto);
    let (atomic, union) = (described.map_type == "atomic", described.union);
    writeln!(out, "pub struct {name} {{ {members} }}")?;
    writeln!(out, "impl_struct!({name}, {name}_INFO, {indexed});")?;
    writeln!(
        out,
        "pub(crate) static {name}_INFO: StructInfo = StructInfo {{ name: {full_name:?}, atomic: {atomic}, \
         union: {union}, wire_order: &{wire_order:?}, create: || Box::new({name}::default()), fields: &[\n{infos}] }};"
    )
}

fn field_info(owner: &str, field: &Field) -> String {
    let merge = format!(
        "MergeFacts {{ patch_strategy: {:?}, patch_key: {:?}, list_type: {:?}, list_keys: &{:?}, map_type: {:?}, \
         default: {:?} }}",
        field.patch_strategy,
        field.patch_key,
        field.list_type,
        field.list_keys,
        field.map_type,
        field.default.as_ref().map(ToString::to_string),
    );
    let held_by_value = !field.type_name.starts_with(['*', '[']) && !field.type_name.starts_with("map[");
    let go_struct = held_by_value && field.type_name.contains('.');
    let omit_empty = field.omit == "zero" || (field.omit == "empty" && !go_struct);
    let wrapped = owner == "meta/v1.APIResource" && field.json == "verbs";
    format!(
        "FieldInfo {{ name: {:?}, number: {}, omit_empty: {omit_empty}, required: {}, wrapped: {wrapped}, \
         shape: &{}, merge: &{merge} }}",
        field.json,
        field.proto,
        field.required,
        shape(&field.type_name),
    )
}

/// The Rust type and the shape of each type that has an encoding of its own.
fn scalar(type_name: &str) -> Option<(&'static str, &'static str)> {
    Some(match type_name {
        "bool" => ("bool", "Bool"),
        "int32" => ("i32", "Int32"),
        "int64" => ("i64", "Int64"),
        "float64" => ("f64", "Float"),
        "string" => ("crate::Str", "Str"),
        "bytes" => ("crate::ByteString", "Bytes"),
        "meta/v1.Time" => ("crate::Time", "Time"),
        "meta/v1.MicroTime" => ("crate::MicroTime", "MicroTime"),
        "resource.Quantity" => ("crate::Quantity", "Quantity"),
        "intstr.IntOrString" => ("crate::IntOrString", "IntOrString"),
        "meta/v1.FieldsV1" => ("crate::RawJson", "FieldsV1"),
        "runtime.RawExtension" | "runtime.Unknown" => ("crate::RawJson", "RawExtension"),
        "apiextensions/v1.JSON" | "any" => ("crate::RawJson", "AnyJson"),
        _ => return None,
    })
}

fn rust_type(type_name: &str) -> String {
    if let Some(inner) = type_name.strip_prefix('*') {
        let held = rust_type(inner);
        if scalar(inner).is_some() { format!("Option<{held}>") } else { format!("Option<Box<{held}>>") }
    } else if let Some(inner) = type_name.strip_prefix("[]") {
        format!("Vec<{}>", rust_type(inner))
    } else if let Some(inner) = type_name.strip_prefix("map[string]") {
        format!("crate::Map<{}>", rust_type(inner))
    } else {
        scalar(type_name).map_or_else(|| rust_path(type_name), |(held, _)| held.to_owned())
    }
}

fn shape(type_name: &str) -> String {
    if let Some(inner) = type_name.strip_prefix('*') {
        shape(inner)
    } else if let Some(inner) = type_name.strip_prefix("[]") {
        format!("Shape::List(&{})", shape(inner))
    } else if let Some(inner) = type_name.strip_prefix("map[string]") {
        format!("Shape::Map(&{})", shape(inner))
    } else if let Some((_, shape)) = scalar(type_name) {
        format!("Shape::{shape}")
    } else {
        format!("Shape::Struct(&{}_INFO)", rust_path(type_name))
    }
}
