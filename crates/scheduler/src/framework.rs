//! Takes one pod through the plugins of a profile.

use std::collections::BTreeMap;

use fastrand::Rng;
use keelson_api::core::v1::Pod;
use keelson_api::{ApiError, ApiResult, Str};
use keelson_client::Client;

use crate::cluster::{Cluster, NodeInfo};
use crate::diagnosis::{Diagnosis, Rejection};
use crate::plugin::{Candidate, Changes, Filter, Plugin};

/// The plugins of one profile, ready to run.
pub struct Framework {
    pub(crate) name: Str,
    pub(crate) plugins: Vec<Enabled>,
}

pub(crate) struct Enabled {
    pub name: &'static str,
    pub weight: i64,
    pub plugin: Box<dyn Plugin>,
}

impl Enabled {
    fn refusal(&self, reason: Str, cluster: &Cluster) -> Diagnosis {
        let rejections = vec![Rejection { plugin: self.name, reason, nodes: Vec::new() }];
        Diagnosis { nodes: cluster.nodes().len(), rejections, retry_on: self.plugin.retry_on(), ..Diagnosis::default() }
    }
}

impl Framework {
    fn each(&self) -> impl DoubleEndedIterator<Item = &dyn Plugin> {
        self.plugins.iter().map(|enabled| &*enabled.plugin)
    }

    pub(crate) fn rank(&self, pod: &Pod) -> i64 {
        self.each().find_map(|plugin| plugin.rank(pod)).unwrap_or(0)
    }

    pub(crate) fn holds_back(&self, pod: &Pod) -> bool {
        self.each().any(|plugin| plugin.holds_back(pod))
    }

    pub(crate) fn caveats(&self, pod: &Pod) -> Vec<Str> {
        self.each().filter_map(|plugin| plugin.caveat(pod)).collect()
    }

    /// Chooses a node and reserves it. `rng` breaks ties.
    pub(crate) fn choose(&self, candidate: &Candidate, cluster: &Cluster, rng: &mut Rng) -> Result<Str, Diagnosis> {
        let mut filters = Vec::new();
        for enabled in &self.plugins {
            let filter =
                enabled.plugin.filter(candidate, cluster).map_err(|reason| enabled.refusal(reason, cluster))?;
            filters.extend(filter.map(|filter| (enabled, filter)));
        }
        let mut fitting: Vec<&NodeInfo> = cluster.nodes().iter().collect();
        filters.iter().for_each(|(_, filter)| fitting.retain(|node| (filter.passes)(node)));
        let Some(best) = self.best(candidate, cluster, &fitting, rng) else {
            let mut diagnosis = diagnose(&filters, cluster);
            diagnosis.notes =
                self.each().filter_map(|plugin| plugin.post_filter(candidate, cluster, &diagnosis)).collect();
            return Err(diagnosis);
        };
        let node = best.node.metadata.name.clone();
        for enabled in &self.plugins {
            if let Err(reason) = enabled.plugin.reserve(candidate, &node) {
                self.unreserve(candidate, &node);
                return Err(enabled.refusal(reason, cluster));
            }
        }
        Ok(node)
    }

    fn best<'a>(
        &self,
        candidate: &Candidate,
        cluster: &Cluster,
        nodes: &[&'a NodeInfo],
        rng: &mut Rng,
    ) -> Option<&'a NodeInfo> {
        if nodes.len() < 2 {
            return nodes.first().copied();
        }
        let (mut totals, mut scores) = (vec![0; nodes.len()], Vec::new());
        for Enabled { weight, plugin, .. } in &self.plugins {
            let Some(scorer) = plugin.scorer(candidate, cluster) else { continue };
            scores.clear();
            scores.extend(nodes.iter().map(|node| scorer(node)));
            plugin.normalize(&mut scores);
            totals.iter_mut().zip(&scores).for_each(|(total, score)| *total += score * weight);
        }
        let highest = *totals.iter().max()?;
        let mut tied = nodes.iter().zip(&totals).filter(|(_, total)| **total == highest);
        tied.nth(rng.usize(..tied.clone().count())).map(|(node, _)| *node)
    }

    pub(crate) fn unreserve(&self, candidate: &Candidate, node: &str) {
        self.each().rev().for_each(|plugin| plugin.unreserve(candidate, node));
    }

    pub(crate) async fn bind(&self, client: &Client, pod: &Pod, node: &str) -> ApiResult<()> {
        for enabled in &self.plugins {
            enabled.plugin.pre_bind(client, pod, node).await?;
        }
        for enabled in &self.plugins {
            if enabled.plugin.bind(client, pod, node).await? {
                return Ok(());
            }
        }
        Err(ApiError::internal(format_args!("the profile {} has no plugin that binds; add DefaultBinder", self.name)))
    }
}

/// Each node is put down to the first filter that it fails.
fn diagnose(filters: &[(&Enabled, Filter)], cluster: &Cluster) -> Diagnosis {
    let (mut by_reason, mut retry_on) = (BTreeMap::<_, Vec<Str>>::new(), Changes::NODES);
    for node in cluster.nodes() {
        if let Some((enabled, filter)) = filters.iter().find(|(_, filter)| !(filter.passes)(node)) {
            retry_on = retry_on | enabled.plugin.retry_on();
            for reason in (filter.explain)(node) {
                by_reason.entry((reason, enabled.name)).or_default().push(node.node.metadata.name.clone());
            }
        }
    }
    let rejections =
        by_reason.into_iter().map(|((reason, plugin), nodes)| Rejection { plugin, reason, nodes }).collect();
    Diagnosis { nodes: cluster.nodes().len(), rejections, retry_on, notes: Vec::new() }
}
