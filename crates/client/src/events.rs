//! Reports what a component did, as Events. Recording never waits and never fails.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::{fmt::Display, sync::Arc};

use keelson_api::core::v1::{Event, EventSource, ObjectReference};
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::{MicroTime, Served, Str, Time, format_str, names};
use serde_json::json;
use tokio::sync::{Semaphore, mpsc};

use crate::{Client, Patch};

/// Events beyond this many unsent ones are dropped.
const BACKLOG: usize = 8192;
const CONCURRENT_WRITES: usize = 32;
const REMEMBERED_OBJECTS: usize = 1024;
const REMEMBERED_PER_OBJECT: usize = 12;
/// An object may get a burst of events of each type, and then one more for each interval.
const BURST: i64 = 25;
const INTERVAL_SECONDS: i64 = 300;

#[derive(Clone)]
pub struct Recorder(mpsc::Sender<Box<Report>>);

struct Report {
    about: ObjectReference,
    type_: &'static str,
    reason: Str,
    message: Str,
}

impl Recorder {
    /// `host` names the node of a component that runs on each, and is otherwise empty.
    pub fn new(client: Client, component: &str, host: &str) -> Self {
        let (sender, reports) = mpsc::channel(BACKLOG);
        tokio::spawn(send(client, EventSource { component: component.into(), host: host.into() }, reports));
        Self(sender)
    }

    pub fn normal<T: Served>(&self, about: &T, reason: &str, message: impl Display) {
        self.record(ObjectReference::to(T::resource(), about.meta()), "Normal", reason, &message);
    }

    pub fn warning<T: Served>(&self, about: &T, reason: &str, message: impl Display) {
        self.record(ObjectReference::to(T::resource(), about.meta()), "Warning", reason, &message);
    }

    /// `type_` is `Normal` or `Warning`.
    pub fn record(&self, about: ObjectReference, type_: &'static str, reason: &str, message: &dyn Display) {
        let report = Report { about, type_, reason: reason.into(), message: format_str!("{message}") };
        if self.0.try_send(Box::new(report)).is_err() {
            tracing::debug!("dropped a {reason} event: too many are waiting");
        }
    }
}

async fn send(client: Client, source: EventSource, mut reports: mpsc::Receiver<Box<Report>>) {
    let (mut memory, writers) = (Memory::default(), Arc::new(Semaphore::new(CONCURRENT_WRITES)));
    while let Some(report) = reports.recv().await {
        let Some(event) = memory.event_for(*report, &source, MicroTime::now()) else { continue };
        let (client, permit) = (client.clone(), writers.clone().acquire_owned().await);
        tokio::spawn(async move {
            let repeat = Patch::Merge(json!({"count": event.count, "lastTimestamp": event.last_timestamp.to_string()}));
            // The earlier event may have expired.
            if (event.count == 1 || client.patch::<Event>(&event.metadata, "", repeat).await.is_err())
                && let Err(error) = client.create(event).await
            {
                tracing::debug!("cannot record an event: {error}");
            }
            drop(permit);
        });
    }
}

/// What was said lately, by object and type. The older half is forgotten whenever the newer fills.
#[derive(Default)]
struct Memory {
    newer: HashMap<Subject, Said>,
    older: HashMap<Subject, Said>,
    last_stamp: i64,
}

type Subject = (Str, Str, &'static str);

#[derive(Default)]
struct Said {
    /// The second up to which the object's allowance is spent.
    spent_until: i64,
    series: Vec<Series>,
}

struct Series {
    digest: u64,
    stamp: i64,
    count: i32,
}

impl Memory {
    /// A repeat keeps the name of the first and counts up. Gives nothing once the object has had its share.
    fn event_for(&mut self, report: Report, source: &EventSource, now: MicroTime) -> Option<Event> {
        let Report { about, type_, reason, message } = report;
        if self.newer.len() >= REMEMBERED_OBJECTS {
            self.older = std::mem::take(&mut self.newer);
        }
        let subject = (about.uid.clone(), about.name.clone(), type_);
        let said = self.newer.entry(subject).or_insert_with_key(|key| self.older.remove(key).unwrap_or_default());

        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one((&about.field_path, &reason, &message));
        self.last_stamp = now.unix_micros().max(self.last_stamp + 1);
        let mut series = match said.series.iter().position(|series| series.digest == digest) {
            Some(at) => said.series.remove(at),
            None => Series { digest, stamp: self.last_stamp, count: 0 },
        };
        series.count = series.count.saturating_add(1);
        let (stamp, count) = (series.stamp, series.count);
        said.series.truncate(REMEMBERED_PER_OBJECT - 1);
        said.series.insert(0, series);

        let second = Time::from(now).unix();
        let spent_until = said.spent_until.max(second) + INTERVAL_SECONDS;
        if spent_until > second + BURST * INTERVAL_SECONDS {
            return None;
        }
        said.spent_until = spent_until;

        let namespace = if about.namespace.is_empty() { "default" } else { &about.namespace };
        let name = format!("{}.{:x}", about.name, stamp * 1000);
        let name = if names::dns_subdomain(&name).is_ok() { name } else { format!("event.{stamp:x}") };
        Some(Event {
            metadata: ObjectMeta::named(namespace, &name),
            involved_object: about,
            type_: type_.into(),
            reason,
            message,
            count,
            first_timestamp: MicroTime::from_unix_micros(stamp).into(),
            last_timestamp: now.into(),
            reporting_component: source.component.clone(),
            reporting_instance: source.host.clone(),
            source: source.clone(),
            ..Event::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_count_up_and_a_flood_is_thinned() {
        let mut memory = Memory::default();
        let mut say = |message: &str, second: i64| {
            let about = ObjectReference { name: "web".into(), ..ObjectReference::default() };
            let report = Report { about, type_: "Warning", reason: "Failed".into(), message: message.into() };
            memory.event_for(report, &EventSource::default(), Time::from_unix(second).into())
        };
        let [first, other, repeat] = [("a", 1000), ("b", 1000), ("a", 1000)].map(|(text, at)| say(text, at).unwrap());
        assert_ne!(first.metadata.name, other.metadata.name);
        assert_eq!((&repeat.metadata.name, repeat.count), (&first.metadata.name, 2));
        assert_eq!((0..100).filter_map(|_| say("a", 1001)).count(), 22);
        assert_eq!(say("a", 1400).unwrap().count, 103);
    }
}
