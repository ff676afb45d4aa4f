use crate::Resources;

/// A value for one of a cgroup's files.
pub struct Setting {
    pub file: String,
    pub value: String,
    /// A kernel may lack the file, and nothing is lost: it does not account for swap, or has no such pages to limit.
    pub is_optional: bool,
}

/// What to write, in order. For a group that `may_be_limited` already, what has no limit is lifted.
pub fn settings(resources: &Resources, v2: bool, may_be_limited: bool) -> Vec<Setting> {
    let shares = resources.cpu_shares.map(|shares| shares.clamp(2, 262_144));
    let (quota, period) = (resources.cpu_quota_micros, resources.cpu_period_micros.unwrap_or(100_000));
    let text = |number: Option<u64>| number.map(|number| number.to_string());
    let lifted = may_be_limited.then_some(if v2 { "max" } else { "-1" });
    let limit = |number: Option<u64>| text(number).or(lifted.map(String::from));
    let memory = resources.memory_bytes;
    let files = if v2 {
        vec![
            ("cpu.weight", text(shares.map(|shares| 1 + (shares - 2) * 9999 / 262_142))),
            ("cpu.max", limit(quota).map(|quota| format!("{quota} {period}"))),
            ("memory.max", limit(memory)),
            ("memory.swap.max", limit(memory.and(Some(0)))),
        ]
    } else {
        vec![
            ("cpu.shares", text(shares)),
            ("cpu.cfs_period_us", text(quota.and(Some(period)))),
            ("cpu.cfs_quota_us", limit(quota)),
            // The limit on both may never be below that on memory.
            ("memory.memsw.limit_in_bytes", lifted.map(String::from)),
            ("memory.limit_in_bytes", limit(memory)),
            ("memory.memsw.limit_in_bytes", text(memory)),
        ]
    };
    let both = [("pids.max", text(resources.pids)), ("cpuset.cpus", resources.cpuset.clone())];
    let setting = |(file, value): (&str, Option<String>)| {
        Some(Setting {
            file: file.into(),
            value: value?,
            is_optional: file.contains(".swap.") || file.contains(".memsw."),
        })
    };
    let pages = resources.huge_pages.iter().map(|(size, &bytes)| Setting {
        file: format!("hugetlb.{size}.{}", if v2 { "max" } else { "limit_in_bytes" }),
        value: bytes.to_string(),
        is_optional: bytes == 0,
    });
    files.into_iter().chain(both).filter_map(setting).chain(pages).collect()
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
            |v2| settings(&resources, v2, false).iter().map(|s| format!("{}={};", s.file, s.value)).collect::<String>();
        assert_eq!(lines(true), "cpu.weight=39;cpu.max=50000 100000;memory.max=4096;memory.swap.max=0;");
        assert_eq!(
            lines(false),
            "cpu.shares=1024;cpu.cfs_period_us=100000;cpu.cfs_quota_us=50000;\
             memory.limit_in_bytes=4096;memory.memsw.limit_in_bytes=4096;"
        );
    }
}
