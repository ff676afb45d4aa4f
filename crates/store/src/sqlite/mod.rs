//! The back end for one machine: a log of changes in SQLite, ordered by revision.

mod log;
mod wal;
mod writer;

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{io, sync::Arc};

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::log::{Log, Row};
use self::writer::{Job, Pending, Writer};
use crate::memory::Memory;
use crate::{Backend, Change, Codec, Journal, Revision, StoreError, Wanted, Write};

/// Writers beyond this many wait their turn.
const QUEUE: usize = 1024;

pub(crate) struct Sqlite {
    path: PathBuf,
    codec: Arc<dyn Codec>,
    jobs: mpsc::Sender<Job>,
}

impl Sqlite {
    pub(crate) fn open(path: &Path, codec: Arc<dyn Codec>) -> Result<(Self, Arc<Memory>), StoreError> {
        let open = || {
            let memory = if path.exists() || wal::path(path).exists() {
                inspect(path, |log| log.load(&*codec))?
            } else {
                Log::create(path, |_| Ok(0)).map(|()| Memory::new(1, 0))?
            };
            Ok((Log::open(path)?, Arc::new(memory)))
        };
        let (log, memory) = open().map_err(|error| about(path, error))?;
        let (jobs, queue) = mpsc::channel(QUEUE);
        let writer = Writer::new(log, memory.clone());
        std::thread::Builder::new().name("store".into()).spawn(move || writer.run(queue)).map_err(stopped)?;
        Ok((Self { path: path.into(), codec, jobs }, memory))
    }
}

/// Checks a database that nobody is writing, lets `read` use it, and leaves its files as they were.
pub(crate) fn inspect<T>(path: &Path, read: impl FnOnce(&Log) -> Result<T, StoreError>) -> Result<T, StoreError> {
    let (journal, damaged) = (wal::path(path), |why: &str| Err(StoreError::Damaged(why.into())));
    let had_journal = journal.exists();
    // SQLite would take either for a new database, and delete the log.
    match fs::metadata(path) {
        Ok(file) if file.len() == 0 => return damaged("it is empty"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return damaged("only its write-ahead log is left"),
        _ if had_journal && wal::is_damaged(&journal).map_err(file_failure)? => {
            return damaged("its write-ahead log has lost writes");
        }
        _ => {}
    }
    let outcome = Log::open_untouched(path).and_then(|log| log.check_structure().and_then(|()| read(&log)));
    if !had_journal {
        let _ = fs::remove_file(journal);
    }
    outcome
}

/// Adds the path, and the remedy.
pub(crate) fn about(path: &Path, error: StoreError) -> StoreError {
    match error {
        StoreError::Database(cause) => StoreError::Database(format!("cannot open {}: {cause}", path.display())),
        StoreError::Damaged(cause) => StoreError::Unsuitable(format!(
            "{} is damaged, and has been left as it is: {cause}; to go back to a snapshot, run \
             `keelson snapshot restore --replace --data-dir {} FILE`",
            path.display(),
            path.with_file_name("").display()
        )),
        other => other,
    }
}

/// SQLite would make it readable by all, and gives its other files the same mode.
pub(crate) fn create_privately(path: &Path) -> Result<File, StoreError> {
    File::options().append(true).create(true).mode(0o600).open(path).map_err(file_failure)
}

pub(crate) fn file_failure(cause: io::Error) -> StoreError {
    if cause.kind() == io::ErrorKind::StorageFull { StoreError::Full } else { StoreError::Database(cause.to_string()) }
}

/// SQLite's integers are signed.
pub(crate) fn signed(revision: Revision) -> i64 {
    i64::try_from(revision).unwrap_or(i64::MAX)
}

pub(crate) fn stopped(cause: impl ToString) -> StoreError {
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

    async fn journal(&self, after: Revision, until: Revision, wanted: Wanted) -> Result<Journal, StoreError> {
        let (path, codec) = (self.path.clone(), self.codec.clone());
        let read = move || Log::open_reader(&path)?.journal(&*codec, after, until, wanted);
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
