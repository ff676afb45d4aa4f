//! Turns a snapshot into a data folder. Nothing there is touched until the snapshot has been checked in full.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufReader};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use flate2::bufread::GzDecoder;
use keelson_api::Time;
use keelson_store::snapshot::{self, Summary};
use keelson_store::{DATABASE_FILE, DataFolder, FORMAT_FILE, PURPOSE_FILE, Purpose};

use crate::credentials::{self, KEY_FILES, KEYS};

/// It is in the data folder while that holds parts of two clusters.
const UNFINISHED: &str = "restoring";
/// The start of the names of the files that belong to one cluster.
const REPLACED: [&str; 5] = [DATABASE_FILE, "history.db", KEYS, PURPOSE_FILE, "kubeconfig"];

pub fn require_finished(data_dir: &Path) -> anyhow::Result<()> {
    let is_unfinished = data_dir.join(UNFINISHED).exists();
    ensure!(!is_unfinished, "a restore into {} was cut short; run it again, with --replace", data_dir.display());
    Ok(())
}

pub fn run(file: &Path, data_dir: &Path, replace: bool) -> anyhow::Result<()> {
    let source = File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
    let folder = DataFolder::claim(data_dir)?;
    let (path, shown) = (folder.path(), data_dir.display());
    ensure!(
        folder.purpose()? != Some(Purpose::JoinedNode),
        "{shown} belongs to a joined node; choose another --data-dir"
    );
    let earlier = belongings(path)?;
    ensure!(
        replace || earlier.is_empty(),
        "{shown} holds a cluster already; choose another --data-dir, or add --replace to set that one aside"
    );
    let scratch = tempfile::Builder::new().prefix(".restore-").tempdir_in(path)?;
    let summary = prepare(source, scratch.path()).with_context(|| format!("cannot restore {}", file.display()))?;

    let sync = || File::open(path)?.sync_all();
    fs::write(path.join(UNFINISHED), "").and_then(|()| sync())?;
    if !earlier.is_empty() {
        let prefix = format!("replaced-{}-", Time::now().to_string().replace([':', '-'], ""));
        let aside = tempfile::Builder::new().prefix(&prefix).tempdir_in(path)?.keep();
        earlier.iter().try_for_each(|name| fs::rename(path.join(name), aside.join(name)))?;
        println!("the earlier objects and keys are in {}", aside.display());
    }
    fs::rename(scratch.path().join(KEYS), path.join(KEYS))?;
    fs::rename(scratch.path().join("restored"), path.join(DATABASE_FILE))?;
    sync().and_then(|()| fs::remove_file(path.join(UNFINISHED))).and_then(|()| sync())?;
    println!("restored {} objects; start the cluster with `keelson up --data-dir {shown}`", summary.objects);
    Ok(())
}

fn belongings(data_dir: &Path) -> io::Result<Vec<PathBuf>> {
    let names = fs::read_dir(data_dir)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    let is_own = |name: &str| {
        REPLACED.iter().any(|own| name.strip_prefix(own).is_some_and(|rest| rest.is_empty() || rest.starts_with('-')))
    };
    Ok(names.into_iter().filter(|name| name.to_str().is_some_and(is_own)).map(PathBuf::from).collect())
}

fn prepare(source: File, scratch: &Path) -> anyhow::Result<Summary> {
    unpack(source, scratch).context("it is damaged, or not a snapshot of Keelson's")?;
    let format = fs::read_to_string(scratch.join(FORMAT_FILE))?;
    DataFolder::open(scratch).ok().with_context(|| {
        format!(
            "it has data format {:?}, which this Keelson does not know; use the version that wrote it",
            format.trim()
        )
    })?;
    credentials::keys_fingerprint(scratch)?;
    Ok(snapshot::restore(&scratch.join(DATABASE_FILE), &scratch.join("restored"), &credentials::codec(scratch)?)?)
}

/// Takes only the files that a snapshot has, under our own names for them.
fn unpack(source: File, folder: &Path) -> anyhow::Result<()> {
    DirBuilder::new().mode(0o700).create(folder.join(KEYS))?;
    let keys = KEY_FILES.iter().map(|key| Path::new(KEYS).join(key));
    let mut missing: Vec<PathBuf> = keys.chain([FORMAT_FILE, DATABASE_FILE].map(PathBuf::from)).collect();
    let mut archive = tar::Archive::new(GzDecoder::new(BufReader::new(source)));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let Some(place) = missing.iter().position(|name| entry.path().is_ok_and(|own| own == *name)) else { continue };
        let mut file =
            File::options().write(true).create_new(true).mode(0o600).open(folder.join(missing.remove(place)))?;
        io::copy(&mut entry, &mut file).and_then(|_| file.sync_all())?;
    }
    // Its checksum comes last.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    ensure!(missing.is_empty(), "it lacks {}", missing[0].display());
    Ok(File::open(folder.join(KEYS))?.sync_all()?)
}
