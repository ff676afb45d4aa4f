//! The group `resource.k8s.io`, whose objects are stored but not yet acted on.

mod claim;
mod slice;

use keelson_api::RawJson;
use keelson_api::resource::v1::*;

use crate::pod::disks::csi_driver;
use crate::prelude::*;

/// The limit on most lists in this group.
const MOST_ITEMS: usize = 32;
const MOST_BYTES: usize = 10 * 1024;

impl Strategy for DeviceClass {
    const POLICY: Policy = RETURNS_DELETED;
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| new.spec == old.spec);
    const COLUMNS: &'static [TableColumn<Self>] = &[name(), age()];

    fn prepare(&mut self, _old: Option<&Self>, _context: &Context<'_>) {
        // The gate for this field is off.
        self.spec.extended_resource_name = None;
    }

    fn validate(&self, at: At<'_>) {
        let at = at.field("spec");
        bounded(at, "selectors", &self.spec.selectors, MOST_ITEMS, selector);
        bounded(at, "config", &self.spec.config, MOST_ITEMS, |at, own| configuration(at, &own.device_configuration));
    }
}

fn bounded<'a, T>(at: At<'_>, field: &str, items: &'a [T], most: usize, mut check: impl FnMut(At<'_>, &'a T)) {
    at.max_items(field, items.len(), most);
    at.each(field, items).for_each(|(at, item)| check(at, item));
}

fn selector(at: At<'_>, selector: &DeviceSelector) {
    match &selector.cel {
        Some(cel) if cel.expression.trim().is_empty() => {
            at.invalid("cel.expression", &cel.expression, "must not be empty")
        }
        Some(cel) => _ = at.max_bytes("cel.expression", cel.expression.len(), MOST_BYTES),
        None => at.missing("cel"),
    }
}

fn configuration(at: At<'_>, own: &DeviceConfiguration) {
    let Some((at, opaque)) = at.some("opaque", &own.opaque) else { return at.missing("opaque") };
    csi_driver(at.field("driver"), &opaque.driver);
    json_object(at.field("parameters"), &opaque.parameters);
}

fn json_object(at: At<'_>, value: &RawJson) {
    if value.text() == "null" {
        at.missing("");
    } else if at.max_bytes("", value.text().len(), MOST_BYTES) && !value.text().starts_with('{') {
        at.wrong("", "must be a JSON object");
    }
}

fn pool_name(at: At<'_>, name: &str) {
    at.mandatory("", name, |name| name.split('/').try_for_each(names::dns_subdomain));
    at.max_bytes("", name.len(), 253);
}

/// The name of an attribute or capacity: an identifier, perhaps after a domain.
fn attribute_name(at: At<'_>, name: &str) {
    let (domain, identifier) = name.split_once('/').map_or((None, name), |(domain, rest)| (Some(domain), rest));
    domain.inspect(|domain| csi_driver(at, domain));
    at.mandatory("", identifier, syntax::identifier);
    at.max_bytes("", identifier.len(), 32);
}
