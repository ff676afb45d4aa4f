//! The tables, and all the SQL.
//!
//! A write appends one row to `log` and touches no index. The row names the one that it supersedes, which is how
//! loading finds the live rows, history finds the old objects, and compaction finds the dead ones.

use std::collections::HashSet;
use std::os::unix::fs::OpenOptionsExt;
use std::{fs::File, path::Path, sync::Arc};

use keelson_api::{MicroTime, ObjectKey, Shared};
use rusqlite::{Connection, OpenFlags, params, types::ValueRef};

use crate::change::stamped;
use crate::memory::Memory;
use crate::{Change, Codec, Revision, StoreError};

const SETUP: &str = "
    PRAGMA synchronous = FULL;
    PRAGMA journal_mode = WAL;
    PRAGMA journal_size_limit = 8388608;
    PRAGMA cache_size = -256;
    BEGIN;
    CREATE TABLE IF NOT EXISTS log (
        revision INTEGER PRIMARY KEY,
        previous INTEGER,          -- the row that this one supersedes
        collection TEXT NOT NULL,
        namespace TEXT NOT NULL,
        name TEXT NOT NULL,
        author TEXT NOT NULL,
        time INTEGER NOT NULL,     -- Unix microseconds
        value BLOB                 -- NULL for a deletion
    ) STRICT;
    -- Renewals in `collection` may have used revisions up to `until` without leaving a row.
    CREATE TABLE IF NOT EXISTS reservations (collection TEXT PRIMARY KEY, until INTEGER NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS compaction (only INTEGER PRIMARY KEY CHECK (only = 1), revision INTEGER NOT NULL) STRICT;
    COMMIT;";

/// One read of history stops at this many changes or bytes.
const HISTORY_ROWS: i64 = 256;
const HISTORY_BYTES: usize = 2 << 20;
const COMPACTION_ROWS: i64 = 2000;

type Result<T> = std::result::Result<T, StoreError>;

pub(super) struct Log(Connection);

pub(super) struct Row<'a> {
    pub revision: Revision,
    pub previous: Option<Revision>,
    pub collection: &'a str,
    pub key: &'a ObjectKey,
    pub author: &'a str,
    pub value: Option<&'a [u8]>,
}

/// SQLite's integers are signed.
fn signed(revision: Revision) -> i64 {
    i64::try_from(revision).unwrap_or(i64::MAX)
}

impl Log {
    pub(super) fn open(path: &Path) -> Result<Self> {
        if !path.exists() {
            // SQLite would make it readable by all, and gives its other files the same mode.
            let created = File::options().write(true).create_new(true).mode(0o600).open(path);
            created.map_err(|cause| StoreError::Database(cause.to_string()))?;
        }
        let connection = Connection::open(path)?;
        connection.execute_batch(SETUP)?;
        Ok(Self(connection))
    }

    pub(super) fn open_reader(path: &Path) -> Result<Self> {
        Ok(Self(Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?))
    }

    fn revisions(&self, query: &str, bounds: impl rusqlite::Params) -> Result<Vec<Revision>> {
        let mut statement = self.0.prepare_cached(query)?;
        let found = statement.query_map(bounds, |row| row.get(0).map(i64::unsigned_abs))?;
        Ok(found.collect::<rusqlite::Result<_>>()?)
    }

    /// The one revision that a query gives, or zero.
    fn revision(&self, query: &str, bounds: impl rusqlite::Params) -> Result<Revision> {
        Ok(self.revisions(query, bounds)?.first().copied().unwrap_or(0))
    }

    fn compacted(&self) -> Result<Revision> {
        self.revision("SELECT revision FROM compaction", [])
    }

    pub(super) fn load(&self, codec: &dyn Codec) -> Result<Memory> {
        let compacted = self.compacted()?;
        let written = self.revision("SELECT revision FROM log ORDER BY revision DESC LIMIT 1", [])?.max(compacted);
        // After renewals, start one further on, so that no client can hold the starting revision and a lost renewal.
        let start = match self.revision("SELECT until FROM reservations ORDER BY until DESC LIMIT 1", [])? {
            0 => written.max(1),
            reserved => written.max(reserved) + 1,
        };
        let memory = Memory::new(start, compacted);
        for collection in self.0.prepare("SELECT collection FROM reservations")?.query_map([], |row| row.get(0))? {
            let collection: String = collection?;
            memory.mark_unrecorded(&collection);
        }

        let query = "SELECT previous FROM log WHERE revision > ? AND previous IS NOT NULL";
        let superseded: HashSet<Revision> = self.revisions(query, [signed(compacted)])?.into_iter().collect();
        let mut statement = self.0.prepare("SELECT revision, collection, value FROM log")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            let revision = row.get(0).map(i64::unsigned_abs)?;
            if !superseded.contains(&revision)
                && let Some(object) = decode(codec, revision, row.get_ref(2)?)?
            {
                memory.load(&row.get::<_, String>(1)?, object);
            }
        }
        Ok(memory)
    }

    /// Makes the rows and reservations durable, all or none.
    pub(super) fn append(&mut self, rows: &[Row<'_>], reservations: &[(&str, Revision)]) -> Result<()> {
        let (transaction, now) = (self.0.transaction()?, MicroTime::now().unix_micros());
        for Row { revision, previous, collection, key, author, value } in rows {
            let (revision, previous) = (signed(*revision), previous.map(signed));
            let (namespace, name) = (key.namespace.as_str(), key.name.as_str());
            transaction
                .prepare_cached("INSERT INTO log VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?
                .execute(params![revision, previous, collection, namespace, name, author, now, value])?;
        }
        for &(collection, until) in reservations {
            transaction.execute("REPLACE INTO reservations VALUES (?, ?)", params![collection, signed(until)])?;
        }
        Ok(transaction.commit()?)
    }

    pub(super) fn history(
        &self,
        codec: &dyn Codec,
        collection: &str,
        after: Revision,
        until: Revision,
    ) -> Result<Vec<Arc<Change>>> {
        // One snapshot, so that no compaction comes between the check and the read.
        let _snapshot = self.0.unchecked_transaction()?;
        let oldest = self.compacted()?;
        if after < oldest {
            return Err(StoreError::Compacted { wanted: after, oldest });
        }
        let mut statement = self.0.prepare(
            "SELECT new.revision, new.namespace, new.name, new.value, coalesce(old.revision, 0), old.value
             FROM log new LEFT JOIN log old ON old.revision = new.previous
             WHERE new.revision > ? AND new.revision <= ? AND new.collection = ? ORDER BY new.revision LIMIT ?",
        )?;
        let mut rows = statement.query(params![signed(after), signed(until), collection, HISTORY_ROWS])?;
        let (mut changes, mut bytes) = (Vec::new(), 0);
        while bytes < HISTORY_BYTES
            && let Some(row) = rows.next()?
        {
            let (revision, previous) = (row.get(0).map(i64::unsigned_abs)?, row.get(4).map(i64::unsigned_abs)?);
            let key = ObjectKey::new(&row.get::<_, String>(1)?, &row.get::<_, String>(2)?);
            let (new, old) = (row.get_ref(3)?, row.get_ref(5)?);
            bytes += [new, old].iter().map(|value| value.as_blob().map_or(0, <[u8]>::len)).sum::<usize>();
            let (new, old) = (decode(codec, revision, new)?, decode(codec, previous, old)?);
            changes.push(Arc::new(Change::new(revision, key, old, new)));
        }
        Ok(changes)
    }

    /// Takes one step towards `target`, and says whether there is nothing left to do. With nothing it writes nothing.
    pub(super) fn compact(&mut self, target: Revision) -> Result<bool> {
        let from = signed(self.compacted()?);
        let query = "SELECT revision FROM log WHERE revision > ? AND revision <= ? ORDER BY revision LIMIT ?";
        let Some(&until) = self.revisions(query, [from, signed(target), COMPACTION_ROWS])?.last() else {
            return Ok(true);
        };
        let (transaction, range) = (self.0.transaction()?, [from, signed(until)]);
        transaction.execute(
            "DELETE FROM log WHERE revision IN (SELECT previous FROM log WHERE revision > ? AND revision <= ?)",
            range,
        )?;
        transaction.execute("DELETE FROM log WHERE revision > ? AND revision <= ? AND value IS NULL", range)?;
        transaction.execute("REPLACE INTO compaction VALUES (1, ?)", [signed(until)])?;
        transaction.commit()?;
        Ok(false)
    }
}

fn decode(codec: &dyn Codec, revision: Revision, value: ValueRef<'_>) -> Result<Option<Shared>> {
    let ValueRef::Blob(bytes) = value else { return Ok(None) };
    let unreadable = |cause| StoreError::Database(format!("the object at revision {revision} is unreadable: {cause}"));
    Ok(Some(stamped(codec.decode(bytes).map_err(unreadable)?, revision)))
}
