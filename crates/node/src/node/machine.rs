//! What the host has to offer.

use std::{collections::BTreeSet, fs, io, num::NonZero};

use keelson_api::core::v1::NodeSystemInfo;
use keelson_api::pod::ResourceList;
use keelson_api::{Quantity, QuantityFormat, Str, format_str};
use keelson_runtime::RuntimeInfo;

use crate::allotment::parse_cpus;
use crate::stats::read_memory;
use crate::tuning::{Tuning, bytes};

pub const OS: &str = "linux";
const VERSION: &str = "v1.34.3+keelson";

#[derive(Default)]
pub struct Machine {
    /// Without `pods`, which is a setting.
    pub capacity: ResourceList,
    /// Under the static policy: those that we may use, with the threads of a core together.
    pub cpus: Vec<u32>,
    reserved_cpus: usize,
    pub info: NodeSystemInfo,
}

impl Machine {
    pub fn inspect(runtime: &RuntimeInfo, reserved: Option<&BTreeSet<u32>>) -> io::Result<Self> {
        let disk = rustix::fs::statvfs("/var/lib")?;
        let cpus = std::thread::available_parallelism().map(NonZero::get)?;
        let mut capacity = ResourceList::from([
            ("cpu", count(cpus.try_into().unwrap_or(i64::MAX))),
            ("memory", bytes(read_memory().capacity)),
            ("ephemeral-storage", bytes(disk.f_blocks * disk.f_frsize)),
        ]);
        capacity.extend(huge_pages());
        let release = text("/etc/os-release");
        let pretty_name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
        let info = NodeSystemInfo {
            machine_id: text("/etc/machine-id"),
            system_uuid: text("/sys/class/dmi/id/product_uuid"),
            boot_id: text("/proc/sys/kernel/random/boot_id"),
            kernel_version: rustix::system::uname().release().to_string_lossy().into(),
            os_image: pretty_name.unwrap_or("Linux").trim_matches('"').into(),
            container_runtime_version: format_str!("{}://{}", runtime.name, runtime.version),
            kubelet_version: VERSION.into(),
            operating_system: OS.into(),
            architecture: architecture().into(),
            ..NodeSystemInfo::default()
        };
        let cpus = reserved.map(usable_cpus).transpose()?.unwrap_or_default();
        Ok(Self { capacity, cpus, reserved_cpus: reserved.map_or(0, BTreeSet::len), info })
    }

    pub fn allocatable(&self, tuning: &Tuning) -> ResourceList {
        let mut left = tuning.allocatable(&self.capacity);
        left.insert("pods", count(tuning.max_pods.into()));
        if self.reserved_cpus > 0 {
            left.insert("cpu", count((self.cpus.len() - self.reserved_cpus) as i64));
        }
        left
    }
}

pub fn count(count: i64) -> Quantity {
    Quantity::from_units(count, QuantityFormat::Decimal)
}

fn huge_pages() -> impl Iterator<Item = (Str, Quantity)> {
    fs::read_dir("/sys/kernel/mm/hugepages").into_iter().flatten().flatten().filter_map(|pool| {
        let size =
            1024 * pool.file_name().to_str()?.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse::<u64>().ok()?;
        let pages: u64 = fs::read_to_string(pool.path().join("nr_hugepages")).ok()?.trim().parse().ok()?;
        Some((format_str!("hugepages-{}", bytes(size)), bytes(size * pages)))
    })
}

fn usable_cpus(reserved: &BTreeSet<u32>) -> io::Result<Vec<u32>> {
    let status = fs::read_to_string("/proc/self/status")?;
    let listed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap_or_default();
    let usable = parse_cpus(listed).map_err(io::Error::other)?;
    if !reserved.is_subset(&usable) {
        return Err(io::Error::other(format!("--reserved-cpus must be among {}", listed.trim())));
    }
    let mut cpus = Vec::from_iter(usable);
    cpus.sort_by_cached_key(|cpu| {
        parse_cpus(&text(&format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")))
    });
    Ok(cpus)
}

/// Empty on a host that lacks the file.
fn text(path: &str) -> Str {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

/// As Go spells it.
fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        "powerpc64" => "ppc64le",
        same => same,
    }
}
