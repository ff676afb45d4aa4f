//! The chronicle's file, and its SQL.

use std::{path::Path, time::Duration};

use keelson_api::{MicroTime, ObjectKey, Shared, Str};
use rusqlite::{Connection, OptionalExtension, params};

use super::{Record, Retention};
use crate::sqlite::{create_privately, signed};
use crate::{Codec, Revision, StoreError};

/// A row has both states, so that it needs no other.
const SETUP: &str = "
    PRAGMA auto_vacuum = FULL;
    PRAGMA cache_size = -256;
    BEGIN;
    CREATE TABLE IF NOT EXISTS changes (
        revision INTEGER PRIMARY KEY,
        collection TEXT NOT NULL,
        namespace TEXT NOT NULL,
        name TEXT NOT NULL,
        author TEXT NOT NULL,
        time INTEGER NOT NULL,        -- Unix microseconds
        is_derived INTEGER NOT NULL,  -- a controller owns the object
        old BLOB,
        new BLOB
    ) STRICT;
    CREATE INDEX IF NOT EXISTS by_object ON changes (collection, namespace, name);
    CREATE INDEX IF NOT EXISTS by_time ON changes (time);
    CREATE INDEX IF NOT EXISTS by_worth ON changes (is_derived DESC);
    CREATE TABLE IF NOT EXISTS progress (only INTEGER PRIMARY KEY CHECK (only = 1), revision INTEGER NOT NULL) STRICT;
    COMMIT;";
const BUSY_PATIENCE: Duration = Duration::from_secs(30);
/// One answer stops after this many.
const ANSWER_BYTES: usize = 8 << 20;

type Result<T> = std::result::Result<T, StoreError>;

pub(super) struct Table(Connection);

impl Table {
    pub(super) fn open(path: &Path) -> Result<Self> {
        // Closing any descriptor of a file drops the locks that SQLite holds on it in this process.
        if !path.exists() {
            create_privately(path)?;
        }
        let connection = Connection::open(path)?;
        connection.busy_timeout(BUSY_PATIENCE)?;
        if !connection.table_exists(None, "progress")? {
            connection.execute_batch(SETUP)?;
        }
        Ok(Self(connection))
    }

    /// If the store has gone back to before that, as etcd can, its revisions mean something else now.
    pub(super) fn position(&self, current: Revision) -> Result<Revision> {
        let held = self.0.query_row("SELECT revision FROM progress", [], |row| row.get(0)).optional()?;
        match held.map_or(0, i64::unsigned_abs) {
            held if held <= current => Ok(held),
            _ => Ok(self.0.execute_batch("DELETE FROM changes; DELETE FROM progress").map(|()| 0)?),
        }
    }

    /// With no records it writes nothing.
    pub(super) fn add(
        &mut self,
        codec: &dyn Codec,
        records: impl Iterator<Item = (Str, Record)>,
        reached: Revision,
    ) -> Result<()> {
        let (transaction, mut has_news) = (self.0.transaction()?, false);
        for (collection, Record { revision, author, time, old, new }) in records {
            let Some(meta) = new.as_ref().or(old.as_ref()).map(|object| object.meta()) else { continue };
            let is_derived = meta.owner_references.iter().any(|owner| owner.controller == Some(true));
            let encode = |state: &Option<Shared>| state.as_ref().map(|own| codec.encode(&**own)).transpose();
            let (old, new) = (encode(&old).map_err(StoreError::Encoding)?, encode(&new).map_err(StoreError::Encoding)?);
            let (namespace, name, time) = (&*meta.namespace, &*meta.name, time.unix_micros());
            transaction.prepare_cached("REPLACE INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(params![
                signed(revision),
                &*collection,
                namespace,
                name,
                &*author,
                time,
                is_derived,
                old,
                new
            ])?;
            has_news = true;
        }
        if has_news {
            transaction.execute("REPLACE INTO progress VALUES (1, ?)", [signed(reached)])?;
        }
        Ok(transaction.commit()?)
    }

    /// For room, the changes of what controllers own go first, so that pods that come and go do not push out the rest.
    pub(super) fn trim(&mut self, Retention { age, bytes }: Retention) -> Result<()> {
        let oldest =
            MicroTime::now().unix_micros().saturating_sub_unsigned(age.as_micros().try_into().unwrap_or(u64::MAX));
        let transaction = self.0.transaction()?;
        transaction.execute("DELETE FROM changes WHERE time < ?", [oldest])?;
        let size = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let least_worth = "DELETE FROM changes WHERE revision = (SELECT revision FROM changes ORDER BY is_derived DESC, revision LIMIT 1)";
        while transaction.prepare_cached(size)?.query_row([], |row| row.get::<_, i64>(0))? > signed(bytes)
            && transaction.prepare_cached(least_worth)?.execute([])? > 0
        {}
        Ok(transaction.commit()?)
    }

    pub(super) fn records(
        &self,
        codec: &dyn Codec,
        collection: &str,
        key: &ObjectKey,
        before: Revision,
        limit: usize,
    ) -> Result<(Vec<Record>, bool)> {
        let mut statement = self.0.prepare(
            "SELECT revision, author, time, old, new FROM changes
             WHERE collection = ? AND namespace = ? AND name = ? AND revision < ? ORDER BY revision DESC",
        )?;
        let mut rows = statement.query(params![collection, &*key.namespace, &*key.name, signed(before)])?;
        let (mut records, mut bytes) = (Vec::new(), 0);
        while let Some(row) = rows.next()? {
            if records.len() == limit || bytes >= ANSWER_BYTES {
                return Ok((records, true));
            }
            let mut state = |column| -> Result<Option<Shared>> {
                let Some(stored) = row.get::<_, Option<Vec<u8>>>(column)? else { return Ok(None) };
                bytes += stored.len();
                Ok(Some(codec.decode(&stored).map_err(StoreError::Damaged)?.into()))
            };
            records.push(Record {
                revision: row.get(0).map(i64::unsigned_abs)?,
                author: row.get::<_, String>(1)?.into(),
                time: MicroTime::from_unix_micros(row.get(2)?),
                old: state(3)?,
                new: state(4)?,
            });
        }
        Ok((records, false))
    }
}
