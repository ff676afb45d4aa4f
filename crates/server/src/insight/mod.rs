//! What the cluster can say about itself, to each caller under that caller's own rights.

mod history;
mod why;

use std::sync::Arc;

use keelson_api::{Cluster, core::v1::Pod};
use keelson_explain::Rejection;
use keelson_store::Chronicle;

pub use self::history::RECORDED;

/// Tells which nodes turn a pod away, and why.
pub type Rehearsal = Box<dyn Fn(&dyn Cluster, &Arc<Pod>) -> Vec<Rejection> + Send + Sync>;

pub struct Insight {
    pub chronicle: Chronicle,
    pub rehearsal: Rehearsal,
}
