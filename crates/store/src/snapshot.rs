//! The state of a cluster at one moment, as a database of its own, whichever back end it came from.

use std::path::Path;

use keelson_api::MicroTime;

use crate::sqlite::{self, Log, Row};
use crate::{Codec, DataFolder, EtcdSettings, Revision, StoreError, etcd};

/// More than a cluster writes between a snapshot and its loss.
const LEAST_LEAP: Revision = 1_000_000_000;

#[derive(Clone, Copy)]
pub struct Summary {
    pub objects: usize,
    pub revision: Revision,
}

/// Works beside a server that is writing, and delays no write.
pub fn of_sqlite(folder: &DataFolder, to: &Path) -> Result<Summary, StoreError> {
    let (source, mut summary) = (folder.database(), Summary { objects: 0, revision: 0 });
    let copied = Log::create(to, |add| {
        let copy = &mut |row: Row<'_>| add(row).map(|()| summary.objects += 1);
        summary.revision = if folder.is_claimed() {
            Log::open_reader(&source)?.each_object(copy)?
        } else {
            sqlite::inspect(&source, |log| log.each_object(copy))?
        };
        Ok(summary.revision)
    });
    copied.map(|()| summary).map_err(|error| sqlite::about(&source, error))
}

pub async fn of_etcd(settings: &EtcdSettings, to: &Path) -> Result<Summary, StoreError> {
    let ((objects, revision), to) = (etcd::export(settings).await?, to.to_owned());
    let write = move || {
        Log::create(&to, |add| objects.iter().try_for_each(|own| add(own.row()?)).map(|()| revision))?;
        Ok(Summary { objects: objects.len(), revision })
    };
    tokio::task::spawn_blocking(write).await.map_err(sqlite::stopped)?
}

/// Checks a snapshot, and writes the database of a cluster that goes on from it.
///
/// Clients may hold revisions from after the snapshot, so every object gets a new one far above those, and all below
/// count as compacted. Starting from the time keeps that true when one snapshot is restored twice.
pub fn restore(snapshot: &Path, to: &Path, codec: &dyn Codec) -> Result<Summary, StoreError> {
    sqlite::inspect(snapshot, |log| {
        let leap = log.each_object(&mut |_| Ok(()))?.saturating_add(LEAST_LEAP);
        let mut summary = Summary { objects: 0, revision: leap.max(MicroTime::now().unix_micros().unsigned_abs()) };
        Log::create(to, |add| {
            log.each_object(&mut |row| {
                codec.decode(row.value.unwrap_or_default()).map_err(StoreError::Damaged)?;
                (summary.objects, summary.revision) = (summary.objects + 1, summary.revision + 1);
                add(Row { revision: summary.revision, ..row })
            })?;
            Ok(summary.revision)
        })?;
        Ok(summary)
    })
}

/// Reads all of a folder's database as a server would at its start, whether or not one is running.
pub fn check(folder: &DataFolder) -> Result<Summary, StoreError> {
    let (path, mut objects) = (folder.database(), 0);
    let mut count = |log: &Log| {
        log.each_object(&mut |_| {
            objects += 1;
            Ok(())
        })
    };
    let checked = if folder.is_claimed() {
        Log::open_reader(&path).and_then(|log| log.check_structure().and_then(|()| count(&log)))
    } else {
        sqlite::inspect(&path, count)
    };
    checked.map(|revision| Summary { objects, revision }).map_err(|error| sqlite::about(&path, error))
}
