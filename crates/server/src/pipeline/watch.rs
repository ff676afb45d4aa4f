//! Turns a collection's changes into one caller's events.

use std::sync::Arc;

use keelson_api::{ApiResult, Shared};
use keelson_store::{Change, Cursor, Revision, Scan};

use super::list::Filter;
use super::{Call, ListQuery, Pipeline, store_failure};

const INITIAL_BATCH: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EventType {
    Added,
    Modified,
    Deleted,
}

pub(crate) struct Event {
    pub type_: EventType,
    pub object: Shared,
    /// Set if every watcher of this change gets this very event, and so can share its bytes.
    pub common: Option<Arc<Change>>,
}

pub(crate) struct Watcher {
    filter: Filter,
    initial: std::vec::IntoIter<Shared>,
    cursor: Cursor,
    /// The revision of the initial objects, or that the caller named.
    pub start: Revision,
}

impl Pipeline {
    pub(crate) async fn watch(&self, call: &Call, query: &ListQuery) -> ApiResult<Watcher> {
        match (query.send_initial_events, query.version_match.as_str()) {
            (None, "") | (Some(_), "NotOlderThan") => {}
            (None, _) => ListQuery::forbid("resourceVersionMatch", "a watch takes it only with sendInitialEvents")?,
            (Some(_), _) => ListQuery::forbid("resourceVersionMatch", "sendInitialEvents needs NotOlderThan")?,
        }
        let (store, collection, filter) = (&self.parts.store, &call.endpoint.collection, Filter::new(call, query)?);
        let version = query.version.filter(|&version| version > 0);
        store.barrier().await.map_err(store_failure)?;
        store.require_reached(version.unwrap_or(0)).map_err(store_failure)?;
        let (initial, start) = if query.send_initial_events.unwrap_or(version.is_none()) {
            let selects = |stored: &Shared| filter.selects(stored);
            let scan = Scan { namespace: &call.key.namespace, filter: Some(&selects), ..Scan::ALL };
            store.scan(collection, scan).await.map(|page| (page.items, page.revision)).map_err(store_failure)?
        } else {
            (Vec::new(), version.unwrap_or_else(|| store.revision()))
        };
        Ok(Watcher { filter, initial: initial.into_iter(), cursor: store.watch(collection.clone(), start), start })
    }
}

impl Watcher {
    pub(crate) fn has_initial_events(&self) -> bool {
        self.initial.len() > 0
    }

    /// Waits for at least one event. It is safe to cancel.
    pub(crate) async fn next(&mut self) -> ApiResult<Vec<Event>> {
        if self.has_initial_events() {
            let endpoint = &self.filter.endpoint;
            let added = |stored| Event { type_: EventType::Added, object: endpoint.served(&stored), common: None };
            let events = self.initial.by_ref().take(INITIAL_BATCH).map(added).collect();
            if !self.has_initial_events() {
                self.initial = Default::default();
            }
            return Ok(events);
        }
        loop {
            let changes = self.cursor.next().await.map_err(store_failure)?;
            let events: Vec<Event> = changes.iter().filter_map(|change| self.event(change)).collect();
            if !events.is_empty() {
                return Ok(events);
            }
        }
    }

    /// A revision from which the caller could resume, once it has had the initial events.
    pub(crate) fn bookmark(&mut self) -> Option<Revision> {
        (!self.has_initial_events()).then(|| self.cursor.bookmark())
    }

    /// An object that starts or stops being selected appears or disappears, as far as this caller can tell.
    fn event(&self, change: &Arc<Change>) -> Option<Event> {
        let selected = |stored: &Option<Shared>| stored.as_ref().is_some_and(|stored| self.filter.selects(stored));
        let (type_, stored, is_common) = match (selected(&change.old), selected(&change.new)) {
            (false, false) => return None,
            (false, true) => (EventType::Added, change.new.as_ref()?, change.old.is_none()),
            (true, true) => (EventType::Modified, change.new.as_ref()?, true),
            (true, false) => (EventType::Deleted, change.departed()?, change.new.is_none()),
        };
        let endpoint = &self.filter.endpoint;
        let common = (is_common && endpoint.is_stored_as_served()).then(|| change.clone());
        Some(Event { type_, object: endpoint.served(stored), common })
    }
}
