//! A node must have room for the pod's requests, and the emptiest node is best.

use keelson_api::{Str, format_str};

use super::share;
use crate::{Amounts, Candidate, Changes, Cluster, Filter, MAX_SCORE, NodeInfo, Plugin, Scorer};

pub struct ResourceFit;

/// The resources of which the node has too little. One that the pod does not ask for may be overdrawn.
fn shortages<'a>(wanted: &'a Amounts, info: &'a NodeInfo) -> impl Iterator<Item = &'a str> {
    let (offered, used) = (&info.allocatable, &info.load.total.requests);
    let short = |wanted: i64, offered: i64, used: i64| wanted > 0 && wanted > offered - used;
    let pods = short(wanted.pods, offered.pods, used.pods).then_some("pods");
    let cpu = short(wanted.cpu, offered.cpu, used.cpu).then_some("cpu");
    let memory = short(wanted.memory, offered.memory, used.memory).then_some("memory");
    let others =
        wanted.others.iter().filter(move |(name, amount)| short(*amount, offered.other(name), used.other(name)));
    pods.into_iter().chain(cpu).chain(memory).chain(others.map(|(name, _)| name.as_str()))
}

impl Plugin for ResourceFit {
    fn filter<'a>(&'a self, candidate: &'a Candidate, _: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        let wanted = &candidate.demand.requests;
        let reason =
            |name: &str| if name == "pods" { "Too many pods".into() } else { format_str!("Insufficient {name}") };
        Ok(Some(Filter::new(
            |info| shortages(wanted, info).next().is_none(),
            move |info| shortages(wanted, info).map(reason).collect(),
        )))
    }

    fn retry_on(&self) -> Changes {
        Changes::ROOM
    }

    fn scorer<'a>(&'a self, candidate: &'a Candidate, _: &'a Cluster) -> Option<Scorer<'a>> {
        let wanted = &candidate.demand;
        Some(Box::new(|NodeInfo { allocatable, load, .. }| {
            let cpu = share(load.total.nominal_cpu, wanted.nominal_cpu, allocatable.cpu);
            let memory = share(load.total.nominal_memory, wanted.nominal_memory, allocatable.memory);
            let taken = cpu.or(memory).unwrap_or(1000) + memory.or(cpu).unwrap_or(1000);
            (2000 - taken) * MAX_SCORE / 2000
        }))
    }
}
