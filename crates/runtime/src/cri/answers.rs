//! What a CRI runtime reports, in our terms.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::messages as cri;
use super::{CONFIG, IMAGE_ID, SANDBOX};
use crate::Result;
use crate::error::Context;
use crate::interface::*;

pub const READY: i32 = 0;
pub const CREATED: i32 = 0;
pub const RUNNING: i32 = 1;
const EXITED: i32 = 2;

fn time(nanos: i64) -> Option<SystemTime> {
    (nanos > 0).then(|| UNIX_EPOCH + Duration::from_nanos(nanos.unsigned_abs()))
}

/// Also gives what it was made from.
pub fn sandbox(own: cri::SandboxStatus) -> Result<(SandboxStatus, SandboxConfig)> {
    let config: SandboxConfig = serde_json::from_str(own.annotations.get(CONFIG).map_or("", String::as_str))
        .context("read a sandbox's record")?;
    let network = own.network.filter(|_| own.state == READY && !config.host_network).unwrap_or_default();
    let addresses = [network.ip].into_iter().chain(network.additional_ips.into_iter().map(|more| more.id));
    let status = SandboxStatus {
        id: own.id,
        metadata: config.metadata.clone(),
        labels: config.labels.clone(),
        annotations: config.annotations.clone(),
        ready: own.state == READY,
        created_at: time(own.created_at).unwrap_or(UNIX_EPOCH),
        ips: addresses.filter_map(|address| address.parse().ok()).collect(),
    };
    Ok((status, config))
}

pub fn container(mut own: cri::ContainerStatus) -> ContainerStatus {
    let (started_at, created_at) = (time(own.started_at), time(own.created_at).unwrap_or(UNIX_EPOCH));
    let known = [ExitReason::Completed, ExitReason::OomKilled, ExitReason::StartError, ExitReason::Unknown];
    let reason = known.into_iter().find(|reason| reason.as_str() == own.reason).unwrap_or(ExitReason::Error);
    let (code, reason) = if own.state == EXITED { (own.exit_code, reason) } else { (255, ExitReason::Unknown) };
    let (finished_at, metadata) = (time(own.finished_at).unwrap_or(created_at), own.metadata.unwrap_or_default());
    ContainerStatus {
        id: own.id,
        sandbox_id: own.labels.remove(SANDBOX).unwrap_or_default(),
        name: metadata.name,
        attempt: metadata.attempt,
        image: own.image.unwrap_or_default().id,
        image_id: own.annotations.remove(IMAGE_ID).unwrap_or_default(),
        image_ref: own.image_ref,
        labels: own.labels,
        annotations: own.annotations,
        log_path: own.log_path.into(),
        created_at,
        state: match own.state {
            CREATED => ContainerState::Created,
            RUNNING => ContainerState::Running { started_at: started_at.unwrap_or(created_at) },
            _ => ContainerState::Exited(Exit { started_at, finished_at, code, reason, message: own.message }),
        },
    }
}

pub fn image(own: cri::Image) -> Image {
    let user = match own.uid {
        None if !own.username.is_empty() => ImageUser::Name(own.username),
        uid => ImageUser::Id(uid.and_then(|uid| uid.value.try_into().ok()).unwrap_or(0)),
    };
    Image {
        id: own.id,
        pinned: own.pinned || own.digests.is_empty(),
        tags: own.tags,
        digests: own.digests,
        size: own.size,
        user,
    }
}

pub fn usage(stats: cri::Stats) -> Usage {
    let (cpu, memory) = (stats.cpu.unwrap_or_default(), stats.memory.unwrap_or_default());
    let [cpu_nanos, memory_bytes, working_set_bytes, rss_bytes] =
        [cpu.nanos, memory.usage, memory.working_set, memory.rss].map(|number| number.unwrap_or_default().value);
    Usage { cpu_nanos, memory_bytes, working_set_bytes, rss_bytes }
}
