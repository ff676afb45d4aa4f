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
    pipeline: Arc<Pipeline>,
    filter: Filter,
    initial: std::vec::IntoIter<Shared>,
    cursor: Cursor,
    /// Taken from the cursor, and waiting for their conversion.
    pending: Vec<Arc<Change>>,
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
            let selects = |stored: &Shared| filter.may_select(stored);
            let scan = Scan { namespace: &call.key.namespace, filter: Some(&selects), ..Scan::ALL };
            store.scan(collection, scan).await.map(|page| (page.items, page.revision)).map_err(store_failure)?
        } else {
            (Vec::new(), version.unwrap_or_else(|| store.revision()))
        };
        let (pipeline, cursor) = (self.shared(), store.watch(collection.clone(), start));
        Ok(Watcher { pipeline, filter, initial: initial.into_iter(), cursor, pending: Vec::new(), start })
    }
}

impl Watcher {
    pub(crate) fn has_initial_events(&self) -> bool {
        self.initial.len() > 0
    }

    pub(crate) fn has_backlog(&self) -> bool {
        self.has_initial_events() || self.cursor.has_backlog()
    }

    /// Waits for events. There are none once the resource's definition has changed. It is safe to cancel.
    pub(crate) async fn next(&mut self) -> ApiResult<Vec<Event>> {
        while self.has_initial_events() {
            let mut objects = self.initial.as_slice().iter().take(INITIAL_BATCH).cloned().collect();
            self.pipeline.serve_selected(&self.filter, &mut objects).await?;
            self.initial.nth(INITIAL_BATCH - 1);
            if !self.has_initial_events() {
                self.initial = Default::default();
            }
            if !objects.is_empty() {
                let added = |object| Event { type_: EventType::Added, object, common: None };
                return Ok(objects.into_iter().map(added).collect());
            }
        }
        loop {
            if self.pending.is_empty() {
                self.pending = tokio::select! {
                    biased;
                    changes = self.cursor.next() => changes.map_err(store_failure)?,
                    () = self.filter.endpoint.retired() => return Ok(Vec::new()),
                };
            }
            let mut events = Vec::new();
            for change in &self.pending {
                events.extend(self.event(change).await?);
            }
            self.pending = Vec::new();
            if !events.is_empty() {
                return Ok(events);
            }
        }
    }

    /// A revision from which the caller could resume, once it has had all that came before.
    pub(crate) fn bookmark(&mut self) -> Option<Revision> {
        (!self.has_initial_events() && self.pending.is_empty()).then(|| self.cursor.bookmark())
    }

    /// An object that starts or stops being selected appears or disappears, as far as this caller can tell.
    async fn event(&self, change: &Arc<Change>) -> ApiResult<Option<Event>> {
        let (type_, stored, is_common) = match (self.selects(&change.old).await?, self.selects(&change.new).await?) {
            (false, false) => return Ok(None),
            (false, true) => (EventType::Added, change.new.as_ref(), change.old.is_none()),
            (true, true) => (EventType::Modified, change.new.as_ref(), true),
            (true, false) => (EventType::Deleted, change.departed(), change.new.is_none()),
        };
        let Some(stored) = stored else { return Ok(None) };
        let object = self.pipeline.served(&self.filter.endpoint, stored).await?;
        let common = (is_common && Arc::ptr_eq(&object, stored)).then(|| change.clone());
        Ok(Some(Event { type_, object, common }))
    }

    async fn selects(&self, stored: &Option<Shared>) -> ApiResult<bool> {
        match stored.as_ref().filter(|stored| self.filter.may_select(stored)) {
            Some(stored) if self.filter.needs_webhook(stored) => {
                Ok(self.filter.selects_fields(&self.pipeline.served(&self.filter.endpoint, stored).await?))
            }
            found => Ok(found.is_some()),
        }
    }
}
