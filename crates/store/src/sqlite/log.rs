//! The tables, and all the SQL.
//!
//! A write appends one row to `log` and touches no index. The row names the one that it supersedes, which is how
//! loading finds the live rows, history finds the old objects, and compaction finds the dead ones.

use std::collections::HashSet;
use std::{fs, path::Path, sync::Arc};

use keelson_api::{MicroTime, ObjectKey, Shared};
use rusqlite::{Connection, OpenFlags, params, types::ValueRef};

use super::{create_privately, file_failure, signed};
use crate::change::stamped;
use crate::memory::Memory;
use crate::{Change, Codec, Entry, Journal, Revision, StoreError, Wanted};

const SETTINGS: &str = "
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 8388608;
    PRAGMA cache_size = -256;";
const TABLES: &str = "
    CREATE TABLE log (
        revision INTEGER PRIMARY KEY,
        previous INTEGER,          -- the row that this one supersedes
        collection TEXT NOT NULL,
        namespace TEXT NOT NULL,
        name TEXT NOT NULL,
        author TEXT NOT NULL,
        time INTEGER NOT NULL,     -- Unix microseconds
        value BLOB,                -- NULL for a deletion
        checksum INTEGER NOT NULL  -- CRC-32 of the other columns, since SQLite does not notice a changed byte
    ) STRICT;
    -- Renewals in `collection` may have used revisions up to `until` without leaving a row.
    CREATE TABLE reservations (collection TEXT PRIMARY KEY, until INTEGER NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE compaction (only INTEGER PRIMARY KEY CHECK (only = 1), revision INTEGER NOT NULL) STRICT;";

const CHANGES: &str = "
    SELECT new.revision, new.namespace, new.name, new.value, coalesce(old.revision, 0), old.value,
           new.collection, new.author, new.time
    FROM log new LEFT JOIN log old ON old.revision = new.previous
    WHERE new.revision > ? AND new.revision <= ?";

/// One read of history stops at this many changes or bytes.
const HISTORY_ROWS: i64 = 256;
const HISTORY_BYTES: usize = 2 << 20;
const COMPACTION_ROWS: i64 = 2000;

type Result<T> = std::result::Result<T, StoreError>;

pub(crate) struct Log(Connection);

#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub revision: Revision,
    pub previous: Option<Revision>,
    pub collection: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub author: &'a str,
    pub time: MicroTime,
    pub value: Option<&'a [u8]>,
}

impl<'a> Row<'a> {
    fn checksum(&self) -> u32 {
        let mut sum = crc32fast::Hasher::new();
        let numbers = [signed(self.revision), self.previous.map_or(0, signed), self.time.unix_micros()];
        numbers.iter().for_each(|number| sum.update(&number.to_le_bytes()));
        [self.collection, self.namespace, self.name, self.author].iter().for_each(|text| sum.update(text.as_bytes()));
        sum.update(self.value.unwrap_or_default());
        sum.finalize()
    }

    fn read(row: &'a rusqlite::Row<'_>) -> Result<Self> {
        let revision = row.get(0).map(i64::unsigned_abs)?;
        let read = || {
            let text = |column| row.get_ref(column).ok()?.as_str().ok();
            let own = Self {
                revision,
                previous: row.get::<_, Option<i64>>(1).ok()?.map(i64::unsigned_abs),
                collection: text(2)?,
                namespace: text(3)?,
                name: text(4)?,
                author: text(5)?,
                time: MicroTime::from_unix_micros(row.get(6).ok()?),
                value: row.get_ref(7).ok()?.as_blob_or_null().ok()?,
            };
            (row.get(8) == Ok(own.checksum())).then_some(own)
        };
        read().ok_or_else(|| StoreError::Damaged(format!("the write at revision {revision} fails its checksum")))
    }

    fn insert(&self, connection: &Connection) -> Result<()> {
        let Self { collection, namespace, name, author, value, .. } = self;
        let (revision, previous, time) = (signed(self.revision), self.previous.map(signed), self.time.unix_micros());
        connection.prepare_cached("INSERT INTO log VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(params![
            revision,
            previous,
            collection,
            namespace,
            name,
            author,
            time,
            value,
            self.checksum()
        ])?;
        Ok(())
    }
}

pub(crate) type AddRow<'a> = &'a mut dyn FnMut(Row<'_>) -> Result<()>;

impl Log {
    /// Makes a database that has no history. `fill` adds its objects, and gives the revision that it is at. The file
    /// appears whole, so one that is empty or lacks a table has been damaged.
    pub(crate) fn create(path: &Path, fill: impl FnOnce(AddRow<'_>) -> Result<Revision>) -> Result<()> {
        let draft = path.with_added_extension("new");
        let _ = fs::remove_file(&draft);
        let file = create_privately(&draft)?;
        let connection = Connection::open(&draft)?;
        connection.execute_batch(&format!("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN; {TABLES}"))?;
        let revision = fill(&mut |row| Row { previous: None, ..row }.insert(&connection))?;
        connection.execute("INSERT INTO compaction VALUES (1, ?)", [signed(revision)])?;
        connection.execute_batch("COMMIT; PRAGMA journal_mode = WAL")?;
        drop(connection);
        // SQLite flushes the folder when it makes the write-ahead log, before any write is acknowledged.
        file.sync_all().and_then(|()| fs::rename(&draft, path)).map_err(file_failure)
    }

    pub(super) fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open(path)?;
        connection.execute_batch(SETTINGS)?;
        Ok(Self(connection))
    }

    pub(crate) fn open_reader(path: &Path) -> Result<Self> {
        Ok(Self(Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?))
    }

    /// Reads a database that nobody is writing. With no locks, and its index of the write-ahead log in memory, SQLite
    /// changes no file.
    pub(super) fn open_untouched(path: &Path) -> Result<Self> {
        let connection = Connection::open_with_flags_and_vfs(path, OpenFlags::SQLITE_OPEN_READ_ONLY, c"unix-none")?;
        connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -256")?;
        Ok(Self(connection))
    }

    pub(crate) fn check_structure(&self) -> Result<()> {
        let verdict: String = self.0.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        let tables = "SELECT count(*) FROM sqlite_schema WHERE name IN ('log', 'reservations', 'compaction')";
        match verdict.lines().last() {
            Some("ok") if self.revision(tables, [])? == 3 => Ok(()),
            Some("ok") => Err(StoreError::Damaged("its tables are missing".into())),
            fault => Err(StoreError::Damaged(fault.unwrap_or_default().into())),
        }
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

    /// No revision after this one has been used.
    fn start(&self) -> Result<Revision> {
        let written = self.revision("SELECT revision FROM log ORDER BY revision DESC LIMIT 1", [])?;
        let written = written.max(self.compacted()?);
        // After renewals, start one further on, so that no client can hold the starting revision and a lost renewal.
        Ok(match self.revision("SELECT until FROM reservations ORDER BY until DESC LIMIT 1", [])? {
            0 => written.max(1),
            reserved => written.max(reserved) + 1,
        })
    }

    /// Checks every row, and visits those that hold the present state, all at one moment. Gives its revision.
    pub(crate) fn each_object(&self, visit: AddRow<'_>) -> Result<Revision> {
        let _snapshot = self.0.unchecked_transaction()?;
        let query = "SELECT previous FROM log WHERE revision > ? AND previous IS NOT NULL";
        let superseded: HashSet<Revision> = self.revisions(query, [signed(self.compacted()?)])?.into_iter().collect();
        let mut statement = self.0.prepare("SELECT * FROM log")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()?.map(Row::read).transpose()? {
            if row.value.is_some() && !superseded.contains(&row.revision) {
                visit(row)?;
            }
        }
        self.start()
    }

    pub(super) fn load(&self, codec: &dyn Codec) -> Result<Memory> {
        let memory = Memory::new(self.start()?, self.compacted()?);
        for collection in self.0.prepare("SELECT collection FROM reservations")?.query_map([], |row| row.get(0))? {
            let collection: String = collection?;
            memory.mark_unrecorded(&collection);
        }
        self.each_object(&mut |row| {
            let object = decode(codec, row.revision, row.value.map_or(ValueRef::Null, ValueRef::Blob))?;
            object.into_iter().for_each(|object| memory.load(row.collection, object));
            Ok(())
        })?;
        Ok(memory)
    }

    /// Makes the rows and reservations durable, all or none.
    pub(super) fn append(&mut self, rows: &[Row<'_>], reservations: &[(&str, Revision)]) -> Result<()> {
        let transaction = self.0.transaction()?;
        rows.iter().try_for_each(|row| row.insert(&transaction))?;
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
        let mut statement =
            self.0.prepare(&format!("{CHANGES} AND new.collection = ? ORDER BY new.revision LIMIT ?"))?;
        let mut rows = statement.query(params![signed(after), signed(until), collection, HISTORY_ROWS])?;
        let (mut changes, mut bytes) = (Vec::new(), 0);
        while bytes < HISTORY_BYTES
            && let Some(row) = rows.next()?
        {
            changes.push(Arc::new(change(codec, row, &mut bytes)?));
        }
        Ok(changes)
    }

    pub(super) fn journal(
        &self,
        codec: &dyn Codec,
        after: Revision,
        until: Revision,
        wanted: Wanted,
    ) -> Result<Journal> {
        let _snapshot = self.0.unchecked_transaction()?;
        let mut statement = self.0.prepare(&format!("{CHANGES} ORDER BY new.revision"))?;
        let mut rows = statement.query([signed(after.max(self.compacted()?)), signed(until)])?;
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while let Some(row) = rows.next()? {
            let collection: String = row.get(6)?;
            if !wanted(&collection) {
                continue;
            }
            let (author, time) = (row.get::<_, String>(7)?.into(), MicroTime::from_unix_micros(row.get(8)?));
            let change = change(codec, row, &mut bytes)?;
            let reached = change.revision;
            entries.push(Entry { collection: collection.into(), author, time, change });
            if bytes >= HISTORY_BYTES {
                return Ok(Journal { entries, reached });
            }
        }
        Ok(Journal { entries, reached: until })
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

/// Of a row of [`CHANGES`], whose size is added to `bytes`.
fn change(codec: &dyn Codec, row: &rusqlite::Row<'_>, bytes: &mut usize) -> Result<Change> {
    let (revision, previous) = (row.get(0).map(i64::unsigned_abs)?, row.get(4).map(i64::unsigned_abs)?);
    let key = ObjectKey::new(&row.get::<_, String>(1)?, &row.get::<_, String>(2)?);
    let (new, old) = (row.get_ref(3)?, row.get_ref(5)?);
    *bytes += [new, old].iter().map(|value| value.as_blob().map_or(0, <[u8]>::len)).sum::<usize>();
    Ok(Change::new(revision, key, decode(codec, previous, old)?, decode(codec, revision, new)?))
}

fn decode(codec: &dyn Codec, revision: Revision, value: ValueRef<'_>) -> Result<Option<Shared>> {
    let ValueRef::Blob(bytes) = value else { return Ok(None) };
    let unreadable = |cause| StoreError::Database(format!("the object at revision {revision} is unreadable: {cause}"));
    Ok(Some(stamped(codec.decode(bytes).map_err(unreadable)?, revision)))
}
