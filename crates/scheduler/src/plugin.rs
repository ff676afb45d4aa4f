//! The extension points, in the order in which a pod meets them.

use std::{ops::BitOr, sync::Arc};

use async_trait::async_trait;
use keelson_api::core::v1::Pod;
use keelson_api::{ApiResult, Str};
use keelson_client::Client;

use crate::cluster::{Cluster, NodeInfo};
use crate::diagnosis::Diagnosis;
use crate::resources::Demand;

pub const MAX_SCORE: i64 = 100;

/// A pod that wants a node.
pub struct Candidate {
    pub pod: Arc<Pod>,
    pub demand: Demand,
}

/// Kinds of change in the cluster that may let a refused pod fit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Changes(u8);

impl Changes {
    pub const NONE: Self = Self(0);
    /// A node came or went.
    pub const NODES: Self = Self(1);
    pub const LABELS: Self = Self(2);
    /// Cordoning counts.
    pub const TAINTS: Self = Self(4);
    /// A pod left or was resized, or what a node offers changed.
    pub const ROOM: Self = Self(8);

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

type PerNode<'a, T> = Box<dyn Fn(&NodeInfo) -> T + 'a>;

/// A test of nodes for one pod. It holds whatever the plugin worked out beforehand.
pub struct Filter<'a> {
    pub(crate) passes: PerNode<'a, bool>,
    pub(crate) explain: PerNode<'a, Vec<Str>>,
}

impl<'a> Filter<'a> {
    /// `explain` runs only on nodes that fail, and only if no node fits, so `passes` need build no text.
    pub fn new(passes: impl Fn(&NodeInfo) -> bool + 'a, explain: impl Fn(&NodeInfo) -> Vec<Str> + 'a) -> Self {
        Self { passes: Box::new(passes), explain: Box::new(explain) }
    }

    pub fn with_reason(reason: &'static str, passes: impl Fn(&NodeInfo) -> bool + 'a) -> Self {
        Self::new(passes, move |_| vec![Str::const_new(reason)])
    }
}

/// Rates nodes for one pod.
pub type Scorer<'a> = PerNode<'a, i64>;

/// A plugin implements the points that it needs. Only the last two may perform I/O.
#[async_trait]
pub trait Plugin: Send + Sync {
    /// Queue sort: pods of higher rank are tried first, and equals in order of arrival.
    fn rank(&self, _pod: &Pod) -> Option<i64> {
        None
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
    fn retry_on(&self) -> Changes {
        Changes::NONE
    }

    /// Post-filter: runs when no node fits, and may add to what the user is told.
    fn post_filter(&self, _candidate: &Candidate, _cluster: &Cluster, _diagnosis: &Diagnosis) -> Option<Str> {
        None
    }

    /// Pre-score and score. `None` rates all nodes alike.
    fn scorer<'a>(&'a self, _candidate: &'a Candidate, _cluster: &'a Cluster) -> Option<Scorer<'a>> {
        None
    }

    /// Brings the scores of the nodes that fit to between 0 and [`MAX_SCORE`].
    fn normalize(&self, _scores: &mut [i64]) {}

    /// Claims what the pod needs on the chosen node, before the next pod is tried.
    fn reserve(&self, _candidate: &Candidate, _node: &str) -> Result<(), Str> {
        Ok(())
    }

    /// Gives up a reservation after any later failure. It also runs where this plugin has reserved nothing.
    fn unreserve(&self, _candidate: &Candidate, _node: &str) {}

    /// What the pod prefers and the profile ignores. It becomes a Warning event once the pod is bound.
    fn caveat(&self, _pod: &Pod) -> Option<Str> {
        None
    }

    /// Permit and pre-bind: may wait, beside the scheduling of other pods.
    async fn pre_bind(&self, _client: &Client, _pod: &Pod, _node: &str) -> ApiResult<()> {
        Ok(())
    }

    /// `false` leaves the pod to the next plugin.
    async fn bind(&self, _client: &Client, _pod: &Pod, _node: &str) -> ApiResult<bool> {
        Ok(false)
    }
}
