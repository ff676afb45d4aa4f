//! The arithmetic of a rollout: how many replicas each ReplicaSet should have next.

use std::cmp::Reverse;

use keelson_api::apps::v1::Deployment;

/// What the Deployment allows.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub replicas: i64,
    pub most: i64,
    pub least_available: i64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub wanted: i64,
    pub present: i64,
    /// At most `wanted`, since the pods beyond that are about to go.
    pub available: i64,
    /// [`Bounds::most`] when the set was last sized.
    pub sized_for: Option<i64>,
    /// Its status is from before its latest size, so it may have more pods than either says.
    pub is_unobserved: bool,
}

pub fn recreates(deployment: &Deployment) -> bool {
    deployment.spec.strategy.type_ == "Recreate"
}

impl Bounds {
    pub fn of(deployment: &Deployment) -> Self {
        let replicas = deployment.spec.replicas.unwrap_or(1);
        let (surge, unavailable) = match deployment.spec.strategy.rolling_update.as_deref() {
            Some(rolling) if !recreates(deployment) && replicas > 0 => {
                let surge = rolling.max_surge.as_ref().and_then(|most| most.scaled(replicas, true));
                let unavailable = rolling.max_unavailable.as_ref().and_then(|most| most.scaled(replicas, false));
                match (surge.unwrap_or(0), unavailable.unwrap_or(0)) {
                    // Rounding must not leave a rollout without room to move.
                    (0, 0) => (0, 1),
                    room => room,
                }
            }
            _ => (0, 0),
        };
        let least_available = replicas.saturating_sub(unavailable).max(0).into();
        Self { replicas: replicas.into(), most: replicas.saturating_add(surge).into(), least_available }
    }
}

/// One move of a rolling update. `old` is oldest first. Gives the sizes of those, and that of the new set.
pub fn roll(bounds: Bounds, old: &[Size], new: Size) -> (Vec<i64>, i64) {
    // Pods that an old set has yet to delete still count against the surge.
    let occupied = old.iter().map(|set| set.wanted.max(set.present)).sum::<i64>() + new.wanted;
    // A set that grew back before it had told of its shrinking would count deleted pods as available.
    let overstates = new.present > new.wanted && old.iter().any(|set| set.wanted > 0);
    let room = if overstates || old.iter().any(|set| set.is_unobserved) { 0 } else { (bounds.most - occupied).max(0) };
    let new_size = bounds.replicas.min(new.wanted + room);

    let mut sizes: Vec<i64> = old.iter().map(|set| set.wanted).collect();
    let mut spare = sizes.iter().sum::<i64>() + new.available.min(new_size) - bounds.least_available;
    // Unavailable pods go first. Only when all of those have gone can anything be left to spare.
    for only_unavailable in [true, false] {
        for (size, set) in sizes.iter_mut().zip(old) {
            let floor = if only_unavailable { set.available } else { 0 };
            let removed = (*size - floor).min(spare).max(0);
            *size -= removed;
            spare -= removed;
        }
    }
    (sizes, new_size)
}

/// The sizes after a change of `spec.replicas`, which moves no rollout on. `sets` is oldest first, and `new` is the
/// position of the one that has the current template.
pub fn rescale(bounds: Bounds, sets: &[Size], new: Option<usize>) -> Vec<i64> {
    let active: Vec<usize> = (0..sets.len()).filter(|&at| sets[at].wanted > 0).collect();
    let sole = match active[..] {
        [] => new.or(sets.len().checked_sub(1)),
        [only] => Some(only),
        _ => new.filter(|&at| sets[at].wanted == bounds.replicas && sets[at].available == bounds.replicas),
    };
    match sole {
        Some(sole) => (0..sets.len()).map(|at| if at == sole { bounds.replicas } else { 0 }).collect(),
        None => in_proportion(bounds.most, sets, active),
    }
}

/// Whether a set would grow while another may still have pods to delete.
pub fn is_premature(sets: &[Size], sizes: &[i64]) -> bool {
    let lingers = |at: usize| sets[at].is_unobserved || sets[at].present > sets[at].wanted;
    let mut growing = (0..sets.len()).filter(|&at| sizes[at] > sets[at].wanted);
    growing.any(|grows| (0..sets.len()).any(|at| at != grows && lingers(at)))
}

/// Each set keeps its share of the room that it was last sized for. A set that a broken-off plan has already resized
/// is thus left alone.
fn in_proportion(most: i64, sets: &[Size], mut active: Vec<usize>) -> Vec<i64> {
    let mut sizes: Vec<i64> = sets.iter().map(|set| set.wanted).collect();
    let total: i64 = sizes.iter().sum();
    let mut left = most - total;
    // Of two equal sets, the newer gains first and the older loses first.
    if left > 0 {
        active.reverse();
    }
    active.sort_by_key(|&at| Reverse(sizes[at]));
    for &at in &active {
        let before = sets[at].sized_for.filter(|&before| before > 0).unwrap_or(total);
        let share = (sizes[at] * most + before / 2) / before;
        let change = (share - sizes[at]).clamp(left.min(0), left.max(0));
        sizes[at] += change;
        left -= change;
    }
    // What rounding left over goes to the largest.
    for at in active {
        let change = left.max(-sizes[at]);
        sizes[at] += change;
        left -= change;
    }
    sizes
}
