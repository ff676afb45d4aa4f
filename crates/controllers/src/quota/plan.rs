//! Brings a quota's `used` in line with a count of the objects, without ever giving back a claim that is in flight.
//!
//! Admission raises `used` a moment before it stores the object, so a count may be lower than is safe. Hence `used`
//! falls at once only by what objects that were counted before have given up. Any other surplus is a claim in flight,
//! or one whose write failed, and goes once the quota has seen no claim for a while.

use std::collections::HashMap;

use keelson_api::core::v1::{ResourceQuota, ResourceQuotaStatus};
use keelson_api::pod::ResourceList;
use keelson_api::{Resource, Shared, Str, Time};
use keelson_quota::{add, charge, excess, lapses_at, measures};

use crate::plan::{Plan, Step};

/// Far longer than the one commit between a claim and its object.
const SETTLING_SECONDS: i64 = 5;

/// What one plan leaves for the next, once it has been carried out.
#[derive(Default)]
pub struct Tally {
    /// By the object's UID.
    charges: HashMap<Str, ResourceList>,
    used: ResourceList,
    quiet_since: Option<Time>,
}

/// `listed` has the namespace's objects of each resource that the quota measures, read after the quota was.
pub fn plan(quota: &ResourceQuota, listed: &[(Resource, Vec<Shared>)], last: &Tally, now: Time) -> (Plan, Tally) {
    let (hard, mut charges, mut deadlines) = (&quota.spec.hard, HashMap::new(), Vec::new());
    // A resource that is not served yet has no objects.
    let is_known =
        |name: &str| name.starts_with("count/") || listed.iter().any(|(resource, _)| measures(name, resource));
    let known = hard.keys().filter(|name| is_known(name));
    let mut counted: ResourceList = known.map(|name| (name.clone(), keelson_api::Quantity::default())).collect();
    for (resource, objects) in listed {
        for object in objects {
            let taken = charge(&quota.spec, hard, resource, &**object, now);
            add(&mut counted, &taken);
            deadlines.extend(lapses_at(&**object).filter(|&time| time > now));
            charges.insert(object.meta().uid.clone(), taken);
        }
    }
    let (mut released, nothing) = (ResourceList::new(), ResourceList::new());
    for (uid, before) in &last.charges {
        add(&mut released, &excess(before, charges.get(uid).unwrap_or(&nothing)));
    }

    let quiet_since = last.quiet_since.filter(|_| last.used == quota.status.used).unwrap_or(now);
    let settled_at = quiet_since.plus_seconds(SETTLING_SECONDS);
    let mut surplus = excess(&excess(&quota.status.used, &released), &counted);
    surplus.retain(|name, _| now < settled_at && counted.contains_key(name));
    deadlines.extend((!surplus.is_empty()).then_some(settled_at));
    let mut used = counted;
    add(&mut used, &surplus);

    let status = ResourceQuotaStatus { hard: hard.clone(), used: used.clone() };
    let step = (status != quota.status).then(|| Step::update_status(ResourceQuota { status, ..quota.clone() }));
    (Plan::at_once(step).again_at(deadlines.into_iter().min()), Tally { charges, used, quiet_since: Some(quiet_since) })
}
