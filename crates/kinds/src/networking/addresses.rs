//! ServiceCIDRs, and the IPAddresses taken from them.

use std::net::IpAddr;

use ipnet::IpNet;
use keelson_api::networking::v1::{IPAddress, ServiceCIDR};

use crate::prelude::*;

impl Strategy for IPAddress {
    const NAME: Syntax = |name| {
        let canonical = name.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().to_string() == name);
        syntax::holds(canonical, "must be an IP address in its shortest form")
    };
    const COLUMNS: &'static [TableColumn<Self>] =
        &[name(), text("ParentRef", "What holds the address.", parent), age()];

    fn validate(&self, at: At<'_>) {
        let Some((at, parent)) = at.some("spec.parentRef", &self.spec.parent_ref) else {
            return at.missing("spec.parentRef");
        };
        at.optional("group", &parent.group, names::dns_subdomain);
        at.mandatory("resource", &parent.resource, names::path_segment);
        at.mandatory("name", &parent.name, names::path_segment);
        at.syntax("namespace", &parent.namespace, names::path_segment);
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        at.immutable("spec.parentRef", &self.spec.parent_ref, &old.spec.parent_ref);
    }
}

fn parent(address: &IPAddress) -> String {
    let Some(own) = &address.spec.parent_ref else { return or_none("") };
    let resource =
        if own.group.is_empty() { own.resource.clone() } else { format_str!("{}.{}", own.resource, own.group) };
    let slash = if own.namespace.is_empty() { "" } else { "/" };
    format!("{}{slash}{}/{}", resource.to_lowercase(), own.namespace, own.name)
}

impl Strategy for ServiceCIDR {
    const STATUS: Option<Status<Self>> = status!(keeps: SPEC_AND_METADATA);
    const COLUMNS: &'static [TableColumn<Self>] =
        &[name(), text("CIDRs", "The ranges for Services.", |own| commas(&own.spec.cidrs)), age()];

    fn validate(&self, at: At<'_>) {
        let (at, ranges) = (at.field("spec.cidrs"), &self.spec.cidrs);
        at.not_empty("", ranges);
        let exact: Syntax = |text| {
            let canonical = text.parse::<IpNet>().is_ok_and(|range| range.trunc().to_string() == text);
            syntax::holds(canonical, "must be a range in CIDR notation, in its shortest form and with no host bits")
        };
        let parsed =
            ranges.len() > 2 || at.passes(|| at.check_each("", ranges, |at, range| _ = at.syntax("", range, exact)));
        if parsed && !syntax::is_one_per_family(ranges.iter().map(|range| Some(syntax::parse_cidr(range)?.addr()))) {
            at.invalid("", ranges, "may have no more than one range of each IP family");
        }
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        let (ranges, before) = (&self.spec.cidrs, &old.spec.cidrs);
        if ranges.len() < before.len() || ranges.len() > 2 {
            return at.immutable("spec.cidrs", ranges, before);
        }
        at.each("spec.cidrs", ranges).zip(before).for_each(|((at, range), before)| at.immutable("", range, before));
    }
}
