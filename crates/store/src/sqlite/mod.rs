//! The back end for one machine: a log of changes in SQLite, ordered by revision.

mod log;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};

use self::log::Log;
use self::writer::{Job, Pending, Writer};
use crate::memory::Memory;
use crate::{Backend, Change, Codec, Revision, StoreError, Write};

/// Writers beyond this many wait their turn.
const QUEUE: usize = 1024;

pub(crate) struct Sqlite {
    path: PathBuf,
    codec: Arc<dyn Codec>,
    jobs: mpsc::Sender<Job>,
}

impl Sqlite {
    pub(crate) fn open(path: &Path, codec: Arc<dyn Codec>) -> Result<(Self, Arc<Memory>), StoreError> {
        let with_path = |error| match error {
            StoreError::Database(cause) => StoreError::Database(format!("cannot open {}: {cause}", path.display())),
            other => other,
        };
        let log = Log::open(path).map_err(with_path)?;
        let memory = Arc::new(log.load(&*codec).map_err(with_path)?);
        let (jobs, queue) = mpsc::channel(QUEUE);
        let writer = Writer::new(log, memory.clone());
        std::thread::Builder::new().name("store".into()).spawn(move || writer.run(queue)).map_err(stopped)?;
        Ok((Self { path: path.into(), codec, jobs }, memory))
    }
}

fn stopped(cause: impl ToString) -> StoreError {
    StoreError::Database(format!("its thread is not running: {}", cause.to_string()))
}

#[async_trait]
impl Backend for Sqlite {
    fn is_shared(&self) -> bool {
        false
    }

    async fn commit(&self, write: Write, value: Vec<u8>) -> Result<Arc<Change>, StoreError> {
        let (reply, outcome) = oneshot::channel();
        self.jobs.send(Job::Write(Pending { write, value, reply })).await.map_err(stopped)?;
        outcome.await.map_err(stopped)?
    }

    /// This process is the only writer, so memory is never behind.
    async fn barrier(&self) -> Result<(), StoreError> {
        Ok(())
    }

    async fn history(
        &self,
        collection: &str,
        after: Revision,
        until: Revision,
    ) -> Result<Vec<Arc<Change>>, StoreError> {
        let (path, codec, collection) = (self.path.clone(), self.codec.clone(), collection.to_owned());
        let read = move || Log::open_reader(&path)?.history(&*codec, &collection, after, until);
        tokio::task::spawn_blocking(read).await.map_err(stopped)?
    }

    async fn compact(&self, revision: Revision) -> Result<(), StoreError> {
        // In steps, so that writes get their turn in between.
        loop {
            let (reply, finished) = oneshot::channel();
            self.jobs.send(Job::Compact(revision, reply)).await.map_err(stopped)?;
            if finished.await.map_err(stopped)?? {
                return Ok(());
            }
        }
    }
}
