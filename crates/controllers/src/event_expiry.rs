//! Deletes each Event an hour after its last change. One timer serves them all.

use std::{sync::Arc, time::Duration};

use keelson_api::core::v1::Event;
use keelson_api::meta::v1::DeleteOptions;
use keelson_api::{Served, Time};
use keelson_client::WorkQueue;

use crate::executor::Executor;
use crate::plan::{Plan, Step};

const LIFETIME_SECONDS: i64 = 3600;
/// Events that expire close together go in one sweep.
const SWEEP_GAP_SECONDS: i64 = 60;

pub async fn run(executor: Executor) {
    let (events, queue) = (executor.caches.of::<Event>(), WorkQueue::default());
    events.synced().await;
    let timer = queue.clone();
    events.on_change(move |old, _| {
        if old.is_none() {
            timer.add_after((), Duration::from_secs(LIFETIME_SECONDS.unsigned_abs()));
        }
    });
    queue.add(());
    executor.drive(&queue, move |()| plan(&events.all(), Time::now())).await;
}

fn plan(events: &[Arc<Event>], now: Time) -> Plan {
    let expiries = events.iter().filter(|event| !event.metadata.is_deleting());
    let expiries = expiries.map(|event| (event, last_change(event, now).plus_seconds(LIFETIME_SECONDS)));
    let next = expiries.clone().map(|(_, expiry)| expiry).filter(|expiry| *expiry > now).min();
    let expired = expiries.filter(|(_, expiry)| *expiry <= now);
    let delete = |event: &Event| Step::delete_unchanged(Event::resource(), &event.metadata, DeleteOptions::default());
    Plan::at_once(expired.map(|(event, _)| delete(event)))
        .again_at(next.map(|next| next.max(now.plus_seconds(SWEEP_GAP_SECONDS))))
}

/// Times that the reporter gave count only if they have passed, so that a wrong clock keeps nothing for ever.
fn last_change(event: &Event, now: Time) -> Time {
    let written = event.metadata.managed_fields.iter().filter_map(|entry| entry.time);
    let repeated = event.series.iter().map(|series| Time::from(series.last_observed_time));
    let times = written.chain(repeated).chain([event.last_timestamp]);
    times.filter(|time| *time <= now).fold(event.metadata.creation_timestamp, Time::max)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{now, object, outline};

    #[test]
    fn events_go_an_hour_after_their_last_change() {
        let check = |created: i64, repeated: i64, expected: &str| {
            let [created, repeated] = [created, repeated].map(Time::from_unix);
            let event =
                object("e", &format!("creationTimestamp: '{created}'"), &format!("lastTimestamp: '{repeated}'"));
            assert_eq!(outline(&plan(&[event], now())), expected);
        };
        check(6400, 0, "delete e");
        check(6400, 7000, "again at 10600");
        check(6401, 0, "again at 10060");
        check(6400, 99_999, "delete e");
        assert_eq!(outline(&plan(&[], now())), "");
    }
}
