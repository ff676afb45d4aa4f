//! The next move of one Deployment.

use std::sync::Arc;

use keelson_api::apps::v1::{Deployment, ReplicaSet};
use keelson_api::{Time, format_str};

use super::revisions::{self, DESIRED_REPLICAS, MAX_REPLICAS};
use super::sizing::{self, Bounds, Size};
use super::status;
use crate::plan::{Plan, Step};

pub struct Seen<'a> {
    /// The sets that the Deployment controls.
    pub sets: &'a [Arc<ReplicaSet>],
    /// Terminating pods count.
    pub has_live_pods: &'a (dyn Fn(&ReplicaSet) -> bool + Sync),
    /// Whether any set in the namespace has this name.
    pub is_taken: &'a (dyn Fn(&str) -> bool + Sync),
    pub now: Time,
}

pub fn plan(deployment: &Deployment, seen: &Seen) -> Plan {
    let mut held: Vec<&Arc<ReplicaSet>> = seen.sets.iter().collect();
    // Timestamps tie within a second.
    held.sort_by_key(|set| (set.metadata.creation_timestamp, revisions::revision(set)));
    let mut new = held.iter().position(|set| revisions::has_current_template(set, deployment));
    let mut sets: Vec<ReplicaSet> = held.iter().map(|set| ReplicaSet::clone(set)).collect();
    if deployment.metadata.is_deleting() {
        return status::report(deployment, &sets, new, seen.now).0;
    }

    let bounds = Bounds::of(deployment);
    let rescales = deployment.spec.paused || sets.iter().any(|set| was_sized_for_another_count(set, bounds));
    let sizes = if rescales {
        let before: Vec<Size> = sets.iter().map(size).collect();
        let sizes = sizing::rescale(bounds, &before, new);
        if sizing::is_premature(&before, &sizes) {
            return status::report(deployment, &sets, new, seen.now).0;
        }
        sizes
    } else {
        let (mut sizes, new_size) = roll_out(deployment, &sets, new, seen);
        if let Some(new_size) = new_size {
            if new.is_none() {
                let set = revisions::new_set(deployment);
                if (seen.is_taken)(&set.metadata.name) {
                    return count_collision(deployment);
                }
                sets.push(set);
            }
            sizes.insert(*new.get_or_insert(held.len()), new_size);
        }
        sizes
    };
    sets.iter_mut().zip(sizes).for_each(|(set, size)| resize(set, size, bounds));
    if let Some(new) = new {
        let newest_other = others(&sets, Some(new)).map(revisions::revision).max().unwrap_or(0);
        revisions::promote(&mut sets[new], deployment, newest_other);
    }

    let (report, complete) = status::report(deployment, &sets, new, seen.now);
    let mut plan = write_sets(deployment, &held, sets).again_at(report.again_at);
    let settled = plan.is_empty() && (complete || deployment.spec.paused);
    plan.stages.extend(report.stages);
    plan.then(if settled { revisions::prune(deployment, others(&held, new).copied().collect()) } else { Vec::new() })
}

fn others<T>(sets: &[T], new: Option<usize>) -> impl Iterator<Item = &T> {
    sets.iter().enumerate().filter(move |(at, _)| Some(*at) != new).map(|(_, set)| set)
}

fn wanted(set: &ReplicaSet) -> i32 {
    set.spec.replicas.unwrap_or(1)
}

fn noted(set: &ReplicaSet, annotation: &str) -> Option<i64> {
    set.metadata.annotations.text(annotation).parse::<i32>().ok().map(i64::from)
}

fn size(set: &ReplicaSet) -> Size {
    Size {
        wanted: wanted(set).into(),
        present: set.status.replicas.into(),
        available: set.status.available_replicas.min(wanted(set)).into(),
        sized_for: noted(set, MAX_REPLICAS),
        is_unobserved: set.status.observed_generation < set.metadata.generation,
    }
}

fn was_sized_for_another_count(set: &ReplicaSet, bounds: Bounds) -> bool {
    wanted(set) > 0 && noted(set, DESIRED_REPLICAS).is_some_and(|desired| desired != bounds.replicas)
}

/// The sizes of the old sets, and that of the new one unless it is too early to create it.
fn roll_out(deployment: &Deployment, sets: &[ReplicaSet], new: Option<usize>, seen: &Seen) -> (Vec<i64>, Option<i64>) {
    let (bounds, new_size) = (Bounds::of(deployment), new.map(|at| size(&sets[at])));
    let old: Vec<Size> = others(sets, new).map(size).collect();
    if sizing::recreates(deployment) {
        let clear = others(sets, new).all(|set| revisions::is_drained(set) && !(seen.has_live_pods)(set));
        (vec![0; old.len()], if clear { Some(bounds.replicas) } else { new_size.map(|size| size.wanted) })
    } else {
        let (old, new) = sizing::roll(bounds, &old, new_size.unwrap_or_default());
        (old, Some(new))
    }
}

fn resize(set: &mut ReplicaSet, size: i64, bounds: Bounds) {
    let size = i32::try_from(size).unwrap_or(i32::MAX);
    if size > 0 || wanted(set) > 0 || set.metadata.uid.is_empty() {
        set.spec.replicas = Some(size);
        set.metadata.annotations.insert(DESIRED_REPLICAS, format_str!("{}", bounds.replicas));
        set.metadata.annotations.insert(MAX_REPLICAS, format_str!("{}", bounds.most));
    }
}

/// The count is part of the hash, so the next plan tries another name.
fn count_collision(deployment: &Deployment) -> Plan {
    let mut counted = deployment.clone();
    counted.status.collision_count = Some(deployment.status.collision_count.unwrap_or(0).saturating_add(1));
    Plan::at_once([Step::update_status(counted)])
}

/// Sets shrink before others grow, so the bounds hold wherever the plan is broken off.
fn write_sets(deployment: &Deployment, held: &[&Arc<ReplicaSet>], sets: Vec<ReplicaSet>) -> Plan {
    let (mut shrinking, mut growing) = (Vec::new(), Vec::new());
    for (at, set) in sets.into_iter().enumerate() {
        let before = held.get(at).map(|set| &***set);
        if before == Some(&set) {
            continue;
        }
        let (from, to) = (before.map_or(0, wanted), wanted(&set));
        let (direction, stage) = if to < from { ("down", &mut shrinking) } else { ("up", &mut growing) };
        let message = format!("Scaled {direction} replica set {} from {from} to {to}", set.metadata.name);
        let step = if before.is_some() { Step::update(set) } else { Step::create(set) };
        stage.push(if from == to { step } else { step.announced(deployment, "ScalingReplicaSet", message) });
    }
    Plan::at_once(shrinking).then(growing)
}
