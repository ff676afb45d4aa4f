//! The cards of all objects, and their changes as a stream.

use std::collections::HashMap;
use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, stream};
use http::Method;
use keelson_api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use keelson_api::batch::v1::{CronJob, Job};
use keelson_api::core::v1::{Node, PersistentVolumeClaim, Pod, ReplicationController, Service};
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::{ApiResult, ObjectKey, Resource, Served, Shared, Str};
use keelson_client::remote::{Call, Connector};
use keelson_client::{Caches, Selection, Target};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::broadcast::{self, error::TryRecvError};

use crate::card::Card;

const MANAGER: &str = "keelson-dashboard";
/// A page that falls further behind gets everything again.
const BACKLOG: usize = 8192;
/// Changes are gathered for so long, so that a busy cluster makes the page draw only a few times a second.
const GATHERING: Duration = Duration::from_millis(200);

struct Entry {
    resource: &'static Resource,
    key: ObjectKey,
    card: Box<RawValue>,
}

pub struct Board {
    /// Empty for all.
    pub namespace: String,
    /// The kinds that the user may not list and watch.
    hidden: Vec<&'static str>,
    entries: Mutex<HashMap<Str, Entry>>,
    /// The UIDs of what has changed.
    changes: broadcast::Sender<Str>,
}

#[derive(Serialize)]
struct Update<'a> {
    /// Set if the cards replace all that the page has.
    hidden: Option<&'a [&'static str]>,
    cards: Vec<&'a RawValue>,
    gone: Vec<&'a Str>,
}

/// Gives the refusal, unless the user may both list and watch.
async fn try_following(connector: &Connector, resource: &Resource, namespace: &str) -> ApiResult<()> {
    let target = Target::collection(resource, namespace);
    connector.fetch(&Call::on(Method::GET, target)?.query("limit", "1")).await?;
    connector.client(MANAGER).transport().watch(target, &Selection::default(), 0).await.map(drop)
}

impl Board {
    pub async fn follow(connector: &Connector, namespace: Option<String>) -> ApiResult<Arc<Self>> {
        let namespace = match namespace {
            Some(namespace) => namespace,
            None if try_following(connector, Pod::resource(), "").await.is_ok() => String::new(),
            None => connector.namespace().into(),
        };
        try_following(connector, Pod::resource(), &namespace).await?;
        let (mut shown, mut hidden) = (vec![Pod::resource()], Vec::new());
        for resource in [
            Deployment::resource(),
            ReplicaSet::resource(),
            StatefulSet::resource(),
            DaemonSet::resource(),
            ReplicationController::resource(),
            CronJob::resource(),
            Job::resource(),
            Service::resource(),
            EndpointSlice::resource(),
            PersistentVolumeClaim::resource(),
            Node::resource(),
        ] {
            match try_following(connector, resource, &namespace).await {
                Err(error) if error.code() == 403 => hidden.push(resource.kind.as_str()),
                listed => listed.map(|()| shown.push(resource))?,
            }
        }
        let board =
            Arc::new(Self { namespace, hidden, entries: Mutex::default(), changes: broadcast::Sender::new(BACKLOG) });
        let caches = Caches::new(connector.client(MANAGER));
        for resource in shown {
            let (cache, own) = (caches.in_namespace(resource, &board.namespace), board.clone());
            cache.synced().await;
            cache.on_change(move |old, new| own.note(resource, old, new));
        }
        Ok(board)
    }

    fn note(&self, resource: &'static Resource, old: Option<&Shared>, new: Option<&Shared>) {
        let Some(meta) = new.or(old).map(|object| object.meta()) else { return };
        let mut entries = self.entries.lock();
        match new.and_then(|object| to_raw_value(&Card::of(&resource.kind, &**object)).ok()) {
            Some(card) if entries.get(&meta.uid).is_some_and(|held| held.card.get() == card.get()) => return,
            Some(card) => entries.insert(meta.uid.clone(), Entry { resource, key: meta.key(), card }),
            None => entries.remove(&meta.uid),
        };
        // It fails while no page is open.
        let _ = self.changes.send(meta.uid.clone());
    }

    pub fn find(&self, id: &str) -> Option<(&'static Resource, ObjectKey)> {
        self.entries.lock().get(id).map(|entry| (entry.resource, entry.key.clone()))
    }

    /// Server-sent events: first every card, and then those that change.
    pub fn updates(self: Arc<Self>) -> impl Stream<Item = Bytes> {
        stream::unfold((self.changes.subscribe(), self, true), |(mut changes, board, is_first)| async move {
            let changed = if is_first { None } else { gather(&mut changes).await };
            Some((board.event(changed.as_deref()), (changes, board, false)))
        })
    }

    fn event(&self, changed: Option<&[Str]>) -> Bytes {
        let entries = self.entries.lock();
        let update = match changed {
            None => Update {
                hidden: Some(&self.hidden),
                cards: entries.values().map(|own| &*own.card).collect(),
                gone: Vec::new(),
            },
            Some(ids) => Update {
                hidden: None,
                cards: ids.iter().filter_map(|id| Some(&*entries.get(id)?.card)).collect(),
                gone: ids.iter().filter(|id| !entries.contains_key(*id)).collect(),
            },
        };
        format!("data: {}\n\n", serde_json::to_string(&update).unwrap_or_default()).into()
    }
}

/// `None` if some were missed.
async fn gather(changes: &mut broadcast::Receiver<Str>) -> Option<Vec<Str>> {
    let first = changes.recv().await;
    tokio::time::sleep(GATHERING).await;
    let (mut is_whole, mut ids) = (first.is_ok(), Vec::from_iter(first));
    loop {
        match changes.try_recv() {
            Ok(id) => ids.push(id),
            Err(TryRecvError::Lagged(_)) => is_whole = false,
            Err(_) => break,
        }
    }
    ids.sort_unstable();
    ids.dedup();
    is_whole.then_some(ids)
}
