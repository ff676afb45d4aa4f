//! The controllers and the scheduler, with nodes that are only objects and an agent that only reports.

mod autoscaling;
mod cron_jobs;
mod daemon_sets;
mod deployments;
mod disruption;
mod endpoints;
mod garbage;
mod jobs;
mod nodes;
mod operations;
mod preemption;
mod replica_sets;
mod scheduling;
mod simulation;
mod stateful_sets;
mod support;
