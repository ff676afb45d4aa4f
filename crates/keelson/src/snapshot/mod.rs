//! `keelson snapshot`. A snapshot is a gzipped tar archive of a data folder's format, keys and objects.

mod restore;
mod save;
mod schedule;

use std::path::PathBuf;

use anyhow::ensure;
use keelson_store::{DataFolder, Purpose};

pub use self::restore::require_finished;
use self::save::Source;
pub use self::schedule::SnapshotSettings;
use crate::settings::DataDir;
use crate::store_settings::EtcdFlags;

/// In the data folder, unless another is chosen.
const FOLDER: &str = "snapshots";

#[derive(clap::Subcommand)]
pub enum SnapshotCommand {
    /// Write the cluster's objects and keys to one file, whether or not it is running.
    Save {
        #[command(flatten)]
        data_dir: DataDir,
        /// The file, or a folder for it [default: `snapshots` in the data folder].
        #[arg(value_name = "PATH")]
        path: Option<PathBuf>,
        #[command(flatten, next_help_heading = "For a cluster in etcd")]
        etcd: EtcdFlags,
    },
    /// Make a data folder from a snapshot.
    Restore {
        #[command(flatten)]
        data_dir: DataDir,
        /// If the folder holds a cluster already, set that one aside.
        #[arg(long)]
        replace: bool,
        #[arg(value_name = "FILE")]
        snapshot: PathBuf,
    },
}

pub async fn run(command: SnapshotCommand) -> anyhow::Result<()> {
    match command {
        SnapshotCommand::Save { data_dir, path, etcd } => {
            let folder = data_dir.existing().and_then(|path| Ok(DataFolder::open(path)?))?;
            let purpose = folder.purpose()?.filter(|purpose| *purpose != Purpose::JoinedNode);
            ensure!(purpose.is_some(), "{} is not a server's data folder", folder.path().display());
            let etcd = (purpose == Some(Purpose::Etcd)).then(|| etcd.settings(folder.path())).transpose()?;
            let file = match path {
                Some(file) if !file.is_dir() => file,
                given => save::new_file_in(&given.unwrap_or_else(|| folder.path().join(FOLDER)), "snapshot")?,
            };
            let summary = Source { folder, etcd }.save(&file).await?;
            println!("saved {} objects at revision {} to {}", summary.objects, summary.revision, file.display());
            println!("it holds the cluster's keys and Secrets: keep it private, and on another machine");
        }
        SnapshotCommand::Restore { data_dir, replace, snapshot } => restore::run(&snapshot, &data_dir.path, replace)?,
    }
    Ok(())
}
