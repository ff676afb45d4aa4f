//! Names and amounts of compute resources, as pods, nodes, quotas and limit ranges use them.

use keelson_api::core::v1::ResourceRequirements;
use keelson_api::names::{self, Verdict};
use keelson_api::pod::ResourceList;
use keelson_api::{Quantity, Str};

use crate::faults::{At, Seen, Syntax};
use crate::syntax::holds;

const OBJECT_COUNTS: [&str; 9] = [
    "pods",
    "resourcequotas",
    "services",
    "replicationcontrollers",
    "secrets",
    "configmaps",
    "persistentvolumeclaims",
    "services.nodeports",
    "services.loadbalancers",
];

pub fn round_up(list: &mut ResourceList) {
    list.iter_mut().for_each(|(_, amount)| *amount = amount.rounded_up_to_millis());
}

pub fn round_up_requirements(resources: &mut ResourceRequirements) {
    round_up(&mut resources.limits);
    round_up(&mut resources.requests);
}

/// Adds the entries of `from` that `list` lacks.
pub fn fill_from(list: &mut ResourceList, from: &ResourceList) {
    let absent: Vec<_> = from.iter().filter(|(name, _)| !list.contains_key(name)).collect();
    list.extend(absent.into_iter().map(|(name, amount)| (name.clone(), *amount)));
}

pub fn is_huge_pages(name: &str) -> bool {
    name.starts_with("hugepages-")
}

fn is_native(name: &str) -> bool {
    !name.contains('/') || name.contains("kubernetes.io/")
}

fn is_extended(name: &str) -> bool {
    !is_native(name) && !name.starts_with("requests.") && names::qualified_name(name).is_ok()
}

/// Whether a request may be lower than its limit.
pub fn can_overcommit(name: &str) -> bool {
    is_native(name) && !is_huge_pages(name)
}

fn is_compute(name: &str) -> bool {
    matches!(name, "cpu" | "memory" | "ephemeral-storage") || is_huge_pages(name)
}

/// Whether a quota knows the name without a domain.
pub fn is_quota_standard(name: &str) -> bool {
    is_compute(name)
        || OBJECT_COUNTS.contains(&name)
        || name.strip_prefix("requests.").is_some_and(|rest| is_compute(rest) || rest == "storage")
        || name.strip_prefix("limits.").is_some_and(|rest| is_compute(rest) && !is_huge_pages(rest))
}

pub fn any_name(name: &str) -> Verdict {
    names::qualified_name(name)?;
    holds(
        name.contains('/') || is_quota_standard(name) || name == "storage",
        "must be a standard resource or have a domain",
    )
}

pub fn quota_name(name: &str) -> Verdict {
    names::qualified_name(name)?;
    holds(name.contains('/') || is_quota_standard(name), "must be a resource that quotas count, or have a domain")
}

pub fn container_name(name: &str) -> Verdict {
    names::qualified_name(name)?;
    let known = if name.contains('/') { is_native(name) || is_extended(name) } else { is_compute(name) };
    holds(known, "must be cpu, memory, ephemeral-storage, hugepages-SIZE or a name such as example.com/device")
}

pub fn non_negative(at: At<'_>, amount: &Quantity) {
    if amount.is_negative() {
        at.invalid("", amount, "must be greater than or equal to 0");
    }
}

pub fn positive(at: At<'_>, amount: &Quantity) {
    if !amount.is_positive() {
        at.invalid("", amount, "must be greater than zero");
    }
}

pub fn amount(at: At<'_>, name: &str, amount: &Quantity) {
    non_negative(at, amount);
    if !amount.is_whole() && (OBJECT_COUNTS.contains(&name) || is_extended(name)) {
        at.invalid("", amount, "must be an integer");
    }
}

pub fn list(at: At<'_>, list: &ResourceList, syntax: Syntax) {
    for (name, quantity) in list {
        let at = at.key("", name);
        at.syntax("", name, syntax);
        amount(at, name, quantity);
    }
}

/// `claims` are the names of the pod's resource claims.
pub fn requirements(at: At<'_>, resources: &ResourceRequirements, syntax: Syntax, claims: &Seen<&Str>) {
    let ResourceRequirements { limits, requests, .. } = resources;
    amounts(at, limits, requests, syntax);
    let (mut whole, mut parts, mut requests) = (Seen::new(), Seen::new(), Seen::new());
    for (at, claim) in at.each("claims", &resources.claims) {
        if !at.present("", &claim.name) {
            continue;
        }
        at.optional("request", &claim.request, names::dns_label);
        let repeated = if claim.request.is_empty() {
            !whole.insert(&claim.name) || parts.contains(&claim.name)
        } else {
            parts.insert(&claim.name);
            !requests.insert((&claim.name, &claim.request)) || whole.contains(&claim.name)
        };
        if repeated {
            at.duplicate("", &claim.name);
        }
        if !claims.contains(&claim.name) {
            at.not_found("", &claim.name);
        }
    }
}

/// What a runtime costs on top of a pod's containers.
pub fn overhead(at: At<'_>, overhead: &ResourceList) {
    amounts(at, overhead, &ResourceList::new(), container_name);
}

fn amounts(at: At<'_>, limits: &ResourceList, requests: &ResourceList, syntax: Syntax) {
    for (field, amounts) in [("limits", limits), ("requests", requests)] {
        list(at.field(field), amounts, syntax);
        for (name, amount) in amounts {
            let Some(size) = name.strip_prefix("hugepages-") else { continue };
            let size = size.parse::<Quantity>().ok().filter(|size| size.is_positive() && size.is_whole());
            if size.is_none_or(|size| amount.units() % size.units() != 0) {
                at.key(field, name).invalid("", amount, "must be a whole number of pages");
            }
        }
    }
    for (name, request) in requests {
        match limits.get(name) {
            Some(limit) if request != limit && !can_overcommit(name) => {
                at.invalid("requests", request, format_args!("must be equal to {name} limit of {limit}"));
            }
            Some(limit) if request > limit => {
                at.invalid("requests", request, format_args!("must be less than or equal to {name} limit of {limit}"));
            }
            None if !can_overcommit(name) => at.required("limits", format_args!("a request for {name} needs a limit")),
            _ => {}
        }
    }
    let names = || limits.keys().chain(requests.keys());
    if names().any(|name| is_huge_pages(name)) && !names().any(|name| name == "cpu" || name == "memory") {
        at.forbidden("", "huge pages need a request or limit for cpu or memory too");
    }
}
