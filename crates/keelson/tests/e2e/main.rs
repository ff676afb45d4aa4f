//! The real binary with real clients. Each test runs on a throwaway host of its own.
#![allow(clippy::unwrap_used)]

mod harness;

mod access;
mod api;
mod control;
mod extensions;
mod fleet;
mod insight;
mod node;
mod reliability;
mod startup;
