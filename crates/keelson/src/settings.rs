//! The settings of `keelson up`, and those that `keelson join` shares. A flag overrides the environment, which overrides the config file.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use keelson_api::{Str, addresses::Family, gates::FeatureGates, names};
use keelson_scheduler::{Configuration, Registry, Setup};
use keelson_store::DataFolder;

use crate::access::AccessSettings;
use crate::credentials;
use crate::insight::HistorySettings;
use crate::network_settings::NetworkFlags;
use crate::node_settings::NodeSettings;
use crate::snapshot::SnapshotSettings;
use crate::store_settings::StoreSettings;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    Api,
    Controllers,
    Scheduler,
    Node,
}

#[derive(Clone, Debug, PartialEq, clap::Args)]
pub struct DataDir {
    /// Where the cluster's state, keys and images live.
    #[arg(id = "data_dir", long = "data-dir", env = "KEELSON_DATA_DIR", value_name = "DIR", default_value_os_t = default_data_dir())]
    pub path: PathBuf,
}

impl DataDir {
    pub fn existing(&self) -> anyhow::Result<&Path> {
        ensure!(self.path.is_dir(), "there is no data folder at {}; name it with --data-dir", self.path.display());
        Ok(&self.path)
    }
}

/// What `up` and `join` share.
#[derive(Clone, Debug, PartialEq, clap::Args)]
pub struct HostSettings {
    #[command(flatten)]
    pub data_dir: DataDir,

    /// A YAML file of settings, each under the name of its flag.
    #[arg(long, env = "KEELSON_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Gates to change, as in A=true,B=false. See `keelson features`.
    #[arg(long, env = "KEELSON_FEATURE_GATES", value_name = "GATES", value_delimiter = ',')]
    pub feature_gates: Vec<String>,

    /// This node's name [default: the host name].
    #[arg(long, env = "KEELSON_NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,

    /// This machine's IPv4 address in the cluster, and perhaps its IPv6 one [default: those of the default routes].
    #[arg(long, env = "KEELSON_NODE_IP", value_name = "IP", value_delimiter = ',')]
    node_ip: Vec<IpAddr>,

    /// The least severe messages to log: error, warn, info or debug.
    #[arg(long, env = "KEELSON_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,

    #[command(flatten)]
    pub node: NodeSettings,
}

#[derive(Clone, Debug, PartialEq, clap::Args)]
pub struct Settings {
    /// Where the API listens.
    #[arg(long, env = "KEELSON_LISTEN", value_name = "ADDR:PORT", default_value = "0.0.0.0:6443")]
    pub listen: SocketAddr,

    /// What this process does. Only `node` needs root.
    #[arg(long, env = "KEELSON_ROLES", value_delimiter = ',', default_value = "api,controllers,scheduler,node")]
    pub roles: Vec<Role>,

    /// The API server for roles that do not include `api`.
    #[arg(long, env = "KEELSON_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// How long a node may be silent before it counts as unreachable.
    #[arg(long, env = "KEELSON_NODE_MONITOR_GRACE_PERIOD", value_name = "TIME", default_value = "50s", value_parser = period)]
    pub node_monitor_grace_period: Duration,

    /// A KubeSchedulerConfiguration: the scheduler's profiles, plugins and their arguments.
    #[arg(long, env = "KEELSON_SCHEDULER_CONFIG", value_name = "FILE")]
    scheduler_config: Option<PathBuf>,

    /// A manifest, or a folder of them, to apply once the API is up.
    #[arg(long, env = "KEELSON_APPLY", value_name = "PATH")]
    pub apply: Vec<PathBuf>,

    /// Admission plugins to turn on.
    #[arg(long, env = "KEELSON_ENABLE_ADMISSION_PLUGINS", value_name = "NAMES", value_delimiter = ',')]
    pub enable_admission_plugins: Vec<String>,

    /// Admission plugins to turn off.
    #[arg(long, env = "KEELSON_DISABLE_ADMISSION_PLUGINS", value_name = "NAMES", value_delimiter = ',')]
    pub disable_admission_plugins: Vec<String>,

    /// Another name or address for the API's certificate.
    #[arg(long, env = "KEELSON_TLS_SAN", value_name = "NAME", value_delimiter = ',')]
    pub tls_san: Vec<String>,

    /// Whether the StorageClass `local`, on the nodes' own disks, is made when it is missing.
    #[arg(long, env = "KEELSON_LOCAL_STORAGE_CLASS", value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pub local_storage_class: bool,

    /// How often old revisions are dropped. Watches and paged lists can reach back one to two of these.
    #[arg(long, env = "KEELSON_ETCD_COMPACTION_INTERVAL", value_name = "TIME", default_value = "5m", value_parser = period)]
    pub etcd_compaction_interval: Duration,

    #[command(flatten)]
    pub access: AccessSettings,

    #[command(flatten)]
    pub network: NetworkFlags,

    #[command(flatten)]
    pub store: StoreSettings,

    #[command(flatten)]
    pub snapshots: SnapshotSettings,

    #[command(flatten)]
    pub history: HistorySettings,

    #[command(flatten, next_help_heading = None)]
    pub host: HostSettings,
}

pub fn default_data_dir() -> PathBuf {
    match std::env::home_dir().filter(|_| !rustix::process::geteuid().is_root()) {
        Some(home) => home.join(".local/share/keelson"),
        None => "/var/lib/keelson".into(),
    }
}

pub fn period(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse().ok().filter(jiff::SignedDuration::is_positive);
    parsed.map(|period| period.unsigned_abs()).ok_or("write a time above zero, such as 90s or 5m")
}

impl HostSettings {
    pub fn gates(&self) -> anyhow::Result<FeatureGates> {
        let (gates, warnings) = FeatureGates::parse(&self.feature_gates.join(","))?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(gates)
    }

    pub fn node_name(&self) -> anyhow::Result<String> {
        let host_name = || rustix::system::uname().nodename().to_string_lossy().to_lowercase();
        let name = self.node_name.clone().unwrap_or_else(host_name);
        if let Err(rule) = names::dns_subdomain(&name) {
            bail!("the node name {name:?} {rule}; choose one with --node-name");
        }
        Ok(name)
    }

    pub fn node_address(&self, family: Family) -> anyhow::Result<IpAddr> {
        let given = self.node_ip.iter().copied().find(|address| Family::of(*address) == family);
        Ok(given.map_or_else(|| keelson_network::node_address(family), Ok)?)
    }

    /// Gives the node's IPv4 address.
    pub fn check_node(&self) -> anyhow::Result<IpAddr> {
        self.node_name()?;
        let is_sound = matches!(self.node_ip[..], [] | [IpAddr::V4(_)] | [IpAddr::V4(_), IpAddr::V6(_)]);
        ensure!(
            is_sound && !self.node_ip.iter().any(IpAddr::is_loopback),
            "--node-ip must be an IPv4 address that pods can reach, and may add an IPv6 one after a comma"
        );
        self.node_address(Family::V4)
    }
}

impl Settings {
    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// Refuses settings that cannot work together, before anything is touched.
    pub fn check(&self) -> anyhow::Result<()> {
        self.network.check()?;
        self.store.check(self.has(Role::Api))?;
        ensure!(
            self.has(Role::Api) || self.snapshots.snapshot_schedule.is_none(),
            "--snapshot-schedule needs api among --roles"
        );
        match (self.has(Role::Api), &self.kubeconfig) {
            (false, None) => bail!("--roles must include api, or --kubeconfig must name another API server"),
            (true, Some(_)) => bail!("--kubeconfig names another API server; leave api out of --roles"),
            (false, Some(_)) if self.has(Role::Node) => {
                bail!("a node uses another API server through `keelson join`; leave node out of --roles")
            }
            _ => {}
        }
        if self.has(Role::Node) {
            self.network.check_outside(self.host.check_node()?)?;
        }
        Ok(())
    }

    pub fn instance(&self, folder: &DataFolder) -> anyhow::Result<Str> {
        credentials::instance(folder.path(), &self.host.node_name().unwrap_or_else(|_| "keelson".into()))
    }

    pub fn scheduler(&self, gates: &FeatureGates) -> anyhow::Result<SchedulerRecipe> {
        let mut recipe = SchedulerRecipe { gates: gates.clone(), file: None };
        let Some(file) = &self.scheduler_config else { return Ok(recipe) };
        ensure!(self.has(Role::Scheduler), "--scheduler-config needs scheduler among --roles");
        let mut read = || {
            recipe.file = Some(std::fs::read(file)?);
            recipe.build()
        };
        let setup = read().with_context(|| format!("cannot use --scheduler-config {}", file.display()))?;
        setup.warnings.iter().for_each(|warning| tracing::warn!("{}: {warning}", file.display()));
        Ok(recipe)
    }
}

/// The scheduler starts afresh each time that it is elected.
#[derive(Clone)]
pub struct SchedulerRecipe {
    gates: FeatureGates,
    file: Option<Vec<u8>>,
}

impl SchedulerRecipe {
    pub fn build(&self) -> anyhow::Result<Setup> {
        let configuration = self.file.as_deref().map(Configuration::parse).transpose()?.unwrap_or_default();
        Ok(Registry::built_in(&self.gates).build(&configuration)?)
    }
}
