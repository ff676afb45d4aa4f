//! How much memory this process may have.

use std::{fs, path::Path};

const CGROUPS: &str = "/sys/fs/cgroup";

/// The machine's, or the lowest limit of its cgroup and those above.
pub fn bytes() -> usize {
    let machine = rustix::system::sysinfo();
    let installed = usize::try_from(machine.totalram).unwrap_or(usize::MAX).saturating_mul(machine.mem_unit as usize);
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    memberships.lines().flat_map(limits).fold(installed, usize::min)
}

fn limits(membership: &str) -> Vec<usize> {
    let (hierarchy, group, file) = match membership.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", group] => ("", group, "memory.max"),
        [_, "memory", group] => ("/memory", group, "memory.limit_in_bytes"),
        _ => return Vec::new(),
    };
    let read = |group: &Path| fs::read_to_string(format!("{CGROUPS}{hierarchy}{}/{file}", group.display()));
    Path::new(group).ancestors().filter_map(|group| read(group).ok()?.trim().parse().ok()).collect()
}
