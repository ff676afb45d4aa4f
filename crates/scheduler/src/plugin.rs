//! The extension points, in the order in which a pod meets them.

use std::{ops::BitOr, sync::Arc};

use async_trait::async_trait;
use keelson_api::core::v1::Pod;
use keelson_api::{ApiResult, ObjectKey, Str};
use keelson_client::Client;

use crate::cluster::{Cluster, Family, NodeInfo, Resident};
use crate::resources::Demand;

pub const MAX_SCORE: i64 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Point {
    QueueSort,
    PreEnqueue,
    Filter,
    PostFilter,
    Score,
    Reserve,
    Permit,
    PreBind,
    Bind,
}

/// A pod that wants a node.
pub struct Candidate {
    pub pod: Arc<Pod>,
    /// What it will be once it has one.
    pub resident: Resident,
}

/// Kinds of change in the cluster that may let a refused pod fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Changes(u8);

impl Changes {
    pub const NONE: Self = Self(0);
    /// A node came or went.
    pub const NODES: Self = Self(1);
    /// Those of a node.
    pub const LABELS: Self = Self(2);
    /// Cordoning counts.
    pub const TAINTS: Self = Self(4);
    /// A pod left or was resized, or what a node offers changed.
    pub const ROOM: Self = Self(8);
    /// A pod was placed, or a placed one was relabelled.
    pub const ARRIVALS: Self = Self(16);
    /// A placed pod left, began to, or was relabelled.
    pub const DEPARTURES: Self = Self(32);
    /// The labels of a namespace or the selector of a Service changed.
    pub const GROUPS: Self = Self(64);
    /// A claim, a volume, a class or a driver changed.
    pub const STORAGE: Self = Self(128);

    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Changes {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A node as it is, or as it would be without some of its pods and with those nominated to it.
#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub info: &'a NodeInfo,
    /// It takes account of both.
    pub used: &'a Demand,
    pub without: &'a [&'a Resident],
    pub with: &'a [&'a Resident],
}

impl<'a> Trial<'a> {
    pub fn of(info: &'a NodeInfo) -> Self {
        Self { info, used: &info.used, without: &[], with: &[] }
    }

    /// How many more such pods the node would have than it has.
    pub fn gain(&self, is_such: impl Fn(&Family) -> bool) -> i64 {
        let count = |pods: &[&Resident]| pods.iter().map(|pod| i64::from(is_such(&pod.family))).sum::<i64>();
        count(self.with) - count(self.without)
    }
}

type PerTrial<'a, T> = Box<dyn Fn(&Trial) -> T + 'a>;

/// A test of nodes for one pod. It holds whatever the plugin worked out beforehand.
pub struct Filter<'a> {
    pub(crate) passes: PerTrial<'a, bool>,
    pub(crate) explain: PerTrial<'a, Vec<Str>>,
    pub(crate) is_reusable: bool,
    pub(crate) only: Option<Vec<&'a str>>,
}

impl<'a> Filter<'a> {
    /// `explain` runs only on nodes that fail, and only if no node fits, so `passes` need build no text.
    pub fn new(passes: impl Fn(&Trial) -> bool + 'a, explain: impl Fn(&Trial) -> Vec<Str> + 'a) -> Self {
        Self { passes: Box::new(passes), explain: Box::new(explain), is_reusable: false, only: None }
    }

    pub fn with_reason(reason: &'static str, passes: impl Fn(&Trial) -> bool + 'a) -> Self {
        Self::new(passes, move |_| vec![Str::const_new(reason)])
    }

    /// `objection` gives the reason for which a node fails.
    pub fn objecting(objection: impl Fn(&Trial) -> Option<&'static str> + 'a) -> Self {
        let objection = std::rc::Rc::new(objection);
        let again = objection.clone();
        Self::new(
            move |trial| objection(trial).is_none(),
            move |trial| Vec::from_iter(again(trial).map(Str::const_new)),
        )
    }

    /// Promises that the verdict follows from the one node and its pods, and from the candidate's demand,
    /// tolerations, node selector and node affinity. It then holds for identical pods until that node changes.
    pub fn reusable(self) -> Self {
        Self { is_reusable: true, ..self }
    }

    /// Promises that no node passes but these, so that the others need not be tried.
    pub fn only(self, names: Option<Vec<&'a str>>) -> Self {
        Self { only: names, ..self }
    }
}

/// Whether the candidate passes every filter.
pub type Fits<'a> = &'a dyn Fn(&Trial) -> bool;

/// What a post-filter makes of a pod that fits nowhere.
pub struct Remedy {
    /// For the user.
    pub note: Str,
    pub preemption: Option<Preemption>,
}

pub struct Preemption {
    pub node: Str,
    /// The pods that must yet be told to go, with their UIDs.
    pub victims: Vec<(ObjectKey, Str)>,
}

/// A plugin implements the points that it is registered for. Only the last three may perform I/O.
#[async_trait]
pub trait Plugin: Send + Sync {
    /// Queue sort: pods of higher rank are tried first, and equals in order of arrival.
    fn rank(&self, _pod: &Pod) -> i64 {
        0
    }

    /// Pre-enqueue: a pod that is held back is not tried until it changes.
    fn holds_back(&self, _pod: &Pod) -> bool {
        false
    }

    /// Pre-filter and filter. `Ok(None)` passes every node, and an error refuses the pod whatever the nodes.
    fn filter<'a>(&'a self, _candidate: &'a Candidate, _cluster: &'a Cluster) -> Result<Option<Filter<'a>>, Str> {
        Ok(None)
    }

    /// What may overturn this plugin's refusal. A change of the pod itself always does.
    fn retry_on(&self, _candidate: &Candidate) -> Changes {
        Changes::NONE
    }

    /// Post-filter: runs when no node fits. The first plugin that has a remedy decides.
    fn post_filter(&self, _candidate: &Candidate, _cluster: &Cluster, _fits: Fits) -> Option<Remedy> {
        None
    }

    /// Pre-score, score and normalize: rates each node from 0 to [`MAX_SCORE`]. `None` rates all alike.
    fn score(&self, _candidate: &Candidate, _cluster: &Cluster, _nodes: &[&NodeInfo]) -> Option<Vec<i64>> {
        None
    }

    /// Claims what the pod needs on the chosen node, before the next pod is tried.
    fn reserve(&self, _candidate: &Candidate, _cluster: &Cluster, _node: &str) -> Result<(), Str> {
        Ok(())
    }

    /// Gives up a reservation after any later failure. It also runs where this plugin has reserved nothing.
    fn unreserve(&self, _candidate: &Candidate, _node: &str) {}

    /// May hold the binding back, beside the scheduling of other pods, or refuse it.
    async fn permit(&self, _client: &Client, _pod: &Pod, _node: &str) -> ApiResult<()> {
        Ok(())
    }

    /// Prepares what the pod needs, once every plugin has permitted it.
    async fn pre_bind(&self, _client: &Client, _pod: &Pod, _node: &str) -> ApiResult<()> {
        Ok(())
    }

    /// `false` leaves the pod to the next plugin.
    async fn bind(&self, _client: &Client, _pod: &Pod, _node: &str) -> ApiResult<bool> {
        Ok(false)
    }
}
