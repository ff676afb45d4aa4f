//! What an object takes from a ResourceQuota. Admission and the quota controller must agree on it exactly.

mod scopes;
#[cfg(test)]
mod tests;
mod usage;

use keelson_api::core::v1::ResourceQuotaSpec;
use keelson_api::pod::ResourceList;
use keelson_api::{Object, Resource, Time};

pub use scopes::in_scope;
pub use usage::{is_extended, lapses_at, measures};

/// What `object` takes of the amounts that `hard` limits, under the scopes of `spec`. Zeros are left out.
pub fn charge(
    spec: &ResourceQuotaSpec,
    hard: &ResourceList,
    resource: &Resource,
    object: &dyn Object,
    now: Time,
) -> ResourceList {
    if !in_scope(spec, object) {
        return ResourceList::new();
    }
    let taken = usage::of(resource, object, now).into_iter();
    taken.filter(|(name, amount)| hard.contains_key(name) && amount.is_positive()).collect()
}

pub fn add(total: &mut ResourceList, more: &ResourceList) {
    for (name, &amount) in more {
        total.insert(name.clone(), total.get(name).map_or(amount, |&sum| sum + amount));
    }
}

/// The amounts by which `more` exceeds `less`, where it does.
pub fn excess(more: &ResourceList, less: &ResourceList) -> ResourceList {
    let differences =
        more.iter().map(|(name, &amount)| (name.clone(), amount - less.get(name).copied().unwrap_or_default()));
    differences.filter(|(_, difference)| difference.is_positive()).collect()
}
