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
mod coordination;
mod core;
mod pod;

pub use registry::rules_for;
pub use rules::{Column, Context, Conversion, Policy, Rules};
