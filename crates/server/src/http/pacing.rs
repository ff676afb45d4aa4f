//! Spreads out the small writes of many busy watches, so that each carries several events.
//!
//! A write costs a TLS record, a system call and a packet, whatever its size. One watch, or a few, never wait.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Each write books this much of a timetable that all watches share, which allows 5,000 a second.
const SLOT: Duration = Duration::from_micros(200);
/// The timetable may run this far ahead before any watch rests.
const BURST: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_millis(40);

#[derive(Default)]
pub(super) struct Pacer {
    booked_until: Mutex<Option<Instant>>,
}

impl Pacer {
    /// Counts a write, and gives the time until which its watch should gather events, if it should.
    pub(super) fn rest_after_write(&self, now: Instant) -> Option<Instant> {
        let mut booked = self.booked_until.lock();
        let until = (booked.unwrap_or(now).max(now) + SLOT).min(now + LONGEST_REST);
        *booked = Some(until);
        (until > now + BURST).then_some(until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_crowd_rests_and_not_for_long() {
        let (pacer, start) = (Pacer::default(), Instant::now());
        let at = |millis: u64| start + Duration::from_millis(millis);
        let last_of =
            |writes: usize, millis: u64| (0..writes).map(|_| pacer.rest_after_write(at(millis))).max().flatten();
        assert!((0..1000).all(|millis| last_of(5, millis).is_none()));
        assert_eq!(last_of(50, 2000), None);
        assert_eq!(last_of(50, 2000), Some(at(2020)));
        assert_eq!(last_of(10_000, 2000), Some(at(2040)));
        assert_eq!(last_of(1, 2040), None);
    }
}
