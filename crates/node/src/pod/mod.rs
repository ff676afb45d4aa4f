//! One pod's life on the node.
//!
//! The worker loops: `observed` reads the runtime, `plan` and `status` decide from that and from `memory`, and
//! `effects` carries the steps out in tasks of their own. What must survive a restart is in the runtime or the status.

mod conditions;
mod effects;
mod ephemeral;
mod images;
mod inbox;
mod memory;
mod mounts;
mod observed;
mod plan;
mod probing;
mod progress;
mod sizes;
mod start;
mod status;
mod steps;
#[cfg(test)]
mod tests;
mod worker;

use std::fmt::Display;

use keelson_api::core::v1::{ContainerStatus, PodStatus};
use keelson_api::{Str, format_str};

pub use inbox::{Eviction, Inbox};
pub use worker::Worker;

/// A reason for programs and a message for people.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Why {
    pub reason: Str,
    pub message: Str,
}

impl Why {
    pub fn new(reason: impl Into<Str>, message: impl Display) -> Self {
        Self { reason: reason.into(), message: format_str!("{message}") }
    }
}

/// The runtime's part of an id such as `keelson://4f2a`.
pub fn bare_id(container_id: &str) -> Option<&str> {
    container_id.split_once("://").map(|(_, id)| id)
}

pub fn statuses(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    status.init_container_statuses.iter().chain(&status.container_statuses).chain(&status.ephemeral_container_statuses)
}
pub use status::EVICTED;
