//! Clients that record all that they see.

use std::io::{BufRead, BufReader};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::checker::{Call, Event, Held, History, KEYS, Kind, Outcome, Timed};
use crate::harness::shorthand::*;

const CLIENTS: usize = 6;
const PATIENCE: Duration = Duration::from_millis(1500);
const OURS: &str = "labelSelector=recorded";

pub struct Recorder {
    servers: Vec<Api>,
    start: (Instant, u64),
    calls: Mutex<Vec<Timed>>,
    values: AtomicU64,
    is_over: AtomicBool,
    /// The revision of the last event, once that is known.
    end: AtomicU64,
    /// By server.
    pub answered: Vec<AtomicUsize>,
    pub unanswered: AtomicUsize,
}

fn key_of(object: &Value) -> usize {
    name(object).parse().unwrap()
}

fn value_of(object: &Value) -> u64 {
    text(&object["data"]["value"]).parse().unwrap()
}

impl Recorder {
    /// Runs clients on every server while `disturb` does, which must leave the servers mended.
    pub fn record(servers: Vec<Api>, seed: u64, disturb: impl FnOnce(&Self)) -> History {
        let this = &Self {
            start: (Instant::now(), revision(&servers[0].get(CONFIG_MAPS))),
            answered: servers.iter().map(|_| 0.into()).collect(),
            servers,
            calls: Mutex::default(),
            values: 1.into(),
            is_over: false.into(),
            end: u64::MAX.into(),
            unanswered: 0.into(),
        };
        std::thread::scope(|scope| {
            let random = |number: usize| Rng::with_seed(seed * 100 + number as u64);
            let clients =
                Vec::from_iter((0..CLIENTS).map(|number| scope.spawn(move || this.act(number, random(number)))));
            let watchers =
                Vec::from_iter((0..3).map(|number| scope.spawn(move || this.watch(random(CLIENTS + number)))));
            let ending = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                disturb(this);
                this.is_over.store(true, SeqCst);
                clients.into_iter().for_each(|client| client.join().unwrap());
                let last = json!({"metadata": {"generateName": "last-", "labels": {"recorded": ""}}});
                wait_for("a last write", || {
                    Some(this.send(0, "POST", "", Some(last.clone()))?.1).filter(|own| own["kind"] == "ConfigMap")
                })
            }));
            this.is_over.store(true, SeqCst);
            this.end.store(ending.as_ref().map_or(0, revision), SeqCst);
            ending.unwrap();
            let watches = watchers.into_iter().map(|watcher| watcher.join().unwrap()).collect();
            History { watches, log: this.watch(random(99)), calls: this.calls.lock().unwrap().clone() }
        })
    }

    /// `None` if the outcome is unknown.
    fn send(&self, server: usize, method: &str, rest: &str, body: Option<Value>) -> Option<(u16, Value)> {
        let request = self.servers[server].request(method, &format!("{CONFIG_MAPS}{rest}")).timeout(PATIENCE);
        let response = request.body(body.map(|own| own.to_string()).unwrap_or_default()).send().ok()?;
        let code = Some(response.status().as_u16()).filter(|code| *code < 500)?;
        assert!(matches!(code, 200 | 201 | 404 | 409), "{method} {rest}: {code}");
        Some((code, serde_json::from_slice(&response.bytes().ok()?).unwrap()))
    }

    fn act(&self, number: usize, mut random: Rng) {
        let (server, mut known) = (number % self.servers.len(), [None; KEYS]);
        let now = || self.start.0.elapsed().as_nanos() as i64;
        while !self.is_over.load(SeqCst) {
            let (key, began) = (random.usize(..KEYS), now());
            let call = match random.u8(..10) {
                0 => self.list(server),
                1..5 => self.send(server, "GET", &format!("/{key}"), None).map(|(code, object)| {
                    known[key] = (code == 200).then(|| (value_of(&object), revision(&object)));
                    Call::Read { key, found: known[key].map(|(value, _)| value) }
                }),
                choice => Some(self.swap(server, key, &mut known[key], choice == 5)),
            };
            let is_answered = !matches!(call, None | Some(Call::Swap { outcome: Outcome::Unknown, .. }));
            self.calls.lock().unwrap().extend(call.map(|call| Timed { began, ended: now(), call }));
            if is_answered { &self.answered[server] } else { &self.unanswered }.fetch_add(1, SeqCst);
            std::thread::sleep(Duration::from_millis(if is_answered { random.u64(..5) } else { 50 }));
        }
    }

    fn list(&self, server: usize) -> Option<Call> {
        let (list, mut found) = (self.send(server, "GET", &format!("?{OURS}"), None)?.1, [None; KEYS]);
        items(&list["items"]).iter().for_each(|object| found[key_of(object)] = Some(value_of(object)));
        Some(Call::List { found, revision: revision(&list) })
    }

    /// `known` is the value and the revision that this client last saw.
    fn swap(&self, server: usize, key: usize, known: &mut Option<(u64, u64)>, deletes: bool) -> Call {
        let (from, version) = (known.map(|own| own.0), known.map(|own| own.1.to_string()));
        let to: Held = (from.is_none() || !deletes).then(|| self.values.fetch_add(1, SeqCst));
        let metadata = json!({"name": key.to_string(), "resourceVersion": version, "labels": {"recorded": ""}});
        let object = json!({"metadata": metadata, "data": {"value": to.unwrap_or(0).to_string()}});
        let answer = match (from, to) {
            (None, _) => self.send(server, "POST", "", Some(object)),
            (_, Some(_)) => self.send(server, "PUT", &format!("/{key}"), Some(object)),
            (_, None) => self.send(
                server,
                "DELETE",
                &format!("/{key}"),
                Some(json!({"preconditions": {"resourceVersion": version}})),
            ),
        };
        let outcome = match answer {
            Some((..300, object)) => {
                *known = to.map(|value| (value, revision(&object)));
                Outcome::Done(known.map(|own| own.1))
            }
            Some(_) => Outcome::Refused,
            None => Outcome::Unknown,
        };
        Call::Swap { key, from, to, outcome }
    }

    /// Resumes on any server, both after a failure and of its own accord.
    fn watch(&self, mut random: Rng) -> Vec<Event> {
        let (mut position, mut events, mut idle_rounds) = (self.start.1, Vec::new(), 0);
        while position < self.end.load(SeqCst) {
            let path = format!("{CONFIG_MAPS}?{OURS}&watch=1&resourceVersion={position}&timeoutSeconds=1");
            let response = random.choice(&self.servers).unwrap().request("GET", &path).timeout(PATIENCE * 2).send();
            let lines = response.into_iter().flat_map(|own| BufReader::new(own).lines().map_while(Result::ok));
            idle_rounds += usize::from(self.end.load(SeqCst) != u64::MAX);
            for event in lines.map_while(|line| serde_json::from_str::<Value>(&line).ok()).take(random.usize(1..500)) {
                let (object, kind) = match event["type"].as_str() {
                    Some("ADDED") => (&event["object"], Kind::Added),
                    Some("MODIFIED") => (&event["object"], Kind::Modified),
                    Some("DELETED") => (&event["object"], Kind::Deleted),
                    _ => break,
                };
                (position, idle_rounds) = (revision(object), 0);
                if position > self.end.load(SeqCst) || name(object).starts_with("last-") {
                    return events;
                }
                events.push(Event { revision: position, key: key_of(object), kind, value: value_of(object) });
            }
            assert!(idle_rounds < 500, "a watch cannot resume from {position}");
            std::thread::sleep(Duration::from_millis(20));
        }
        events
    }
}
