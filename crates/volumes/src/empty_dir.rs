//! Scratch folders, on disk or in memory.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::{io, path::Path};

use keelson_api::Quantity;
use keelson_api::core::v1::{EmptyDirVolumeSource, PodSpec};
use keelson_api::pod::ResourceList;

/// Appears complete or not at all, so that a later run need not touch what a container may have changed.
pub fn ensure(folder: &Path, group: Option<u32>) -> io::Result<()> {
    if folder.exists() {
        return Ok(());
    }
    let draft = folder.with_added_extension("new");
    fs::create_dir_all(&draft)?;
    chown(&draft, None, group)?;
    fs::set_permissions(&draft, Permissions::from_mode(if group.is_some() { 0o2777 } else { 0o777 }))?;
    fs::rename(draft, folder)
}

/// The least of the volume's limit, the pod's memory limit and the node's memory.
pub fn memory_size(source: &EmptyDirVolumeSource, pod: &PodSpec, node: &ResourceList) -> Option<i64> {
    let limited = pod.all_containers().all(|container| container.resources.limits.contains_key("memory"))
        || pod.resources.as_ref().is_some_and(|whole| whole.limits.contains_key("memory"));
    let of_pod = pod.total_limits().get("memory").copied().filter(|_| limited);
    let bounds = [source.size_limit, of_pod, node.get("memory").copied()];
    bounds.into_iter().flatten().filter(Quantity::is_positive).min().map(|size| size.units())
}
