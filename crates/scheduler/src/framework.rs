//! Takes one pod through the plugins of a profile.

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use keelson_api::core::v1::Pod;
use keelson_api::{ApiError, ApiResult, Str};
use keelson_client::Client;

use crate::cluster::{Cluster, NodeInfo, Resident};
use crate::diagnosis::{Diagnosis, Rejection};
use crate::equivalence::{Class, Classes};
use crate::plugin::{Candidate, Changes, Filter, Plugin, Point, Preemption, Trial};
use crate::resources::Demand;

/// In a larger cluster, the search ends once a share of the nodes has been found to fit.
const LEAST_SCORED: usize = 100;

/// The plugins of one profile, ready to run.
pub struct Framework {
    pub name: Str,
    pub plugins: Vec<Enabled>,
    /// Zero suits it to the size of the cluster.
    pub percentage_to_score: usize,
}

pub struct Enabled {
    pub name: &'static str,
    pub points: Vec<Point>,
    pub weight: i64,
    pub plugin: Box<dyn Plugin>,
}

/// What one search for a node leaves to the next.
pub struct Search {
    /// It breaks ties.
    pub rng: Rng,
    /// Where the last one ended, so that every node has its turn.
    pub position: usize,
    pub classes: Option<Classes>,
}

pub struct Refusal {
    pub diagnosis: Arc<Diagnosis>,
    pub preemption: Option<Preemption>,
}

impl Enabled {
    fn refusal(&self, reason: Str, candidate: &Candidate, cluster: &Cluster) -> Refusal {
        let rejections = vec![Rejection { plugin: self.name, reason, nodes: Vec::new() }];
        let (nodes, retry_on) = (cluster.nodes().len(), self.plugin.retry_on(candidate));
        Refusal {
            diagnosis: Arc::new(Diagnosis { nodes, rejections, retry_on, ..Diagnosis::default() }),
            preemption: None,
        }
    }
}

/// The filters of one candidate.
struct Filters<'a> {
    candidate: &'a Candidate,
    all: Vec<(&'a Enabled, Filter<'a>)>,
}

impl Filters<'_> {
    /// Gives the first thing that `judge` finds. The pods that are nominated to the node may come or not, so unless
    /// the candidate outranks them, it is judged both with and without them.
    fn judge<T>(&self, trial: &Trial, judge: impl Fn(&Trial) -> Option<T>) -> Option<T> {
        let own = &self.candidate.resident;
        let precedes = |nominee: &&Resident| nominee.priority >= own.priority && nominee.uid != own.uid;
        let with: Vec<&Resident> = trial.info.nominees.iter().filter(precedes).collect();
        if with.is_empty() {
            return judge(trial);
        }
        let used = Demand::sum(with.iter().map(|nominee| &nominee.demand).chain([trial.used]));
        judge(&Trial { used: &used, with: &with, ..*trial }).or_else(|| judge(trial))
    }

    fn pass(&self, trial: &Trial) -> bool {
        self.judge(trial, |trial| self.all.iter().position(|(_, filter)| !(filter.passes)(trial))).is_none()
    }

    fn pass_reusing(&self, info: &NodeInfo, class: Option<&mut Class>) -> bool {
        let trial = Trial::of(info);
        let Some(class) = class.filter(|_| info.nominees.is_empty()) else { return self.pass(&trial) };
        let pass =
            |reusable| self.all.iter().all(|(_, filter)| filter.is_reusable != reusable || (filter.passes)(&trial));
        class.passes(info, || pass(true)) && pass(false)
    }

    /// Each node is put down to the first filter that it fails.
    fn diagnose(&self, cluster: &Cluster) -> Diagnosis {
        let (mut by_reason, mut retry_on) = (BTreeMap::<_, Vec<Str>>::new(), Changes::NODES);
        let objection = |trial: &Trial| {
            let (enabled, filter) = self.all.iter().find(|(_, filter)| !(filter.passes)(trial))?;
            Some((*enabled, (filter.explain)(trial)))
        };
        for info in cluster.nodes() {
            let Some((enabled, reasons)) = self.judge(&Trial::of(info), objection) else { continue };
            retry_on = retry_on | enabled.plugin.retry_on(self.candidate);
            for reason in reasons {
                by_reason.entry((reason, enabled.name)).or_default().push(info.node.metadata.name.clone());
            }
        }
        let rejections =
            by_reason.into_iter().map(|((reason, plugin), nodes)| Rejection { plugin, reason, nodes }).collect();
        Diagnosis { nodes: cluster.nodes().len(), rejections, retry_on, ..Diagnosis::default() }
    }
}

impl Framework {
    pub fn at(&self, point: Point) -> impl DoubleEndedIterator<Item = &Enabled> {
        self.plugins.iter().filter(move |enabled| enabled.points.contains(&point))
    }

    pub fn rank(&self, pod: &Pod) -> i64 {
        self.at(Point::QueueSort).next().map_or(0, |enabled| enabled.plugin.rank(pod))
    }

    pub fn holds_back(&self, pod: &Pod) -> bool {
        self.at(Point::PreEnqueue).any(|enabled| enabled.plugin.holds_back(pod))
    }

    /// Chooses a node and reserves it.
    pub fn choose(&self, candidate: &Arc<Candidate>, cluster: &Cluster, search: &mut Search) -> Result<Str, Refusal> {
        let mut filters = Filters { candidate, all: Vec::new() };
        for enabled in self.at(Point::Filter) {
            let filter = enabled.plugin.filter(candidate, cluster);
            let filter = filter.map_err(|reason| enabled.refusal(reason, candidate, cluster))?;
            filters.all.extend(filter.map(|filter| (enabled, filter)));
        }
        let fitting = self.fitting(candidate, &filters, cluster, search)?;
        let node = self.best(candidate, cluster, &fitting, &mut search.rng).node.metadata.name.clone();
        for enabled in self.at(Point::Reserve) {
            if let Err(reason) = enabled.plugin.reserve(candidate, cluster, &node) {
                self.unreserve(candidate, &node);
                return Err(enabled.refusal(reason, candidate, cluster));
            }
        }
        Ok(node)
    }

    /// At least one node.
    fn fitting<'a>(
        &self,
        candidate: &Arc<Candidate>,
        filters: &Filters,
        cluster: &'a Cluster,
        search: &mut Search,
    ) -> Result<Vec<&'a NodeInfo>, Refusal> {
        let nominated = cluster.nominated_node(&candidate.resident.uid);
        if let Some(info) = nominated.filter(|info| filters.pass(&Trial::of(info))) {
            return Ok(vec![info]);
        }
        if let Some(names) = filters.all.iter().find_map(|(_, filter)| filter.only.as_ref()) {
            let named = names.iter().filter_map(|name| cluster.node(name));
            let fitting: Vec<_> = named.filter(|info| filters.pass(&Trial::of(info))).collect();
            return if fitting.is_empty() { Err(self.refuse(filters, cluster)) } else { Ok(fitting) };
        }

        let count = cluster.nodes().len().max(1);
        search.position %= count;
        let mut class = search.classes.as_mut().map(|classes| classes.of(candidate));
        let shares_fate = nominated.is_none() && filters.all.iter().all(|(_, filter)| filter.is_reusable);
        if let Some((version, diagnosis)) = class.as_ref().and_then(|class| class.refusal.as_ref())
            && shares_fate
            && *version == cluster.version()
        {
            return Err(Refusal { diagnosis: diagnosis.clone(), preemption: None });
        }
        let tried = cluster.nodes_from(search.position).inspect(|_| search.position = (search.position + 1) % count);
        let passing = tried.filter(|info| filters.pass_reusing(info, class.as_deref_mut()));
        let fitting: Vec<_> = passing.take(self.enough(cluster.nodes().len())).collect();
        if !fitting.is_empty() {
            return Ok(fitting);
        }
        let refusal = self.refuse(filters, cluster);
        if let Some(class) = class.filter(|_| shares_fate && refusal.preemption.is_none()) {
            class.refusal = Some((cluster.version(), refusal.diagnosis.clone()));
        }
        Err(refusal)
    }

    fn enough(&self, nodes: usize) -> usize {
        let suited = 50_usize.saturating_sub(nodes / 125).max(5);
        (nodes * if self.percentage_to_score == 0 { suited } else { self.percentage_to_score } / 100).max(LEAST_SCORED)
    }

    fn refuse(&self, filters: &Filters, cluster: &Cluster) -> Refusal {
        let (mut diagnosis, fits) = (filters.diagnose(cluster), |trial: &Trial| filters.pass(trial));
        let remedy = self
            .at(Point::PostFilter)
            .find_map(|enabled| enabled.plugin.post_filter(filters.candidate, cluster, &fits));
        let preemption = remedy.and_then(|remedy| {
            diagnosis.notes.push(remedy.note);
            remedy.preemption
        });
        if let Some(Preemption { node, .. }) = &preemption {
            (diagnosis.nominated, diagnosis.retry_on) = (node.clone(), diagnosis.retry_on | Changes::ROOM);
        }
        Refusal { diagnosis: Arc::new(diagnosis), preemption }
    }

    fn best<'a>(
        &self,
        candidate: &Candidate,
        cluster: &Cluster,
        nodes: &[&'a NodeInfo],
        rng: &mut Rng,
    ) -> &'a NodeInfo {
        let mut totals = vec![0; nodes.len()];
        for Enabled { weight, plugin, .. } in self.at(Point::Score).filter(|_| nodes.len() > 1) {
            let scores = plugin.score(candidate, cluster, nodes).unwrap_or_default();
            totals.iter_mut().zip(scores).for_each(|(total, score)| *total += score * weight);
        }
        let highest = totals.iter().max();
        let tied: Vec<usize> = (0..nodes.len()).filter(|&at| Some(&totals[at]) == highest).collect();
        nodes[rng.choice(tied).unwrap_or(0)]
    }

    pub fn unreserve(&self, candidate: &Candidate, node: &str) {
        self.at(Point::Reserve).rev().for_each(|enabled| enabled.plugin.unreserve(candidate, node));
    }

    pub async fn bind(&self, client: &Client, pod: &Pod, node: &str) -> ApiResult<()> {
        for enabled in self.at(Point::Permit) {
            enabled.plugin.permit(client, pod, node).await?;
        }
        for enabled in self.at(Point::PreBind) {
            enabled.plugin.pre_bind(client, pod, node).await?;
        }
        for enabled in self.at(Point::Bind) {
            if enabled.plugin.bind(client, pod, node).await? {
                return Ok(());
            }
        }
        Err(ApiError::internal(format_args!("no plugin of the profile {} would bind the pod", self.name)))
    }
}
