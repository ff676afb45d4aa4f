//! Reads the facts table, and maps its names to Rust's.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Facts {
    pub version: String,
    pub resources: Vec<Resource>,
    pub types: BTreeMap<String, Type>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resource {
    pub api_version: String,
    pub name: String,
    pub singular_name: String,
    pub namespaced: bool,
    pub group: String,
    pub version: String,
    pub kind: String,
    pub verbs: Vec<String>,
    pub short_names: Vec<String>,
    pub categories: Vec<String>,
    pub retired: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Type {
    pub map_type: String,
    pub fields: Vec<Field>,
    pub union: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Field {
    pub json: String,
    pub inline: bool,
    #[serde(rename = "type")]
    pub type_name: String,
    pub proto: u8,
    pub omit: String,
    pub required: bool,
    pub default: Option<serde_json::Value>,
    pub patch_strategy: String,
    pub patch_key: String,
    pub list_type: String,
    pub list_keys: Vec<String>,
    pub map_type: String,
}

/// The table leaves these out: in JSON each is one of its two fields, with no object around it.
const UNIONS: &str = r#"{
    "apiextensions/v1.JSONSchemaPropsOrArray": {"union": true, "fields": [
        {"json": "schema", "type": "*apiextensions/v1.JSONSchemaProps", "proto": 1},
        {"json": "schemas", "type": "[]apiextensions/v1.JSONSchemaProps", "proto": 2}]},
    "apiextensions/v1.JSONSchemaPropsOrBool": {"union": true, "fields": [
        {"json": "schema", "type": "*apiextensions/v1.JSONSchemaProps", "proto": 2},
        {"json": "allows", "type": "bool", "proto": 1}]},
    "apiextensions/v1.JSONSchemaPropsOrStringArray": {"union": true, "fields": [
        {"json": "schema", "type": "*apiextensions/v1.JSONSchemaProps", "proto": 1},
        {"json": "property", "type": "[]string", "proto": 2}]}
}"#;

impl Facts {
    pub fn parse(text: &str, retired: &str) -> serde_json::Result<Self> {
        let mut facts: Self = serde_json::from_str(text)?;
        facts.types.append(&mut serde_json::from_str(UNIONS)?);
        let mut retired: Self = serde_json::from_str(retired)?;
        facts.types.append(&mut retired.types);
        facts.resources.append(&mut retired.resources);
        facts.complete_ephemeral_container();
        Ok(facts)
    }

    /// The table lacks the schema's facts for a type that is only ever inlined. This one has those of a container.
    fn complete_ephemeral_container(&mut self) {
        let container = self.types.get("core/v1.Container").map(|described| described.fields.clone());
        let ephemeral = self.types.get_mut("core/v1.EphemeralContainerCommon");
        for field in ephemeral.into_iter().flat_map(|described| &mut described.fields) {
            if let Some(twin) = container.iter().flatten().find(|twin| twin.json == field.json) {
                field.required = twin.required;
                field.list_type.clone_from(&twin.list_type);
                field.list_keys.clone_from(&twin.list_keys);
            }
        }
    }

    /// The `apiVersion` of a package such as `rbac/v1`.
    pub fn api_version(&self, package: &str) -> String {
        let (short, version) = split(package, '/');
        let served = self.resources.iter().find(|resource| package_of(&resource.api_version) == package);
        served.map_or_else(|| format!("{short}.k8s.io/{version}"), |resource| resource.api_version.clone())
    }
}

impl Type {
    pub fn has_type_meta(&self) -> bool {
        self.fields.iter().any(|field| field.type_name == "meta/v1.TypeMeta")
    }

    pub fn is_object(&self) -> bool {
        self.has_type_meta() && self.fields.iter().any(|field| field.type_name == "meta/v1.ObjectMeta")
    }
}

impl Field {
    pub fn rust_name(&self) -> String {
        let name = snake_case(if self.inline { split(&self.type_name, '.').1 } else { &self.json });
        let reserved = ["continue", "enum", "ref", "type"].contains(&name.as_str());
        if reserved { name + "_" } else { name }
    }
}

pub fn split(text: &str, separator: char) -> (&str, &str) {
    text.split_once(separator).unwrap_or(("", text))
}

/// `rbac.authorization.k8s.io/v1` lives in the package `rbac/v1`.
pub fn package_of(api_version: &str) -> String {
    match split(api_version, '/') {
        ("", version) => format!("core/{version}"),
        (group, version) => format!("{}/{version}", group.split('.').next().unwrap_or(group)),
    }
}

pub fn rust_path(type_name: &str) -> String {
    format!("crate::{}", type_name.replace(['/', '.'], "::"))
}

/// Acronyms stay one word, in the plural too: `podCIDRs` becomes `pod_cidrs`.
fn snake_case(name: &str) -> String {
    let letters: Vec<char> = name.trim_start_matches('$').replace('-', "_").chars().collect();
    let lower = |at: usize| letters.get(at).is_some_and(char::is_ascii_lowercase);
    let mut snake = String::new();
    for (at, letter) in letters.iter().enumerate() {
        if at > 0 && letter.is_ascii_uppercase() {
            let plural = letters.get(at + 1) == Some(&'s') && !lower(at + 2);
            if !letters[at - 1].is_ascii_uppercase() || (lower(at + 1) && !plural) {
                snake.push('_');
            }
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}
