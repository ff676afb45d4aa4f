//! What a worker knows that neither the API nor the runtime does. Losing it costs at most a repeated try.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use keelson_api::core::v1::Container;
use keelson_api::{Str, Time};

use super::sizes::Sizes;
use super::{Eviction, Why};
use crate::probe::Health;

const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// The wait after so many crashes or failed pulls in a row.
pub fn back_off(failures: u32) -> Duration {
    doubled(FIRST_BACK_OFF, failures).min(LONGEST_BACK_OFF)
}

/// The wait after so many failures of work that is cheap to try again.
pub fn retry_pause(failures: u32) -> Duration {
    doubled(FIRST_RETRY, failures).min(LONGEST_RETRY)
}

fn doubled(first: Duration, failures: u32) -> Duration {
    failures.checked_sub(1).map_or(Duration::ZERO, |repeats| first * (1 << repeats.min(16)))
}

#[derive(Default)]
pub struct Memory {
    /// The API no longer has the pod.
    pub gone: bool,
    pub start_time: Time,
    /// Why the node would not admit the pod.
    pub rejection: Option<Why>,
    /// Why no container may start: a field that cannot be honoured.
    pub refusal: Option<Why>,
    pub eviction: Option<Arc<Eviction>>,
    pub ending: Option<Ending>,
    pub ephemeral: Vec<Container>,
    pub sizes: Sizes,
    /// Sandboxes and containers are made and removed one step at a time.
    pub busy: Option<Busy>,
    /// Failures of such steps, other than starting a container.
    pub stalled: Option<Retry>,
    pub volumes: Volumes,
    /// Those of the latest sandbox, which forgets them when it stops.
    pub addresses: Vec<std::net::IpAddr>,
    /// By container name.
    pub setbacks: BTreeMap<Str, Setback>,
    /// By container id.
    pub runs: BTreeMap<String, RunNotes>,
    /// The network and the volumes have been given up.
    pub released: bool,
    pub removed: bool,
}

impl Memory {
    /// They were measured by a clock that has been set since.
    pub fn forget_pauses(&mut self) {
        let setbacks = self.setbacks.values_mut().map(|setback| &mut setback.retry);
        setbacks
            .chain(&mut self.stalled)
            .chain(&mut self.volumes.retry)
            .for_each(|retry| retry.at = SystemTime::UNIX_EPOCH);
    }
}

/// The pod's containers are to stop for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ending {
    pub by: SystemTime,
    pub past_deadline: bool,
}

pub enum Busy {
    Starting { container: Str, attempt: u32 },
    Otherwise,
}

#[derive(Clone, Copy, Debug)]
pub struct Retry {
    pub failures: u32,
    pub at: SystemTime,
}

impl Retry {
    pub fn after(earlier: Option<Self>, pause: fn(u32) -> Duration, now: SystemTime) -> Self {
        let failures = earlier.map_or(1, |earlier| earlier.failures.saturating_add(1));
        Self { failures, at: now + pause(failures) }
    }
}

#[derive(Default)]
pub struct Volumes {
    pub usable: bool,
    pub updating: bool,
    pub current: bool,
    /// When current content must be renewed, or a failed update tried again.
    pub due: Option<SystemTime>,
    pub retry: Option<Retry>,
}

/// Why a container could not be created.
pub struct Setback {
    pub why: Why,
    pub image: Str,
    pub since: SystemTime,
    pub retry: Retry,
}

#[derive(Default)]
pub struct RunNotes {
    /// Absent for a container without probes.
    pub health: Option<Health>,
    pub stopping_by: Option<SystemTime>,
    /// We stopped it in order to start it again, so its exit code does not matter.
    pub restart_anyway: bool,
    pub back_off_announced: bool,
    pub termination_message: Option<String>,
}
