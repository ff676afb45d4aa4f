//! Chooses a node for each pod.
//!
//! [`planner`] holds every decision and performs no I/O. It names no plugin: a [`Profile`] picks those from a
//! [`Registry`]. [`service`] feeds it changes and carries out what it decides.

mod cluster;
mod diagnosis;
mod framework;
mod planner;
mod plugin;
mod plugins;
mod queue;
mod registry;
mod report;
mod resources;
mod service;
#[cfg(test)]
mod tests;

use keelson_client::{Caches, Client};

pub use cluster::{Cluster, Load, NodeInfo};
pub use diagnosis::{Diagnosis, Explanations, Rejection};
pub use framework::Framework;
pub use plugin::{Candidate, Changes, Filter, MAX_SCORE, Plugin, Scorer};
pub use registry::{Factory, Profile, ProfileError, Registry};
pub use resources::{Amounts, Demand, HostPort};
pub use service::serve;

/// Schedules the pods of `default-scheduler` with the built-in plugins, until the future is dropped.
pub async fn run(client: Client, caches: Caches) {
    let framework =
        Registry::built_in().build(&Profile::default()).expect("the default profile names built-in plugins");
    serve(framework, Explanations::default(), client, caches).await;
}
