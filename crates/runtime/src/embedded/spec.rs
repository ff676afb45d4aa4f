//! Builds a container's OCI configuration.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::sandbox::Sandbox;
use super::{apparmor, capabilities, devices, process, seccomp};
use crate::cgroup::{self, Cgroup};
use crate::error::Context;
use crate::images::RunSettings;
use crate::supervisor::protocol::ContainerFiles;
use crate::{ContainerConfig, Error, Mount, PidNamespace, Propagation, Result};

/// Also returns the volumes that the configuration expects at [`ContainerFiles::volume`].
pub fn build(
    sandbox: &Sandbox,
    files: &ContainerFiles,
    cgroup: &Cgroup,
    config: &ContainerConfig,
    image: &RunSettings,
    mut devices: Vec<Value>,
) -> Result<(Value, Vec<Mount>)> {
    let security = &config.security;
    let both_ways = config.mounts.iter().any(|mount| mount.propagation == Propagation::Bidirectional);
    if security.privileged && !sandbox.config.privileged {
        return Err(Error::Invalid("a privileged container needs a privileged sandbox".into()));
    }
    let available = rustix::thread::capabilities(None).context("read this process's capabilities")?.permitted;
    let granted = capabilities::granted(security, available)?;
    let names = capabilities::names(granted);
    let hostname = fs::read_to_string(sandbox.files.hostname()).context("read the pod's host name")?;

    // The namespaces that are not listed are the supervisor's, and so the pod's.
    let mut namespaces = vec![json!({"type": "mount"})];
    if sandbox.config.pid_namespace == PidNamespace::Container {
        let target = config.pid_namespace_of.as_ref().map(|id| sandbox.first_process(id)).transpose()?;
        namespaces.push(json!({"type": "pid", "path": target.map(|process| process.join("ns/pid"))}));
    }
    if cgroup::is_v2() && !security.privileged {
        namespaces.push(json!({"type": "cgroup"}));
    }
    let mut linux = json!({
        "namespaces": namespaces,
        "cgroupsPath": Path::new("/").join(cgroup.relative_path()).to_string_lossy(),
        "rootfsPropagation": if both_ways { "shared" } else { "slave" },
    });
    if security.privileged {
        let of_host = devices::all_under("/dev".as_ref());
        devices.retain(|own| of_host.iter().all(|other| other["path"] != own["path"]));
        devices.extend(of_host);
    } else {
        linux["maskedPaths"] = json!(security.masked_paths);
        linux["readonlyPaths"] = json!(security.read_only_paths);
        linux["seccomp"] = seccomp::filter(&security.seccomp, granted)?;
    }
    linux["devices"] = devices.into();
    let profile = if security.privileged && security.apparmor.is_none() {
        None
    } else {
        apparmor::profile(security.apparmor.as_ref())?
    };

    let volumes = volumes(sandbox, config);
    let mut mounts = system_mounts(cgroup, security.privileged);
    mounts.retain(|mount| !volumes.iter().any(|volume| mount.destination.starts_with(&volume.container_path)));
    for (index, volume) in volumes.iter().enumerate() {
        // Remounting an image's files would clear their other restrictions.
        let options = if volume.read_only && volume.image.is_none() { "rbind ro" } else { "rbind" };
        mounts.push(SpecMount::new(&volume.container_path, "bind", files.volume(index), options));
    }
    let spec = json!({
        "ociVersion": "1.2.0",
        "root": {"path": "rootfs", "readonly": security.read_only_root},
        "process": {
            "terminal": config.tty,
            "apparmorProfile": profile,
            "args": process::command(config, image)?,
            "env": process::environment(config, image, hostname.trim_end())?,
            "cwd": process::working_dir(config, image).to_string_lossy(),
            "capabilities": {"bounding": names, "effective": names, "permitted": names, "inheritable": [], "ambient": []},
            // libcontainer takes `false` as a promise that a filter can be loaded without privileges.
            "noNewPrivileges": security.no_new_privileges.then_some(true),
        },
        "mounts": serde_json::to_value(mounts).context("describe the container's mounts")?,
        "linux": linux,
    });
    Ok((spec, volumes))
}

/// The pod's own files and the container's mounts, each after any that it lies inside.
fn volumes(sandbox: &Sandbox, config: &ContainerConfig) -> Vec<Mount> {
    let absolute =
        |mount: &Mount| Mount { container_path: Path::new("/").join(&mount.container_path), ..mount.clone() };
    let mut volumes: Vec<_> = config.mounts.iter().map(absolute).collect();
    let read_only = config.security.read_only_root;
    let shared_memory = if sandbox.config.host_ipc { "/dev/shm".into() } else { sandbox.files.shared_memory() };
    for (host_path, path, read_only) in [
        (sandbox.files.hostname(), "/etc/hostname", read_only),
        (sandbox.files.resolv_conf(), "/etc/resolv.conf", read_only),
        (shared_memory, "/dev/shm", false),
    ] {
        let replaces = |at: &Path| at == Path::new(path) || at == Path::new("/dev") && path.starts_with("/dev/");
        if !volumes.iter().any(|volume| replaces(&volume.container_path)) {
            volumes.push(Mount { host_path, container_path: path.into(), read_only, ..Default::default() });
        }
    }
    volumes.sort_by_key(|volume| volume.container_path.components().count());
    volumes
}

#[derive(serde::Serialize)]
struct SpecMount {
    destination: PathBuf,
    r#type: &'static str,
    source: PathBuf,
    options: Vec<String>,
}

impl SpecMount {
    fn new(destination: impl Into<PathBuf>, kind: &'static str, source: impl Into<PathBuf>, options: &str) -> Self {
        let options = options.split(' ').map(str::to_owned).collect();
        Self { destination: destination.into(), r#type: kind, source: source.into(), options }
    }
}

fn system_mounts(own: &Cgroup, privileged: bool) -> Vec<SpecMount> {
    let of_kernel = |path, kind: &'static str, options: &str| SpecMount::new(path, kind, kind, options);
    let guarded = if privileged { "nosuid noexec nodev" } else { "nosuid noexec nodev ro" };
    let mut mounts = vec![
        of_kernel("/proc", "proc", "nosuid noexec nodev"),
        of_kernel("/dev", "tmpfs", "nosuid mode=755 size=64m"),
        of_kernel("/dev/pts", "devpts", "nosuid noexec newinstance ptmxmode=0666 mode=0620 gid=5"),
        of_kernel("/dev/mqueue", "mqueue", "nosuid noexec nodev"),
        of_kernel("/sys", "sysfs", guarded),
    ];
    if cgroup::is_v2() {
        mounts.push(of_kernel(cgroup::MOUNT, "cgroup", guarded));
    } else {
        // libcontainer would mount v1 hierarchies writable, and a container could lift its limits.
        mounts.push(of_kernel(cgroup::MOUNT, "tmpfs", "nosuid noexec nodev mode=755 size=64k"));
        for (hierarchy, folder) in own.folders() {
            // Programs look for `cpu` where the host has `cpu,cpuacct`.
            let whole = hierarchy.file_name().unwrap_or_default().to_string_lossy();
            for name in whole.split(',').chain(whole.contains(',').then_some(&*whole)) {
                mounts.push(SpecMount::new(
                    Path::new(cgroup::MOUNT).join(name),
                    "bind",
                    &folder,
                    &format!("bind {guarded}"),
                ));
            }
        }
    }
    mounts
}
