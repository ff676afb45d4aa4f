//! Writes a snapshot.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use flate2::{Compression, write::GzEncoder};
use keelson_api::MicroTime;
use keelson_store::snapshot::{self, Summary};
use keelson_store::{DATABASE_FILE, DataFolder, EtcdSettings, FORMAT_FILE};

use crate::credentials::{KEY_FILES, KEYS};

pub const ENDING: &str = ".tar.gz";

pub struct Source {
    pub folder: DataFolder,
    /// Set if the objects are there.
    pub etcd: Option<EtcdSettings>,
}

/// Names with one prefix sort by their time.
pub fn new_file_in(folder: &Path, prefix: &str) -> anyhow::Result<PathBuf> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(folder.join(format!("{prefix}-{}{ENDING}", MicroTime::now().to_string().replace([':', '-'], ""))))
}

impl Source {
    /// The file appears whole or not at all, and only its owner can read it.
    pub async fn save(self, file: &Path) -> anyhow::Result<Summary> {
        let save = async {
            let file = std::path::absolute(file)?;
            let is_own = file.with_file_name("").canonicalize()?.starts_with(self.folder.path().canonicalize()?);
            anyhow::ensure!(!is_own || !file.exists(), "that would replace a file of the data folder");
            // Beside the file, since the data folder's disk may be the one that is full.
            let scratch = tempfile::Builder::new().prefix(".keelson-").tempdir_in(file.with_file_name(""))?;
            let database = scratch.path().join(DATABASE_FILE);
            let exported = match &self.etcd {
                Some(etcd) => Some(snapshot::of_etcd(etcd, &database).await?),
                None => None,
            };
            let finish = move || {
                let summary = exported.map_or_else(|| snapshot::of_sqlite(&self.folder, &database), Ok)?;
                let draft = tempfile::NamedTempFile::new_in(&scratch)?;
                pack(self.folder.path(), &database, draft.as_file())?;
                draft.persist(&file)?;
                File::open(file.with_file_name(""))?.sync_all()?;
                anyhow::Ok(summary)
            };
            tokio::task::spawn_blocking(finish).await?
        };
        save.await.with_context(|| format!("cannot save a snapshot to {}", file.display()))
    }
}

fn pack(data_dir: &Path, database: &Path, out: &File) -> anyhow::Result<()> {
    let mut archive = tar::Builder::new(GzEncoder::new(out, Compression::fast()));
    archive.sparse(false);
    for name in KEY_FILES.iter().map(|key| Path::new(KEYS).join(key)).chain([FORMAT_FILE.into()]) {
        archive.append_path_with_name(data_dir.join(&name), &name).with_context(|| name.display().to_string())?;
    }
    archive.append_path_with_name(database, DATABASE_FILE)?;
    Ok(archive.into_inner()?.finish()?.sync_all()?)
}
