//! PersistentVolumeClaims, and the claim spec that templates hold.

use keelson_api::Quantity;
use keelson_api::core::v1::*;
use keelson_api::meta::v1::ObjectMeta;

use crate::prelude::*;

pub const ATTRIBUTES_CLASS_WARNING: &str =
    "Keelson does not act on volumeAttributesClassName yet, so the claim will stay pending";
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";
const ACCESS_MODES: [(&str, &str); 4] =
    [("ReadWriteOnce", "RWO"), ("ReadOnlyMany", "ROX"), ("ReadWriteMany", "RWX"), ("ReadWriteOncePod", "RWOP")];

impl Strategy for PersistentVolumeClaim {
    const FIXED: &'static [&'static str] = &["spec.dataSource.apiGroup", "spec.dataSourceRef.apiGroup"];
    const POLICY: Policy = RETURNS_DELETED;
    const STATUS: Option<Status<Self>> = status!();
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Status", "The claim's phase.", |own| phase(&own.metadata, &own.status.phase)),
        text("Volume", "The volume bound to it.", |own| own.spec.volume_name.to_string()),
        text("Capacity", "That volume's size.", |own| once_bound(own, storage(&own.status.capacity).to_string())),
        text("Access Modes", "That volume's modes.", |own| once_bound(own, short_modes(&own.status.access_modes))),
        text("StorageClass", "Its class.", |own| class(&own.metadata, own.spec.storage_class_name.as_deref())),
        text("VolumeAttributesClass", "Its attributes class.", |own| or_unset(&own.spec.volume_attributes_class_name)),
        age(),
        wide(text("VolumeMode", "Filesystem or Block.", |own| or_unset(&own.spec.volume_mode))),
    ];

    fn set_defaults(&mut self) {
        default_spec(&mut self.spec);
        self.status.phase.default_to("Pending");
        resources::round_up(&mut self.status.capacity);
        resources::round_up(&mut self.status.allocated_resources);
    }

    fn prepare(&mut self, old: Option<&Self>, _context: &Context<'_>) {
        self.status.phase.default_to("Pending");
        align_sources(&mut self.spec, old.map(|old| &old.spec));
    }

    fn validate(&self, at: At<'_>) {
        validate_spec(at.field("spec"), &self.spec);
    }

    fn validate_status(&self, at: At<'_>) {
        const STATES: &[&str] = &[
            "ControllerResizeInProgress",
            "ControllerResizeInfeasible",
            "NodeResizeInProgress",
            "NodeResizeInfeasible",
            "NodeResizePending",
        ];
        let (at, status) = (at.field("status"), &self.status);
        let resource: Syntax = |name| {
            names::qualified_name(name)?;
            syntax::holds(name == "storage" || name.contains('/'), "must be storage or have a domain")
        };
        status.capacity.iter().for_each(|(name, amount)| resources::non_negative(at.key("capacity", name), amount));
        for (name, amount) in &status.allocated_resources {
            if at.syntax("allocatedResources", name, names::qualified_name) && resource(name).is_err() {
                at.unsupported("allocatedResources", name, &["storage"]);
            }
            resources::non_negative(at.key("allocatedResources", name), amount);
        }
        for (name, state) in &status.allocated_resource_statuses {
            if at.syntax("allocatedResourceStatuses", name, names::qualified_name) && resource(name).is_err() {
                at.unsupported("allocatedResourceStatuses", name, &["storage"]);
            }
            at.one_of("allocatedResourceStatuses", state, STATES);
        }
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        let (new_class, old_class) =
            (self.metadata.annotations.get(CLASS_ANNOTATION), old.metadata.annotations.get(CLASS_ANNOTATION));
        // The class may be set once, or move from the annotation to the field.
        let sets_class = old.spec.storage_class_name.is_none()
            && self.spec.storage_class_name.as_ref().is_some_and(|class| old_class.is_none_or(|old| old == class));
        if !(sets_class && old_class.is_some() && new_class.is_none()) {
            let (new, old) = (new_class.map_or("", Str::as_str), old_class.map_or("", Str::as_str));
            at.field("metadata.annotations").immutable(CLASS_ANNOTATION, &new, &old);
        }
        let mut permitted = old.spec.clone();
        if permitted.volume_name.is_empty() {
            permitted.volume_name = self.spec.volume_name.clone();
        }
        if sets_class {
            permitted.storage_class_name = self.spec.storage_class_name.clone();
        }
        let (size, old_size) = (storage(&self.spec.resources.requests), storage(&old.spec.resources.requests));
        if self.status.phase == "Bound" {
            permitted.resources.requests.insert("storage", size);
            permitted.volume_attributes_class_name = self.spec.volume_attributes_class_name.clone();
        }
        if self.spec != permitted {
            at.forbidden("spec", "spec is immutable, except for the size and attributes class of a bound claim");
        }
        if size < old_size && size <= storage(&old.status.capacity) {
            at.forbidden("spec.resources.requests.storage", "can only be lowered to more than status.capacity");
        }
        if has_attributes_class(&old.spec)
            && !has_attributes_class(&self.spec)
            && old.status.current_volume_attributes_class_name.is_some()
        {
            at.forbidden("spec.volumeAttributesClassName", "may not be removed once it is in force");
        }
        at.immutable("volumeMode", &self.spec.volume_mode, &old.spec.volume_mode);
    }

    fn warn(&self, old: Option<&Self>, warnings: &mut Vec<String>) {
        if has_attributes_class(&self.spec) && old.is_none_or(|old| !has_attributes_class(&old.spec)) {
            warnings.push(format!("spec: {ATTRIBUTES_CLASS_WARNING}"));
        }
        let size = storage(&self.spec.resources.requests);
        if !size.is_whole() {
            warnings.push(format!("spec.resources.requests[storage]: {size} is a fraction of a byte"));
        }
    }
}

pub fn has_attributes_class(spec: &PersistentVolumeClaimSpec) -> bool {
    spec.volume_attributes_class_name.as_ref().is_some_and(|name| !name.is_empty())
}

pub fn default_spec(spec: &mut PersistentVolumeClaimSpec) {
    spec.volume_mode.default_to("Filesystem");
    resources::round_up(&mut spec.resources.limits);
    resources::round_up(&mut spec.resources.requests);
}

/// `dataSource` is the older form of `dataSourceRef`, and alone it can name only a claim or a snapshot.
fn align_sources(spec: &mut PersistentVolumeClaimSpec, old: Option<&PersistentVolumeClaimSpec>) {
    spec.data_source_ref.take_if(|source| source.namespace.as_ref().is_some_and(|name| !name.is_empty()));
    if spec.data_source_ref.is_none() && old.is_none_or(|old| old.data_source.is_none()) {
        spec.data_source.take_if(|source| {
            let kind = (source.api_group.as_deref().unwrap_or_default(), source.kind.as_str());
            !matches!(kind, ("", "PersistentVolumeClaim") | ("snapshot.storage.k8s.io", "VolumeSnapshot"))
        });
    }
    match (spec.data_source.as_deref().cloned(), spec.data_source_ref.as_deref().cloned()) {
        (Some(TypedLocalObjectReference { api_group, kind, name }), None) => {
            spec.data_source_ref = Some(Box::new(TypedObjectReference { api_group, kind, name, namespace: None }));
        }
        (None, Some(TypedObjectReference { api_group, kind, name, .. })) => {
            spec.data_source = Some(Box::new(TypedLocalObjectReference { api_group, kind, name }));
        }
        _ => {}
    }
}

pub fn validate_spec(at: At<'_>, spec: &PersistentVolumeClaimSpec) {
    access_modes(at.field("accessModes"), &spec.access_modes);
    at.check_some("selector", &spec.selector, metadata::selector);
    let size_at = at.key("resources", "storage");
    spec.resources
        .requests
        .get("storage")
        .map_or_else(|| size_at.missing(""), |size| resources::positive(size_at, size));
    at.optional("storageClassName", &spec.storage_class_name, names::dns_subdomain);
    at.optional("volumeAttributesClassName", &spec.volume_attributes_class_name, names::dns_subdomain);
    at.one_of("volumeMode", &spec.volume_mode, &["Block", "Filesystem"]);
    let local = spec.data_source.as_ref().map(|own| (&own.api_group, &own.kind, &own.name));
    let general = spec.data_source_ref.as_ref().map(|own| (&own.api_group, &own.kind, &own.name));
    for (field, source) in [("dataSource", local), ("dataSourceRef", general)] {
        let (at, Some((group, kind, name))) = (at.field(field), source) else { continue };
        at.present("name", name);
        at.present("kind", kind);
        at.optional("apiGroup", group, names::dns_subdomain);
        if group.as_ref().is_none_or(|group| group.is_empty()) && kind != "PersistentVolumeClaim" {
            at.invalid("", kind, "must be a PersistentVolumeClaim unless it has an apiGroup");
        }
    }
    let namespace = spec.data_source_ref.as_ref().and_then(|own| own.namespace.as_deref()).unwrap_or_default();
    at.optional("dataSourceRef.namespace", namespace, names::dns_label);
    if local.is_some() && general.is_some() && (local != general || !namespace.is_empty()) {
        at.wrong("", "dataSource and dataSourceRef must name the same object");
    }
}

pub fn access_modes(at: At<'_>, modes: &[Str]) {
    let known = ACCESS_MODES.map(|(mode, _)| mode);
    at.not_empty("", modes);
    let valid = modes.iter().filter(|mode| at.one_of("", *mode, &known));
    let (exclusive, shared): (Vec<&Str>, Vec<&Str>) = valid.partition(|mode| *mode == "ReadWriteOncePod");
    if !exclusive.is_empty() && !shared.is_empty() {
        at.forbidden("", "ReadWriteOncePod may not be combined with other modes");
    }
}

pub fn storage(amounts: &Map<Quantity>) -> Quantity {
    amounts.get("storage").copied().unwrap_or_default()
}

pub fn short_modes(modes: &[Str]) -> String {
    commas(ACCESS_MODES.iter().filter(|(mode, _)| modes.iter().any(|own| own == mode)).map(|(_, short)| short))
}

pub fn phase(meta: &ObjectMeta, phase: &str) -> String {
    if meta.is_deleting() { "Terminating" } else { phase }.into()
}

pub fn class(meta: &ObjectMeta, field: Option<&str>) -> String {
    meta.annotations.get(CLASS_ANNOTATION).map(Str::as_str).or(field).unwrap_or_default().into()
}

pub fn or_unset(value: &Option<Str>) -> String {
    value.as_deref().unwrap_or("<unset>").into()
}

fn once_bound(claim: &PersistentVolumeClaim, text: String) -> String {
    if claim.spec.volume_name.is_empty() { String::new() } else { text }
}
