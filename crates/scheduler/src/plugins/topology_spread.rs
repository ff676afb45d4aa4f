//! Keeps the numbers of like pods even across zones, nodes or any other label's values.

use keelson_api::Str;
use keelson_api::apps::v1::{ReplicaSet, StatefulSet};
use keelson_api::core::v1::{Pod, ReplicationController, Service, TopologySpreadConstraint};
use keelson_api::meta::v1::LabelSelector;
use keelson_api::placement::NodeRule;
use serde::Deserialize;

use super::arguments::{Api, Arguments, require};
use crate::{Candidate, Changes, Cluster, Family, Filter, MAX_SCORE, NodeInfo, Peers, Plugin, Tally, Trial};

const HARD: &str = "DoNotSchedule";
const SOFT: &str = "ScheduleAnyway";
/// What it costs to look up one node's count, in steps of a walk over all of them.
const LOOKUP_COST: usize = 2;
/// Each with its skew.
const SYSTEM_DEFAULTS: [(&str, i32); 2] = [("kubernetes.io/hostname", 3), ("topology.kubernetes.io/zone", 5)];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct TopologySpread {
    default_constraints: Vec<Api<TopologySpreadConstraint>>,
    defaulting_type: Defaulting,
}

#[derive(Default, Deserialize, PartialEq)]
enum Defaulting {
    #[default]
    System,
    List,
}

impl Arguments for TopologySpread {
    fn check(&self) -> Result<(), String> {
        let is_listed = self.defaulting_type == Defaulting::List;
        require(is_listed || self.default_constraints.is_empty(), "defaultConstraints need defaultingType: List")?;
        self.default_constraints.iter().try_for_each(|Api(one)| {
            require(
                one.max_skew > 0 && !one.topology_key.is_empty(),
                "a constraint needs a topologyKey and a maxSkew above 0",
            )?;
            require(
                [HARD, SOFT].contains(&one.when_unsatisfiable.as_str()),
                "whenUnsatisfiable must be DoNotSchedule or ScheduleAnyway",
            )?;
            let has_selector = one.label_selector.is_some() || !one.match_label_keys.is_empty();
            require(!has_selector, "a default constraint takes its selector from each pod's Services and controller")
        })
    }
}

/// What the pod's Services and its controller all select.
fn siblings(pod: &Pod, cluster: &Cluster) -> Option<LabelSelector> {
    let (meta, mut selector) = (&pod.metadata, LabelSelector::default());
    if let Some(owner) = meta.controller() {
        let (namespace, name) = (&meta.namespace, &owner.name);
        let of_set = match owner.kind.as_str() {
            "ReplicaSet" => cluster.get::<ReplicaSet>(namespace, name).and_then(|set| set.spec.selector.as_deref()),
            "StatefulSet" => cluster.get::<StatefulSet>(namespace, name).and_then(|set| set.spec.selector.as_deref()),
            _ => None,
        };
        selector = of_set.cloned().unwrap_or_default();
        let forerunner =
            cluster.get::<ReplicationController>(namespace, name).filter(|held| held.metadata.uid == owner.uid);
        selector.match_labels.extend(forerunner.into_iter().flat_map(|held| held.spec.selector.clone()));
    }
    let services =
        cluster.list::<Service>(&meta.namespace).filter(|service| meta.labels.includes(&service.spec.selector));
    selector.match_labels.extend(services.flat_map(|service| service.spec.selector.clone()));
    Some(selector).filter(|selector| *selector != LabelSelector::default())
}

/// One constraint, and where its pods are.
struct Spread {
    constraint: TopologySpreadConstraint,
    peers: Peers,
    tally: Tally,
}

/// The constraints of one pod that are all hard or all soft.
struct Spreads<'a> {
    pod: &'a Pod,
    cluster: &'a Cluster,
    rule: NodeRule<'a>,
    all: Vec<Spread>,
    /// The system's defaults apply to a node that has only one of their labels. Others do not.
    need_every_label: bool,
}

impl TopologySpread {
    fn defaults(&self, when: &str) -> Vec<TopologySpreadConstraint> {
        let system = SYSTEM_DEFAULTS.iter().filter(|_| self.defaulting_type == Defaulting::System && when == SOFT);
        let system = system.map(|&(key, max_skew)| TopologySpreadConstraint {
            topology_key: key.into(),
            max_skew,
            ..Default::default()
        });
        let listed = self.default_constraints.iter().filter(|Api(one)| one.when_unsatisfiable == when);
        system.chain(listed.map(|Api(one)| one.clone())).collect()
    }

    /// With `offered`, the constraints are the soft ones, and only the sums at those nodes are sure to be counted.
    fn spreads<'a>(&self, pod: &'a Pod, cluster: &'a Cluster, offered: Option<&[&NodeInfo]>) -> Option<Spreads<'a>> {
        let when = if offered.is_some() { SOFT } else { HARD };
        let own = &pod.spec.topology_spread_constraints;
        let constraints = if own.is_empty() {
            self.defaults(when)
        } else {
            own.iter().filter(|one| one.when_unsatisfiable == when).cloned().collect()
        };
        constraints.first()?;
        let siblings = if own.is_empty() { Some(siblings(pod, cluster)?) } else { None };
        let spread = |constraint: TopologySpreadConstraint| {
            // As in Kubernetes, an empty selector counts no pods.
            let selector = siblings
                .as_ref()
                .or(constraint.label_selector.as_deref())
                .filter(|one| **one != LabelSelector::default());
            let (peers, tally) =
                (Peers::in_namespace(&pod.metadata.namespace, selector), cluster.tally(&constraint.topology_key));
            Spread { constraint, peers, tally }
        };
        let (rule, all) = (NodeRule::of_pod(&pod.spec), constraints.into_iter().map(spread).collect());
        let need_every_label = !own.is_empty() || self.defaulting_type == Defaulting::List;
        let mut spreads = Spreads { pod, cluster, rule, all, need_every_label };
        for at in 0..spreads.all.len() {
            let spread = &spreads.all[at];
            let mut tally = cluster.tally(&spread.constraint.topology_key);
            if tally.sums.is_empty() {
                continue;
            }
            let counts = |(info, _): &(&NodeInfo, i64)| spreads.counts(spread, info);
            for placed in cluster.find(&spread.peers).filter(|placed| !placed.family.is_deleting) {
                match offered.filter(|nodes| tally.is_per_node() && nodes.len() * LOOKUP_COST < placed.breadth()) {
                    Some(nodes) => tally.add(nodes.iter().map(|&info| (info, placed.count_on(info))).filter(counts)),
                    None => tally.add(placed.nodes().filter(counts)),
                }
            }
            spreads.all[at].tally = tally;
        }
        Some(spreads)
    }
}

impl Spreads<'_> {
    fn has_labels(&self, info: &NodeInfo) -> bool {
        !self.need_every_label || self.all.iter().all(|spread| spread.tally.domain(info).is_some())
    }

    /// Whether the node and its pods count for this constraint.
    fn counts(&self, Spread { constraint, .. }: &Spread, info: &NodeInfo) -> bool {
        let repels = || {
            info.node
                .spec
                .taints
                .iter()
                .any(|taint| taint.effect != "PreferNoSchedule" && !self.pod.spec.tolerates(taint))
        };
        self.has_labels(info)
            && (self.rule.allows_all()
                || constraint.node_affinity_policy.as_deref() == Some("Ignore")
                || self.rule.allows(&info.node))
            && (constraint.node_taints_policy.as_deref() != Some("Honor") || !repels())
    }

    /// The two emptiest domains that count, as their numbers of pods and their positions. While there are fewer than
    /// `minDomains`, an empty one is assumed.
    fn emptiest(&self, spread: &Spread) -> Vec<(i64, usize)> {
        let mut is_counted = vec![false; spread.tally.sums.len()];
        for info in self.cluster.nodes() {
            if let Some(domain) = spread.tally.domain(info).filter(|&domain| !is_counted[domain]) {
                is_counted[domain] = self.counts(spread, info);
            }
        }
        let mut domains: Vec<_> =
            spread.tally.sums.iter().copied().zip(0..).filter(|(_, at)| is_counted[*at]).collect();
        let are_too_few = (domains.len() as i64) < spread.constraint.min_domains.unwrap_or(1).into();
        domains.extend(are_too_few.then_some((0, usize::MAX)));
        if domains.len() > 2 {
            domains.select_nth_unstable(1);
        }
        domains.into_iter().take(2).collect()
    }

    fn objection(
        &self,
        spread: &Spread,
        emptiest: &[(i64, usize)],
        is_peer: bool,
        trial: &Trial,
    ) -> Option<&'static str> {
        let Some(domain) = spread.tally.domain(trial.info) else {
            return Some("node(s) didn't match pod topology spread constraints (missing required label)");
        };
        let gain = trial.gain(|other: &Family| !other.is_deleting && spread.peers.include(other, self.cluster));
        let here = spread.tally.sums[domain] + if gain != 0 && self.counts(spread, trial.info) { gain } else { 0 };
        let least = emptiest.iter().filter(|(_, at)| *at != domain).map(|(count, _)| *count).fold(here, i64::min);
        (here + i64::from(is_peer) - least > spread.constraint.max_skew.into())
            .then_some("node(s) didn't match pod topology spread constraints")
    }
}

impl Plugin for TopologySpread {
    fn filter<'a>(&'a self, candidate: &'a Candidate, cluster: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        let Some(spreads) = self.spreads(&candidate.pod, cluster, None) else { return Ok(None) };
        let prepare =
            |spread: &Spread| (spreads.emptiest(spread), spread.peers.include(&candidate.resident.family, cluster));
        let prepared: Vec<_> = spreads.all.iter().map(prepare).collect();
        Ok(Some(Filter::objecting(move |trial| {
            let mut each = spreads.all.iter().zip(&prepared);
            each.find_map(|(spread, (emptiest, is_peer))| spreads.objection(spread, emptiest, *is_peer, trial))
        })))
    }

    fn retry_on(&self, _: &Candidate) -> Changes {
        Changes::LABELS | Changes::TAINTS | Changes::GROUPS | Changes::ARRIVALS | Changes::DEPARTURES
    }

    fn score(&self, candidate: &Candidate, cluster: &Cluster, nodes: &[&NodeInfo]) -> Option<Vec<i64>> {
        let spreads = self.spreads(&candidate.pod, cluster, Some(nodes))?;
        let mut crowding: Vec<Option<f64>> = nodes.iter().map(|info| spreads.has_labels(info).then_some(0.0)).collect();
        for Spread { constraint, tally, .. } in &spreads.all {
            let mut is_offered = vec![false; tally.sums.len()];
            let labelled = nodes.iter().zip(&crowding).filter_map(|(info, crowd)| crowd.and(tally.domain(info)));
            let domains = labelled.filter(|&domain| !std::mem::replace(&mut is_offered[domain], true)).count();
            // Among many domains each has few pods, so one more must weigh more. A large skew waters that down.
            let weight = (domains as f64 + 2.0).ln();
            for (info, crowd) in nodes.iter().zip(&mut crowding) {
                if let Some((crowd, count)) = crowd.as_mut().zip(tally.at(info)) {
                    *crowd += count as f64 * weight + f64::from(constraint.max_skew - 1);
                }
            }
        }
        let crowding: Vec<Option<i64>> = crowding.into_iter().map(|crowd| Some(crowd?.round() as i64)).collect();
        let (least, most) = (*crowding.iter().flatten().min()?, *crowding.iter().flatten().max()?);
        let score = |crowd: i64| (MAX_SCORE * (most + least - crowd)).checked_div(most).unwrap_or(MAX_SCORE);
        Some(crowding.into_iter().map(|crowd| crowd.map_or(0, score)).collect())
    }
}
