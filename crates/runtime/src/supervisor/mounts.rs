//! Mounts a container's root and volumes, in a mount namespace of the launcher's own, which the container's is copied
//! from. The host never sees these mounts, and they go when the container does. The current folder is the bundle.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};
use rustix::thread::UnshareFlags;

use super::namespaces::Users;
use super::protocol::ContainerFiles;
use crate::error::Context;
use crate::files::{Root, path_of};
use crate::{Mount, Propagation, Result, sys};

pub struct Mounter<'a> {
    files: &'a ContainerFiles,
    /// The pod's user namespace, and its root as the host knows it.
    users: Option<(File, u32)>,
}

impl<'a> Mounter<'a> {
    pub fn new(files: &'a ContainerFiles, users: Option<&Users>) -> io::Result<Self> {
        let Some(Users { path, first_host_id, .. }) = users else { return Ok(Self { files, users: None }) };
        // The pod's root finishes the mounting, so it must get through to the bundle. Nobody else may.
        for (depth, folder) in files.bundle.ancestors().take(4).enumerate() {
            let is_the_pods = depth < 2;
            chown(folder, None, is_the_pods.then_some(*first_host_id))?;
            fs::set_permissions(folder, Permissions::from_mode(if is_the_pods { 0o710 } else { 0o711 }))?;
        }
        Ok(Self { files, users: Some((File::open(path)?, *first_host_id)) })
    }

    /// Enters the new namespace and binds each volume in the bundle with its propagation, which libcontainer copies
    /// from the source but cannot set.
    pub fn mount_volumes(&self, volumes: &[Mount], images: &BTreeMap<String, Vec<PathBuf>>) -> Result<()> {
        // Copied while the host's mounts are still our own, so that the copies are their peers.
        let copy = |volume: &Mount| {
            self.copy(&volume.host_path, volume.recursive_read_only).context_at("mount", &volume.host_path)
        };
        let trees = volumes.iter().map(|volume| volume.image.is_none().then(|| copy(volume)).transpose());
        let trees = trees.collect::<Result<Vec<_>>>()?;
        let change = |path: &Path, mode| rustix::mount::mount_change(path, mode | MountPropagationFlags::REC);
        sys::unshare(UnshareFlags::NEWNS).context("make a mount namespace")?;
        change("/".as_ref(), MountPropagationFlags::PRIVATE).context("make a mount namespace")?;

        for (index, (volume, tree)) in volumes.iter().zip(trees).enumerate() {
            let (point, layers) = (self.files.volume(index), volume.image.as_ref().and_then(|id| images.get(id)));
            let mount = || -> io::Result<()> {
                let of_image = || {
                    self.part_of_image(&format!("image-{index}"), layers.map_or(&[], Vec::as_slice), &volume.host_path)
                };
                attach(&tree.map_or_else(of_image, Ok)?, &point)?;
                match volume.propagation {
                    Propagation::Private => Ok(change(&point, MountPropagationFlags::PRIVATE)?),
                    Propagation::HostToContainer => Ok(change(&point, MountPropagationFlags::DOWNSTREAM)?),
                    Propagation::Bidirectional => Ok(()),
                }
            };
            mount().context_with(|| format!("mount the volume at {}", volume.container_path.display()))?;
        }
        Ok(())
    }

    /// Mounts the overlay at `rootfs`.
    pub fn mount_root(&self, layers: &[PathBuf]) -> io::Result<Root> {
        for name in ["upper", "work"] {
            fs::create_dir(self.files.kept.join(name))?;
            symlink(self.files.kept.join(name), name)?;
        }
        if let Some((_, root)) = self.users {
            chown("upper", Some(root), Some(root))?;
        }
        fs::create_dir("rootfs")?;
        let lower = if layers.is_empty() { "rootfs".to_owned() } else { self.name_layers("", layers)? };
        // No container runs twice, so its writable layer need not survive a crash. Without
        // `volatile`, every exit would flush the whole file system.
        let options = CString::new(format!("lowerdir={lower},upperdir=upper,workdir=work,index=off,volatile"))?;
        rustix::mount::mount("overlay", "rootfs", "overlay", MountFlags::empty(), &*options)?;
        Root::new("rootfs".as_ref())
    }

    fn part_of_image(&self, name: &str, layers: &[PathBuf], part: &Path) -> io::Result<OwnedFd> {
        fs::create_dir(name)?;
        // Without an upper folder there must be two lower ones, so the empty mount point is the last.
        let options = CString::new(format!("lowerdir={}:{name}", self.name_layers(&format!("{name}."), layers)?))?;
        let flags = MountFlags::RDONLY | MountFlags::NOEXEC | MountFlags::NODEV | MountFlags::NOSUID;
        rustix::mount::mount("overlay", name, "overlay", flags, &*options)?;
        clone_tree(&path_of(&Root::new(name.as_ref())?.open(part, OFlags::PATH)?))
    }

    /// An overlay's options must fit in a page and cannot hold every character, so they get short names, highest first.
    fn name_layers(&self, prefix: &str, layers: &[PathBuf]) -> io::Result<String> {
        let mut names = Vec::new();
        for (index, layer) in layers.iter().rev().enumerate() {
            // Overlayfs refuses a folder twice, and the higher of the two hides the lower.
            if !layers[layers.len() - index..].contains(layer) {
                let name = format!("{prefix}{index}");
                match self.users {
                    Some(_) => attach(&self.copy(layer, false)?, name.as_ref())?,
                    None => symlink(layer, &name)?,
                }
                names.push(name);
            }
        }
        Ok(names.join(":"))
    }

    /// A detached copy of a path, whose files belong to the pod's users as they do to the host's.
    fn copy(&self, path: &Path, read_only: bool) -> io::Result<OwnedFd> {
        let (tree, users) = (clone_tree(path)?, self.users.as_ref().map(|(namespace, _)| namespace.as_fd()));
        if read_only || users.is_some() {
            sys::restrict_mount(tree.as_fd(), read_only, users).map_err(|error| match users {
                Some(_) => io::Error::other(format!("its file system cannot map ids for a user namespace: {error}")),
                None => error,
            })?;
        }
        Ok(tree)
    }
}

fn clone_tree(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    Ok(rustix::mount::open_tree(CWD, path, flags)?)
}

fn attach(tree: &OwnedFd, point: &Path) -> io::Result<()> {
    if path_of(tree).is_dir() {
        fs::create_dir(point)?
    } else {
        drop(File::create(point)?)
    }
    Ok(rustix::mount::move_mount(tree, "", CWD, point, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}
