//! Chooses a node for each pod.
//!
//! The [`Planner`] holds every decision and performs no I/O. It names no plugin: a [`Configuration`] picks those from a
//! [`Registry`]. [`run`] feeds it changes and carries out what it decides.

mod cluster;
mod config;
mod diagnosis;
mod equivalence;
mod framework;
mod planner;
mod plugin;
mod plugins;
mod queue;
mod registry;
mod rehearsal;
mod report;
mod resources;
mod service;
#[cfg(test)]
mod tests;

pub use cluster::{Cluster, Family, NodeInfo, Peers, Resident, Tally};
pub use config::{ConfigError, Configuration};
pub use diagnosis::{Diagnosis, Explanations, Rejection};
pub use planner::{Decision, Input, Planner};
pub use plugin::{Candidate, Changes, Filter, Fits, MAX_SCORE, Plugin, Point, Preemption, Remedy, Trial};
pub use registry::{Factory, Registration, Registry, Setup};
pub use rehearsal::diagnose;
pub use resources::{Amounts, Demand, HostPort};
pub use service::run;
