//! What a group has used.

use super::{Cgroup, is_v2, read};
use crate::Usage;

impl Cgroup {
    /// Zero for a group that is gone.
    pub fn usage(&self) -> Usage {
        let number = |controller, file| read(&self.file(controller, file)).trim().parse::<u64>().unwrap_or(0);
        let entry = |table: &str, name: &str| {
            table.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<u64>().ok()).unwrap_or(0)
        };
        let memory = read(&self.file("memory", "memory.stat"));
        let (cpu_nanos, memory_bytes, [idle, rss]) = if is_v2() {
            let micros = entry(&read(&self.file("cpu", "cpu.stat")), "usage_usec");
            (micros * 1000, number("memory", "memory.current"), ["inactive_file", "anon"])
        } else {
            let names = ["total_inactive_file", "total_rss"];
            (number("cpuacct", "cpuacct.usage"), number("memory", "memory.usage_in_bytes"), names)
        };
        let working_set_bytes = memory_bytes.saturating_sub(entry(&memory, idle));
        Usage { cpu_nanos, memory_bytes, working_set_bytes, rss_bytes: entry(&memory, rss) }
    }
}
