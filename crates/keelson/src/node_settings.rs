//! The node's settings. Those that the kubelet also has keep its names.

use std::collections::BTreeSet;
use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use keelson_api::gates::{FeatureGates, Switch};
use keelson_api::pod::ResourceList;
use keelson_api::{Quantity, yaml};
use keelson_node::parse_cpus;
use keelson_node::tuning::{Signal, Threshold, Tuning};
use keelson_runtime::Registries;

use crate::settings::period;

const USUAL_CPU_PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum CpuPolicy {
    None,
    Static,
}

#[derive(Clone, Debug, PartialEq, clap::Args)]
#[command(next_help_heading = "Node")]
pub struct NodeSettings {
    /// A CRI runtime to use in place of the embedded one, such as unix:///run/containerd/containerd.sock.
    #[arg(long, env = "KEELSON_CONTAINER_RUNTIME_ENDPOINT", value_name = "URL", value_parser = socket)]
    pub container_runtime_endpoint: Option<PathBuf>,

    /// Where that runtime looks for its network. Keelson describes one there unless there is another.
    #[arg(long, env = "KEELSON_CNI_CONF_DIR", value_name = "DIR", default_value = "/etc/cni/net.d")]
    pub cni_conf_dir: PathBuf,

    /// Where the node's own API listens. 0 turns it off.
    #[arg(long, env = "KEELSON_KUBELET_PORT", value_name = "PORT", default_value_t = 10250)]
    pub kubelet_port: u16,

    /// The resolver for names outside the cluster [default: /etc/resolv.conf].
    #[arg(long, env = "KEELSON_RESOLV_CONF", value_name = "FILE")]
    pub resolv_conf: Option<PathBuf>,

    /// A folder of manifests, each of one static pod.
    #[arg(long, env = "KEELSON_POD_MANIFEST_PATH", value_name = "DIR")]
    pub pod_manifest_path: Option<PathBuf>,

    /// With static, a Guaranteed pod's containers that ask for whole CPUs have them to themselves.
    #[arg(long, env = "KEELSON_CPU_MANAGER_POLICY", value_name = "POLICY", default_value = "none")]
    cpu_manager_policy: CpuPolicy,

    /// The CPUs that the static policy gives to nobody, such as 0-1.
    #[arg(long, env = "KEELSON_RESERVED_CPUS", value_name = "LIST", value_parser = parse_cpus)]
    reserved_cpus: Option<BTreeSet<u32>>,

    #[command(flatten)]
    pub live: LiveSettings,
}

#[derive(Clone, Debug, PartialEq, clap::Args)]
#[command(next_help_heading = "Node, read again whenever the config file changes")]
pub struct LiveSettings {
    /// Mirrors, certificate authorities and logins of registries, in the form of k3s's registries.yaml.
    #[arg(long, env = "KEELSON_PRIVATE_REGISTRY", value_name = "FILE")]
    private_registry: Option<PathBuf>,

    /// How many pods the node takes.
    #[arg(long, env = "KEELSON_MAX_PODS", value_name = "COUNT", default_value_t = 110, value_parser = clap::value_parser!(u32).range(..=253))]
    max_pods: u32,

    /// The most processes in one pod. -1 is no limit.
    #[arg(long, env = "KEELSON_POD_MAX_PIDS", value_name = "COUNT", default_value_t = -1, allow_negative_numbers = true)]
    pod_max_pids: i64,

    /// What pods may not request, as in cpu=500m,memory=1Gi.
    #[arg(long, env = "KEELSON_SYSTEM_RESERVED", value_name = "AMOUNTS", value_delimiter = ',', value_parser = reservation)]
    system_reserved: Vec<(String, Quantity)>,

    /// Further sysctls that pods may set. A name may end in *.
    #[arg(long, env = "KEELSON_ALLOWED_UNSAFE_SYSCTLS", value_name = "NAMES", value_delimiter = ',')]
    allowed_unsafe_sysctls: Vec<String>,

    /// The period of CPU limits. It needs the gate CustomCPUCFSQuotaPeriod.
    #[arg(long, env = "KEELSON_CPU_CFS_QUOTA_PERIOD", value_name = "TIME", default_value = "100ms", value_parser = period)]
    cpu_cfs_quota_period: Duration,

    /// How much of a better class's requests is kept from lower ones, as in memory=50%. It needs the gate QOSReserved.
    #[arg(long, env = "KEELSON_QOS_RESERVED", value_name = "SHARE", value_parser = memory_share)]
    qos_reserved: Option<u8>,

    /// How often memory, disks and the size of logs are looked at.
    #[arg(long, env = "KEELSON_HOUSEKEEPING_INTERVAL", value_name = "TIME", default_value = "10s", value_parser = period)]
    housekeeping_interval: Duration,

    /// Below these, pods are evicted at once.
    #[arg(long, env = "KEELSON_EVICTION_HARD", value_name = "THRESHOLDS", value_delimiter = ',')]
    #[arg(default_value = "memory.available<100Mi,nodefs.available<5%,nodefs.inodesFree<5%,imagefs.available<5%")]
    eviction_hard: Vec<Threshold>,

    /// Below these, pods are evicted after a time.
    #[arg(long, env = "KEELSON_EVICTION_SOFT", value_name = "THRESHOLDS", value_delimiter = ',')]
    eviction_soft: Vec<Threshold>,

    /// That time for each, as in memory.available=90s.
    #[arg(long, env = "KEELSON_EVICTION_SOFT_GRACE_PERIOD", value_name = "TIMES", value_delimiter = ',', value_parser = soft_grace)]
    eviction_soft_grace_period: Vec<(Signal, Duration)>,

    /// The most time that a pod gets to stop after a soft threshold.
    #[arg(long, env = "KEELSON_EVICTION_MAX_POD_GRACE_PERIOD", value_name = "SECONDS", default_value_t = 0)]
    eviction_max_pod_grace_period: u32,

    /// How long a condition of pressure outlasts its cause.
    #[arg(long, env = "KEELSON_EVICTION_PRESSURE_TRANSITION_PERIOD", value_name = "TIME", default_value = "5m", value_parser = period)]
    eviction_pressure_transition_period: Duration,

    /// How full the disk may be before unused images are removed.
    #[arg(long, env = "KEELSON_IMAGE_GC_HIGH_THRESHOLD", value_name = "PERCENT", default_value_t = 85)]
    image_gc_high_threshold: u8,

    /// How full it should be afterwards.
    #[arg(long, env = "KEELSON_IMAGE_GC_LOW_THRESHOLD", value_name = "PERCENT", default_value_t = 80)]
    image_gc_low_threshold: u8,

    /// How long an image must have been unused.
    #[arg(long, env = "KEELSON_MINIMUM_IMAGE_TTL_DURATION", value_name = "TIME", default_value = "2m", value_parser = period)]
    minimum_image_ttl_duration: Duration,

    /// The size at which a container's log is rotated.
    #[arg(long, env = "KEELSON_CONTAINER_LOG_MAX_SIZE", value_name = "SIZE", default_value = "10Mi")]
    container_log_max_size: Quantity,

    /// How many files of one log are kept.
    #[arg(long, env = "KEELSON_CONTAINER_LOG_MAX_FILES", value_name = "COUNT", default_value_t = 5, value_parser = clap::value_parser!(u16).range(2..))]
    container_log_max_files: u16,
}

fn socket(text: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(text.trim_start_matches("unix://")))
        .filter(|path| path.is_absolute())
        .ok_or("write unix:// and the path of a socket")
}

fn reservation(text: &str) -> Result<(String, Quantity), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| matches!(*name, "cpu" | "memory" | "ephemeral-storage"));
    let parsed = pair.and_then(|(name, amount)| {
        Some((name.into(), amount.parse().ok().filter(|own: &Quantity| !own.is_negative())?))
    });
    parsed.ok_or("write cpu, memory or ephemeral-storage and an amount, such as memory=1Gi")
}

fn memory_share(text: &str) -> Result<u8, &'static str> {
    let percent = text.strip_prefix("memory=").and_then(|share| share.strip_suffix('%')?.parse().ok());
    percent.filter(|&percent| percent <= 100).ok_or("write a share of memory, such as memory=50%")
}

fn soft_grace(text: &str) -> Result<(Signal, Duration), String> {
    let (signal, time) = text.split_once('=').ok_or("write a signal and a time, such as memory.available=90s")?;
    Ok((signal.parse()?, period(time)?))
}

impl NodeSettings {
    /// Before anything is touched.
    pub fn check(&self, gates: &FeatureGates) -> anyhow::Result<()> {
        if let Some(file) = &self.resolv_conf {
            fs::read_to_string(file).with_context(|| format!("cannot use --resolv-conf {}", file.display()))?;
        }
        self.live.tuning(gates).and(self.registries()).and(self.reserved_cpus()).map(drop)
    }

    pub fn reserved_cpus(&self) -> anyhow::Result<Option<BTreeSet<u32>>> {
        let is_static = self.cpu_manager_policy == CpuPolicy::Static;
        ensure!(
            is_static == self.reserved_cpus.is_some(),
            "--cpu-manager-policy static and --reserved-cpus need each other"
        );
        Ok(self.reserved_cpus.clone())
    }

    pub fn registries(&self) -> anyhow::Result<Registries> {
        let Some(file) = &self.live.private_registry else { return Ok(Registries::default()) };
        ensure!(
            self.container_runtime_endpoint.is_none(),
            "--private-registry is for the embedded runtime; configure the other itself"
        );
        let read = || {
            let documents = yaml::documents(&fs::read(file)?)?;
            ensure!(documents.len() <= 1, "it must hold one document");
            let registries: Registries =
                documents.first().map(|text| serde_json::from_str(text)).transpose()?.unwrap_or_default();
            Ok(registries.check().map(|()| registries)?)
        };
        read().with_context(|| format!("cannot use --private-registry {}", file.display()))
    }
}

impl LiveSettings {
    pub fn tuning(&self, gates: &FeatureGates) -> anyhow::Result<Tuning> {
        let (cpu_period, high, low) =
            (self.cpu_cfs_quota_period, self.image_gc_high_threshold, self.image_gc_low_threshold);
        ensure!(
            cpu_period == USUAL_CPU_PERIOD || gates.is_on(Switch::CustomCpuCfsQuotaPeriod),
            "--cpu-cfs-quota-period needs --feature-gates CustomCPUCFSQuotaPeriod=true"
        );
        ensure!((1..=1000).contains(&cpu_period.as_millis()), "--cpu-cfs-quota-period must be between 1ms and 1s");
        ensure!(
            self.qos_reserved.is_none() || gates.is_on(Switch::QosReserved),
            "--qos-reserved needs --feature-gates QOSReserved=true"
        );
        ensure!(
            low <= high && high <= 100,
            "--image-gc-high-threshold must be between --image-gc-low-threshold and 100"
        );
        ensure!(self.container_log_max_size.is_positive(), "--container-log-max-size must be above zero");
        for Threshold { signal, .. } in &self.eviction_soft {
            let has_grace = self.eviction_soft_grace_period.iter().any(|(own, _)| own == signal);
            ensure!(has_grace, "--eviction-soft-grace-period needs a time for {signal}");
        }
        Ok(Tuning {
            max_pods: self.max_pods,
            pod_max_pids: self.pod_max_pids.try_into().ok().filter(|&most| most > 0),
            reserved: self
                .system_reserved
                .iter()
                .map(|(name, amount)| (name.as_str(), *amount))
                .collect::<ResourceList>(),
            allowed_unsafe_sysctls: self.allowed_unsafe_sysctls.clone(),
            cpu_period,
            qos_reserved_percent: self.qos_reserved,
            housekeeping_interval: self.housekeeping_interval,
            eviction_hard: self.eviction_hard.clone(),
            eviction_soft: self.eviction_soft.clone(),
            eviction_soft_grace: self.eviction_soft_grace_period.iter().copied().collect(),
            eviction_max_pod_grace: Duration::from_secs(self.eviction_max_pod_grace_period.into()),
            pressure_transition: self.eviction_pressure_transition_period,
            image_gc_high_percent: high,
            image_gc_low_percent: low,
            image_minimum_age: self.minimum_image_ttl_duration,
            log_max_bytes: self.container_log_max_size.units().unsigned_abs(),
            log_max_files: self.container_log_max_files.into(),
        })
    }
}
