//! A Service's IP families and allocated values. IPv4 is the first family of every cluster.

use std::collections::HashMap;

use keelson_api::core::v1::ServiceSpec;

use super::service::{has_cluster_ip, has_health_check, has_node_ports, is_balanced, is_external, is_headless};
use crate::faults::Faults;
use crate::prelude::*;

pub fn prepare(spec: &mut ServiceSpec, old: Option<&ServiceSpec>, is_dual_stack: bool) {
    if let Some(old) = old {
        keep_allocations(spec, old);
        // A client that knows only `clusterIP` sends the list back as it was.
        if spec.cluster_ip != old.cluster_ip && spec.cluster_ips == old.cluster_ips {
            spec.cluster_ips.clear();
        }
    }
    if spec.cluster_ips.is_empty() && !spec.cluster_ip.is_empty() {
        spec.cluster_ips.push(spec.cluster_ip.clone());
    }
    if has_cluster_ip(spec) {
        choose_families(spec, old, is_dual_stack);
    }
    if let Some(old) = old {
        drop_what_the_type_lost(spec, old);
    }
}

/// An update that leaves out a value that the server allocated keeps it.
fn keep_allocations(spec: &mut ServiceSpec, old: &ServiceSpec) {
    if has_cluster_ip(spec) && has_cluster_ip(old) {
        if spec.cluster_ip.is_empty() {
            spec.cluster_ip = old.cluster_ip.clone();
        }
        if spec.cluster_ips.is_empty() {
            spec.cluster_ips = old.cluster_ips.clone();
        }
    }
    let allocates = |spec: &ServiceSpec| has_node_ports(spec) && spec.allocate_load_balancer_node_ports != Some(false);
    if allocates(spec) && allocates(old) {
        let claimed: Seen<i32> = spec.ports.iter().map(|port| port.node_port).collect();
        let before: HashMap<&Str, i32> = old.ports.iter().map(|port| (&port.name, port.node_port)).collect();
        for port in spec.ports.iter_mut().filter(|port| port.node_port == 0) {
            port.node_port = before.get(&port.name).copied().filter(|number| !claimed.contains(*number)).unwrap_or(0);
        }
    }
    if has_health_check(spec) && has_health_check(old) && spec.health_check_node_port == 0 {
        spec.health_check_node_port = old.health_check_node_port;
    }
}

/// Such a Service only names addresses that its owner supplies, so they may be of either family.
fn is_manual(spec: &ServiceSpec) -> bool {
    spec.cluster_ip == "None" && spec.selector.is_empty()
}

fn family(address: &str) -> Option<&'static str> {
    syntax::parse_ip(address).map(|address| if address.is_ipv4() { "IPv4" } else { "IPv6" })
}

fn choose_families(spec: &mut ServiceSpec, old: Option<&ServiceSpec>, is_dual_stack: bool) {
    if spec.ip_family_policy.is_none() {
        let usual = if is_manual(spec) { "RequireDualStack" } else { "SingleStack" };
        spec.ip_family_policy = old.and_then(|old| old.ip_family_policy.clone()).or(Some(usual.into()));
    }
    let single = spec.ip_family_policy.as_deref() == Some("SingleStack");
    if single && old.is_some_and(|old| old.ip_families == spec.ip_families) {
        spec.ip_families.truncate(1);
    }
    if single
        && old.is_some_and(|old| old.cluster_ips == spec.cluster_ips && old.ip_family_policy != spec.ip_family_policy)
    {
        spec.cluster_ips.truncate(1);
    }
    if is_dual_stack {
        let unnamed = spec.cluster_ips.iter().skip(spec.ip_families.len());
        spec.ip_families.extend(unnamed.map_while(|address| family(address)).map(Str::from));
    }
    if spec.ip_families.is_empty() {
        spec.ip_families.push("IPv4".into());
    }
    if let [only] = spec.ip_families.as_slice()
        && !single
        && (is_dual_stack || is_manual(spec))
    {
        spec.ip_families.push(if only == "IPv4" { "IPv6" } else { "IPv4" }.into());
    }
}

/// Clears what only the old type needed, unless the update changes it too: then validation objects.
fn drop_what_the_type_lost(spec: &mut ServiceSpec, old: &ServiceSpec) {
    fn clear<T: Default + PartialEq>(value: &mut T, old: &T) {
        if value == old {
            *value = T::default();
        }
    }
    if has_cluster_ip(old) && !has_cluster_ip(spec) {
        if spec.cluster_ip == old.cluster_ip {
            clear(&mut spec.cluster_ips, &old.cluster_ips);
            spec.cluster_ip.clear();
        }
        clear(&mut spec.ip_families, &old.ip_families);
        clear(&mut spec.ip_family_policy, &old.ip_family_policy);
        clear(&mut spec.internal_traffic_policy, &old.internal_traffic_policy);
    }
    if has_node_ports(old) && !has_node_ports(spec) {
        let before: Seen<i32> = old.ports.iter().map(|port| port.node_port).chain([0]).collect();
        if spec.ports.iter().all(|port| before.contains(port.node_port)) {
            spec.ports.iter_mut().for_each(|port| port.node_port = 0);
        }
    }
    if has_health_check(old) && !has_health_check(spec) {
        clear(&mut spec.health_check_node_port, &old.health_check_node_port);
    }
    if is_balanced(old) && !is_balanced(spec) {
        clear(&mut spec.allocate_load_balancer_node_ports, &old.allocate_load_balancer_node_ports);
        clear(&mut spec.load_balancer_class, &old.load_balancer_class);
    }
    if is_external(old) && !is_external(spec) {
        clear(&mut spec.external_traffic_policy, &old.external_traffic_policy);
    }
}

/// Says whether the rest of the Service is worth checking: without sound addresses nothing can be allocated for it.
pub fn validate(at: At<'_>, spec: &ServiceSpec, is_dual_stack: bool) -> bool {
    if !has_cluster_ip(spec) {
        for (field, set) in [
            ("clusterIPs", !spec.cluster_ips.is_empty()),
            ("ipFamilies", !spec.ip_families.is_empty()),
            ("ipFamilyPolicy", spec.ip_family_policy.is_some()),
        ] {
            if set {
                at.forbidden(field, "may not be set for an ExternalName Service");
            }
        }
        return true;
    }
    if is_headless(spec) && has_node_ports(spec) {
        at.index("clusterIPs", 0).invalid("", "None", format_args!("a {} Service cannot be headless", spec.type_));
    }
    at.passes(|| well_formed(at, spec)) && at.passes(|| available(at, spec, is_dual_stack))
}

fn well_formed(at: At<'_>, spec: &ServiceSpec) {
    let addresses = &spec.cluster_ips;
    if addresses.first().is_some_and(|first| *first != spec.cluster_ip) {
        at.invalid("clusterIPs", addresses, "must start with clusterIP");
    }
    let mut families = Seen::new();
    for (at, family) in at.each("ipFamilies", &spec.ip_families) {
        at.one_of("", family, &["IPv4", "IPv6"]);
        at.unique("", family, &mut families);
    }
    at.one_of("ipFamilyPolicy", &spec.ip_family_policy, &["PreferDualStack", "RequireDualStack", "SingleStack"]);
    if addresses.first().is_some_and(|first| first == "None") {
        if addresses.len() > 1 {
            at.invalid("clusterIPs", addresses, "None must be the only entry");
        }
        return;
    }
    let parsed = at.passes(|| at.check_each("clusterIPs", addresses, |at, own| _ = at.syntax("", own, syntax::ip)));
    if parsed && !syntax::is_one_per_family(addresses.iter().map(|address| syntax::parse_ip(address))) {
        at.invalid("clusterIPs", addresses, "may have no more than one address of each IP family");
    }
    for ((at, address), wanted) in at.each("clusterIPs", addresses).zip(&spec.ip_families).filter(|_| parsed) {
        if family(address).is_some_and(|own| own != wanted) && matches!(wanted.as_str(), "IPv4" | "IPv6") {
            at.invalid("", address, format_args!("must be an {wanted} address"));
        }
    }
}

fn available(at: At<'_>, spec: &ServiceSpec, is_dual_stack: bool) {
    const WHY: &str = "Services in this cluster have only IPv4 addresses";
    let policy = spec.ip_family_policy.as_deref().unwrap_or_default();
    if policy == "SingleStack" && (spec.cluster_ips.len() > 1 || spec.ip_families.len() > 1) {
        at.invalid("ipFamilyPolicy", policy, "allows only one address and one IP family");
    }
    if is_dual_stack || is_manual(spec) {
        return;
    }
    if policy == "RequireDualStack" {
        at.invalid("ipFamilyPolicy", policy, WHY);
    }
    for (at, family) in at.each("ipFamilies", &spec.ip_families).filter(|(_, family)| *family != "IPv4") {
        at.invalid("", family, WHY);
    }
    for (at, address) in at.each("clusterIPs", &spec.cluster_ips).skip(spec.ip_families.len()) {
        at.invalid("", address, WHY);
    }
}

pub fn validate_change(at: At<'_>, spec: &ServiceSpec, old: &ServiceSpec, is_dual_stack: bool) {
    if !has_cluster_ip(spec) || !has_cluster_ip(old) {
        return;
    }
    // The second address may come and go, but not be swapped for another.
    let kept = old.cluster_ips.len().min(spec.cluster_ips.len().max(1));
    if let Some(changed) = (0..kept).find(|&place| spec.cluster_ips.get(place) != old.cluster_ips.get(place))
        && Faults::find_none(|at| _ = validate(at, spec, is_dual_stack))
    {
        at.index("clusterIPs", changed).invalid("", &spec.cluster_ips, "may not change once set");
    }
}
