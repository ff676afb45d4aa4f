//! What the machine as a whole has, and has left.

use std::{fs, path::Path};

#[derive(Clone, Copy, Debug, Default)]
pub struct Level {
    pub available: u64,
    pub capacity: u64,
}

impl Level {
    pub fn used(self) -> u64 {
        self.capacity.saturating_sub(self.available)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Disk {
    pub bytes: Level,
    pub inodes: Level,
}

/// A file that is missing reads as no capacity, which no threshold applies to.
fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn numbers(text: &str) -> impl Iterator<Item = u64> {
    text.split([' ', '/', '\n']).filter_map(|word| word.parse().ok())
}

pub fn read_memory() -> Level {
    let table = read("/proc/meminfo");
    let bytes =
        |name: &str| table.lines().find_map(|line| numbers(line.strip_prefix(name)?).next()).unwrap_or(0) * 1024;
    Level { available: bytes("MemAvailable:"), capacity: bytes("MemTotal:") }
}

pub fn read_disk(path: &Path) -> Disk {
    rustix::fs::statvfs(path).map_or(Disk::default(), |own| Disk {
        bytes: Level { available: own.f_bavail * own.f_frsize, capacity: own.f_blocks * own.f_frsize },
        inodes: Level { available: own.f_favail, capacity: own.f_files },
    })
}

pub fn read_pids() -> Level {
    let limits = ["pid_max", "threads-max"].map(|name| numbers(&read(&format!("/proc/sys/kernel/{name}"))).next());
    // After the three averages, which are no integers, come the running and then all tasks.
    let (capacity, tasks) = (limits.into_iter().flatten().min().unwrap_or(0), numbers(&read("/proc/loadavg")).nth(1));
    Level { available: capacity.saturating_sub(tasks.unwrap_or(0)), capacity }
}

pub fn read_cpu_nanos() -> u64 {
    let table = read("/proc/stat");
    let columns = numbers(table.lines().next().unwrap_or_default()).enumerate();
    // The fourth and fifth are time spent idle, and the eighth and later are not this machine's own.
    let ticks: u64 = columns.filter(|(column, _)| matches!(column, 0..3 | 5 | 6)).map(|(_, ticks)| ticks).sum();
    ticks * (1_000_000_000 / rustix::param::clock_ticks_per_second().max(1))
}
