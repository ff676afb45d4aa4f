//! CustomResourceDefinitions. Their schemas have modules of their own.

use std::collections::BTreeSet;

use keelson_api::apiextensions::v1::*;

use super::{client_config, schema};
use crate::custom::formats::Patterns;
use crate::custom::naming::{APPROVAL, is_established, needs_approval};
use crate::prelude::*;

impl Strategy for CustomResourceDefinition {
    const POLICY: Policy = NEEDS_VERSION;
    const QUALIFIED_FINALIZERS: bool = false;
    const STATUS: Option<Status<Self>> = status!(keeps: SPEC_AND_METADATA);
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| new.spec == old.spec);

    fn set_defaults(&mut self) {
        let CustomResourceDefinitionSpec { names, conversion, .. } = &mut self.spec;
        if names.singular.is_empty() {
            names.singular = names.kind.to_lowercase();
        }
        if names.list_kind.is_empty() && !names.kind.is_empty() {
            names.list_kind = format_str!("{}List", names.kind);
        }
        let conversion = conversion
            .get_or_insert_with(|| Box::new(CustomResourceConversion { strategy: "None".into(), webhook: None }));
        let config = conversion.webhook.as_mut().and_then(|webhook| webhook.client_config.as_mut());
        config
            .and_then(|config| config.service.as_mut())
            .into_iter()
            .for_each(|service| _ = service.port.get_or_insert(443));
    }

    fn prepare(&mut self, _old: Option<&Self>, context: &Context<'_>) {
        let stored = &mut self.status.stored_versions;
        if let Some(version) = self.spec.versions.iter().find(|version| version.storage)
            && !stored.contains(&version.name)
            && (context.subresource.is_empty() || stored.is_empty())
        {
            stored.push(version.name.clone());
        }
    }

    fn validate(&self, root: At<'_>) {
        let (at, spec) = (root.field("spec"), &self.spec);
        let expected = format!("{}.{}", spec.names.plural, spec.group);
        if self.metadata.name != expected && !self.metadata.name.is_empty() {
            root.invalid(
                "metadata.name",
                &self.metadata.name,
                format_args!("must be the plural and the group: {expected}"),
            );
        }
        at.mandatory("group", &spec.group, |group| {
            names::dns_subdomain(group)
                .and(syntax::holds(group.contains('.'), "must be a domain with at least one dot"))
        });
        approval(root.key("metadata.annotations", APPROVAL), self);
        at.choice("scope", &spec.scope, &["Cluster", "Namespaced"]);
        for (field, name) in names_of(&spec.names) {
            at.field("names").present(field, name);
        }
        resource_names(at.field("names"), &spec.names);
        if spec.preserve_unknown_fields {
            at.invalid("preserveUnknownFields", true, "set x-kubernetes-preserve-unknown-fields in the schema instead");
        }
        versions(at, &spec.versions);
        at.check_some("conversion", &spec.conversion, conversion);
        self.validate_status(root);
    }

    fn validate_status(&self, at: At<'_>) {
        resource_names(at.field("status.acceptedNames"), &self.status.accepted_names);
        let (at, stored) = (at.field("status.storedVersions"), &self.status.stored_versions);
        let listed: Seen<&Str> = stored.iter().collect();
        if stored.is_empty() || self.spec.versions.iter().any(|own| own.storage && !listed.contains(&own.name)) {
            at.invalid("", stored, "must include the storage version");
        }
        let defined: Seen<&Str> = self.spec.versions.iter().map(|version| &version.name).collect();
        for (at, version) in at.each("", stored).filter(|(_, version)| !defined.contains(version)) {
            at.invalid("", version, "must stay in spec.versions while objects may be stored in it");
        }
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        let (at, spec, before) = (at.field("spec"), &self.spec, &old.spec);
        at.immutable("group", &spec.group, &before.group);
        at.immutable("names.plural", &spec.names.plural, &before.names.plural);
        if is_established(old) {
            at.immutable("scope", &spec.scope, &before.scope);
            at.immutable("names.kind", &spec.names.kind, &before.names.kind);
        }
    }

    fn warn(&self, old: Option<&Self>, warnings: &mut Vec<String>) {
        let known = old.map(unknown_formats).unwrap_or_default();
        warnings
            .extend(unknown_formats(self).difference(&known).map(|format| format!("unrecognized format {format:?}")));
    }
}

fn root_schema(version: &CustomResourceDefinitionVersion) -> Option<&JSONSchemaProps> {
    version.schema.as_ref()?.open_apiv3_schema.as_deref()
}

/// Such a format checks nothing.
fn unknown_formats(definition: &CustomResourceDefinition) -> BTreeSet<Str> {
    let (mut unknown, patterns) = (BTreeSet::new(), Patterns::default());
    for root in definition.spec.versions.iter().filter_map(root_schema) {
        schema::each_node(root, &mut |own| {
            if own.type_ == "string" && !own.format.is_empty() && patterns.has_format("", &own.format).is_none() {
                unknown.insert(own.format.clone());
            }
        });
    }
    unknown
}

fn approval(at: At<'_>, definition: &CustomResourceDefinition) {
    if needs_approval(&definition.spec.group) {
        at.mandatory("", definition.metadata.annotations.text(APPROVAL), |text| {
            let is_url = text.parse::<http::Uri>().is_ok_and(|url| url.scheme().is_some());
            syntax::holds(is_url || text.starts_with("unapproved"), "must be a URL, or start with 'unapproved'")
        });
    }
}

fn names_of(names: &CustomResourceDefinitionNames) -> [(&'static str, &Str); 4] {
    [("plural", &names.plural), ("singular", &names.singular), ("kind", &names.kind), ("listKind", &names.list_kind)]
}

fn resource_names(at: At<'_>, own: &CustomResourceDefinitionNames) {
    for (field, name) in names_of(own) {
        at.optional(
            field,
            name,
            if matches!(field, "kind" | "listKind") { syntax::kind } else { names::dns_1035_label },
        );
    }
    for (at, name) in at.each("shortNames", &own.short_names).chain(at.each("categories", &own.categories)) {
        at.syntax("", name, names::dns_1035_label);
    }
    if !own.kind.is_empty() && own.kind == own.list_kind {
        at.invalid("listKind", &own.list_kind, "must differ from kind");
    }
}

fn versions(at: At<'_>, versions: &[CustomResourceDefinitionVersion]) {
    let mut seen = Seen::new();
    if !versions.iter().all(|version| seen.insert(&version.name)) {
        at.wrong("versions", "must have different names");
    }
    if versions.iter().filter(|version| version.storage).count() != 1 {
        at.wrong("versions", "must have exactly one version marked as storage version");
    }
    // Kubernetes reports a setting that all versions share once, under the name that it had when there was one version.
    let shared = |same: fn(&CustomResourceDefinitionVersion, &CustomResourceDefinitionVersion) -> bool| {
        versions.is_sorted_by(same)
    };
    let shared_columns = shared(|one, next| one.additional_printer_columns == next.additional_printer_columns);
    let shared_subresources = shared(|one, next| one.subresources == next.subresources);
    let shared_schema = shared(|one, next| one.schema == next.schema);
    let shared_fields = shared_schema && shared(|one, next| one.selectable_fields == next.selectable_fields);
    let has_status =
        |own: &CustomResourceDefinitionVersion| own.subresources.as_ref().is_some_and(|own| own.status.is_some());
    if let Some(root) = versions.first().and_then(root_schema).filter(|_| shared_schema) {
        schema::check(at.field("validation.openAPIV3Schema"), root, versions.iter().any(has_status));
    }
    versions.first().inspect(|first| _ = at.optional("version", &first.name, names::dns_1035_label));
    for (item, version) in at.each("versions", versions) {
        item.syntax("name", &version.name, names::dns_1035_label);
        match root_schema(version) {
            Some(root) => {
                if !shared_schema {
                    schema::check(item.field("schema.openAPIV3Schema"), root, has_status(version));
                }
                let at = if shared_fields { at } else { item };
                schema::selectable_fields(at.field("selectableFields"), &version.selectable_fields, root);
            }
            None => item.required("schema.openAPIV3Schema", "every version needs a schema"),
        }
        if let Some(warning) = &version.deprecation_warning
            && (!version.deprecated || !(1..=256).contains(&warning.len()) || syntax::printable(warning).is_err())
        {
            item.invalid("deprecationWarning", warning, "needs deprecated: true, and 1 to 256 printable characters");
        }
        if shared_columns { at } else { item }.check_each(
            "additionalPrinterColumns",
            &version.additional_printer_columns,
            column,
        );
        if let Some(own) = &version.subresources {
            if shared_subresources { at } else { item }.check_some("subresources.scale", &own.scale, scale);
        }
    }
}

fn column(at: At<'_>, column: &CustomResourceColumnDefinition) {
    let listed = |field: &str, value: &str, known: &[&str]| {
        if !value.is_empty() && !known.contains(&value) {
            at.invalid(field, value, format_args!("must be one of {}", known.join(", ")));
        }
    };
    at.present("name", &column.name);
    at.present("type", &column.type_);
    listed("type", &column.type_, &["boolean", "date", "integer", "number", "string"]);
    listed("format", &column.format, &["byte", "date", "date-time", "double", "float", "int32", "int64", "password"]);
    at.mandatory("JSONPath", &column.json_path, |path| syntax::holds(path.starts_with('.'), "must start with '.'"));
}

fn scale(at: At<'_>, own: &CustomResourceSubresourceScale) {
    at.mandatory("specReplicasPath", &own.spec_replicas_path, |path| {
        syntax::holds(path.starts_with(".spec."), "must be under .spec")
            .and(syntax::holds(path.split('.').count() <= 64, "must have fewer than 64 steps"))
    });
    at.mandatory("statusReplicasPath", &own.status_replicas_path, |path| {
        syntax::holds(path.starts_with(".status."), "must be under .status")
    });
    at.optional("labelSelectorPath", &own.label_selector_path, |path| {
        syntax::holds(path.starts_with(".spec.") || path.starts_with(".status."), "must be under .spec or .status")
    });
}

fn conversion(at: At<'_>, own: &CustomResourceConversion) {
    at.choice("strategy", &own.strategy, &["None", "Webhook"]);
    let config = own.webhook.as_ref().and_then(|webhook| webhook.client_config.as_ref());
    let versions = own.webhook.as_ref().map_or(&[][..], |webhook| &webhook.conversion_review_versions);
    if own.strategy == "Webhook" {
        config.map_or_else(
            || at.missing("webhookClientConfig"),
            |config| client_config!(at.field("webhookClientConfig"), config),
        );
        return super::review_versions(at.field("conversionReviewVersions"), versions);
    }
    for (field, set) in [("webhookClientConfig", config.is_some()), ("conversionReviewVersions", !versions.is_empty())]
    {
        if set {
            at.forbidden(field, "is only for the strategy Webhook");
        }
    }
}
