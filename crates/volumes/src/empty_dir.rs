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

pub fn is_huge(source: &EmptyDirVolumeSource) -> bool {
    source.medium.starts_with("HugePages")
}

/// In bytes: the size that the medium names, or else the only one that the pod asks for.
pub fn page_size(source: &EmptyDirVolumeSource, pod: &PodSpec) -> crate::Result<i64> {
    let (limits, size) = (pod.total_limits(), |text: &str| Some(text.parse::<Quantity>().ok()?.units()));
    let named = source.medium.strip_prefix("HugePages-").map(size);
    let asked = limits.keys().filter_map(|name| size(name.strip_prefix("hugepages-")?));
    match asked.filter(|&own| named.is_none_or(|named| named == Some(own))).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        _ => Err(crate::Error::new(format_args!(
            "the medium {} must match one size of huge pages in the pod's limits",
            source.medium
        ))),
    }
}
