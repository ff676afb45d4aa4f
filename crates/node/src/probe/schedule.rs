//! When a probe runs, and what its results add up to.

use std::time::{Duration, Instant};

use keelson_api::core::v1::Probe;

use super::seconds;

const FIRST_EARLY_PAUSE: Duration = Duration::from_millis(25);

/// Results count once a period, from one period after the initial delay. A container that has yet to pass is also
/// tried before then, at growing intervals, because most are up in far less than a period. Those tries can only help.
pub struct Schedule {
    period: Duration,
    thresholds: (i32, i32),
    counted_at: Instant,
    early: Option<(Instant, Duration)>,
    /// The latest result, and how often in a row it came.
    streak: (bool, i32),
}

impl Schedule {
    /// `first` is when the initial delay ends.
    pub fn new(probe: &Probe, first: Instant, eager: bool) -> Self {
        let period = seconds(probe.period_seconds.max(1));
        Self {
            period,
            thresholds: (probe.success_threshold, probe.failure_threshold),
            counted_at: first + period,
            early: eager.then_some((first, FIRST_EARLY_PAUSE)),
            streak: (false, 0),
        }
    }

    pub fn next(&self) -> Instant {
        self.early.map_or(self.counted_at, |(at, _)| at.min(self.counted_at))
    }

    pub fn is_early(&self) -> bool {
        self.next() < self.counted_at
    }

    /// Takes the result of the try that began at `began`, and gives the verdict once a threshold is met.
    pub fn record(&mut self, passed: Option<bool>, began: Instant) -> Option<bool> {
        if self.is_early() && passed != Some(true) {
            self.early = self.early.map(|(_, pause)| (began + pause, pause * 3 / 2));
            return None;
        }
        (self.early, self.counted_at) = (None, began + self.period);
        let passed = passed?;
        self.streak = (passed, if self.streak.0 == passed { self.streak.1.saturating_add(1) } else { 1 });
        (self.streak.1 >= if passed { self.thresholds.0 } else { self.thresholds.1 }).then_some(passed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The millisecond of the first verdict on a container that is up from `up_at` on.
    fn first_verdict(probe: &str, eager: bool, up_at: u128) -> (u128, bool) {
        let probe = format!("{{periodSeconds: 10, failureThreshold: 3, {probe}}}");
        let start = Instant::now();
        let mut schedule = Schedule::new(&keelson_api::yaml::parse(&probe).unwrap(), start + seconds(2), eager);
        loop {
            let (at, millis) = (schedule.next(), schedule.next().duration_since(start).as_millis());
            if let Some(verdict) = schedule.record(Some(millis >= up_at), at) {
                return (millis, verdict);
            }
        }
    }

    #[test]
    fn early_tries_only_help() {
        assert_eq!(first_verdict("successThreshold: 1", true, 0), (2000, true));
        assert_eq!(first_verdict("successThreshold: 1", true, 2100), (2118, true));
        assert_eq!(first_verdict("successThreshold: 2", true, 0), (12_000, true));
        assert_eq!(first_verdict("successThreshold: 1", true, u128::MAX), (32_000, false));
        assert_eq!(first_verdict("successThreshold: 1", false, u128::MAX), (32_000, false));
    }
}
