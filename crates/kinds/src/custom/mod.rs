//! Custom resources: the rules of a kind, as one version of its definition states them.

pub(crate) mod coerce;
pub(crate) mod expressions;
pub(crate) mod extensions;
pub(crate) mod formats;
pub(crate) mod json_path;
pub mod naming;
mod repeats;
mod rules;
pub(crate) mod schema;
pub(crate) mod values;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};

use keelson_api::apiextensions::v1::{CustomResourceDefinition, CustomResourceDefinitionVersion, WebhookConversion};
use keelson_api::json::Remarks;
use keelson_api::meta::v1::{ObjectMeta, TypeMeta};
use keelson_api::reflect::Struct;
use keelson_api::{Custom, Object, RawJson, Resource, Shared};
use keelson_cel::{Form, Shape, Type};
use serde_json::Value;

use self::expressions::Typed;
use self::formats::Patterns;
use self::naming::version_rank as rank;
use self::schema::Schema;
pub use self::schema::Structural;
use crate::faults::Faults;
use crate::metadata;

static LAST_ID: AtomicU64 = AtomicU64::new(0);
/// For a version that has no schema.
static ANYTHING: LazyLock<Schema> =
    LazyLock::new(|| Schema { x_kubernetes_preserve_unknown_fields: Some(true), ..Schema::default() });

/// One state of an established CustomResourceDefinition.
pub struct Definition {
    pub source: Arc<CustomResourceDefinition>,
    /// No other state of this or any definition has the same.
    pub id: u64,
    patterns: Patterns,
}

/// One version of a definition. Its expressions are compiled when an object is first written.
pub struct Version {
    pub definition: Arc<Definition>,
    index: usize,
    typed: OnceLock<Typed>,
}

fn schema_of(version: &CustomResourceDefinitionVersion) -> &Schema {
    version.schema.as_ref().and_then(|own| own.open_apiv3_schema.as_deref()).unwrap_or(&ANYTHING)
}

/// All but `apiVersion`, `kind` and `metadata`.
fn members(object: &Custom) -> Value {
    object.members.iter().map(|(name, raw)| (name.as_str(), raw.to_value())).collect()
}

/// Leaves the text in its one canonical form, so that equal objects compare equal. Says whether any changed.
fn set_members(object: &mut Custom, members: &Value) -> bool {
    let text = |(name, value): (&String, &Value)| {
        let raw = RawJson::from(value);
        (name.clone(), object.members.get(name).filter(|held| **held == raw).cloned().unwrap_or(raw))
    };
    let new = members.as_object().into_iter().flatten().map(text).collect();
    std::mem::replace(&mut object.members, new) != object.members
}

impl Definition {
    pub fn versions(source: Arc<CustomResourceDefinition>) -> Vec<Version> {
        let id = LAST_ID.fetch_add(1, Ordering::Relaxed) + 1;
        let definition = Arc::new(Self { source, id, patterns: Patterns::default() });
        let version = |index| Version { definition: definition.clone(), index, typed: OnceLock::new() };
        (0..definition.source.spec.versions.len()).map(version).collect()
    }

    /// Without one, versions differ in nothing but their name and their schema.
    pub fn webhook(&self) -> Option<&WebhookConversion> {
        self.source.spec.conversion.as_ref().filter(|own| own.strategy == "Webhook")?.webhook.as_deref()
    }

    pub fn stored_as(&self) -> TypeMeta {
        let spec = &self.source.spec;
        let version = spec.versions.iter().find(|version| version.storage).map_or("", |version| &version.name);
        TypeMeta::new(&format!("{}/{version}", spec.group), &self.source.status.accepted_names.kind)
    }

    fn schema_for(&self, object: &Custom) -> &Schema {
        let name = object.type_meta.api_version.rsplit('/').next().unwrap_or_default();
        self.source.spec.versions.iter().find(|version| version.name == name).map_or(&ANYTHING, schema_of)
    }

    /// A stored object as the definition now has it: pruned, with the defaults of the version in which it was stored,
    /// and in the wanted version unless that takes the webhook.
    pub fn read_as(&self, stored: &Shared, wanted: &TypeMeta) -> Shared {
        let Some(held) = stored.downcast_ref::<Custom>() else { return stored.clone() };
        let keeps_version = held.type_meta == *wanted || self.webhook().is_some();
        if keeps_version && held.fits.is(self.id) {
            return stored.clone();
        }
        let mut read = held.clone();
        if held.fits.is(self.id) || !fit(self.schema_for(held), &mut read) {
            held.fits.set(self.id);
            if keeps_version {
                return stored.clone();
            }
        }
        self.recast(&mut read, wanted);
        read.fits.set(self.id);
        Arc::new(read)
    }

    /// Brings an object to another version, unless that takes the webhook.
    pub fn recast(&self, object: &mut Custom, wanted: &TypeMeta) {
        if object.type_meta != *wanted && self.webhook().is_none() {
            object.type_meta = wanted.clone();
            self.prune(object);
        }
    }

    /// Checks what the webhook made of an object. Of the metadata, it may change only labels and annotations.
    pub fn adopt(&self, mut converted: Custom, original: &ObjectMeta, wanted: &TypeMeta) -> Result<Custom, String> {
        let ObjectMeta { name, namespace, uid, labels, annotations, .. } = std::mem::take(&mut converted.metadata);
        if converted.type_meta != *wanted {
            return Err(format!("its objects must have apiVersion {} and kind {}", wanted.api_version, wanted.kind));
        } else if [&name, &namespace, &uid] != [&original.name, &original.namespace, &original.uid] {
            return Err("its objects must keep their name, namespace and UID".into());
        }
        let faults = Faults::default();
        metadata::labels(faults.root().field("metadata.labels"), &labels);
        metadata::annotations(faults.root().field("metadata.annotations"), &annotations);
        if let Some(fault) = faults.into_causes().first() {
            return Err(format!("{}: {}", fault.field, fault.message));
        }
        converted.metadata = ObjectMeta { labels, annotations, ..original.clone() };
        self.prune(&mut converted);
        converted.fits.set(self.id);
        Ok(converted)
    }

    fn prune(&self, object: &mut Custom) {
        let mut members = members(object);
        coerce::prune(self.schema_for(object), &mut members);
        set_members(object, &members);
    }
}

/// Says whether that changed the object.
fn fit(schema: &Schema, object: &mut Custom) -> bool {
    let mut members = members(object);
    coerce::prune(schema, &mut members);
    coerce::set_defaults(schema, &mut members);
    set_members(object, &members)
}

impl Version {
    pub fn spec(&self) -> &CustomResourceDefinitionVersion {
        &self.definition.source.spec.versions[self.index]
    }

    pub fn schema(&self) -> &Schema {
        schema_of(self.spec())
    }

    pub fn resource(&self) -> Resource {
        let CustomResourceDefinition { spec, status, .. } = &*self.definition.source;
        Resource {
            group: spec.group.clone(),
            version: self.spec().name.clone(),
            plural: spec.names.plural.clone(),
            kind: status.accepted_names.kind.clone(),
            namespaced: spec.scope == "Namespaced",
        }
    }

    pub fn has_status(&self) -> bool {
        self.spec().subresources.as_ref().is_some_and(|own| own.status.is_some())
    }

    pub fn has_scale(&self) -> bool {
        self.scale_paths().is_some()
    }

    /// The warning for whoever uses a deprecated version.
    pub fn deprecation(&self) -> Option<String> {
        let (own, spec) = (Some(self.spec()).filter(|own| own.deprecated)?, &self.definition.source.spec);
        let named = |version: &str| format!("{}/{version} {}", spec.group, spec.names.kind);
        let others = spec.versions.iter().filter(|other| other.served && !other.deprecated).map(|other| &other.name);
        let successor = others.min_by_key(|name| rank(name)).filter(|name| rank(name) < rank(&own.name));
        let advice = successor.map(|name| format!("; use {}", named(name))).unwrap_or_default();
        let stated = own.deprecation_warning.as_ref().map(ToString::to_string);
        stated.or_else(|| Some(format!("{} is deprecated{advice}", named(&own.name))))
    }

    /// The type of its objects in admission policies, which see all of the metadata.
    pub fn type_(&self) -> Type {
        let Some(Form::Object(fields)) = self.typed().shape.as_ref().map(|shape| &shape.form) else { return Type::Dyn };
        let mut fields = fields.clone();
        fields.insert("metadata", Shape::of_struct(ObjectMeta::default().info()));
        Shape::new(Form::Object(fields), 0).type_()
    }

    fn typed(&self) -> &Typed {
        self.typed.get_or_init(|| Typed::of(self.schema(), true))
    }

    /// The repeated and unknown fields of an object as it was sent, which decoding could not know of.
    pub fn remarks(&self, object: &dyn Object) -> Result<Remarks, String> {
        let Some(object) = object.downcast_ref::<Custom>() else { return Ok(Remarks::new()) };
        let (top, mut remarks, mut members) = (Faults::default(), Remarks::new(), Value::Null);
        for (name, raw) in &object.members {
            members[name.as_str()] = repeats::read(top.root().field(name), raw.text(), &mut remarks)?;
        }
        let pruning = coerce::prune(self.schema(), &mut members);
        pruning.malformed.map_or(Ok([remarks, pruning.unknown].concat()), Err)
    }
}
