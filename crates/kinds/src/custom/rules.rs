//! What the pipeline asks of a custom kind.

use keelson_api::apiextensions::v1::CustomResourceSubresourceScale;
use keelson_api::autoscaling::v1::Scale;
use keelson_api::meta::v1::StatusCause;
use keelson_api::{Custom, Object, json};
use serde_json::{Value, json};

use super::extensions::{embedded_object, unique_items};
use super::json_path::JsonPath;
use super::schema::walk;
use super::values::Checker;
use super::{Version, fit, members, set_members};
use crate::adapter::{typed, typed_mut};
use crate::faults::Faults;
use crate::metadata::MetaRules;
use crate::prelude::*;
use crate::{Column, Conversion, Rules};

/// After one of these, expressions could not count on the types and sizes that they were compiled for.
const BLOCKING: [&str; 5] =
    ["FieldValueNotSupported", "FieldValueRequired", "FieldValueTooLong", "FieldValueTooMany", "FieldValueTypeInvalid"];

/// The object as its schema sees it. Of the metadata, that is only the name.
fn document(object: &Custom) -> Value {
    let Custom { type_meta, metadata, .. } = object;
    let names = [("name", &metadata.name), ("generateName", &metadata.generate_name)];
    let mut document = members(object);
    (document["apiVersion"], document["kind"]) = (json!(type_meta.api_version), json!(type_meta.kind));
    document["metadata"] =
        names.into_iter().filter(|own| !own.1.is_empty()).map(|(key, name)| (key, json!(name))).collect();
    document
}

/// The value at a path such as `.spec.replicas`.
fn value_at(object: &Custom, path: &str) -> Option<Value> {
    let mut names = path.split('.').skip(1);
    let top = object.members.get(names.next()?)?.to_value();
    names.try_fold(top, |mut value, name| value.get_mut(name).map(Value::take)).filter(|value| !value.is_null())
}

fn replicas_at(object: &Custom, path: &str) -> Option<i32> {
    value_at(object, path)?.as_i64()?.try_into().ok()
}

impl Version {
    pub(super) fn scale_paths(&self) -> Option<&CustomResourceSubresourceScale> {
        self.spec().subresources.as_ref()?.scale.as_deref()
    }

    pub fn replicas_path(&self) -> Option<&str> {
        Some(&self.scale_paths()?.spec_replicas_path)
    }

    /// The path of the wanted number of replicas, if the object has none there.
    pub fn missing_replicas(&self, object: &dyn Object) -> Option<&str> {
        self.replicas_path().filter(|path| replicas_at(typed(object), path).is_none())
    }

    fn check_scale(&self, at: At<'_>, object: &Custom, old: Option<&Custom>) {
        let Some(paths) = self.scale_paths() else { return };
        let changed = |path: &str| {
            value_at(object, path).filter(|new| old.and_then(|old| value_at(old, path)).as_ref() != Some(new))
        };
        for path in [&paths.spec_replicas_path, &paths.status_replicas_path] {
            if let Some(value) = changed(path).filter(|_| replicas_at(object, path).is_none_or(|count| count < 0)) {
                at.invalid(
                    path,
                    format_args!("{value}"),
                    format_args!("must be a whole number from 0 to {}", i32::MAX),
                );
            }
        }
        if let Some(path) = &paths.label_selector_path
            && let Some(value) = changed(path).filter(|value| !value.is_string())
        {
            at.invalid(path, format_args!("{value}"), "must be a label selector, as text");
        }
    }

    fn check_content(&self, faults: &Faults, object: &Custom, old: Option<&Custom>, subresource: &str) {
        let (at, schema, new, former) = (faults.root(), self.schema(), document(object), old.map(document));
        let checker = Checker { patterns: &self.definition.patterns, top: subresource };
        if subresource != "status" {
            checker.check(at, schema, &new, former.as_ref());
        } else if let Some((schema, status)) = schema.properties.get("status").zip(new.get("status")) {
            checker.check(at.field("status"), schema, status, former.as_ref().and_then(|old| old.get("status")));
        }
        self.check_scale(at, object, old);
        for check in [embedded_object, unique_items] {
            let (mut found, stored) = (Faults::default(), Faults::default());
            walk(found.root(), schema, &new, &mut { check });
            if let Some(former) = former.as_ref().filter(|_| !found.is_empty()) {
                walk(stored.root(), schema, former, &mut { check });
                found.forgive(stored);
            }
            at.adopt(found);
        }
        if !faults.has_any(&BLOCKING) {
            self.typed().run(at, schema, &new, former.as_ref());
        } else if self.typed().has_rules() {
            at.wrong(
                "",
                "some validation rules were not checked, because the object has other faults; fix those first",
            );
        }
    }
}

impl Rules for Version {
    fn policy(&self) -> Policy {
        NEEDS_VERSION
    }

    fn conversion(&self) -> Option<&Conversion> {
        None
    }

    fn set_defaults(&self, object: &mut dyn Object) {
        metadata::drop_repeated_owners(object.meta_mut());
        fit(self.schema(), typed_mut(object));
    }

    fn prepare(&self, object: &mut dyn Object, old: Option<&dyn Object>, context: &Context<'_>) {
        let (object, old) = (typed_mut::<Custom>(object), old.map(typed::<Custom>));
        if self.has_status() {
            let mut status = old.and_then(|old| old.members.get("status").cloned());
            if let Some(old) = old.filter(|_| context.subresource == "status") {
                let sent = std::mem::replace(object, old.clone());
                (status, object.metadata.managed_fields) =
                    (sent.members.get("status").cloned(), sent.metadata.managed_fields);
            }
            object.members.remove("status");
            object.members.extend(status.map(|status| ("status", status)));
        }
        let next = |old: &Custom| {
            let is_new = object.members != old.members && context.subresource != "status";
            old.metadata.generation.saturating_add(is_new.into())
        };
        object.metadata.generation = old.map_or(1, next);
    }

    fn validate(&self, object: &dyn Object, old: Option<&dyn Object>, context: &Context<'_>) -> Vec<StatusCause> {
        let (faults, namespaced) = (Faults::default(), self.resource().namespaced);
        let name = old.is_none().then_some(names::dns_subdomain as Syntax);
        let rules = MetaRules { name, namespaced, qualified_finalizers: false };
        metadata::validate(faults.root().field("metadata"), object.meta(), rules);
        if let Some(old) = old {
            metadata::validate_change(faults.root().field("metadata"), object.meta(), old.meta());
        }
        self.check_content(&faults, typed(object), old.map(typed), context.subresource);
        let mut causes = faults.into_causes();
        // Kubernetes' name for the top of the object.
        causes.iter_mut().for_each(|cause| cause.field.default_to("<nil>"));
        causes
    }

    fn warnings(&self, object: &dyn Object, old: Option<&dyn Object>, _: &Context<'_>) -> Vec<String> {
        let mut warnings = Vec::new();
        metadata::warn(object.meta(), old.map(Object::meta), &mut warnings);
        warnings
    }

    fn reset_fields(&self, subresource: &str) -> FieldPaths {
        match subresource {
            "status" => SPEC_AND_METADATA,
            _ if self.has_status() => &[&["status"]],
            _ => &[],
        }
    }

    fn grace_period(&self, _: &dyn Object, _: Option<i64>) -> Option<i64> {
        None
    }

    fn field(&self, object: &dyn Object, field: &str) -> Option<Str> {
        let mut paths = self.spec().selectable_fields.iter().map(|own| &own.json_path);
        let value = value_at(typed(object), paths.find(|path| path.strip_prefix('.') == Some(field))?);
        Some(value.map(|value| text(&value).into()).unwrap_or_default())
    }

    fn columns(&self) -> Vec<Column<'_>> {
        let mut columns = vec![name::<Custom>().heading];
        columns.extend(self.spec().additional_printer_columns.iter().map(|own| Column {
            name: &own.name,
            type_: &own.type_,
            format: &own.format,
            description: &own.description,
            priority: own.priority,
        }));
        if columns.len() == 1 {
            columns.push(Column { type_: "date", ..age::<Custom>().heading });
        }
        columns
    }

    fn cells(&self, object: &dyn Object, now: Time) -> Vec<Value> {
        let (columns, mut cells) = (&self.spec().additional_printer_columns, vec![json!(object.meta().name)]);
        if columns.is_empty() {
            cells.push(table::since(object.meta().creation_timestamp, now).into());
            return cells;
        }
        let document = json::to_value_without(object, &["managedFields"]);
        for column in columns {
            let found = JsonPath::parse(&column.json_path).and_then(|path| path.first(&document));
            cells.push(found.and_then(|value| cell(&column.type_, value, now)).unwrap_or_default());
        }
        cells
    }

    fn scale(&self, object: &dyn Object) -> Option<Scale> {
        let (object, paths, mut scale) = (typed(object), self.scale_paths()?, Scale::default());
        scale.spec.replicas = replicas_at(object, &paths.spec_replicas_path).unwrap_or(0);
        scale.status.replicas = replicas_at(object, &paths.status_replicas_path).unwrap_or(0);
        let selector = paths.label_selector_path.as_ref().and_then(|path| value_at(object, path));
        scale.status.selector = selector.as_ref().and_then(Value::as_str).unwrap_or_default().into();
        Some(scale)
    }

    fn set_replicas(&self, object: &mut dyn Object, replicas: i32) {
        let (Some(paths), object) = (self.scale_paths(), typed_mut(object)) else { return };
        let mut members = members(object);
        let mut place = &mut members;
        for name in paths.spec_replicas_path.split('.').skip(1) {
            if !place.is_object() {
                place.take();
            }
            place = &mut place[name];
        }
        *place = replicas.into();
        set_members(object, &members);
        fit(self.schema(), object);
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

fn cell(type_: &str, value: &Value, now: Time) -> Option<Value> {
    match type_ {
        _ if value.is_null() => None,
        "string" => Some(text(value).into()),
        "integer" => value.as_i64().or(value.as_f64().map(|float| float as i64)).map(Value::from),
        "number" => value.is_number().then(|| value.clone()),
        "boolean" => value.as_bool().map(Value::from),
        _ => Some(value.as_str()?.parse().map_or("<invalid>".into(), |then| table::since(then, now)).into()),
    }
}
