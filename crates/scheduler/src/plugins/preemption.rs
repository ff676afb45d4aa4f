//! Makes room for a pod by removing pods of lower priority from one node: the one on which that does least harm.

use std::cmp::Reverse;
use std::collections::HashMap;

use keelson_api::policy::v1::PodDisruptionBudget;
use keelson_api::{ObjectKey, Selector, Time, format_str};
use serde::Deserialize;

use super::arguments::{Arguments, require, within};
use crate::{Candidate, Cluster, Demand, Fits, NodeInfo, Plugin, Preemption, Remedy, Resident, Trial};

/// The search ends once it has found so many nodes, and one of them breaks no budget.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct DefaultPreemption {
    min_candidate_nodes_percentage: u32,
    min_candidate_nodes_absolute: u32,
}

impl Default for DefaultPreemption {
    fn default() -> Self {
        Self { min_candidate_nodes_percentage: 10, min_candidate_nodes_absolute: 100 }
    }
}

impl Arguments for DefaultPreemption {
    fn check(&self) -> Result<(), String> {
        within("minCandidateNodesPercentage", self.min_candidate_nodes_percentage.into(), 0..=100)?;
        let is_positive = self.min_candidate_nodes_percentage > 0 || self.min_candidate_nodes_absolute > 0;
        require(is_positive, "minCandidateNodesPercentage and minCandidateNodesAbsolute cannot both be 0")
    }
}

/// Less is better, and the first field that differs decides.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Harm {
    beyond_budgets: usize,
    highest_priority: Option<i32>,
    /// Of their priorities, counted from the lowest that there can be, so that each victim adds to it.
    sum: i64,
    victims: usize,
    /// Of the most important victim.
    seniority: Reverse<Option<Time>>,
}

/// By namespace, parsed when first needed.
struct Budgets<'a>(&'a Cluster, HashMap<&'a str, Vec<(Selector, &'a PodDisruptionBudget)>>);

impl<'a> Budgets<'a> {
    /// For each pod, whether its removal after those before it would break a budget.
    fn overdrawn(&mut self, pods: &[&'a Resident]) -> Vec<bool> {
        let (Self(cluster, parsed), mut spent) = (self, HashMap::<&str, i32>::new());
        let parse =
            |budget: &'a PodDisruptionBudget| Some((Selector::from_api(budget.spec.selector.as_ref()?).ok()?, budget));
        let overdraws = |pod: &&'a Resident| {
            let family = &*pod.family;
            let budgets = parsed
                .entry(&family.namespace)
                .or_insert_with(|| cluster.list(&family.namespace).filter_map(parse).collect());
            let mut overdraws = false;
            for &(_, budget) in budgets.iter().filter(|(selector, _)| selector.matches(&family.labels)) {
                if !family.is_deleting && !budget.status.disrupted_pods.contains_key(&pod.name) {
                    let spent = spent.entry(&budget.metadata.uid).or_default();
                    *spent += 1;
                    overdraws |= *spent > budget.status.disruptions_allowed;
                }
            }
            overdraws
        };
        pods.iter().map(overdraws).collect()
    }
}

/// Takes away every pod of lower priority, and then puts back as many as can stay. Those that are already leaving for
/// a preemption cost nothing, so a pod that waits for its victims never takes more.
fn victims<'a>(
    info: &'a NodeInfo,
    priority: i32,
    fits: Fits,
    budgets: &mut Budgets<'a>,
) -> Option<(Harm, Vec<&'a Resident>)> {
    let (mut without, staying): (Vec<&Resident>, Vec<_>) =
        info.pods.values().map(|pod| &**pod).partition(|pod| pod.priority < priority);
    let mut used = Demand::sum(staying.iter().map(|pod| &pod.demand));
    if without.is_empty() || !fits(&Trial { info, used: &used, without: &without, with: &[] }) {
        return None;
    }
    // The least important come first, as they are the ones to spend what the budgets allow.
    without.sort_by_key(|pod| (pod.priority, !pod.family.is_deleting, Reverse(pod.created)));
    let mut spared_first: Vec<_> = budgets.overdrawn(&without).into_iter().zip(without.clone()).rev().collect();
    spared_first.sort_by_key(|(overdraws, _)| !overdraws);
    for (_, pod) in spared_first.into_iter().filter(|(_, pod)| !pod.is_preempted) {
        let at = without.iter().position(|held| held.uid == pod.uid)?;
        without.remove(at);
        let with_it = Demand::sum([&used, &pod.demand]);
        if fits(&Trial { info, used: &with_it, without: &without, with: &[] }) {
            used = with_it;
        } else {
            without.insert(at, pod);
        }
    }
    without.retain(|pod| !pod.is_preempted);
    let harm = Harm {
        beyond_budgets: budgets.overdrawn(&without).into_iter().filter(|overdraws| *overdraws).count(),
        highest_priority: without.last().map(|pod| pod.priority),
        sum: without.iter().map(|pod| i64::from(pod.priority) - i64::from(i32::MIN)).sum(),
        victims: without.len(),
        seniority: Reverse(without.last().map(|pod| pod.created)),
    };
    Some((harm, without))
}

impl Plugin for DefaultPreemption {
    fn post_filter(&self, candidate: &Candidate, cluster: &Cluster, fits: Fits) -> Option<Remedy> {
        let (own, in_vain) = (&candidate.resident, |note: &str| Some(Remedy { note: note.into(), preemption: None }));
        if cluster.lowest_priority()? >= own.priority {
            return None;
        } else if candidate.pod.spec.preemption_policy.as_deref() == Some("Never") {
            return in_vain("Its preemptionPolicy is Never.");
        }
        let share = cluster.nodes().len() * self.min_candidate_nodes_percentage as usize / 100;
        let enough = share.max(self.min_candidate_nodes_absolute as usize);
        let (mut budgets, mut found) = (Budgets(cluster, HashMap::new()), Vec::new());
        // Each pod starts somewhere else, so that not always the same nodes are considered.
        let start = own.uid.bytes().fold(0_usize, |start, byte| start.wrapping_mul(31).wrapping_add(byte.into()));
        let mut keeps_budgets = false;
        for info in cluster.nominated_node(&own.uid).into_iter().chain(cluster.nodes_from(start)) {
            let Some((harm, victims)) = victims(info, own.priority, fits, &mut budgets) else { continue };
            keeps_budgets |= harm.beyond_budgets == 0;
            let is_harmless = victims.is_empty();
            found.push((harm, info, victims));
            if is_harmless || (keeps_budgets && found.len() >= enough) {
                break;
            }
        }
        let Some((_, info, victims)) = found.into_iter().min_by(|one, other| one.0.cmp(&other.0)) else {
            return in_vain("Preempting pods of lower priority would not help.");
        };
        let node = info.node.metadata.name.clone();
        let victims =
            victims.iter().map(|pod| (ObjectKey::new(&pod.family.namespace, &pod.name), pod.uid.clone())).collect();
        let note = format_str!("Pods of lower priority are making room on {node}.");
        Some(Remedy { note, preemption: Some(Preemption { node, victims }) })
    }
}
