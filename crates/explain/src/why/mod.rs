//! Follows the chain from an object to the root of its trouble, and says what to change.

mod claim;
mod container;
mod deletion;
mod placement;
mod pod;
mod service;
mod sources;
#[cfg(test)]
mod tests;
mod workload;

use std::collections::BTreeMap;

use keelson_api::Shared;
use keelson_api::core::v1::Node;

use crate::health::Condition;
use crate::{Explanation, Health, State, View};

/// Of the objects below one, so many different states are explained.
const MOST_CAUSES: usize = 5;
/// Owner references can form a ring.
const DEEPEST: usize = 5;
const RECENT_SECONDS: i64 = 600;

pub fn explain(view: &View<'_>, object: &Shared) -> Explanation {
    explain_at(view, object, 0)
}

fn explain_at(view: &View<'_>, object: &Shared, depth: usize) -> Explanation {
    let mut why = Explanation::of(&**object, Health::of(&**object));
    if depth > DEEPEST {
        return why;
    } else if object.meta().is_deleting() {
        deletion::explain(view, object, &mut why, depth);
    } else if let Some(pod) = object.clone().downcast_arc() {
        pod::explain(view, &pod, &mut why, depth);
    } else if let Some(service) = object.downcast_ref() {
        service::explain(view, service, &mut why, depth);
    } else if let Some(claim) = object.downcast_ref() {
        claim::explain(view, claim, &mut why);
    } else if object.downcast_ref::<Node>().is_some() {
        explain_node(object, &mut why);
    } else {
        workload::explain(view, object, &mut why, depth);
    }
    why
}

fn explain_node(node: &Shared, why: &mut Explanation) {
    for condition in Condition::all_of(&**node).into_iter().filter(|own| own.is_ill()) {
        let remedy = match (&*condition.type_, &*condition.status) {
            ("Ready", "Unknown") => "see that the machine is on and reaches a server, and run `keelson doctor` there",
            ("DiskPressure", _) => "free some disk space on the machine",
            ("MemoryPressure" | "PIDPressure", _) => "move pods away, or give them limits",
            _ => "run `keelson doctor` on the machine, and read Keelson's log there",
        };
        why.fail(condition, remedy);
    }
}

/// Adds one cause for each state that the objects are in, the worst first.
fn blame(view: &View<'_>, objects: impl IntoIterator<Item = Shared>, why: &mut Explanation, depth: usize) {
    let mut groups = BTreeMap::<_, Vec<Shared>>::new();
    for object in objects {
        let owner = object.meta().controller().map(|owner| owner.uid.clone());
        // Replicas share a template, and others have nothing in common but their words.
        let kin = owner.filter(|_| object.type_meta().kind == "Pod").unwrap_or_else(|| object.meta().uid.clone());
        groups.entry((std::cmp::Reverse(Health::of(&*object)), kin)).or_default().push(object);
    }
    let mut causes = groups.values().filter_map(|group| {
        let alike = group[1..].iter().map(|other| other.meta().name.clone()).collect();
        Some(Explanation { alike, ..explain_at(view, &group[0], depth + 1) })
            .filter(|cause| cause.state != State::Healthy)
    });
    causes.by_ref().take(MOST_CAUSES).for_each(|cause| why.because(cause));
    if causes.next().is_some() {
        why.detail("There are more than are shown.");
    }
}
