//! What is particular to each kind. Everything here is a pure function of objects; the server runs the one pipeline.

mod rules;

pub use rules::{Column, Context, Conversion, Policy, Rules};
