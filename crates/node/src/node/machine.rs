//! What the host has to offer.

use std::{fs, io, num::NonZero};

use keelson_api::core::v1::NodeSystemInfo;
use keelson_api::pod::ResourceList;
use keelson_api::{Quantity, QuantityFormat, Str, format_str};
use keelson_runtime::RuntimeInfo;

pub const OS: &str = "linux";
const VERSION: &str = "v1.34.3+keelson";
const MOST_PODS: i64 = 110;

pub struct Machine {
    pub capacity: ResourceList,
    pub info: NodeSystemInfo,
}

impl Machine {
    pub fn inspect(runtime: &RuntimeInfo) -> io::Result<Self> {
        let system = rustix::system::sysinfo();
        let disk = rustix::fs::statvfs("/var/lib")?;
        let bytes = |count: u128| Quantity::from_units(count.try_into().unwrap_or(i64::MAX), QuantityFormat::Binary);
        let count = |count: i64| Quantity::from_units(count, QuantityFormat::Decimal);
        let cpus = std::thread::available_parallelism().map(NonZero::get)?;
        let capacity = ResourceList::from([
            ("cpu", count(cpus.try_into().unwrap_or(i64::MAX))),
            ("memory", bytes(u128::from(system.totalram) * u128::from(system.mem_unit))),
            ("ephemeral-storage", bytes(u128::from(disk.f_blocks) * u128::from(disk.f_frsize))),
            ("pods", count(MOST_PODS)),
        ]);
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
        Ok(Self { capacity, info })
    }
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
