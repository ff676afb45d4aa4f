//! The checks of the machine itself.

use std::net::{SocketAddr, TcpListener};
use std::{fs, io::ErrorKind, path::Path};

use keelson_runtime::{cgroup_fault, kernel_fault, privilege_fault};
use rustix::fs::{Access, access, statfs};

use super::Finding;
use crate::api_role::listening_failure;

const LEAST_FREE_BYTES: u64 = 16 << 20;
/// Below this a node, by default, takes no new pods.
const LEAST_FREE_PERCENT: u64 = 5;
const OVERLAY_MAGIC: rustix::fs::FsWord = 0x794c_7630;

pub fn kernel() -> Finding {
    let fault = privilege_fault().map(|why| format!("containers cannot run: {why}")).or_else(kernel_fault);
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    Finding::unless(fault, format!("Linux {release}, with namespaces and overlayfs"))
}

pub fn cgroups() -> Finding {
    let version = if Path::new("/sys/fs/cgroup/cgroup.controllers").exists() { 2 } else { 1 };
    Finding::unless(cgroup_fault(), format!("version {version}, with the controllers that pods need"))
}

pub fn port(address: SocketAddr, flag: &str, is_running: bool) -> Finding {
    match TcpListener::bind(address) {
        Ok(_) => Finding::Sound(format!("{address} is free")),
        Err(error) if is_running && error.kind() == ErrorKind::AddrInUse => {
            Finding::Sound(format!("{address} is in use, and this data folder's Keelson is running"))
        }
        Err(error) => Finding::Failure(listening_failure(address, flag, &error)),
    }
}

pub fn firewall(ports: &[u16]) -> Vec<Finding> {
    let mut found: Vec<Finding> = match keelson_network::obstacles(ports) {
        Ok(obstacles) => obstacles.into_iter().map(Finding::Failure).collect(),
        Err(error @ keelson_network::Error::NftMissing) => vec![Finding::Failure(error.to_string())],
        Err(error) => vec![Finding::Failure(format!("{error}; use sudo, on a kernel with CONFIG_NF_TABLES"))],
    };
    if fs::read_to_string("/proc/net/ip_tables_names").is_ok_and(|tables| tables.lines().any(|name| name == "filter")) {
        let text = "legacy iptables is in use, and its rules are not checked; see that `iptables-legacy -S` lets the \
                    pods' range through INPUT and FORWARD";
        found.push(Finding::Warning(text.into()));
    }
    if found.is_empty() { vec![Finding::Sound("nftables works, and no rule is in the way".into())] } else { found }
}

pub fn disk(data_dir: &Path, has_node: bool) -> Finding {
    let absolute = std::path::absolute(data_dir).unwrap_or_default();
    let (nearest, shown) = (absolute.ancestors().find(|own| own.exists()).unwrap_or(&absolute), data_dir.display());
    let disk = match access(nearest, Access::WRITE_OK).and_then(|()| statfs(nearest)) {
        Ok(_) if !nearest.is_dir() => {
            return Finding::Failure(format!("{} is not a folder; choose another --data-dir", nearest.display()));
        }
        Ok(disk) => disk,
        Err(error) => {
            return Finding::Failure(format!(
                "cannot write to {shown}: {error}; check its owner, or choose another --data-dir"
            ));
        }
    };
    let (free, percent) = (disk.f_bavail * disk.f_bsize.unsigned_abs(), disk.f_bavail * 100 / disk.f_blocks.max(1));
    let room = format!("{shown} has {} MiB free, {percent}% of its disk", free >> 20);
    if has_node && disk.f_type == OVERLAY_MAGIC {
        Finding::Failure(format!("{shown} is on overlayfs, which cannot hold containers; mount a volume there"))
    } else if disk.f_files > 0 && disk.f_ffree == 0 {
        Finding::Failure(format!("the disk of {shown} has no inodes left; remove files that you do not need"))
    } else if free < LEAST_FREE_BYTES || (has_node && percent < LEAST_FREE_PERCENT) {
        Finding::Failure(format!(
            "{room}; free some space, as with `keelson image remove`, or choose another --data-dir"
        ))
    } else {
        Finding::Sound(room)
    }
}
