//! What survives faults, and how a cluster is saved and brought back.

mod crashes;
mod damage;
mod doctor;
mod folders;
mod overload;
mod panics;
mod snapshots;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, process::Command};

use keelson_testbed::run;

use crate::harness::shorthand::*;
use crate::harness::{keelson, refusal, shell};

const SECRETS: &str = "/api/v1/namespaces/default/secrets";

/// Every file below a folder.
fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = run(Command::new("find").arg(folder).args(["-type", "f"]));
    files.lines().map(|file| (file.into(), fs::read(file).unwrap())).collect()
}

/// An object as it would be at any revision.
fn timeless(mut object: Value) -> Value {
    object["metadata"]["resourceVersion"].take();
    object
}
