//! Nodes that repel pods: by a taint, or by being cordoned.

use keelson_api::core::v1::{PodSpec, Taint};
use keelson_api::{Str, format_str};

use crate::{Candidate, Changes, Cluster, Filter, MAX_SCORE, NodeInfo, Plugin, Scorer};

const SOFT: &str = "PreferNoSchedule";

pub struct NodeUnschedulable;

impl Plugin for NodeUnschedulable {
    fn filter<'a>(&'a self, candidate: &'a Candidate, _: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        let key = Str::const_new("node.kubernetes.io/unschedulable");
        let tolerated = candidate.pod.spec.tolerates(&Taint { key, effect: "NoSchedule".into(), ..Taint::default() });
        Ok((!tolerated)
            .then(|| Filter::with_reason("node(s) were unschedulable", |info| !info.node.spec.unschedulable)))
    }

    fn retry_on(&self) -> Changes {
        Changes::TAINTS
    }
}

pub struct TaintToleration;

fn untolerated<'a>(spec: &'a PodSpec, info: &'a NodeInfo, soft: bool) -> impl Iterator<Item = &'a Taint> {
    info.node.spec.taints.iter().filter(move |taint| (taint.effect == SOFT) == soft && !spec.tolerates(taint))
}

impl Plugin for TaintToleration {
    fn filter<'a>(&'a self, candidate: &'a Candidate, _: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        let spec = &candidate.pod.spec;
        let reason = |taint: &Taint| format_str!("node(s) had untolerated taint {{{}: {}}}", taint.key, taint.value);
        Ok(Some(Filter::new(
            |info| untolerated(spec, info, false).next().is_none(),
            move |info| untolerated(spec, info, false).take(1).map(reason).collect(),
        )))
    }

    fn retry_on(&self) -> Changes {
        Changes::TAINTS
    }

    fn scorer<'a>(&'a self, candidate: &'a Candidate, _: &'a Cluster) -> Option<Scorer<'a>> {
        Some(Box::new(|info| untolerated(&candidate.pod.spec, info, true).map(|_| 1).sum()))
    }

    fn normalize(&self, scores: &mut [i64]) {
        super::scale_to_highest(scores);
        scores.iter_mut().for_each(|score| *score = MAX_SCORE - *score);
    }
}
