//! How long calls took, by what they were.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use keelson_api::ApiResult;
use parking_lot::Mutex;

#[derive(Default)]
pub struct Timings(Mutex<BTreeMap<&'static str, Calls>>);

#[derive(Default)]
struct Calls {
    times: Vec<Duration>,
    failures: usize,
}

/// The least time within which that many of a hundred lie.
pub fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    times.sort_unstable();
    times.get((times.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or_default()
}

impl Timings {
    /// A lost race, or an object that has just gone, is an answer like any other.
    pub async fn time<T>(&self, what: &'static str, call: impl Future<Output = ApiResult<T>>) -> ApiResult<T> {
        let (began, outcome) = (Instant::now(), call.await);
        let mut all = self.0.lock();
        let calls = all.entry(what).or_default();
        calls.times.push(began.elapsed());
        calls.failures += usize::from(outcome.as_ref().is_err_and(|error| !matches!(error.code(), 404 | 409)));
        outcome
    }

    /// Prints the calls since the last report.
    pub fn report(&self, title: &str, period: Duration) {
        println!(
            "\n{title}, {period:.1?}\n{:16}{:>9}{:>10}{:>10}{:>10}{:>8}",
            "", "calls", "a second", "p50", "p99", "failed"
        );
        for (what, Calls { mut times, failures }) in std::mem::take(&mut *self.0.lock()) {
            let (count, [usual, slow]) = (times.len(), [50, 99].map(|percent| percentile(&mut times, percent)));
            println!(
                "{what:16}{count:9}{:10.0}{usual:>10.1?}{slow:>10.1?}{failures:8}",
                count as f64 / period.as_secs_f64()
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_one_of_the_times() {
        let mut times = Vec::from_iter((1..=200).rev().map(Duration::from_secs));
        assert_eq!([50, 99, 100].map(|percent| percentile(&mut times, percent).as_secs()), [100, 198, 200]);
        assert_eq!(percentile(&mut [], 99), Duration::ZERO);
    }
}
