//! The back end for several servers: an etcd cluster, of which each server keeps a copy in memory.

mod export;
mod import;
mod layout;
mod members;
mod messages;
mod replica;

use std::sync::Arc;

use async_trait::async_trait;
use keelson_grpc::Trust;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

pub(crate) use self::export::export;
pub(crate) use self::import::import;
use self::layout::HEAD;
use self::members::{Members, ONE_PAGE, ONE_READ, PATIENCE};
use self::messages::{COMPACT, CompactRequest, Operation, TxnRequest};
use self::replica::{Replica, Source};
use crate::change::stamped;
use crate::memory::Memory;
use crate::{Backend, Change, Codec, Journal, Mutation, Revision, StoreError, Wanted, Write};

pub struct EtcdSettings {
    /// The URLs of the members.
    pub servers: Vec<String>,
    pub trust: Trust,
    /// Stands for the keys that all servers of one cluster must share.
    pub keys_fingerprint: String,
}

type HeadReply = oneshot::Sender<Result<Revision, StoreError>>;

pub(crate) struct Etcd {
    replica: Arc<Replica>,
    head_wanted: mpsc::UnboundedSender<HeadReply>,
    _tasks: JoinSet<()>,
}

impl Etcd {
    pub(crate) async fn open(
        settings: &EtcdSettings,
        codec: Arc<dyn Codec>,
    ) -> Result<(Self, Arc<Memory>), StoreError> {
        let members = Members::new(settings)?;
        let (marker, marked_at) = loop {
            if let Some(found) = layout::read_marker(&members, &settings.keys_fingerprint).await? {
                break found;
            }
            let marker = layout::marker(&settings.keys_fingerprint, 0, false);
            members.write(layout::guarded(0, layout::put_marker(&marker))).await?;
        };
        if marker.is_importing {
            return Err(StoreError::Unsuitable(
                "the move to this etcd has not finished; run `keelson migrate` again".into(),
            ));
        }
        let source = Source { members, codec, offset: marker.revision_offset };
        let (memory, position) = source.load(marked_at + source.offset).await?;
        let (applied, memory) = (watch::Sender::new(memory.revision()), Arc::new(memory));
        let replica = Arc::new(Replica { source, memory: memory.clone(), applied, is_astray: Notify::new() });
        let ((head_wanted, questions), mut tasks) = (mpsc::unbounded_channel(), JoinSet::new());
        tasks.spawn(replica.clone().follow(position));
        tasks.spawn(read_heads(replica.clone(), questions));
        Ok((Self { replica, head_wanted, _tasks: tasks }, memory))
    }

    async fn reach(&self, revision: Revision) -> Result<(), StoreError> {
        let (members, mut applied, began) =
            (&self.replica.source.members, self.replica.applied.subscribe(), Instant::now());
        while began.elapsed() < PATIENCE {
            let (turn, before) = (members.current(), *applied.borrow());
            if timeout(ONE_READ, applied.wait_for(|own| *own >= revision)).await.is_ok() {
                return Ok(());
            }
            if *applied.borrow() == before {
                members.leave(turn);
            }
        }
        Err(StoreError::Unreachable("its changes do not arrive".into()))
    }
}

/// All who asked during one read share the next.
async fn read_heads(replica: Arc<Replica>, mut questions: mpsc::UnboundedReceiver<HeadReply>) {
    let (mut waiting, mut was_failing) = (Vec::new(), false);
    while questions.recv_many(&mut waiting, usize::MAX).await > 0 {
        let known = replica.memory.revision();
        let head = layout::get(&replica.source.members, HEAD).await.and_then(|(head, _)| {
            let revision = head.map(|own| own.mod_revision + replica.source.offset).filter(|own| *own >= known);
            revision.ok_or_else(|| {
                replica.is_astray.notify_one();
                StoreError::Unreachable("it has gone back to an earlier state".into())
            })
        });
        match (&head, std::mem::replace(&mut was_failing, head.is_err())) {
            (Err(error), false) => tracing::error!("{error}"),
            (Ok(_), true) => tracing::info!("etcd answers again"),
            _ => {}
        }
        waiting.drain(..).for_each(|reply| _ = reply.send(head.clone()));
    }
}

#[async_trait]
impl Backend for Etcd {
    fn is_shared(&self) -> bool {
        true
    }

    async fn commit(&self, write: Write, value: Vec<u8>) -> Result<Arc<Change>, StoreError> {
        let (Write { collection, key, expected, mutation, author }, source) = (write, &self.replica.source);
        let at = match expected {
            Some(revision) if revision > source.offset => revision - source.offset,
            None if matches!(mutation, Mutation::Put(_)) => 0,
            _ => return Err(StoreError::Conflict),
        };
        let (path, old) = (layout::key_of(collection.name(), &key), collection.get(&key));
        let (operation, new) = match mutation {
            Mutation::Put(new) | Mutation::Renew(new) => {
                (Operation::put(&path, &layout::record(value, &author)), Some(new))
            }
            Mutation::Delete => (Operation::delete(&path, ""), None),
        };
        let operations = vec![operation, Operation::put(HEAD, &layout::record(Vec::new(), &author))];
        let Some(written) = source.members.write(TxnRequest::if_at(&path, at, operations)).await? else {
            // So that a caller who tries again finds the write that beat it.
            return self.barrier().await.and(Err(StoreError::Conflict));
        };
        let revision = written + source.offset;
        self.reach(revision).await?;
        Ok(Arc::new(Change::new(revision, key, old, new.map(|new| stamped(new, revision)))))
    }

    async fn barrier(&self) -> Result<(), StoreError> {
        let (reply, head) = oneshot::channel();
        let _ = self.head_wanted.send(reply);
        self.reach(head.await.map_err(|stopped| StoreError::Database(stopped.to_string()))??).await
    }

    async fn history(
        &self,
        collection: &str,
        after: Revision,
        until: Revision,
    ) -> Result<Vec<Arc<Change>>, StoreError> {
        let changes = timeout(ONE_PAGE, self.replica.source.history(collection, after, until)).await;
        changes.map_err(|_| StoreError::Unreachable("its history does not arrive".into()))?
    }

    async fn journal(&self, after: Revision, until: Revision, wanted: Wanted) -> Result<Journal, StoreError> {
        if after >= until {
            return Ok(Journal { entries: Vec::new(), reached: until });
        }
        match timeout(ONE_PAGE, self.replica.source.journal(after, until, wanted)).await {
            // Another server has compacted meanwhile.
            Ok(Err(StoreError::Compacted { oldest, .. })) => Ok(Journal { entries: Vec::new(), reached: oldest }),
            outcome => outcome.map_err(|_| StoreError::Unreachable("its history does not arrive".into()))?,
        }
    }

    async fn compact(&self, revision: Revision) -> Result<(), StoreError> {
        let source = &self.replica.source;
        let request = CompactRequest { revision: revision.saturating_sub(source.offset) };
        match source.members.call::<()>(COMPACT, request, ONE_PAGE).await {
            // Another server was first.
            Err(StoreError::Database(why)) if why.ends_with("has been compacted") => Ok(()),
            outcome => outcome,
        }
    }
}
