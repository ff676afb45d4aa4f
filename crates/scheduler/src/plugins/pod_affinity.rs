//! Pods that must or would rather be near other pods, or away from them. The terms of placed pods count too.

use std::collections::BTreeMap;

use keelson_api::Str;
use serde::Deserialize;

use super::arguments::{Arguments, within};
use crate::cluster::{Pull, Term};
use crate::{Candidate, Changes, Cluster, Family, Filter, NodeInfo, Plugin, Resident, Tally, Trial};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct InterPodAffinity {
    /// What a placed pod's required affinity to the candidate adds to the score.
    hard_pod_affinity_weight: i64,
    /// For a candidate that has no preferences of its own.
    ignore_preferred_terms_of_existing_pods: bool,
}

impl Default for InterPodAffinity {
    fn default() -> Self {
        Self { hard_pod_affinity_weight: 1, ignore_preferred_terms_of_existing_pods: false }
    }
}

impl Arguments for InterPodAffinity {
    fn check(&self) -> Result<(), String> {
        within("hardPodAffinityWeight", self.hard_pod_affinity_weight, 0..=100)
    }
}

/// By topology key.
#[derive(Default)]
struct Tallies<'a>(BTreeMap<&'a str, Tally>);

impl<'a> Tallies<'a> {
    fn of(&mut self, term: &'a Term, cluster: &Cluster) -> &mut Tally {
        self.0.entry(&term.topology_key).or_insert_with(|| cluster.tally(&term.topology_key))
    }
}

/// Where the pods are that one candidate must be near or away from.
struct Neighbours<'a> {
    own: &'a Family,
    cluster: &'a Cluster,
    /// The pods that meet all of its required terms, by each term's key, and how many of them have such a label.
    wanted: Tallies<'a>,
    wanted_anywhere: i64,
    shunned: Vec<(&'a Term, Tally)>,
    /// The terms of placed pods that keep it away.
    hostile: Tallies<'a>,
}

impl<'a> Neighbours<'a> {
    fn of(own: &'a Family, cluster: &'a Cluster) -> Self {
        let (wanted, shunned, hostile) = Default::default();
        let mut this = Self { own, cluster, wanted, wanted_anywhere: 0, shunned, hostile };
        let first = own.terms_that(Pull::Required).take(1);
        let found: Vec<_> =
            first.flat_map(|term| cluster.find(&term.peers)).filter(|placed| this.wants(placed.family)).collect();
        own.terms_that(Pull::Required).for_each(|term| _ = this.wanted.of(term, cluster));
        for tally in this.wanted.0.values_mut() {
            tally.add(found.iter().flat_map(|placed| placed.nodes()));
            this.wanted_anywhere += tally.sums.iter().sum::<i64>();
        }
        for term in own.terms_that(Pull::Forbidden) {
            let mut tally = cluster.tally(&term.topology_key);
            tally.add(cluster.find(&term.peers).flat_map(|placed| placed.nodes()));
            this.shunned.push((term, tally));
        }
        for (term, placed) in cluster.terms_about(own).filter(|(term, _)| term.pull == Pull::Forbidden) {
            this.hostile.of(term, cluster).add(placed.nodes());
        }
        this
    }

    fn wants(&self, other: &Family) -> bool {
        self.own.terms_that(Pull::Required).all(|term| term.peers.include(other, self.cluster))
    }

    fn has_company(&self, trial: &Trial) -> bool {
        let (tallies, gain) = (self.wanted.0.values(), trial.gain(|other| self.wants(other)));
        // The first of a group of pods that want each other may go wherever the labels are.
        let is_first = self.wanted_anywhere + gain * tallies.len() as i64 == 0 && self.wants(self.own);
        { tallies }.all(|tally| tally.at(trial.info).is_some_and(|count| is_first || count + gain > 0))
    }

    fn meets_shunned(&self, trial: &Trial) -> bool {
        self.shunned.iter().any(|(term, tally)| {
            tally
                .at(trial.info)
                .is_some_and(|count| count + trial.gain(|other| term.peers.include(other, self.cluster)) > 0)
        })
    }

    fn meets_hostile(&self, trial: &Trial) -> bool {
        let is_about_it = |term: &&Term| {
            trial.info.node.metadata.labels.contains_key(&term.topology_key)
                && term.peers.include(self.own, self.cluster)
        };
        let terms = |pods: &[&Resident]| {
            pods.iter().flat_map(|pod| pod.family.terms_that(Pull::Forbidden)).filter(is_about_it).count() as i64
        };
        let standing: i64 = self.hostile.0.values().filter_map(|tally| tally.at(trial.info)).sum();
        standing + terms(trial.with) - terms(trial.without) > 0
    }
}

impl Plugin for InterPodAffinity {
    fn filter<'a>(&'a self, candidate: &'a Candidate, cluster: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        let near = Neighbours::of(&candidate.resident.family, cluster);
        let is_free = near.wanted.0.is_empty() && near.shunned.is_empty() && near.hostile.0.is_empty();
        if is_free && cluster.nominees().all(|nominee| nominee.family.terms.is_empty()) {
            return Ok(None);
        }
        Ok(Some(Filter::objecting(move |trial| {
            if !near.wanted.0.is_empty() && !near.has_company(trial) {
                Some("node(s) didn't match pod affinity rules")
            } else if near.meets_shunned(trial) {
                Some("node(s) didn't match pod anti-affinity rules")
            } else {
                near.meets_hostile(trial).then_some("node(s) didn't satisfy existing pods anti-affinity rules")
            }
        })))
    }

    fn retry_on(&self, candidate: &Candidate) -> Changes {
        let wants_company = candidate.resident.family.terms_that(Pull::Required).next().is_some();
        Changes::LABELS | Changes::GROUPS | Changes::DEPARTURES | Changes::ARRIVALS.when(wants_company)
    }

    fn score(&self, candidate: &Candidate, cluster: &Cluster, nodes: &[&NodeInfo]) -> Option<Vec<i64>> {
        let (own, mut tallies) = (&*candidate.resident.family, Tallies::default());
        let wishes = own.terms.iter().filter(|term| matches!(term.pull, Pull::Preferred(_)));
        if self.ignore_preferred_terms_of_existing_pods && wishes.clone().next().is_none() {
            return None;
        }
        let met = wishes.flat_map(|term| cluster.find(&term.peers).map(move |placed| (term, placed)));
        for (term, placed) in met.chain(cluster.terms_about(own)) {
            let weight = match term.pull {
                Pull::Preferred(weight) => weight,
                Pull::Required => self.hard_pod_affinity_weight,
                Pull::Forbidden => continue,
            };
            tallies.of(term, cluster).add(placed.nodes().map(|(info, count)| (info, count * weight)));
        }
        tallies.0.first_key_value()?;
        let sums: Vec<i64> =
            nodes.iter().map(|info| tallies.0.values().filter_map(|tally| tally.at(info)).sum()).collect();
        let lowest = *sums.iter().min()?;
        super::highest_best(sums.into_iter().map(|sum| sum - lowest))
    }
}
