//! Rotates containers' logs.

use std::{fs, io, path::Path};

use jiff::Timestamp;
use keelson_api::core::v1::Pod;

use crate::agent::Context;
use crate::folders::{PodFolders, rotated_logs};
use crate::stats::running;
use crate::tuning::Tuning;

pub async fn rotate(context: &Context, pod: &Pod, tuning: &Tuning) -> io::Result<()> {
    let Some(folders) = PodFolders::new(&context.config.state_dir, &pod.metadata) else { return Ok(()) };
    for container in running(pod) {
        let log = folders.logs.join(PodFolders::log_file(&container.name, container.attempt));
        match fs::metadata(&log) {
            Ok(facts) if facts.len() < tuning.log_max_bytes => {}
            Ok(_) => set_aside(context, &container.id, &log, tuning.log_max_files).await?,
            // Somebody has deleted it, or an earlier run ended in the middle of this.
            Err(_) => drop(context.runtime.reopen_container_log(&container.id).await),
        }
    }
    Ok(())
}

async fn set_aside(context: &Context, id: &str, log: &Path, most_files: usize) -> io::Result<()> {
    let aside = log.with_added_extension(Timestamp::now().strftime("%Y%m%d-%H%M%S").to_string());
    if aside.exists() {
        return Ok(());
    }
    fs::rename(log, &aside)?;
    if context.runtime.reopen_container_log(id).await.is_err() {
        // The container has just ended, and its log must stay where readers look.
        return fs::rename(aside, log);
    }
    rotated_logs(log).into_iter().rev().skip(most_files.saturating_sub(1)).try_for_each(fs::remove_file)
}
