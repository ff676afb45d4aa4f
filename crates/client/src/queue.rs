//! Keys waiting to be reconciled.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::{fmt::Debug, hash::Hash, sync::Arc, time::Duration};

use keelson_api::{ApiError, ApiResult};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

const FIRST_RETRY: Duration = Duration::from_millis(5);
const SLOWEST_RETRY: Duration = Duration::from_secs(300);

/// A key that is added many times runs once, never beside itself, and again if it was added while it ran.
pub struct WorkQueue<K>(Arc<(Mutex<State<K>>, Notify)>);

struct State<K> {
    ready: VecDeque<K>,
    /// Keys in `ready`, and running keys that must run again.
    wanted: HashSet<K>,
    running: HashSet<K>,
    timers: BTreeSet<(Instant, K)>,
    due: HashMap<K, Instant>,
    failures: HashMap<K, u32>,
}

impl<K> Clone for WorkQueue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> Default for WorkQueue<K> {
    fn default() -> Self {
        let state = State {
            ready: VecDeque::new(),
            wanted: HashSet::new(),
            running: HashSet::new(),
            timers: BTreeSet::new(),
            due: HashMap::new(),
            failures: HashMap::new(),
        };
        Self(Arc::new((Mutex::new(state), Notify::new())))
    }
}

impl<K: Clone + Ord + Hash> State<K> {
    fn add(&mut self, key: K) {
        if self.wanted.insert(key.clone()) && !self.running.contains(&key) {
            self.ready.push_back(key);
        }
    }

    fn add_at(&mut self, key: K, when: Instant) {
        if self.due.get(&key).is_none_or(|&earlier| when < earlier) {
            if let Some(later) = self.due.insert(key.clone(), when) {
                self.timers.remove(&(later, key.clone()));
            }
            self.timers.insert((when, key));
        }
    }

    /// Readies the keys whose time has come, and gives the next such time.
    fn fire_timers(&mut self) -> Option<Instant> {
        let now = Instant::now();
        while self.timers.first()?.0 <= now {
            let (_, key) = self.timers.pop_first()?;
            self.due.remove(&key);
            self.add(key);
        }
        self.timers.first().map(|(when, _)| *when)
    }

    fn fire_all_timers(&mut self) {
        self.due.clear();
        std::mem::take(&mut self.timers).into_iter().for_each(|(_, key)| self.add(key));
    }

    fn start(&mut self) -> Option<K> {
        let key = self.ready.pop_front()?;
        self.wanted.remove(&key);
        self.running.insert(key.clone());
        Some(key)
    }

    fn finish(&mut self, key: K, failed: bool) {
        self.running.remove(&key);
        if self.wanted.contains(&key) {
            self.ready.push_back(key.clone());
        }
        let failures = self.failures.remove(&key).unwrap_or(0);
        if failed {
            self.failures.insert(key.clone(), failures.saturating_add(1));
            let pause = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(failures)).min(SLOWEST_RETRY);
            self.add_at(key, Instant::now() + pause);
        }
    }
}

impl<K: Clone + Ord + Hash + Debug + Send + 'static> WorkQueue<K> {
    pub fn add(&self, key: K) {
        self.0.0.lock().add(key);
        self.0.1.notify_one();
    }

    pub fn add_all(&self, keys: impl IntoIterator<Item = K>) {
        keys.into_iter().for_each(|key| self.add(key));
    }

    /// Of several times for one key, the earliest counts.
    pub fn add_after(&self, key: K, delay: Duration) {
        if let Some(when) = Instant::now().checked_add(delay) {
            self.0.0.lock().add_at(key, when);
            self.0.1.notify_one();
        }
    }

    /// Reconciles keys for ever, at most `concurrency` at once. One that fails or panics is retried ever more slowly.
    pub async fn run<F>(&self, name: &'static str, concurrency: usize, reconcile: impl Fn(K) -> F)
    where
        F: Future<Output = ApiResult<()>> + Send + 'static,
    {
        let (state, changed) = &*self.0;
        let (mut tasks, mut keys, mut jumps) = (JoinSet::new(), HashMap::new(), crate::clock::jumps());
        loop {
            let next_timer = state.lock().fire_timers();
            while tasks.len() < concurrency {
                let Some(key) = state.lock().start() else { break };
                keys.insert(tasks.spawn(reconcile(key.clone())).id(), key);
            }
            tokio::select! {
                () = changed.notified() => {}
                // Most delays stand for a time of day, and a key that runs early is only planned again.
                _ = jumps.changed() => state.lock().fire_all_timers(),
                () = sleep_until(next_timer.unwrap_or_else(Instant::now)), if next_timer.is_some() => {}
                Some(joined) = tasks.join_next_with_id() => {
                    let (id, outcome) = joined.unwrap_or_else(|panic| (panic.id(), Err(ApiError::internal(panic))));
                    if let Some(key) = keys.remove(&id) {
                        outcome.as_ref().err().inspect(|error| report(name, &key, error));
                        state.lock().finish(key, outcome.is_err());
                    }
                }
            }
        }
    }
}

/// Losing a race with another writer is routine.
fn report(name: &str, key: &dyn Debug, error: &ApiError) {
    if matches!(error.code(), 404 | 409) || error.has_cause("NamespaceTerminating") {
        tracing::debug!("{name} will retry {key:?}: {error}");
    } else {
        tracing::warn!("{name} will retry {key:?}: {error}");
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    /// Runs the queue for a minute of simulated time, and gives the millisecond at which each run began.
    async fn runs(queue: &WorkQueue<u8>, work: fn(WorkQueue<u8>, usize) -> ApiResult<()>) -> Vec<(u8, u128)> {
        let (log, start) = (Mutex::new(Vec::new()), Instant::now());
        let reconcile = |key| {
            let (queue, earlier) = (queue.clone(), log.lock().len());
            log.lock().push((key, start.elapsed().as_millis()));
            async move {
                let outcome = work(queue, earlier);
                sleep(Duration::from_millis(100)).await;
                outcome
            }
        };
        timeout(Duration::from_secs(60), queue.run("test", 4, reconcile)).await.unwrap_err();
        log.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_added_while_it_runs_runs_once_more_afterwards() {
        let queue = WorkQueue::default();
        [1, 1, 2].into_iter().for_each(|key| queue.add(key));
        let add_again = |queue: WorkQueue<u8>, earlier| {
            (0..3).filter(|_| earlier == 0).for_each(|_| queue.add(1));
            Ok(())
        };
        assert_eq!(runs(&queue, add_again).await, [(1, 0), (2, 0), (1, 100)]);
    }

    #[tokio::test(start_paused = true)]
    async fn failures_and_panics_back_off_and_the_earliest_timer_wins() {
        let queue = WorkQueue::default();
        [9, 1, 5].into_iter().for_each(|seconds| queue.add_after(1, Duration::from_secs(seconds)));
        let fail_twice = |_, earlier| match earlier {
            0 => panic!("on purpose"),
            1 => Err(ApiError::internal("on purpose")),
            _ => Ok(()),
        };
        assert_eq!(runs(&queue, fail_twice).await, [(1, 1000), (1, 1005), (1, 1115)]);
    }
}
