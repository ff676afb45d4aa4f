//! The API over HTTPS: authenticate, route, decode, and encode what the pipeline answers.

mod aggregated;
mod body;
mod budget;
mod discovery;
mod exchange;
mod identity;
mod insight;
mod listener;
mod lists;
mod media;
mod metrics;
mod openapi;
mod pacing;
mod paths;
mod pod_streams;
mod proxy;
mod query;
mod relay;
mod resources;
mod response;
mod route;
mod tables;
mod watches;

use std::sync::Arc;

pub use self::listener::Tls;
pub(crate) use self::relay::relay;
use crate::Server;

struct Front {
    server: Server,
    requests: Arc<budget::Budget>,
    metrics: metrics::Metrics,
    openapi: openapi::Documents,
    pacer: Arc<pacing::Pacer>,
}
