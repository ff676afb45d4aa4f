//! What pods use. Nothing is measured until somebody asks.

mod host;
mod summary;

use std::sync::Arc;

use keelson_api::core::v1::Pod;
use keelson_api::{Str, Time};
use keelson_runtime::{Usage, bytes_under};
use keelson_volumes::PodVolumes;

pub use self::host::{Level, read_disk, read_memory, read_pids};
pub use self::summary::{CpuSamples, resource_metrics, summary};
use crate::agent::Context;
use crate::blocking;
use crate::folders::PodFolders;
use crate::pod::{bare_id, statuses};

pub struct Running {
    pub name: Str,
    pub id: String,
    pub attempt: u32,
    pub since: Time,
}

pub fn running(pod: &Pod) -> Vec<Running> {
    let each = statuses(&pod.status).filter_map(|own| {
        let (since, id) = (own.state.running.as_ref()?.started_at, bare_id(&own.container_id)?.into());
        Some(Running { name: own.name.clone(), id, attempt: own.restart_count.unsigned_abs(), since })
    });
    each.collect()
}

/// The bytes that a pod has on the node's disks.
#[derive(Default)]
pub struct Storage {
    /// Each container's writable layer and logs.
    pub containers: Vec<(Str, u64, u64)>,
    pub empty_dirs: Vec<(Str, u64)>,
}

impl Storage {
    pub fn total(&self) -> u64 {
        self.containers.iter().map(|(_, layer, logs)| layer + logs).chain(self.empty_dirs.iter().map(|own| own.1)).sum()
    }
}

impl Context {
    /// Leaves out a container that has just gone.
    pub async fn usage_of(&self, pod: &Pod) -> Vec<(Running, Usage)> {
        let mut all = Vec::new();
        for container in running(pod) {
            all.extend(self.runtime.usage(&container.id).await.ok().map(|usage| (container, usage)));
        }
        all
    }

    pub async fn storage_of(&self, pod: &Arc<Pod>) -> Storage {
        let Some(folders) = PodFolders::new(&self.config.state_dir, &pod.metadata) else { return Storage::default() };
        let (mut layers, pod) = (Vec::new(), pod.clone());
        for container in running(&pod) {
            layers.push((container.name, self.runtime.written_bytes(&container.id).await.unwrap_or(0)));
        }
        let volumes = PodVolumes::new(&folders.root, pod.metadata.uid.clone(), self.storage.clone());
        blocking(move || {
            let logs = |name: &str| bytes_under(&folders.logs.join(name));
            let on_disk = pod
                .spec
                .volumes
                .iter()
                .filter(|own| own.volume_source.empty_dir.as_ref().is_some_and(|dir| dir.medium.is_empty()));
            Storage {
                containers: layers.into_iter().map(|(name, layer)| (name.clone(), layer, logs(&name))).collect(),
                empty_dirs: on_disk
                    .filter_map(|own| Some((own.name.clone(), bytes_under(&volumes.path(own).ok()?))))
                    .collect(),
            }
        })
        .await
    }
}
