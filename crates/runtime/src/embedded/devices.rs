//! The host's devices that a container gets.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use rustix::fs::{major, minor};
use serde_json::{Value, json};

use crate::cgroup::Grant;
use crate::error::Context;
use crate::{Device, Result};

/// As an OCI configuration lists it. `None` for what is no device.
fn describe(path: &Path, facts: &Metadata) -> Option<Value> {
    let kind = facts.file_type();
    (kind.is_char_device() || kind.is_block_device()).then(|| {
        json!({
            "path": path.to_string_lossy(), "type": if kind.is_char_device() { "c" } else { "b" },
            "major": major(facts.rdev()), "minor": minor(facts.rdev()),
            "fileMode": facts.mode() & 0o777, "uid": facts.uid(), "gid": facts.gid(),
        })
    })
}

pub fn all_under(folder: &Path) -> Vec<Value> {
    let mut devices = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let own = ["pts", "shm", "mqueue", "ptmx", "console"].iter().any(|name| entry.file_name() == *name);
        match entry.metadata().ok().filter(|_| !own) {
            Some(facts) if facts.is_dir() => devices.extend(all_under(&entry.path())),
            Some(facts) => devices.extend(describe(&entry.path(), &facts)),
            None => {}
        }
    }
    devices
}

pub fn granted(devices: &[Device]) -> Result<(Vec<Value>, Vec<Grant>)> {
    let one = |Device { host_path, container_path, permissions }: &Device| {
        let facts = fs::metadata(host_path).context_at("use the device", host_path)?;
        let described = describe(container_path, &facts).ok_or("it is no device").context_at("use", host_path)?;
        let (major, minor, is_block) = (major(facts.rdev()), minor(facts.rdev()), facts.file_type().is_block_device());
        let [may_read, may_write] = ['r', 'w'].map(|letter| permissions.contains(letter));
        Ok((described, Grant { is_block, major, minor, may_read, may_write }))
    };
    devices.iter().map(one).collect()
}
