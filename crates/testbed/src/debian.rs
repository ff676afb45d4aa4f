use std::env;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use crate::host::inside_host;
use crate::run;

/// The folder that holds the files of a Debian package, which is downloaded once and never
/// installed. A throwaway host has no network, so ask for a package before entering one.
pub fn debian_package(name: &str) -> PathBuf {
    let cache = env::home_dir().expect("a home folder").join(".cache/keelson-testbed");
    let unpacked = cache.join(name);
    if unpacked.exists() {
        return unpacked;
    }
    assert!(!inside_host(), "call debian_package({name:?}) before in_host, where it can be downloaded");
    fs::create_dir_all(&cache).expect("make the package cache");
    let lock = File::create(cache.join(".lock")).expect("open the package cache's lock");
    lock.lock().expect("lock the package cache");
    if unpacked.exists() {
        return unpacked;
    }
    let scratch = tempfile::tempdir_in(&cache).expect("make a download folder");
    let mut download = Command::new("apt-get");
    download.args(["download", name]).current_dir(&scratch);
    if !download.output().is_ok_and(|output| output.status.success()) {
        run(Command::new("apt-get").arg("update"));
        run(&mut download);
    }
    run(Command::new("sh").args(["-c", "dpkg-deb --extract ./*.deb files"]).current_dir(&scratch));
    fs::rename(scratch.path().join("files"), &unpacked).expect("keep the unpacked package");
    unpacked
}
