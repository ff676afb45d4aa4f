//! Keeps memory a true copy of etcd. Every change reaches memory this way, our own writes too.

use std::sync::Arc;

use keelson_api::{MicroTime, Shared};
use keelson_grpc::{Answers, Status};
use prost::Message;
use tokio::sync::{Notify, watch};

use super::layout::{self, HEAD, OBJECTS, OBJECTS_END};
use super::members::{Members, ONE_PAGE, PAUSE};
use super::messages::{EVENT_DELETE, Event, KeyValue, Record, WatchCreate, WatchResponse};
use crate::change::stamped;
use crate::memory::Memory;
use crate::{Change, Codec, Entry, Journal, Revision, StoreError, Wanted};

const HISTORY_CHANGES: usize = 256;

/// Reads etcd in the store's terms.
pub struct Source {
    pub members: Members,
    pub codec: Arc<dyn Codec>,
    /// What is added to etcd's revisions to make ours.
    pub offset: Revision,
}

pub struct Replica {
    pub source: Source,
    pub memory: Arc<Memory>,
    /// The revision of memory.
    pub applied: watch::Sender<Revision>,
    /// Memory no longer follows from what etcd holds.
    pub is_astray: Notify,
}

impl Source {
    fn object(&self, held: &KeyValue) -> Result<Shared, StoreError> {
        let record = Record::decode(held.value.clone()).map_err(|error| error.to_string());
        let object = record.and_then(|record| self.codec.decode(&record.object));
        let unreadable = |cause| StoreError::Database(format!("the object at {} is unreadable: {cause}", held.key));
        Ok(stamped(object.map_err(unreadable)?, held.mod_revision + self.offset))
    }

    /// The present state, and the revision of etcd's at which it was read. No history goes back before `oldest`.
    pub async fn load(&self, oldest: Revision) -> Result<(Memory, u64), StoreError> {
        let (head, revision) = layout::get(&self.members, HEAD).await?;
        let head = head.ok_or_else(|| StoreError::Database("etcd no longer holds the cluster".into()))?;
        let memory = Memory::new(head.mod_revision + self.offset, oldest);
        let load = |held: &KeyValue| {
            memory.load(layout::parse_key(&held.key)?.0, self.object(held)?);
            Ok(())
        };
        layout::each_object(&self.members, revision, load).await?;
        Ok((memory, revision))
    }

    /// It starts one revision early: some versions of etcd silently drop a deletion at the very revision that is compacted.
    async fn watch(
        &self,
        turn: usize,
        first_key: &str,
        after: u64,
        prev_kv: bool,
    ) -> Result<Answers<WatchResponse>, StoreError> {
        let (key, range_end) = (first_key.into(), OBJECTS_END.into());
        self.members
            .watch(turn, WatchCreate { key, range_end, start_revision: after.max(1), prev_kv, fragment: true })
            .await
    }

    async fn next(
        &self,
        turn: usize,
        after: u64,
        answers: &mut Answers<WatchResponse>,
    ) -> Result<Vec<Event>, StoreError> {
        let ended = |why: &str| self.members.failure(turn, &Status::unavailable(format!("its watch has ended {why}")));
        match answers.next().await.map_err(|status| self.members.failure(turn, &status))? {
            Some(answer) if answer.compact_revision != 0 => Err(StoreError::Compacted {
                wanted: after + self.offset,
                oldest: answer.compact_revision + self.offset,
            }),
            Some(answer) if answer.canceled => Err(ended(&answer.cancel_reason)),
            Some(mut answer) => {
                answer.events.retain(|event| event.kv.as_ref().is_some_and(|held| held.mod_revision > after));
                Ok(answer.events)
            }
            None => Err(ended("")),
        }
    }

    /// It watches every collection, since only a change at `until` can tell that there are no more before it.
    pub async fn history(
        &self,
        collection: &str,
        after: Revision,
        until: Revision,
    ) -> Result<Vec<Arc<Change>>, StoreError> {
        let (turn, from, mut changes) = (self.members.current(), after.saturating_sub(self.offset), Vec::new());
        let mut answers = self.watch(turn, OBJECTS, from, true).await?;
        loop {
            for Event { kind, kv, prev_kv } in self.next(turn, from, &mut answers).await? {
                let held = kv.unwrap_or_default();
                let (revision, (own, key)) = (held.mod_revision + self.offset, layout::parse_key(&held.key)?);
                if own == collection && revision <= until {
                    if prev_kv.is_none() && held.version != 1 {
                        return Err(StoreError::Compacted { wanted: after, oldest: revision });
                    }
                    let old = prev_kv.map(|old| self.object(&old)).transpose()?;
                    let new = (kind != EVENT_DELETE).then(|| self.object(&held)).transpose()?;
                    changes.push(Arc::new(Change::new(revision, key, old, new)));
                }
                if revision >= until || changes.len() == HISTORY_CHANGES {
                    return Ok(changes);
                }
            }
        }
    }

    /// Each change is followed by the write of the head, which has its author even if it is a deletion.
    pub async fn journal(&self, after: Revision, until: Revision, wanted: Wanted) -> Result<Journal, StoreError> {
        let (turn, from) = (self.members.current(), after.saturating_sub(self.offset));
        let (mut answers, mut entries, mut unsigned) = (self.watch(turn, HEAD, from, true).await?, Vec::new(), None);
        loop {
            for Event { kind, kv, prev_kv } in self.next(turn, from, &mut answers).await? {
                let held = kv.unwrap_or_default();
                let revision = held.mod_revision + self.offset;
                if held.key != HEAD {
                    let (collection, key) = layout::parse_key(&held.key)?;
                    if wanted(collection) && (prev_kv.is_some() || held.version == 1) {
                        let old = prev_kv.map(|old| self.object(&old)).transpose()?;
                        let new = (kind != EVENT_DELETE).then(|| self.object(&held)).transpose()?;
                        unsigned = Some((collection.into(), Change::new(revision, key, old, new)));
                    }
                    continue;
                }
                if let Some((collection, change)) = unsigned.take().filter(|(_, change)| change.revision == revision) {
                    let Record { author, unix_micros, .. } = Record::decode(held.value).unwrap_or_default();
                    entries.push(Entry {
                        collection,
                        author: author.into(),
                        time: MicroTime::from_unix_micros(unix_micros),
                        change,
                    });
                }
                if revision >= until || entries.len() == HISTORY_CHANGES {
                    return Ok(Journal { entries, reached: revision });
                }
            }
        }
    }
}

impl Replica {
    /// Runs for ever. `position` is the revision of etcd's that memory is at.
    pub async fn follow(self: Arc<Self>, mut position: u64) {
        let mut turns = self.source.members.turn.subscribe();
        loop {
            let turn = *turns.borrow_and_update();
            let failure = tokio::select! {
                Err(error) = self.apply_changes(turn, &mut position) => error,
                _ = turns.changed() => continue,
                () = self.is_astray.notified() => StoreError::Database("etcd has gone back to an earlier state".into()),
            };
            if !matches!(failure, StoreError::Unreachable(_)) {
                tracing::warn!("reading all of etcd again, because {failure}");
                position = self.reload().await;
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn reload(&self) -> u64 {
        loop {
            match self.source.load(0).await {
                Ok((fresh, position)) => {
                    self.memory.reset_to(&fresh);
                    self.applied.send_replace(self.memory.revision());
                    return position;
                }
                Err(error) => tracing::error!("{error}"),
            }
            tokio::time::sleep(ONE_PAGE).await;
        }
    }

    async fn apply_changes(&self, turn: usize, position: &mut u64) -> Result<std::convert::Infallible, StoreError> {
        let mut answers = self.source.watch(turn, OBJECTS, *position, false).await?;
        loop {
            for Event { kind, kv, .. } in self.source.next(turn, *position, &mut answers).await? {
                let held = kv.unwrap_or_default();
                let (name, key) = layout::parse_key(&held.key)?;
                let (collection, revision) = (self.memory.collection(name), held.mod_revision + self.source.offset);
                let new = (kind != EVENT_DELETE).then(|| self.source.object(&held)).transpose()?;
                let change = Change::new(revision, key.clone(), collection.get(&key), new);
                self.memory.publish(&collection, change.into(), held.value.len(), true);
                collection.wake_watchers();
                *position = held.mod_revision;
                self.applied.send_replace(revision);
            }
        }
    }
}
