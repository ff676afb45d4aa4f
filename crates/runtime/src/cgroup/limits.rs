use crate::Resources;

/// A value for one of a cgroup's files.
pub struct Setting {
    pub controller: &'static str,
    pub file: &'static str,
    pub value: String,
    /// The file is missing on a kernel that does not account for swap.
    pub about_swap: bool,
}

/// What to write, in order, to a new group.
pub fn settings(resources: &Resources, v2: bool) -> Vec<Setting> {
    let shares = resources.cpu_shares.map(|shares| shares.clamp(2, 262_144));
    let (quota, period) = (resources.cpu_quota_micros, resources.cpu_period_micros.unwrap_or(100_000));
    let text = |number: Option<u64>| number.map(|number| number.to_string());
    let memory = resources.memory_bytes;
    let files = if v2 {
        vec![
            ("cpu.weight", text(shares.map(|shares| 1 + (shares - 2) * 9999 / 262_142))),
            ("cpu.max", quota.map(|quota| format!("{quota} {period}"))),
            ("memory.max", text(memory)),
            ("memory.swap.max", text(memory.and(Some(0)))),
            ("pids.max", text(resources.pids)),
        ]
    } else {
        vec![
            ("cpu.shares", text(shares)),
            ("cpu.cfs_period_us", text(quota.and(Some(period)))),
            ("cpu.cfs_quota_us", text(quota)),
            ("memory.limit_in_bytes", text(memory)),
            ("memory.memsw.limit_in_bytes", text(memory)),
            ("pids.max", text(resources.pids)),
        ]
    };
    let setting = |(file, value): (&'static str, Option<String>)| {
        let about_swap = file.contains(".swap.") || file.contains(".memsw.");
        Some(Setting { controller: file.split('.').next()?, file, value: value?, about_swap })
    };
    files.into_iter().filter_map(setting).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_take_each_version_s_form() {
        let resources = Resources {
            cpu_shares: Some(1024),
            cpu_quota_micros: Some(50_000),
            memory_bytes: Some(4096),
            ..Default::default()
        };
        let lines =
            |v2| settings(&resources, v2).iter().map(|s| format!("{}={};", s.file, s.value)).collect::<String>();
        assert_eq!(lines(true), "cpu.weight=39;cpu.max=50000 100000;memory.max=4096;memory.swap.max=0;");
        assert_eq!(
            lines(false),
            "cpu.shares=1024;cpu.cfs_period_us=100000;cpu.cfs_quota_us=50000;\
             memory.limit_in_bytes=4096;memory.memsw.limit_in_bytes=4096;"
        );
    }
}
