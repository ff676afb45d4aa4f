//! What is particular to each kind. Everything here is a pure function of objects; the server runs the one pipeline.
//!
//! To add a kind, implement `Strategy` for its type and name it in `registry`.

mod adapter;
mod faults;
mod metadata;
mod prelude;
mod registry;
mod resources;
mod rules;
mod strategy;
mod syntax;
mod table;

mod apps;
mod autoscaling;
mod batch;
mod certificates;
mod coordination;
mod core;
pub mod custom;
mod devices;
mod extensions;
mod flow_control;
mod networking;
mod pod;
mod rbac;
mod requests;
mod scheduling;
mod security_policy;
mod storage;

pub use registry::{rules_for, rules_for_body};
pub use rules::{Column, Context, Conversion, Policy, Rules};
