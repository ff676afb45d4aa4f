//! The one thread that writes. All the writes that arrive during a commit share the next one.

use std::collections::HashMap;
use std::sync::Arc;

use keelson_api::{MicroTime, ObjectKey, Shared, Str};
use tokio::sync::{mpsc, oneshot};

use super::log::{Log, Row};
use crate::change::stamped;
use crate::memory::Memory;
use crate::{Change, Collection, Mutation, Revision, StoreError, Write};

const BATCH: usize = 256;
/// How many revisions one durable reservation sets aside for renewals.
const RESERVED_REVISIONS: Revision = 10_000;

type Reply<T> = oneshot::Sender<Result<T, StoreError>>;
type Slot = (Str, ObjectKey);

pub(super) enum Job {
    Write(Pending),
    Compact(Revision, Reply<bool>),
}

pub(super) struct Pending {
    pub write: Write,
    pub value: Vec<u8>,
    pub reply: Reply<Arc<Change>>,
}

/// A write that has passed its comparison and has its revision.
struct Accepted {
    collection: Arc<Collection>,
    change: Arc<Change>,
    /// The row that holds the object until this write is committed.
    previous_row: Option<Revision>,
    durable: bool,
    author: Str,
    value: Vec<u8>,
    reply: Reply<Arc<Change>>,
}

pub(super) struct Writer {
    log: Log,
    memory: Arc<Memory>,
    reserved: HashMap<Str, Revision>,
    /// The rows of objects that have been renewed since, and whose own revision so names no row.
    renewed_rows: HashMap<Slot, Revision>,
    is_full: bool,
}

impl Writer {
    pub(super) fn new(log: Log, memory: Arc<Memory>) -> Self {
        Self { log, memory, reserved: HashMap::new(), renewed_rows: HashMap::new(), is_full: false }
    }

    pub(super) fn run(mut self, mut queue: mpsc::Receiver<Job>) {
        let mut jobs = Vec::new();
        while queue.blocking_recv_many(&mut jobs, BATCH) > 0 {
            let mut writes = Vec::with_capacity(jobs.len());
            for job in jobs.drain(..) {
                match job {
                    Job::Write(pending) => writes.push(pending),
                    Job::Compact(revision, reply) => _ = reply.send(self.log.compact(revision)),
                }
            }
            let (accepted, refused) = self.compare(writes);
            match self.persist(&accepted) {
                Ok(()) => self.publish(accepted),
                Err(error) => accepted.into_iter().for_each(|write| _ = write.reply.send(Err(error.clone()))),
            }
            // Last, so that a caller who tries again finds the write that beat it.
            refused.into_iter().for_each(|reply| _ = reply.send(Err(StoreError::Conflict)));
        }
    }

    /// Checks each write against memory as the earlier ones of the batch will leave it.
    fn compare(&self, writes: Vec<Pending>) -> (Vec<Accepted>, Vec<Reply<Arc<Change>>>) {
        let (mut accepted, mut refused) = (Vec::with_capacity(writes.len()), Vec::new());
        let mut touched: HashMap<Slot, (Option<Shared>, Option<Revision>)> = HashMap::with_capacity(writes.len());
        let mut revision = self.memory.revision();
        for Pending { write: Write { collection, key, expected, mutation, author }, value, reply } in writes {
            let (old, row) = touched.entry((collection.name().into(), key.clone())).or_insert_with_key(|slot| {
                let old = collection.get(&key);
                let row = self.renewed_rows.get(slot).copied().or(old.as_ref().map(|old| old.meta().revision()));
                (old, row)
            });
            let needs_object = !matches!(mutation, Mutation::Put(_));
            if old.as_ref().map(|old| old.meta().revision()) != expected || (needs_object && old.is_none()) {
                refused.push(reply);
                continue;
            }
            revision += 1;
            let previous_row = *row;
            let (new, durable) = match mutation {
                Mutation::Put(object) => (Some(stamped(object, revision)), true),
                Mutation::Renew(object) => (Some(stamped(object, revision)), false),
                Mutation::Delete => (None, true),
            };
            if durable {
                *row = new.as_ref().map(|_| revision);
            }
            let change = Arc::new(Change::new(revision, key, std::mem::replace(old, new.clone()), new));
            accepted.push(Accepted { collection, change, previous_row, durable, author, value, reply });
        }
        (accepted, refused)
    }

    fn persist(&mut self, accepted: &[Accepted]) -> Result<(), StoreError> {
        let (mut rows, mut reservations, time) = (Vec::with_capacity(accepted.len()), Vec::new(), MicroTime::now());
        for Accepted { collection, change, previous_row, durable, author, value, .. } in accepted {
            let (collection, revision) = (collection.name(), change.revision);
            if *durable {
                let value = change.new.as_ref().map(|_| value.as_slice());
                let ObjectKey { namespace, name } = &change.key;
                rows.push(Row { revision, previous: *previous_row, collection, namespace, name, author, time, value });
            } else if self.reserved.get(collection).is_none_or(|&until| until < revision) {
                reservations.push((collection, revision + RESERVED_REVISIONS));
            }
        }
        if !rows.is_empty() || !reservations.is_empty() {
            self.append(&rows, &reservations)?;
        }
        self.reserved.extend(reservations.into_iter().map(|(collection, until)| (collection.into(), until)));
        Ok(())
    }

    fn append(&mut self, rows: &[Row<'_>], reservations: &[(&str, Revision)]) -> Result<(), StoreError> {
        let outcome = self.log.append(rows, reservations);
        let is_full = outcome == Err(StoreError::Full);
        match (std::mem::replace(&mut self.is_full, is_full), &outcome) {
            (false, Err(error @ StoreError::Full)) => tracing::error!("{error}"),
            (true, Ok(())) => tracing::info!("a write has fitted on the disk again"),
            _ => {}
        }
        outcome
    }

    fn publish(&mut self, accepted: Vec<Accepted>) {
        let mut changed: Vec<&Arc<Collection>> = Vec::new();
        for Accepted { collection, change, previous_row, durable, value, .. } in &accepted {
            let slot = (collection.name().into(), change.key.clone());
            match previous_row.filter(|_| !durable) {
                Some(row) => self.renewed_rows.insert(slot, row),
                None => self.renewed_rows.remove(&slot),
            };
            self.memory.publish(collection, change.clone(), value.len(), *durable);
            if !changed.iter().any(|seen| Arc::ptr_eq(seen, collection)) {
                changed.push(collection);
            }
        }
        changed.iter().for_each(|collection| collection.wake_watchers());
        accepted.into_iter().for_each(|write| _ = write.reply.send(Ok(write.change)));
    }
}
