//! Jobs and CronJobs.

mod cron_job;
mod job;
mod job_spec;
mod job_status;

/// Reads a list such as `1,3-5` of indexes below `completions`, as the first and last of each range.
fn index_ranges(list: &str, completions: i32) -> Result<Vec<(i64, i64)>, &'static str> {
    let (mut ranges, mut last) = (Vec::new(), -1);
    for interval in list.split(',').filter(|_| !list.is_empty()) {
        let index = |text: &str| text.parse::<i64>().map_err(|_| "must be a list of indexes and ranges, such as 1,3-5");
        let (first, end) = interval.split_once('-').map_or((interval, None), |(first, end)| (first, Some(end)));
        let (first, end) = (index(first)?, end.map(index).transpose()?);
        if first <= last || end.is_some_and(|end| end <= first) {
            return Err("must be in increasing order");
        }
        last = end.unwrap_or(first);
        if last >= completions.into() {
            return Err("must have only indexes below completions");
        }
        ranges.push((first, last));
    }
    Ok(ranges)
}
