//! ResourceClaims and their templates.

use keelson_api::resource::v1::*;

use super::{MOST_ITEMS, bounded};
use crate::pod::{disks, placement};
use crate::prelude::*;

const WARNING: &str = "Keelson does not allocate devices to claims yet, so a pod that uses this one will stay pending";

/// The name of each request, and of each of its alternatives after a slash.
type RequestNames = std::collections::HashSet<Str>;

impl Strategy for ResourceClaim {
    const FIXED: &'static [&'static str] = &["status.allocation", "status.devices"];
    const POLICY: Policy = RETURNS_DELETED;
    const STATUS: Option<Status<Self>> = status!(keeps: SPEC_AND_METADATA);
    const COLUMNS: &'static [TableColumn<Self>] = &[name(), text("State", "How far the claim has come.", state), age()];

    fn set_defaults(&mut self) {
        default_spec(&mut self.spec);
    }

    fn prepare(&mut self, old: Option<&Self>, _context: &Context<'_>) {
        drop_gated(&mut self.spec);
        let status = &mut self.status;
        status.devices.iter_mut().for_each(|device| device.share_id = None);
        if let Some(allocation) = &mut status.allocation {
            allocation.allocation_timestamp = None;
            for result in &mut allocation.devices.results {
                (result.tolerations, result.binding_conditions, result.binding_failure_conditions) = Default::default();
                (result.share_id, result.consumed_capacity) = Default::default();
            }
        } else if old.is_some_and(|old| old.status.allocation.is_some()) {
            status.devices.clear();
        }
    }

    fn validate(&self, at: At<'_>) {
        spec(at.field("spec.devices"), &self.spec.devices);
    }

    fn validate_status(&self, at: At<'_>) {
        let (at, status) = (at.field("status"), &self.status);
        let mut consumers = Seen::new();
        bounded(at, "reservedFor", &status.reserved_for, 256, |at, own| {
            at.present("resource", &own.resource);
            at.present("name", &own.name);
            at.present("uid", &own.uid);
            at.unique("uid", &own.uid, &mut consumers);
        });
        match at.some("allocation", &status.allocation) {
            Some((at, own)) => allocation(at, own, &request_names(&self.spec.devices)),
            None if !status.reserved_for.is_empty() => at.forbidden("reservedFor", "needs an allocation"),
            None => {}
        }
        let results = status.allocation.iter().flat_map(|own| &own.devices.results);
        let (allocated, mut seen): (Seen<_>, _) =
            (results.map(|own| [&own.driver, &own.pool, &own.device]).collect(), Seen::new());
        for (at, own) in at.each("devices", &status.devices) {
            let id = [&own.driver, &own.pool, &own.device];
            at.unique("deviceID", id, &mut seen);
            if !allocated.contains(id) {
                at.invalid("", id, "must be a device allocated to the claim");
            }
            device_status(at, own);
        }
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        at.immutable("spec", &self.spec, &old.spec);
        if self.status.allocation.is_some() && old.status.allocation.is_some() {
            at.immutable("status.allocation", &self.status.allocation, &old.status.allocation);
        }
        let before: Seen<&Str> = old.status.reserved_for.iter().map(|own| &own.uid).collect();
        if self.metadata.is_deleting() && self.status.reserved_for.iter().any(|own| !before.contains(&own.uid)) {
            at.forbidden("status.reservedFor", "may not grow once the claim is being deleted");
        }
    }

    fn warn(&self, old: Option<&Self>, warnings: &mut Vec<String>) {
        warnings.extend(old.is_none().then(|| WARNING.into()));
    }
}

impl Strategy for ResourceClaimTemplate {
    const POLICY: Policy = RETURNS_DELETED;
    const COLUMNS: &'static [TableColumn<Self>] = &[name(), age()];

    fn set_defaults(&mut self) {
        default_spec(&mut self.spec.spec);
    }

    fn prepare(&mut self, _old: Option<&Self>, _context: &Context<'_>) {
        drop_gated(&mut self.spec.spec);
    }

    fn validate(&self, at: At<'_>) {
        metadata::template(at.field("spec.metadata"), &self.spec.metadata);
        spec(at.field("spec.spec.devices"), &self.spec.spec.devices);
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        at.immutable("spec", &self.spec, &old.spec);
    }

    fn warn(&self, old: Option<&Self>, warnings: &mut Vec<String>) {
        warnings.extend(old.is_none().then(|| WARNING.into()));
    }
}

fn default_spec(spec: &mut ResourceClaimSpec) {
    let default = |mode: &mut Str, count: &mut i64| {
        mode.default_to("ExactCount");
        if mode == "ExactCount" && *count == 0 {
            *count = 1;
        }
    };
    for request in &mut spec.devices.requests {
        request.exactly.iter_mut().for_each(|own| default(&mut own.allocation_mode, &mut own.count));
        request.first_available.iter_mut().for_each(|own| default(&mut own.allocation_mode, &mut own.count));
    }
}

fn drop_gated(spec: &mut ResourceClaimSpec) {
    spec.devices.constraints.iter_mut().for_each(|own| own.distinct_attribute = None);
    for request in &mut spec.devices.requests {
        request.exactly.iter_mut().for_each(|own| (own.tolerations, own.capacity) = Default::default());
        request.first_available.iter_mut().for_each(|own| (own.tolerations, own.capacity) = Default::default());
    }
}

fn request_names(claim: &DeviceClaim) -> RequestNames {
    let alternatives = claim.requests.iter().flat_map(|request| {
        request.first_available.iter().map(|alternative| format_str!("{}/{}", request.name, alternative.name))
    });
    claim.requests.iter().map(|request| request.name.clone()).chain(alternatives).collect()
}

fn spec(at: At<'_>, claim: &DeviceClaim) {
    let (known, mut seen) = (request_names(claim), Seen::new());
    bounded(at, "requests", &claim.requests, MOST_ITEMS, |at, own| {
        at.unique("name", &own.name, &mut seen);
        request(at, own);
    });
    bounded(at, "constraints", &claim.constraints, MOST_ITEMS, |at, own| {
        references(at, &own.requests, &known);
        let Some(name) = &own.match_attribute else { return at.missing("matchAttribute") };
        super::attribute_name(at.field("matchAttribute"), name);
        if !name.is_empty() && !name.contains('/') {
            at.invalid("matchAttribute", name, "must have a domain");
        }
    });
    bounded(at, "config", &claim.config, MOST_ITEMS, |at, own| {
        references(at, &own.requests, &known);
        super::configuration(at, &own.device_configuration);
    });
}

fn request(at: At<'_>, request: &DeviceRequest) {
    at.syntax("name", &request.name, names::dns_label);
    match (at.some("exactly", &request.exactly), request.first_available.as_slice()) {
        (None, []) => at.required("", "must have exactly or firstAvailable"),
        (Some((at, own)), []) => wish(at, &own.device_class_name, &own.selectors, &own.allocation_mode, own.count),
        (Some(_), _) => at.wrong("", "may have only one of exactly and firstAvailable"),
        (None, alternatives) => {
            let mut seen = Seen::new();
            bounded(at, "firstAvailable", alternatives, 8, |at, own| {
                at.syntax("name", &own.name, names::dns_label);
                at.unique("name", &own.name, &mut seen);
                wish(at, &own.device_class_name, &own.selectors, &own.allocation_mode, own.count);
            });
        }
    }
}

fn wish(at: At<'_>, class: &str, selectors: &[DeviceSelector], mode: &str, count: i64) {
    at.mandatory("deviceClassName", class, names::dns_subdomain);
    bounded(at, "selectors", selectors, MOST_ITEMS, super::selector);
    match mode {
        "ExactCount" => at.at_least("count", count, 1),
        "All" if count != 0 => at.invalid("count", count, "may not be set when allocationMode is All"),
        _ => _ = at.one_of("allocationMode", mode, &["All", "ExactCount"]),
    }
}

fn reference(at: At<'_>, name: &Str, known: &RequestNames) {
    if !known.contains(name) {
        at.invalid("", name, "must name one of the claim's requests, or REQUEST/ALTERNATIVE");
    }
}

fn references(at: At<'_>, names: &[Str], known: &RequestNames) {
    let mut seen = Seen::new();
    bounded(at, "requests", names, MOST_ITEMS, |at, name| {
        reference(at, name, known);
        at.unique("", name, &mut seen);
    });
}

fn device_id(at: At<'_>, driver: &str, pool: &str, device: &str) {
    disks::csi_driver(at.field("driver"), driver);
    super::pool_name(at.field("pool"), pool);
    at.syntax("device", device, names::dns_label);
}

fn allocation(at: At<'_>, allocation: &AllocationResult, known: &RequestNames) {
    at.check_some("nodeSelector", &allocation.node_selector, placement::node_selector);
    bounded(at, "devices.results", &allocation.devices.results, MOST_ITEMS, |at, own| {
        reference(at.field("request"), &own.request, known);
        device_id(at, &own.driver, &own.pool, &own.device);
    });
    bounded(at, "devices.config", &allocation.devices.config, 2 * MOST_ITEMS, |at, own| {
        at.choice("source", &own.source, &["FromClaim", "FromClass"]);
        references(at, &own.requests, known);
        super::configuration(at, &own.device_configuration);
    });
}

fn device_status(at: At<'_>, own: &AllocatedDeviceStatus) {
    device_id(at, &own.driver, &own.pool, &own.device);
    at.max_items("conditions", own.conditions.len(), 8);
    metadata::conditions(at.field("conditions"), &own.conditions);
    own.data.iter().for_each(|data| super::json_object(at.field("data"), data));
    let Some((at, network)) = at.some("networkData", &own.network_data) else { return };
    at.max_bytes("interfaceName", network.interface_name.len(), 256);
    at.max_bytes("hardwareAddress", network.hardware_address.len(), 128);
    let mut seen = Seen::new();
    bounded(at, "ips", &network.ips, 16, |at, address| {
        at.syntax("", address, syntax::cidr);
        at.unique("", address, &mut seen);
    });
}

fn state(claim: &ResourceClaim) -> String {
    let (allocated, reserved) = (claim.status.allocation.is_some(), !claim.status.reserved_for.is_empty());
    let states = [("deleted", claim.metadata.is_deleting()), ("allocated", allocated), ("reserved", reserved)];
    or(commas(states.iter().filter(|(_, holds)| *holds).map(|(state, _)| state)), "pending")
}
