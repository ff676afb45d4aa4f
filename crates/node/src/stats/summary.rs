//! `/stats/summary` and `/metrics/resource`.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_api::core::v1::Pod;
use keelson_api::{MicroTime, Time};
use keelson_runtime::Usage;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::host::{Disk, read_cpu_nanos};
use super::{Running, read_disk, read_memory, read_pids};
use crate::agent::Context;
use crate::folders::ROOT;

/// A rate is measured since the last question, unless that was too lately or too long ago to mean much.
const SHORTEST_WINDOW: Duration = Duration::from_millis(500);
const LONGEST_WINDOW: Duration = Duration::from_secs(90);
/// Stands for the machine among container ids.
const NODE: &str = "";

#[derive(Default)]
pub struct CpuSamples(Mutex<Option<(Instant, HashMap<String, u64>)>>);

type Containers = Vec<(Running, Usage)>;

struct Sample {
    at: Instant,
    node_cpu_nanos: u64,
    pods: Vec<(Arc<Pod>, Containers)>,
}

impl Sample {
    async fn take(context: &Context) -> Self {
        let mut sample = Self { at: Instant::now(), node_cpu_nanos: read_cpu_nanos(), pods: Vec::new() };
        for pod in context.inboxes().iter().map(|inbox| inbox.pod()) {
            let containers = context.usage_of(&pod).await;
            sample.pods.extend((!containers.is_empty()).then_some((pod, containers)));
        }
        sample
    }

    fn counters(&self) -> (Instant, HashMap<String, u64>) {
        let containers =
            self.pods.iter().flat_map(|(_, own)| own).map(|(own, usage)| (own.id.clone(), usage.cpu_nanos));
        (self.at, containers.chain([(NODE.into(), self.node_cpu_nanos)]).collect())
    }
}

fn describe_disk(Disk { bytes, inodes }: Disk, time: &str) -> Value {
    json!({
        "time": time, "availableBytes": bytes.available, "capacityBytes": bytes.capacity, "usedBytes": bytes.used(),
        "inodesFree": inodes.available, "inodes": inodes.capacity, "inodesUsed": inodes.used(),
    })
}

pub async fn summary(context: &Context, with_disks: bool) -> Value {
    let mut latest = context.cpu_samples.0.lock().await;
    let (since, before) = match latest.take().filter(|(at, _)| at.elapsed() < LONGEST_WINDOW) {
        Some(earlier) => earlier,
        None => Sample::take(context).await.counters(),
    };
    tokio::time::sleep_until((since + SHORTEST_WINDOW).into()).await;
    let sample = Sample::take(context).await;
    *latest = Some(sample.counters());
    drop(latest);

    let (time, window) = (Time::now().to_string(), sample.at - since);
    // A container that is new has used it all within the window.
    let rate = |id: &str, nanos: u64| {
        (nanos.saturating_sub(before.get(id).copied().unwrap_or(0)) as f64 / window.as_secs_f64()) as u64
    };
    let cpu = |rate: u64, nanos: u64| json!({"time": time, "usageNanoCores": rate, "usageCoreNanoSeconds": nanos});
    let memory = |own: Usage| json!({"time": time, "usageBytes": own.memory_bytes, "workingSetBytes": own.working_set_bytes, "rssBytes": own.rss_bytes});
    let used = |bytes: u64| json!({"time": time, "usedBytes": bytes});
    let mut pods = Vec::new();
    for (pod, containers) in &sample.pods {
        let sum = |part: fn(&Usage) -> u64| containers.iter().map(|(_, usage)| part(usage)).sum();
        let [cpu_nanos, memory_bytes, working_set_bytes, rss_bytes] = [
            sum(|own| own.cpu_nanos),
            sum(|own| own.memory_bytes),
            sum(|own| own.working_set_bytes),
            sum(|own| own.rss_bytes),
        ];
        let describe = |(own, usage): &(Running, Usage)| {
            let cpu = cpu(rate(&own.id, usage.cpu_nanos), usage.cpu_nanos);
            json!({"name": own.name, "startTime": own.since.to_string(), "cpu": cpu, "memory": memory(*usage)})
        };
        let mut described = json!({
            "podRef": {"name": pod.metadata.name, "namespace": pod.metadata.namespace, "uid": pod.metadata.uid},
            "startTime": pod.status.start_time.map(|start| start.to_string()),
            "containers": containers.iter().map(describe).collect::<Value>(),
            "cpu": cpu(containers.iter().map(|(own, usage)| rate(&own.id, usage.cpu_nanos)).sum(), cpu_nanos),
            "memory": memory(Usage { cpu_nanos, memory_bytes, working_set_bytes, rss_bytes }),
        });
        if with_disks {
            let storage = context.storage_of(pod).await;
            for (index, (own, _)) in containers.iter().enumerate() {
                let (_, layer, logs) =
                    storage.containers.iter().find(|(name, ..)| *name == own.name).cloned().unwrap_or_default();
                (described["containers"][index]["rootfs"], described["containers"][index]["logs"]) =
                    (used(layer), used(logs));
            }
            described["volume"] = storage
                .empty_dirs
                .iter()
                .map(|(name, bytes)| json!({"name": name, "time": time, "usedBytes": bytes}))
                .collect();
            described["ephemeral-storage"] = used(storage.total());
        }
        pods.push(described);
    }
    let (left, pids, booted) =
        (read_memory(), read_pids(), Time::now().plus_seconds(-rustix::system::sysinfo().uptime));
    let node = json!({
        "nodeName": context.config.name, "startTime": booted.to_string(),
        "cpu": cpu(rate(NODE, sample.node_cpu_nanos), sample.node_cpu_nanos),
        "memory": {"time": time, "availableBytes": left.available, "usageBytes": left.used(), "workingSetBytes": left.used()},
        "fs": describe_disk(read_disk(ROOT.as_ref()), &time),
        "runtime": {"imageFs": describe_disk(read_disk(&context.runtime_info.image_folder), &time)},
        "rlimit": {"time": time, "maxpid": pids.capacity, "curproc": pids.used()},
    });
    json!({"node": node, "pods": pods, "windowSeconds": window.as_secs_f64()})
}

/// In the text form of Prometheus. Names in Kubernetes need no escaping there.
pub async fn resource_metrics(context: &Context) -> String {
    let (sample, millis, mut text) =
        (Sample::take(context).await, MicroTime::now().unix_micros() / 1000, String::new());
    let mut line = |name: &str, labels: &str, value: f64| _ = writeln!(text, "{name}{labels} {value} {millis}");
    line("node_cpu_usage_seconds_total", "", sample.node_cpu_nanos as f64 / 1e9);
    line("node_memory_working_set_bytes", "", read_memory().used() as f64);
    type Reading = fn(&Running, &Usage) -> f64;
    let readings: [(&str, Reading); 3] = [
        ("container_cpu_usage_seconds_total", |_, usage| usage.cpu_nanos as f64 / 1e9),
        ("container_memory_working_set_bytes", |_, usage| usage.working_set_bytes as f64),
        ("container_start_time_seconds", |own, _| own.since.unix() as f64),
    ];
    for (name, reading) in readings {
        for (Pod { metadata, .. }, containers) in sample.pods.iter().map(|(pod, containers)| (&**pod, containers)) {
            for (own, usage) in containers {
                let labels =
                    format!("{{container={:?},namespace={:?},pod={:?}}}", own.name, metadata.namespace, metadata.name);
                line(name, &labels, reading(own, usage));
            }
        }
    }
    text
}
