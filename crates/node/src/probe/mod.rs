//! Probes and hooks.

mod action;
mod grpc;
mod http;
mod schedule;

use std::fmt;
use std::time::{Duration, Instant, SystemTime};

use keelson_api::core::v1::{Container, Probe};

use action::Outcome;
pub use action::Target;
use schedule::Schedule;

/// Longer than anything waits, and short enough to add to any instant.
const CENTURY_SECONDS: i64 = 100 * 365 * 86400;

/// A number of seconds from the API, made safe for arithmetic.
pub fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().clamp(0, CENTURY_SECONDS).unsigned_abs())
}

pub async fn sleep_until(deadline: SystemTime) {
    if let Ok(left) = deadline.duration_since(SystemTime::now()) {
        tokio::time::sleep(left).await;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Startup,
    Readiness,
    Liveness,
}

impl Kind {
    pub fn of(self, container: &Container) -> Option<&Probe> {
        match self {
            Self::Startup => container.startup_probe.as_deref(),
            Self::Readiness => container.readiness_probe.as_deref(),
            Self::Liveness => container.liveness_probe.as_deref(),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, out)
    }
}

/// What the probes have made of one run of a container.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Health {
    pub started: bool,
    pub ready: bool,
    /// The probe that wants the container restarted.
    pub failed: Option<Kind>,
}

impl Health {
    pub fn before_probes(container: &Container) -> Self {
        let started = container.startup_probe.is_none();
        Self { started, ready: started && container.readiness_probe.is_none(), failed: None }
    }
}

pub fn has_probes(container: &Container) -> bool {
    [Kind::Startup, Kind::Readiness, Kind::Liveness].iter().any(|kind| kind.of(container).is_some())
}

pub type Change<'a> = &'a dyn Fn(&mut Health);

/// Probes one run of a container.
pub struct Prober<'a> {
    pub target: Target,
    pub container: &'a Container,
    pub started_at: SystemTime,
    /// Applies a change to the run's health.
    pub update: &'a (dyn Fn(Change) + Send + Sync),
    pub complain: &'a (dyn Fn(String) + Send + Sync),
}

impl Prober<'_> {
    pub async fn run(&self, known: Health) {
        if !known.started {
            if !self.verdicts(Kind::Startup, true, |_| true).await {
                return (self.update)(&|health| health.failed = Some(Kind::Startup));
            }
            (self.update)(&|health| (health.started, health.ready) = (true, self.container.readiness_probe.is_none()));
        }
        let readiness = self.verdicts(Kind::Readiness, !known.ready, |ready| {
            (self.update)(&|health| health.ready = ready);
            false
        });
        let liveness = async {
            if !self.verdicts(Kind::Liveness, false, |alive| !alive).await {
                (self.update)(&|health| health.failed = Some(Kind::Liveness));
            }
        };
        tokio::join!(readiness, liveness);
    }

    /// Probes until `is_final` accepts a verdict, and returns that. An absent probe passes.
    async fn verdicts(&self, kind: Kind, eager: bool, is_final: impl Fn(bool) -> bool) -> bool {
        let Some(probe) = kind.of(self.container) else { return true };
        // After a slow start or an adoption the initial delay is long past, and the first period begins now.
        let delay = seconds(probe.initial_delay_seconds).saturating_sub(self.started_at.elapsed().unwrap_or_default());
        let mut schedule = Schedule::new(probe, Instant::now() + delay, eager);
        loop {
            tokio::time::sleep_until(schedule.next().into()).await;
            let began = Instant::now();
            let (passed, complaint) = match Box::pin(self.target.probe(probe)).await {
                Outcome::Passed => (Some(true), None),
                Outcome::Failed(why) => (Some(false), Some(format!("{kind} probe failed: {why}"))),
                Outcome::Unknown(why) => (None, Some(format!("{kind} probe errored: {why}"))),
            };
            complaint.filter(|_| !schedule.is_early()).into_iter().for_each(self.complain);
            if let Some(verdict) = schedule.record(passed, began).filter(|&verdict| is_final(verdict)) {
                return verdict;
            }
        }
    }
}
