//! The core group, apart from pods and ReplicationControllers.

mod account;
pub mod claim;
mod data;
mod endpoints;
mod event;
mod limits;
mod namespace;
mod node;
mod service;
mod service_addresses;
pub mod volume;
