//! Snapshots at set times, of which the latest are kept.

use std::path::{Path, PathBuf};
use std::{fs, io, num::NonZeroUsize};

use anyhow::Context;
use keelson_api::{Time, cron::Schedule};
use keelson_client::clock;
use keelson_store::DataFolder;

use super::save::{self, ENDING, Source};
use crate::store_settings::StoreSettings;

/// Retention counts only these, so a snapshot that somebody has saved stays.
const PREFIX: &str = "scheduled";

#[derive(Clone, Debug, PartialEq, clap::Args)]
#[command(next_help_heading = "Snapshots")]
pub struct SnapshotSettings {
    /// When to save a snapshot, as in a CronJob: "0 */12 * * *", "@daily" or "@every 6h", in UTC.
    #[arg(long, env = "KEELSON_SNAPSHOT_SCHEDULE", value_name = "CRON", value_parser = schedule)]
    pub snapshot_schedule: Option<String>,

    /// How many of those to keep.
    #[arg(long, env = "KEELSON_SNAPSHOT_RETENTION", value_name = "COUNT", default_value = "5")]
    snapshot_retention: NonZeroUsize,

    /// Where to keep them [default: `snapshots` in the data folder].
    #[arg(long, env = "KEELSON_SNAPSHOT_DIR", value_name = "DIR")]
    snapshot_dir: Option<PathBuf>,
}

fn next_after(schedule: &str, now: Time) -> Result<Time, String> {
    let parsed: Schedule = schedule.parse().map_err(|rule| format!("the schedule {rule}"))?;
    parsed.next(now, &jiff::tz::TimeZone::UTC).ok_or_else(|| "that time never comes".into())
}

fn schedule(text: &str) -> Result<String, String> {
    next_after(text, Time::now()).map(|_| text.into())
}

impl SnapshotSettings {
    /// Runs for ever. A failure is logged, and removes no earlier snapshot.
    pub async fn keep(self, data_dir: PathBuf, store: StoreSettings) {
        let (folder, mut jumps) =
            (self.snapshot_dir.clone().unwrap_or_else(|| data_dir.join(super::FOLDER)), clock::jumps());
        while let Some(Ok(due)) = self.snapshot_schedule.as_ref().map(|own| next_after(own, Time::now())) {
            tokio::select! {
                () = tokio::time::sleep(due.remaining()) => {}
                _ = jumps.changed() => {}
            }
            if Time::now() >= due {
                self.save(&data_dir, &store, &folder).await.unwrap_or_else(|error| tracing::error!("{error:#}"));
            }
        }
    }

    async fn save(&self, data_dir: &Path, store: &StoreSettings, folder: &Path) -> anyhow::Result<()> {
        let (source, file) = (
            Source { folder: DataFolder::open(data_dir)?, etcd: store.etcd(data_dir)? },
            save::new_file_in(folder, PREFIX)?,
        );
        let summary = source.save(&file).await?;
        tracing::info!("saved {} objects to {}", summary.objects, file.display());
        self.prune(folder, &file).with_context(|| format!("cannot remove old snapshots from {}", folder.display()))
    }

    /// `newest` stays whatever its name says, since the clock may have been set back.
    fn prune(&self, folder: &Path, newest: &Path) -> io::Result<()> {
        let is_scheduled =
            |name: &str| name.strip_prefix(PREFIX).is_some_and(|rest| rest.starts_with('-') && rest.ends_with(ENDING));
        let entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
        let own = entries.iter().filter(|entry| entry.file_name().to_str().is_some_and(is_scheduled));
        let mut older: Vec<PathBuf> = own.map(fs::DirEntry::path).filter(|path| path != newest).collect();
        older.sort();
        older.iter().rev().skip(self.snapshot_retention.get() - 1).try_for_each(fs::remove_file)
    }
}
