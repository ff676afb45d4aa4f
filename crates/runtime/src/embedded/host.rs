//! What the runtime needs of a machine, and how it leaves one.

use std::fs;
use std::path::Path;

use rustix::mount::{FsOpenFlags, fsopen};
use rustix::thread::CapabilitySet;

use super::layout::{Layout, RUN, SandboxFiles, ids_in};
use crate::cgroup::{self, Cgroup};
use crate::files::{names_in, read_json, remove_tree};
use crate::{Error, ImageStore, Result, mounts, sys};

/// Checks cheaply that containers can run here. The error names the cause and the remedy.
pub fn preflight() -> Result<()> {
    let fault = privilege_fault().or_else(kernel_fault).or_else(cgroup_fault);
    fault.map_or(Ok(()), |fault| Err(Error::Failed(format!("cannot run containers: {fault}"))))
}

pub fn privilege_fault() -> Option<String> {
    if !rustix::process::geteuid().is_root() {
        return Some("they need root; use sudo, or leave the node out with --roles api,controllers,scheduler".into());
    }
    let own = rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |own| own.effective);
    let remedy = "this process lacks CAP_SYS_ADMIN; if Keelson itself runs in a container, make that one privileged";
    (!own.contains(CapabilitySet::SYS_ADMIN)).then(|| remedy.into())
}

/// It takes privileges to tell.
pub fn kernel_fault() -> Option<String> {
    if let Err(error) = sys::read_only_executable() {
        return Some(format!("the mount_setattr system call fails ({error}); upgrade to Linux 5.12 or later"));
    }
    if fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC).is_err() {
        return Some(
            "the kernel has no overlayfs; run `modprobe overlay`, or use a kernel with CONFIG_OVERLAY_FS".into(),
        );
    }
    let name = ["net", "pid", "ipc", "uts"].into_iter().find(|name| !Path::new("/proc/self/ns").join(name).exists())?;
    Some(format!("the kernel has no {name} namespaces; use a kernel with CONFIG_{}_NS", name.to_uppercase()))
}

pub fn cgroup_fault() -> Option<String> {
    let (name, mount) = (cgroup::missing_controller()?, cgroup::MOUNT);
    Some(format!(
        "{mount} lacks the {name} controller; mount it, or add cgroup_enable={name} to the kernel's command line"
    ))
}

/// Kills every container and supervisor of a data folder whose Keelson has stopped, and removes
/// their mounts, cgroups and files. Images and logs stay, and so does the pod network.
pub fn reset(data_dir: &Path) -> Result<()> {
    let layout = Layout::new(data_dir)?;
    // First, so that nothing starts or is recorded meanwhile.
    layout.supervisors.destroy()?;
    for id in ids_in(&layout.run) {
        let files = layout.sandbox(&id);
        if let Some(pod) = destroy_container_cgroups(&files)? {
            // What is left in it belongs to someone else.
            let _ = pod.remove_empty();
        }
    }
    for name in names_in(&layout.top_cgroups()) {
        let _ = Cgroup::new(&name)?.remove_empty();
    }
    for folder in [&layout.run, &layout.kept] {
        mounts::unmount_under(folder)?;
        remove_tree(folder)?;
    }
    // Another data folder may still use it.
    let _ = fs::remove_dir(RUN);
    if layout.data_dir.join("images").exists() {
        let images = ImageStore::open(&layout.data_dir)?;
        images.lease_holders().iter().try_for_each(|holder| images.release(holder))?;
    }
    Ok(())
}

/// Returns the pod's cgroup, if the sandbox got as far as having one.
pub fn destroy_container_cgroups(files: &SandboxFiles) -> Result<Option<Cgroup>> {
    let Ok(pod) = read_json::<Cgroup>(&files.cgroup()) else { return Ok(None) };
    ids_in(&files.run).iter().try_for_each(|id| pod.child(id).destroy())?;
    Ok(Some(pod))
}
