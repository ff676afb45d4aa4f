//! Nodes that repel pods: by a taint, or by being cordoned.

use keelson_api::core::v1::{PodSpec, Taint};
use keelson_api::{Str, format_str};

use crate::{Candidate, Changes, Cluster, Filter, NodeInfo, Plugin};

const SOFT: &str = "PreferNoSchedule";

#[derive(Default)]
pub struct NodeUnschedulable;

impl Plugin for NodeUnschedulable {
    fn filter<'a>(&'a self, candidate: &'a Candidate, _: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        let key = Str::const_new("node.kubernetes.io/unschedulable");
        let tolerated = candidate.pod.spec.tolerates(&Taint { key, effect: "NoSchedule".into(), ..Taint::default() });
        Ok((!tolerated).then(|| {
            Filter::with_reason("node(s) were unschedulable", |trial| !trial.info.node.spec.unschedulable).reusable()
        }))
    }

    fn retry_on(&self, _: &Candidate) -> Changes {
        Changes::TAINTS
    }
}

#[derive(Default)]
pub struct TaintToleration;

fn untolerated<'a>(spec: &'a PodSpec, info: &'a NodeInfo, soft: bool) -> impl Iterator<Item = &'a Taint> {
    info.node.spec.taints.iter().filter(move |taint| (taint.effect == SOFT) == soft && !spec.tolerates(taint))
}

impl Plugin for TaintToleration {
    fn filter<'a>(&'a self, candidate: &'a Candidate, _: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        let spec = &candidate.pod.spec;
        let reason = |taint: &Taint| format_str!("node(s) had untolerated taint {{{}: {}}}", taint.key, taint.value);
        let filter = Filter::new(
            |trial| untolerated(spec, trial.info, false).next().is_none(),
            move |trial| untolerated(spec, trial.info, false).take(1).map(reason).collect(),
        );
        Ok(Some(filter.reusable()))
    }

    fn retry_on(&self, _: &Candidate) -> Changes {
        Changes::TAINTS
    }

    fn score(&self, candidate: &Candidate, _: &Cluster, nodes: &[&NodeInfo]) -> Option<Vec<i64>> {
        super::lowest_best(nodes.iter().map(|info| untolerated(&candidate.pod.spec, info, true).map(|_| 1).sum()))
    }
}
