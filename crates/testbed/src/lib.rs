//! What Keelson's tests run on: throwaway hosts, images built from Debian packages, and a
//! registry on loopback. It needs root, and panics on failure as a test should.

mod containerd;
mod daemon;
mod debian;
mod etcd;
mod host;
mod image;
mod lan;
mod registry;
mod wait;

use std::process::Command;

pub use containerd::Containerd;
pub use daemon::Daemon;
pub use debian::debian_package;
pub use etcd::EtcdCluster;
pub use host::{Host, in_host, this_test};
pub use image::{Compression, Layer, TestImage};
pub use lan::Lan;
pub use registry::Registry;
pub use wait::{wait_for, wait_until};

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{command:?} ended with {}:\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}
