//! Priority and fairness: each priority level has a number of seats, and its flows take turns at them.

mod classify;
mod defaults;
mod level;
mod shares;
pub(crate) mod upkeep;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_api::flowcontrol::v1::PriorityLevelConfiguration;
use keelson_api::{ApiError, ApiResult, Cluster, Str};
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub(crate) use self::classify::{Flow, classify};

const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// How long demand is watched before seats are lent by it.
const LENDING_PERIOD: Duration = Duration::from_secs(10);

type Level = level::Level<oneshot::Sender<Seat>>;

pub(crate) struct Seating {
    seats: usize,
    state: Mutex<State>,
}

struct State {
    /// By name, with the revision of the configuration by which each got its seats.
    levels: HashMap<Str, (u64, Arc<Mutex<Level>>)>,
    divided: Instant,
}

/// The right to be served, until this is dropped.
pub(crate) struct Seat(Option<Arc<Mutex<Level>>>);

impl Seating {
    pub(crate) fn new(seats: usize) -> Self {
        Self { seats, state: Mutex::new(State { levels: HashMap::new(), divided: Instant::now() }) }
    }

    /// An exempt flow needs no seat.
    pub(crate) async fn seat(&self, flow: &Flow, cluster: &dyn Cluster) -> ApiResult<Option<Seat>> {
        let Some(limited) = &flow.level.spec.limited else { return Ok(None) };
        let Some(level) = self.level(&flow.level, cluster) else { return Ok(None) };
        let turned_away = |why: &str| {
            let message = format!(
                "Too many requests, please try again later: the priority level {} {why}",
                flow.level.metadata.name
            );
            ApiError::new(429, "TooManyRequests", message).retry_after(1)
        };
        let turn = {
            let (mut held, (waiter, turn)) = (level.lock(), oneshot::channel());
            if held.try_seat() {
                None
            } else if limited
                .limit_response
                .queuing
                .as_ref()
                .is_some_and(|queuing| held.enqueue(flow.hash, queuing, waiter))
            {
                Some(turn)
            } else {
                return Err(turned_away("is full"));
            }
        };
        let Some(turn) = turn else {
            let seat = Seat(Some(level));
            // Most requests never wait for anything. Unless those that have arrived meanwhile are counted first, a
            // flood would pile up in the runtime's own queue, where nothing is fair.
            tokio::task::yield_now().await;
            return Ok(Some(seat));
        };
        let seat = tokio::time::timeout(LONGEST_WAIT, turn).await.ok().and_then(Result::ok);
        seat.map(Some).ok_or_else(|| turned_away("had no seat in time"))
    }

    /// Divides the seats anew if the level has changed, or if that is due. So there is no timer.
    fn level(&self, wanted: &PriorityLevelConfiguration, cluster: &dyn Cluster) -> Option<Arc<Mutex<Level>>> {
        let mut state = self.state.lock();
        let is_known = state
            .levels
            .get(&wanted.metadata.name)
            .is_some_and(|(revision, _)| *revision >= wanted.metadata.revision());
        if !is_known || state.divided.elapsed() > LENDING_PERIOD {
            let configured: Vec<Arc<PriorityLevelConfiguration>> = cluster.list("").collect();
            let levels: Vec<_> =
                configured.iter().map(|own| state.levels.remove(&own.metadata.name).unwrap_or_default().1).collect();
            let demands: Vec<_> =
                configured.iter().zip(&levels).map(|(own, level)| (&own.spec, level.lock().peak)).collect();
            *state = State { levels: HashMap::new(), divided: Instant::now() };
            for ((own, level), limit) in configured.iter().zip(levels).zip(shares::divide(self.seats, &demands)) {
                let mut held = level.lock();
                (held.limit, held.peak) = (limit, held.demand());
                hand_out(&level, &mut held);
                state.levels.insert(own.metadata.name.clone(), (own.metadata.revision(), level.clone()));
            }
        }
        state.levels.get(&wanted.metadata.name).map(|(_, level)| level.clone())
    }
}

fn hand_out(level: &Arc<Mutex<Level>>, held: &mut Level) {
    while let Some(waiter) = held.seat_next() {
        if let Err(mut unwanted) = waiter.send(Seat(Some(level.clone()))) {
            // Dropping it as it is would take the lock that we hold.
            unwanted.0 = None;
            held.leave();
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Some(level) = &self.0 {
            let mut held = level.lock();
            held.leave();
            hand_out(level, &mut held);
        }
    }
}
