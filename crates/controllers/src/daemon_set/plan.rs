//! The next move of one DaemonSet.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use keelson_api::apps::v1::{DaemonSet, DaemonSetStatus};
use keelson_api::core::v1::{Node, Pod};
use keelson_api::placement::NodeRule;
use keelson_api::{IntOrString, Served, Str, Time};

use super::placement::{self, Welcome};
use crate::history::{REVISION_LABEL, Revisions};
use crate::plan::{Plan, Step, count};
use crate::pods::{self, BURST};

const LONGEST_PAUSE_SECONDS: i64 = 900;

pub struct Seen<'a> {
    pub nodes: &'a [Arc<Node>],
    pub pods: &'a [Arc<Pod>],
    pub revisions: &'a Revisions,
    pub now: Time,
}

/// By node: when a failed pod was last removed, and how many seconds must pass before the next is. Without them, a
/// node that rejects the pod would be sent another at once, for ever.
pub type Pauses = BTreeMap<Str, (Time, i64)>;

/// One node and its pods, those that are scheduled and oldest first.
struct Post<'a> {
    node: &'a str,
    welcome: Welcome,
    pods: Vec<&'a Pod>,
}

/// What a rolling update allows. Percentages round up.
#[derive(Clone, Copy)]
enum Pace {
    OnDelete,
    Unavailable(i32),
    Surge(i32),
}

struct Planner<'a> {
    set: &'a DaemonSet,
    hash: &'a str,
    now: Time,
    pace: Pace,
    plan: Plan,
    creations: Vec<&'a str>,
    deletions: Vec<&'a Pod>,
    /// The nodes that use up the rollout's allowance, and the old pods that wait for some of it.
    busy: i32,
    waiting: Vec<(&'a str, &'a Pod)>,
}

pub fn plan(set: &DaemonSet, seen: &Seen, pauses: &mut Pauses) -> Plan {
    let (hash, now) = (seen.revisions.newest.metadata.labels.text(REVISION_LABEL), seen.now);
    let prototype = placement::prototype(set, hash);
    let (posts, deletions) = posts(&prototype, seen);
    let status = status(set, &posts, hash, now);
    let pace = Pace::of(set, status.desired_number_scheduled);
    let plan = Plan::at_once((status != set.status).then(|| Step::update_status(DaemonSet { status, ..set.clone() })));

    let (creations, waiting) = Default::default();
    let mut planner = Planner { set, hash, now, pace, plan, creations, deletions, busy: 0, waiting };
    pauses.retain(|_, (since, _)| since.plus_seconds(2 * LONGEST_PAUSE_SECONDS) > now);
    posts.iter().for_each(|post| planner.tend(post, pauses));
    planner.roll();

    let Planner { plan, creations, deletions, .. } = planner;
    let in_use: HashSet<&str> = seen.pods.iter().map(|pod| pod.metadata.labels.text(REVISION_LABEL)).collect();
    let unused = seen
        .revisions
        .prune(set.spec.revision_history_limit, |held| in_use.contains(held.metadata.labels.text(REVISION_LABEL)));
    plan.then(deletions.into_iter().take(BURST).map(|pod| pods::delete(set, pod)))
        .then_slowly(creations.iter().take(BURST).map(|node| pods::create(set, placement::pinned(&prototype, node))))
        .then(unused)
        .again_at(pods::next_available(seen.pods, set.spec.min_ready_seconds, now))
}

/// Also gives the pods that wait for a node which has gone. Those that are bound to one are the pod collector's.
fn posts<'a>(prototype: &Pod, seen: &Seen<'a>) -> (Vec<Post<'a>>, Vec<&'a Pod>) {
    let mut by_node: BTreeMap<&str, Vec<&Pod>> = BTreeMap::new();
    for pod in seen.pods.iter().filter(|pod| !(pod.is_finished() && pod.metadata.is_deleting())) {
        by_node.entry(placement::node_of(pod).unwrap_or_default()).or_default().push(pod);
    }
    let rule = NodeRule::of_pod(&prototype.spec);
    let post = |node: &'a Arc<Node>| {
        let mut pods = by_node.remove(node.metadata.name.as_str()).unwrap_or_default();
        pods.sort_by_key(|pod| (pod.spec.node_name.is_empty(), pod.metadata.creation_timestamp));
        Post { node: &node.metadata.name, welcome: placement::welcome(&prototype.spec, &rule, node), pods }
    };
    let posts = seen.nodes.iter().map(post).collect();
    let is_stranded = |pod: &&Pod| pod.spec.node_name.is_empty() && !pod.metadata.is_deleting();
    (posts, by_node.into_values().flatten().filter(is_stranded).collect())
}

fn status(set: &DaemonSet, posts: &[Post], hash: &str, now: Time) -> DaemonSetStatus {
    let wanted = posts.iter().filter(|post| post.welcome == Welcome::Wanted);
    let firsts = wanted.clone().filter_map(|post| post.pods.first());
    let available = count(firsts.clone().filter(|pod| pods::is_available(pod, set.spec.min_ready_seconds, now)));
    DaemonSetStatus {
        observed_generation: set.metadata.generation,
        desired_number_scheduled: count(wanted.clone()),
        current_number_scheduled: count(firsts.clone()),
        number_misscheduled: count(
            posts.iter().filter(|post| post.welcome != Welcome::Wanted && !post.pods.is_empty()),
        ),
        number_ready: count(firsts.clone().filter(|pod| pod.is_ready())),
        updated_number_scheduled: count(firsts.filter(|pod| pod.metadata.labels.text(REVISION_LABEL) == hash)),
        number_available: available,
        number_unavailable: count(wanted) - available,
        ..set.status.clone()
    }
}

impl Pace {
    fn of(set: &DaemonSet, nodes: i32) -> Self {
        let strategy = &set.spec.update_strategy;
        let Some(rolling) = strategy.rolling_update.as_deref().filter(|_| strategy.type_ != "OnDelete") else {
            return Self::OnDelete;
        };
        let scaled = |most: &Option<IntOrString>| most.as_ref().and_then(|most| most.scaled(nodes.max(1), true));
        match scaled(&rolling.max_surge) {
            Some(surge @ 1..) => Self::Surge(surge),
            _ => Self::Unavailable(scaled(&rolling.max_unavailable).unwrap_or(1).max(1)),
        }
    }
}

impl<'a> Planner<'a> {
    fn is_available(&self, pod: &Pod) -> bool {
        pods::is_available(pod, self.set.spec.min_ready_seconds, self.now)
    }

    /// Does for one node what needs no allowance.
    fn tend(&mut self, post: &Post<'a>, pauses: &mut Pauses) {
        let present = post.pods.iter().copied().filter(|pod| !pod.metadata.is_deleting());
        if post.welcome == Welcome::Unwanted {
            return self.deletions.extend(present);
        }
        let (surges, wanted) = (matches!(self.pace, Pace::Surge(_)), post.welcome == Welcome::Wanted);
        let (mut old, mut new) = (None, None);
        for pod in present.clone() {
            let is_taken = !surges && old.or(new).is_some();
            let place = if pod.metadata.labels.text(REVISION_LABEL) == self.hash { &mut new } else { &mut old };
            if pod.is_finished() {
                self.remove_ended(post.node, pod, pauses);
            } else if is_taken || place.is_some() {
                self.deletions.push(pod);
            } else {
                *place = Some(pod);
            }
        }
        // Without surge, a pod that is terminating keeps its successor away.
        if wanted && (post.pods.is_empty() || (surges && present.count() == 0)) {
            self.creations.push(post.node);
        }
        match (self.pace, old, new) {
            (Pace::OnDelete, ..) | (Pace::Surge(_), None, _) => {}
            (Pace::Unavailable(_), None, None) => self.busy += i32::from(wanted),
            (Pace::Unavailable(_), None, Some(new)) => self.busy += i32::from(!self.is_available(new)),
            (Pace::Unavailable(_), Some(old), _) if !self.is_available(old) => {
                self.busy += 1;
                self.deletions.push(old);
            }
            (Pace::Surge(_), Some(old), Some(new)) if self.is_available(new) || !old.is_ready() => {
                self.deletions.push(old);
            }
            (Pace::Surge(_), Some(_), Some(_)) => self.busy += 1,
            (Pace::Surge(_), Some(old), None) if !wanted => self.deletions.push(old),
            (Pace::Surge(_), Some(old), None) if !self.is_available(old) => self.creations.push(post.node),
            (_, Some(old), _) => self.waiting.push((post.node, old)),
        }
    }

    fn remove_ended(&mut self, node: &str, pod: &'a Pod, pauses: &mut Pauses) {
        let (since, seconds) = pauses.entry(node.into()).or_default();
        let (plan, due) = (std::mem::take(&mut self.plan), since.plus_seconds(*seconds));
        if due > self.now {
            self.plan = plan.again_at(Some(due));
            return;
        }
        (*since, *seconds) = (self.now, (*seconds * 2).clamp(1, LONGEST_PAUSE_SECONDS));
        let message = format!("The pod {} on the node {node} has ended, and will be replaced", pod.metadata.name);
        self.plan = plan.then([if pod.status.phase == "Failed" {
            Step::warn(DaemonSet::resource(), &self.set.metadata, "FailedDaemonPod", message)
        } else {
            Step::tell(self.set, "SucceededDaemonPod", message)
        }]);
        self.deletions.push(pod);
    }

    /// Spends what is left of the allowance.
    fn roll(&mut self) {
        let (Pace::Unavailable(allowed) | Pace::Surge(allowed)) = self.pace else { return };
        for &(node, old) in self.waiting.iter().take(usize::try_from(allowed - self.busy).unwrap_or(0)) {
            if matches!(self.pace, Pace::Surge(_)) { self.creations.push(node) } else { self.deletions.push(old) }
        }
    }
}
