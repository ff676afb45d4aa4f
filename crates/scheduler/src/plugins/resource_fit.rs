//! A node must have room for the pod's requests. Whether the emptiest or the fullest is best is the profile's choice.

use keelson_api::{Str, format_str};
use serde::Deserialize;

use super::arguments::{Arguments, Resources, require, within};
use super::share;
use crate::{Amounts, Candidate, Changes, Cluster, Demand, Filter, MAX_SCORE, NodeInfo, Plugin, Trial};

const BEST_OF_SHAPE: i64 = 10;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ResourceFit {
    ignored_resources: Vec<Str>,
    ignored_resource_groups: Vec<Str>,
    scoring_strategy: Scoring,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Scoring {
    r#type: Strategy,
    resources: Resources,
    requested_to_capacity_ratio: Option<Curve>,
}

#[derive(Default, Deserialize, PartialEq)]
enum Strategy {
    #[default]
    LeastAllocated,
    MostAllocated,
    RequestedToCapacityRatio,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Curve {
    shape: Vec<CurvePoint>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CurvePoint {
    utilization: i64,
    score: i64,
}

impl Arguments for ResourceFit {
    fn check(&self) -> Result<(), String> {
        let Scoring { r#type, resources, requested_to_capacity_ratio: curve } = &self.scoring_strategy;
        let shape = curve.as_ref().map_or(&[][..], |curve| &curve.shape);
        let has_shape = (*r#type == Strategy::RequestedToCapacityRatio) != shape.is_empty();
        require(has_shape, "the type RequestedToCapacityRatio, and no other, needs requestedToCapacityRatio.shape")?;
        require(
            shape.is_sorted_by(|one, next| one.utilization < next.utilization),
            "the shape's utilization must rise",
        )?;
        for point in shape {
            within("utilization", point.utilization, 0..=100)?;
            within("score", point.score, 0..=BEST_OF_SHAPE)?;
        }
        let has_slash = self.ignored_resource_groups.iter().any(|group| group.contains('/'));
        require(!has_slash, "each of ignoredResourceGroups is the part of a name before its slash")?;
        resources.check(100)
    }
}

impl Curve {
    /// Straight between its points, and level beyond them.
    fn at(&self, share: f64) -> f64 {
        let point =
            |at: usize| (self.shape[at].utilization as f64 / 100.0, self.shape[at].score as f64 / BEST_OF_SHAPE as f64);
        match (0..self.shape.len()).find(|&at| share <= point(at).0) {
            None => point(self.shape.len() - 1).1,
            Some(0) => point(0).1,
            Some(at) => {
                let ((from, low), (to, high)) = (point(at - 1), point(at));
                low + (high - low) * (share - from) / (to - from)
            }
        }
    }
}

impl ResourceFit {
    /// Only an extended resource can be.
    fn is_ignored(&self, name: &Str) -> bool {
        let is_listed = |group| {
            self.ignored_resources.contains(name) || self.ignored_resource_groups.iter().any(|one| one == group)
        };
        name.split_once('/').is_some_and(|(group, _)| is_listed(group))
    }

    /// The resources of which the node has too little. One that the pod does not ask for may be overdrawn.
    fn shortages<'a>(&'a self, wanted: &'a Amounts, trial: &Trial<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
        let (offered, used) = (&trial.info.allocatable, &trial.used.requests);
        let short = |wanted: i64, offered: i64, used: i64| wanted > 0 && wanted > offered - used;
        let pods = short(wanted.pods, offered.pods, used.pods).then_some("pods");
        let cpu = short(wanted.cpu, offered.cpu, used.cpu).then_some("cpu");
        let memory = short(wanted.memory, offered.memory, used.memory).then_some("memory");
        let others = (wanted.others.iter()).filter(move |(name, amount)| {
            short(*amount, offered.other(name), used.other(name)) && !self.is_ignored(name)
        });
        pods.into_iter().chain(cpu).chain(memory).chain(others.map(|(name, _)| name.as_str()))
    }

    /// From 0 to 1.
    fn rate(&self, share: f64) -> f64 {
        match (&self.scoring_strategy.requested_to_capacity_ratio, &self.scoring_strategy.r#type) {
            (Some(curve), Strategy::RequestedToCapacityRatio) => curve.at(share),
            (_, Strategy::MostAllocated) => share,
            _ => 1.0 - share,
        }
    }
}

fn nominal(demand: &Demand, name: &str) -> i64 {
    match name {
        "cpu" => demand.nominal_cpu,
        "memory" => demand.nominal_memory,
        _ => demand.requests.get(name),
    }
}

impl Plugin for ResourceFit {
    fn filter<'a>(&'a self, candidate: &'a Candidate, _: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        let wanted = &candidate.resident.demand.requests;
        let reason =
            |name: &str| if name == "pods" { "Too many pods".into() } else { format_str!("Insufficient {name}") };
        let filter = Filter::new(
            |trial| self.shortages(wanted, trial).next().is_none(),
            move |trial| self.shortages(wanted, trial).map(reason).collect(),
        );
        Ok(Some(filter.reusable()))
    }

    fn retry_on(&self, _: &Candidate) -> Changes {
        Changes::ROOM
    }

    fn score(&self, candidate: &Candidate, _: &Cluster, nodes: &[&NodeInfo]) -> Option<Vec<i64>> {
        let wanted = &candidate.resident.demand;
        let resources = self.scoring_strategy.resources.relevant_to(&wanted.requests);
        let score = |info: &&NodeInfo| {
            let (mut sum, mut weights) = (0.0, 0.0);
            for &(name, weight) in &resources {
                if let Some(share) = share(nominal(&info.used, name), nominal(wanted, name), info.allocatable.get(name))
                {
                    (sum, weights) = (sum + self.rate(share) * weight, weights + weight);
                }
            }
            (sum / f64::max(weights, 1.0) * MAX_SCORE as f64).round() as i64
        };
        Some(nodes.iter().map(score).collect())
    }
}
