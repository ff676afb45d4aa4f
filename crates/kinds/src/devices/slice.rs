//! ResourceSlices.

use keelson_api::resource::v1::*;

use super::{MOST_ITEMS, attribute_name, bounded};
use crate::pod::{disks, placement};
use crate::prelude::*;

impl Strategy for ResourceSlice {
    const POLICY: Policy = RETURNS_DELETED;
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| new.spec == old.spec);
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Node", "The node with the devices.", |own| commas(&own.spec.node_name)),
        text("Driver", "Their driver.", |own| own.spec.driver.to_string()),
        text("Pool", "Their pool.", |own| own.spec.pool.name.to_string()),
        age(),
    ];

    fn prepare(&mut self, _old: Option<&Self>, _context: &Context<'_>) {
        // The gates for every other field of a device are off.
        (self.spec.per_device_node_selection, self.spec.shared_counters) = Default::default();
        for device in &mut self.spec.devices {
            let Device { name, attributes, mut capacity, .. } = std::mem::take(device);
            capacity.iter_mut().for_each(|(_, own)| own.request_policy = None);
            *device = Device { name, attributes, capacity, ..Device::default() };
        }
    }

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        disks::csi_driver(at.field("driver"), &spec.driver);
        super::pool_name(at.field("pool.name"), &spec.pool.name);
        at.non_negative("pool.generation", spec.pool.generation);
        at.at_least("pool.resourceSliceCount", spec.pool.resource_slice_count, 1);
        at.syntax("nodeName", &spec.node_name, names::dns_subdomain);
        if let Some((at, selector)) = at.some("nodeSelector", &spec.node_selector) {
            placement::node_selector(at, selector);
            if selector.node_selector_terms.len() != 1 {
                at.wrong("nodeSelectorTerms", "must have exactly one term");
            }
        }
        if spec.all_nodes == Some(false) {
            at.invalid("allNodes", false, "must be true or left out");
        }
        let named = spec.node_name.as_ref().is_some_and(|name| !name.is_empty());
        match [named, spec.node_selector.is_some(), spec.all_nodes == Some(true)].into_iter().filter(|set| *set).count()
        {
            0 => at.required("", "must have nodeName, nodeSelector or allNodes"),
            1 => {}
            _ => at.wrong("", "may have only one of nodeName, nodeSelector and allNodes"),
        }
        let mut seen = Seen::new();
        bounded(at, "devices", &spec.devices, 128, |at, own| {
            at.unique("name", &own.name, &mut seen);
            device(at, own);
        });
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        at.immutable("spec.driver", &self.spec.driver, &old.spec.driver);
        at.immutable("spec.pool.name", &self.spec.pool.name, &old.spec.pool.name);
        at.immutable("spec.nodeName", &self.spec.node_name, &old.spec.node_name);
    }

    fn selectable(&self, field: &str) -> Option<Str> {
        match field {
            "spec.nodeName" => Some(self.spec.node_name.clone().unwrap_or_default()),
            "spec.driver" => Some(self.spec.driver.clone()),
            _ => None,
        }
    }
}

fn device(at: At<'_>, device: &Device) {
    at.syntax("name", &device.name, names::dns_label);
    if device.attributes.len() + device.capacity.len() > MOST_ITEMS {
        at.wrong("", format_args!("may have no more than {MOST_ITEMS} attributes and capacities together"));
    }
    device.capacity.keys().for_each(|name| attribute_name(at.key("capacity", name), name));
    for (name, own) in &device.attributes {
        let at = at.key("attributes", name);
        attribute_name(at, name);
        at.syntax("version", &own.version, semantic_version);
        for (field, text) in [("string", &own.string), ("version", &own.version)] {
            at.max_bytes(field, text.as_ref().map_or(0, Str::len), 64);
        }
        match [own.int.is_some(), own.bool.is_some(), own.string.is_some(), own.version.is_some()]
            .into_iter()
            .filter(|set| *set)
            .count()
        {
            0 => at.required("", "must have a value"),
            1 => {}
            _ => at.invalid("", own, "may have only one value"),
        }
    }
}

fn semantic_version(text: &str) -> names::Verdict {
    let (numbers, labels) = text.split_once(['-', '+']).unwrap_or((text, "none"));
    let is_number = |part: &str| syntax::is_digits(part) && (part == "0" || !part.starts_with('0'));
    let sound = numbers.split('.').count() == 3
        && numbers.split('.').all(is_number)
        && labels.split(['.', '+']).all(|label| syntax::header_name(label).is_ok());
    syntax::holds(sound, "must be a semantic version, such as 1.2.3")
}
