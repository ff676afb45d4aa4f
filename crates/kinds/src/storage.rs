//! The group `storage.k8s.io`.

use std::collections::{BTreeMap, BTreeSet};

use keelson_api::core::v1::TopologySelectorTerm;
use keelson_api::storage::v1::*;

use crate::core::volume;
use crate::pod::disks::csi_driver;
use crate::prelude::*;

impl Strategy for StorageClass {
    const POLICY: Policy = RETURNS_DELETED;
    const COLUMNS: &'static [TableColumn<Self>] = &[
        table::as_name(text("Name", "The class's name, and whether it is the default.", |own| {
            let marks =
                ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
            let is_default = marks.iter().any(|mark| own.metadata.annotations.text(mark) == "true");
            format!("{}{}", own.metadata.name, if is_default { " (default)" } else { "" })
        })),
        text("Provisioner", "What makes its volumes.", |own| own.provisioner.to_string()),
        text("ReclaimPolicy", "The fate of its volumes once released.", |own| commas(&own.reclaim_policy)),
        text("VolumeBindingMode", "When its claims are bound.", |own| commas(&own.volume_binding_mode)),
        boolean("AllowVolumeExpansion", "Whether its volumes can grow.", |own| {
            own.allow_volume_expansion == Some(true)
        }),
        age(),
    ];

    fn set_defaults(&mut self) {
        self.reclaim_policy.default_to("Delete");
        self.volume_binding_mode.default_to("Immediate");
    }

    fn validate(&self, at: At<'_>) {
        at.mandatory("provisioner", &self.provisioner, provisioner);
        parameters(at.field("parameters"), &self.parameters);
        // An empty policy was once accepted, so it stays valid and keeps its meaning.
        at.one_of("reclaimPolicy", &self.reclaim_policy.clone().filter(|own| !own.is_empty()), &["Delete", "Retain"]);
        at.one_of("volumeBindingMode", &self.volume_binding_mode, &["Immediate", "WaitForFirstConsumer"]);
        // Kubernetes takes an empty term for a repeated one.
        let mut terms = BTreeSet::from([BTreeMap::new()]);
        for (at, term) in at.each("allowedTopologies", &self.allowed_topologies) {
            let at = at.field("matchLabelExpressions");
            if !terms.insert(topology_term(at, term)) {
                at.duplicate("", &term.match_label_expressions);
            }
        }
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        forbid_change(at, "parameters", self.parameters != old.parameters);
        forbid_change(at, "provisioner", self.provisioner != old.provisioner);
        forbid_change(at, "reclaimPolicy", self.reclaim_policy != old.reclaim_policy);
        at.immutable("volumeBindingMode", &self.volume_binding_mode, &old.volume_binding_mode);
    }

    fn warn(&self, _old: Option<&Self>, warnings: &mut Vec<String>) {
        if self.reclaim_policy.as_deref() == Some("") {
            let advice = "leave the field out to get Delete, or write Retain";
            warnings.push(format!("reclaimPolicy: with an empty policy, this class's volumes get Retain; {advice}"));
        }
    }
}

fn forbid_change(at: At<'_>, field: &str, changed: bool) {
    if changed {
        at.forbidden(field, "field is immutable");
    }
}

fn provisioner(name: &str) -> names::Verdict {
    names::qualified_name(&name.to_lowercase())
}

fn parameters(at: At<'_>, parameters: &Map<Str>) {
    let bytes = parameters.iter().map(|(key, value)| key.len() + value.len()).sum();
    at.max_bytes("", bytes, 256 * 1024);
    if parameters.len() > 512 {
        at.max_bytes("", parameters.len(), 512);
    }
    if parameters.contains_key("") {
        at.invalid("", "", "a key may not be empty");
    }
}

/// Gives the term in a form that can be compared with others.
fn topology_term<'a>(at: At<'_>, term: &'a TopologySelectorTerm) -> BTreeMap<&'a Str, BTreeSet<&'a Str>> {
    let mut requirements = BTreeMap::new();
    for (at, own) in at.each("", &term.match_label_expressions) {
        at.syntax("key", &own.key, names::qualified_name);
        at.not_empty("values", &own.values);
        let mut values = BTreeSet::new();
        at.each("values", &own.values)
            .filter(|(_, value)| !values.insert(*value))
            .for_each(|(at, value)| at.duplicate("", value));
        if requirements.insert(&own.key, values).is_some() {
            at.duplicate("key", &own.key);
        }
    }
    requirements
}

impl Strategy for VolumeAttributesClass {
    const POLICY: Policy = RETURNS_DELETED;
    const COLUMNS: &'static [TableColumn<Self>] =
        &[name(), text("DriverName", "The driver that applies it.", |own| own.driver_name.to_string()), age()];

    fn validate(&self, at: At<'_>) {
        at.mandatory("driverName", &self.driver_name, provisioner);
        parameters(at.field("parameters"), &self.parameters);
        if self.parameters.is_empty() {
            at.required("parameters", "must have at least one entry");
        }
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        forbid_change(at, "driverName", self.driver_name != old.driver_name);
        forbid_change(at, "parameters", self.parameters != old.parameters);
    }
}

impl Strategy for VolumeAttachment {
    const POLICY: Policy = Policy { returns_deleted: true, ..NEEDS_VERSION };
    const STATUS: Option<Status<Self>> = status!(keeps: SPEC_AND_METADATA);
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Attacher", "The driver that attaches.", |own| own.spec.attacher.to_string()),
        text("PV", "The volume.", |own| commas(&own.spec.source.persistent_volume_name)),
        text("Node", "The node.", |own| own.spec.node_name.to_string()),
        boolean("Attached", "Whether the volume is attached.", |own| own.status.attached),
        age(),
    ];

    fn set_defaults(&mut self) {
        self.spec.source.inline_volume_spec.iter_mut().for_each(|spec| volume::default_spec(spec));
    }

    fn prepare(&mut self, _old: Option<&Self>, _context: &Context<'_>) {
        // The gate for this field is off.
        self.status.attach_error.iter_mut().chain(&mut self.status.detach_error).for_each(|own| own.error_code = None);
    }

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        at.present("attacher", &spec.attacher);
        at.syntax("nodeName", &spec.node_name, names::dns_subdomain);
        let at = at.field("source");
        match (&spec.source.persistent_volume_name, &spec.source.inline_volume_spec) {
            (None, None) => at.required("", "must have persistentVolumeName or inlineVolumeSpec"),
            (Some(_), Some(_)) => at.forbidden("", "may have only one of persistentVolumeName and inlineVolumeSpec"),
            (Some(name), None) => _ = at.present("persistentVolumeName", name),
            (None, Some(inline)) => volume::validate_inline(at.field("inlineVolumeSpec"), inline),
        }
    }

    fn validate_create(&self, at: At<'_>) {
        csi_driver(at.field("spec.attacher"), &self.spec.attacher);
        at.syntax("spec.source.persistentVolumeName", &self.spec.source.persistent_volume_name, names::dns_subdomain);
    }

    fn validate_status(&self, at: At<'_>) {
        let (at, status) = (at.field("status"), &self.status);
        let bytes = status.attachment_metadata.iter().map(|(key, value)| key.len() + value.len()).sum();
        at.max_bytes("attachmentMetadata", bytes, 256 * 1024);
        for (field, error) in
            [("attachError.message", &status.attach_error), ("detachError.message", &status.detach_error)]
        {
            at.max_bytes(field, error.as_ref().map_or(0, |own| own.message.len()), 1024);
        }
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        at.immutable("spec", &self.spec, &old.spec);
    }
}

impl Strategy for CSIDriver {
    const POLICY: Policy = Policy { returns_deleted: true, ..NEEDS_VERSION };
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        boolean("AttachRequired", "Whether volumes are attached first.", |own| own.spec.attach_required != Some(false)),
        boolean("PodInfoOnMount", "Whether it learns of the pod.", |own| own.spec.pod_info_on_mount == Some(true)),
        boolean("StorageCapacity", "Whether it reports capacity.", |own| own.spec.storage_capacity == Some(true)),
        text("TokenRequests", "The audiences of its tokens.", |own| match own.spec.token_requests.as_slice() {
            [] => "<unset>".into(),
            requests => commas(requests.iter().map(|request| &request.audience)),
        }),
        boolean("RequiresRepublish", "Whether mounts are refreshed.", |own| own.spec.requires_republish == Some(true)),
        text("Modes", "The kinds of volume that it serves.", |own| or_none(commas(&own.spec.volume_lifecycle_modes))),
        age(),
    ];

    fn set_defaults(&mut self) {
        let spec = &mut self.spec;
        spec.attach_required.get_or_insert(true);
        for flag in [
            &mut spec.pod_info_on_mount,
            &mut spec.storage_capacity,
            &mut spec.requires_republish,
            &mut spec.se_linux_mount,
        ] {
            flag.get_or_insert(false);
        }
        spec.fs_group_policy.default_to("ReadWriteOnceWithFSType");
        if spec.volume_lifecycle_modes.is_empty() {
            spec.volume_lifecycle_modes.push("Persistent".into());
        }
    }

    fn prepare(&mut self, old: Option<&Self>, _context: &Context<'_>) {
        // The gate for this field is off.
        self.spec.node_allocatable_update_period_seconds = None;
        // Unlike other kinds, it counts from zero.
        self.metadata.generation =
            self.metadata.generation.saturating_add(old.is_some_and(|old| old.spec != self.spec).into());
    }

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        at.one_of("fsGroupPolicy", &spec.fs_group_policy, &["File", "None", "ReadWriteOnceWithFSType"]);
        for mode in &spec.volume_lifecycle_modes {
            at.one_of("volumeLifecycleModes", mode, &["Persistent", "Ephemeral"]);
        }
        let mut audiences = Seen::new();
        for (at, request) in at.each("tokenRequests", &spec.token_requests) {
            if at.unique("audience", &request.audience, &mut audiences) {
                at.within("expirationSeconds", request.expiration_seconds, 600..=1 << 32);
            }
        }
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        at.immutable("spec.attachedRequired", &self.spec.attach_required, &old.spec.attach_required);
        at.immutable("spec.volumeLifecycleModes", &self.spec.volume_lifecycle_modes, &old.spec.volume_lifecycle_modes);
    }
}

impl Strategy for CSINode {
    const POLICY: Policy = Policy { returns_deleted: true, ..NEEDS_VERSION };
    const COLUMNS: &'static [TableColumn<Self>] =
        &[name(), integer("Drivers", "How many drivers the node runs.", |own| count(own.spec.drivers.len())), age()];

    fn validate(&self, at: At<'_>) {
        let mut drivers = Seen::new();
        for (at, driver) in at.each("spec.drivers", &self.spec.drivers) {
            csi_driver(at.field("name"), &driver.name);
            at.unique("name", &driver.name, &mut drivers);
            at.mandatory("nodeID", &driver.node_id, |id| {
                syntax::holds(id.len() <= 256, "must be no more than 256 characters")
            });
            at.non_negative("allocatable.count", driver.allocatable.as_ref().and_then(|own| own.count));
            let mut keys = Seen::new();
            for key in &driver.topology_keys {
                at.present("", key);
                at.syntax("", key, names::qualified_name);
                at.unique("", key, &mut keys);
            }
        }
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        let before: BTreeMap<&Str, &CSINodeDriver> = old.spec.drivers.iter().map(|own| (&own.name, own)).collect();
        for driver in self.spec.drivers.iter().filter(|_| self.spec != old.spec) {
            before.get(&driver.name).inspect(|before| at.immutable("spec.drivers", driver, before));
        }
    }
}

impl Strategy for CSIStorageCapacity {
    const POLICY: Policy = NEEDS_VERSION;

    fn validate(&self, at: At<'_>) {
        at.check_some("nodeTopology", &self.node_topology, metadata::selector);
        at.syntax("storageClassName", &self.storage_class_name, names::dns_subdomain);
        self.capacity.inspect(|amount| resources::non_negative(at.field("capacity"), amount));
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        at.immutable("nodeTopology", &self.node_topology, &old.node_topology);
        at.immutable("storageClassName", &self.storage_class_name, &old.storage_class_name);
    }
}
