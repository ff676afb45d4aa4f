//! Gives nodes that are not ready their NoExecute taint, slowly. When many fail at once, the fault is more likely in
//! the network or here than in the nodes, and moving their pods would make it worse.

use std::{collections::BTreeMap, sync::Arc};

use keelson_api::core::v1::{Node, Taint};
use keelson_api::{Str, Time};
use keelson_client::WorkQueue;
use parking_lot::Mutex;

use super::{NO_EXECUTE, NOT_READY, UNREACHABLE, readiness};
use crate::executor::Executor;
use crate::plan::{Plan, Step};

const GAP_SECONDS: i64 = 10;
const SLOW_GAP_SECONDS: i64 = 100;
const UNHEALTHY_PERCENT: usize = 55;
const LARGE_ZONE: usize = 50;
const NOT_COUNTED: &str = "node.kubernetes.io/exclude-disruption";

/// Region and zone.
type Zone = [Str; 2];

pub async fn run(executor: Executor) {
    let (nodes, queue) = (executor.caches.of::<Node>(), WorkQueue::default());
    nodes.synced().await;
    let trigger = queue.clone();
    nodes.on_change(move |old, new| {
        let same = |old: &Node, new: &Node| {
            (readiness(old), &old.spec.taints, &old.metadata.labels)
                == (readiness(new), &new.spec.taints, &new.metadata.labels)
        };
        trigger.add_all(old.zip(new).is_none_or(|(old, new)| !same(old, new)).then_some(()));
    });
    let last_tainted = Mutex::default();
    executor.drive(&queue, move |()| plan(&nodes.all(), &mut last_tainted.lock(), Time::now())).await;
}

fn is_ours(taint: &Taint) -> bool {
    taint.effect == NO_EXECUTE && (taint.key == NOT_READY || taint.key == UNREACHABLE)
}

fn retaint(node: &Node, key: Option<&str>, now: Time) -> Step {
    let mut node = node.clone();
    node.spec.taints.retain(|taint| !is_ours(taint));
    let taint =
        |key: &str| Taint { key: key.into(), effect: NO_EXECUTE.into(), time_added: Some(now), ..Taint::default() };
    node.spec.taints.extend(key.map(taint));
    Step::update(node)
}

/// How many nodes count, and how many of those are not ready.
fn health<'a>(nodes: impl Iterator<Item = &'a Node>) -> (usize, usize) {
    let counted = nodes.filter(|node| !node.metadata.labels.contains_key(NOT_COUNTED));
    counted.fold((0, 0), |(all, down), node| (all + 1, down + usize::from(readiness(node) != Some("True"))))
}

/// The seconds between two taints in a zone. `None` stops them.
fn gap(zone: &[&Node]) -> Option<i64> {
    let (all, down) = health(zone.iter().copied());
    // A zone that is down altogether, while others are not, has really failed.
    if down == all || down <= 2 || down * 100 < all * UNHEALTHY_PERCENT {
        return Some(GAP_SECONDS);
    }
    (all > LARGE_ZONE).then_some(SLOW_GAP_SECONDS)
}

fn plan(nodes: &[Arc<Node>], last_tainted: &mut BTreeMap<Zone, Time>, now: Time) -> Plan {
    let mut zones: BTreeMap<Zone, Vec<&Node>> = BTreeMap::new();
    for node in nodes {
        let zone = ["topology.kubernetes.io/region", "topology.kubernetes.io/zone"]
            .map(|key| node.metadata.labels.text(key).into());
        zones.entry(zone).or_default().push(node);
    }
    last_tainted.retain(|zone, _| zones.contains_key(zone));
    let (all, down) = health(nodes.iter().map(|node| &**node));
    let has_nowhere_to_go = all > 0 && down == all;

    let (mut plan, mut steps) = (Plan::default(), Vec::new());
    for (zone, members) in zones {
        let gap = gap(&members);
        let last = last_tainted.entry(zone).or_default();
        for node in members {
            let wanted = match readiness(node).filter(|_| !has_nowhere_to_go) {
                Some("False") => Some(NOT_READY),
                Some("Unknown") => Some(UNREACHABLE),
                _ => None,
            };
            let held: Vec<&str> =
                node.spec.taints.iter().filter(|taint| is_ours(taint)).map(|taint| taint.key.as_str()).collect();
            let turn = gap.map(|gap| last.plus_seconds(gap));
            if held == wanted.as_slice() {
                continue;
            } else if held.is_empty() && turn.is_none_or(|turn| turn > now) {
                plan = plan.again_at(turn);
                continue;
            } else if held.is_empty() {
                *last = now;
            }
            steps.push(retaint(node, wanted, now));
        }
    }
    plan.then(steps)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{describe, now, object};

    /// Each letter is a node: `r` is ready, `f` is not and `u` is unknown. A capital has the taint `not-ready`.
    #[track_caller]
    fn check(zones: &[&str], expected: &str) {
        let node = |zone: usize, (at, letter): (usize, char)| {
            let ready = ["True", "False", "Unknown"]["rfu".find(letter.to_ascii_lowercase()).unwrap()];
            let taint =
                if letter.is_uppercase() { format!("{{key: {NOT_READY}, effect: NoExecute}}") } else { String::new() };
            let rest =
                format!("spec: {{taints: [{taint}]}}, status: {{conditions: [{{type: Ready, status: '{ready}'}}]}}");
            object::<Node>(
                &format!("{letter}{at}"),
                &format!("labels: {{topology.kubernetes.io/zone: z{zone}}}"),
                &rest,
            )
        };
        let nodes =
            zones.iter().enumerate().flat_map(|(zone, letters)| letters.char_indices().map(move |one| node(zone, one)));
        let text = describe(&plan(&nodes.collect::<Vec<_>>(), &mut BTreeMap::new(), now()), |written| {
            let taints = written.downcast_ref::<Node>().unwrap().spec.taints.iter();
            taints.map(|taint| taint.key.trim_start_matches("node.kubernetes.io/")).collect()
        });
        assert_eq!(text, expected);
    }

    #[test]
    fn one_node_of_a_zone_is_tainted_at_a_time_and_any_number_recover() {
        check(&["rrfu"], "update f2 not-ready; again at 10010");
        check(&["ru", "ru"], "update u1 unreachable, update u1 unreachable");
        check(&["RRFU"], "update R0, update R1, update U3 unreachable");
    }

    #[test]
    fn a_wide_outage_slows_or_stops_eviction() {
        check(&["ruuu"], "");
        check(&[&format!("r{}", "u".repeat(50))], "update u1 unreachable; again at 10100");
        check(&["r", "uuu"], "update u0 unreachable; again at 10010");
        check(&["Fu", "u"], "update F0");
    }
}
