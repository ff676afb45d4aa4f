//! The settings of `keelson up`. A flag overrides the environment, which overrides the config file.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use ipnet::Ipv4Net;
use keelson_api::{gates::FeatureGates, names, yaml};
use keelson_scheduler::{Configuration, Registry, Setup};
use serde_json::{Map, Value};

use crate::access::AccessSettings;
use crate::node_settings::NodeSettings;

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
    #[arg(long = "data-dir", env = "KEELSON_DATA_DIR", value_name = "DIR", default_value_os_t = default_data_dir())]
    pub path: PathBuf,
}

#[derive(Clone, Debug, PartialEq, clap::Args)]
pub struct Settings {
    #[command(flatten)]
    pub data_dir: DataDir,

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

    /// A YAML file of settings, each under the name of its flag.
    #[arg(long, env = "KEELSON_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Gates to change, as in A=true,B=false. See `keelson features`.
    #[arg(long, env = "KEELSON_FEATURE_GATES", value_name = "GATES", value_delimiter = ',')]
    pub feature_gates: Vec<String>,

    /// Admission plugins to turn on.
    #[arg(long, env = "KEELSON_ENABLE_ADMISSION_PLUGINS", value_name = "NAMES", value_delimiter = ',')]
    pub enable_admission_plugins: Vec<String>,

    /// Admission plugins to turn off.
    #[arg(long, env = "KEELSON_DISABLE_ADMISSION_PLUGINS", value_name = "NAMES", value_delimiter = ',')]
    pub disable_admission_plugins: Vec<String>,

    /// This node's name [default: the host name].
    #[arg(long, env = "KEELSON_NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,

    /// This machine's address in the cluster [default: that of the default route].
    #[arg(long, env = "KEELSON_NODE_IP", value_name = "IP")]
    node_ip: Option<IpAddr>,

    /// Another name or address for the API's certificate.
    #[arg(long, env = "KEELSON_TLS_SAN", value_name = "NAME", value_delimiter = ',')]
    pub tls_san: Vec<String>,

    /// The addresses of pods. Each node gets a /24 of them.
    #[arg(long, env = "KEELSON_CLUSTER_CIDR", value_name = "RANGE", default_value = "10.42.0.0/16")]
    pub cluster_cidr: Ipv4Net,

    /// The addresses of Services.
    #[arg(long, env = "KEELSON_SERVICE_CLUSTER_IP_RANGE", value_name = "RANGE", default_value = "10.43.0.0/16")]
    pub service_cluster_ip_range: Ipv4Net,

    /// How often old revisions are dropped. Watches and paged lists can reach back one to two of these.
    #[arg(long, env = "KEELSON_ETCD_COMPACTION_INTERVAL", value_name = "TIME", default_value = "5m", value_parser = period)]
    pub etcd_compaction_interval: Duration,

    /// The least severe messages to log: error, warn, info or debug.
    #[arg(long, env = "KEELSON_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,

    #[command(flatten)]
    pub access: AccessSettings,

    #[command(flatten)]
    pub node: NodeSettings,
}

fn default_data_dir() -> PathBuf {
    match std::env::home_dir().filter(|_| !rustix::process::geteuid().is_root()) {
        Some(home) => home.join(".local/share/keelson"),
        None => "/var/lib/keelson".into(),
    }
}

pub fn period(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse().ok().filter(jiff::SignedDuration::is_positive);
    parsed.map(|period| period.unsigned_abs()).ok_or("write a time above zero, such as 90s or 5m")
}

impl Settings {
    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// Refuses settings that cannot work together, before anything is touched.
    pub fn check(&self) -> anyhow::Result<()> {
        let (pods, services) = (self.cluster_cidr, self.service_cluster_ip_range);
        for (flag, range, longest) in [("--cluster-cidr", pods, 24), ("--service-cluster-ip-range", services, 29)] {
            ensure!(range == range.trunc(), "{flag} {range} does not start its range; write {}", range.trunc());
            ensure!((8..=longest).contains(&range.prefix_len()), "{flag} {range} must be between /8 and /{longest}");
        }
        ensure!(
            !pods.contains(&services) && !services.contains(&pods),
            "--cluster-cidr {pods} overlaps --service-cluster-ip-range {services}; move one of them"
        );
        match (self.has(Role::Api), &self.kubeconfig) {
            (false, None) => bail!("--roles must include api, or --kubeconfig must name another API server"),
            (true, Some(_)) => bail!("--kubeconfig names another API server; leave api out of --roles"),
            (false, Some(_)) if self.has(Role::Node) => {
                bail!("a node cannot use another API server yet; leave it out of --roles")
            }
            _ => {}
        }
        if self.has(Role::Node) {
            self.node_name()?;
            let address = self.node_address()?;
            ensure!(
                address.is_ipv4() && !address.is_loopback(),
                "--node-ip must be an IPv4 address that pods can reach"
            );
            ensure!(
                ![pods, services].iter().any(|&range| ipnet::IpNet::from(range).contains(&address)),
                "this node's address {address} lies in the range of pods or of Services; \
                 move --cluster-cidr or --service-cluster-ip-range"
            );
        }
        Ok(())
    }

    pub fn scheduler(&self, gates: &FeatureGates) -> anyhow::Result<Setup> {
        let registry = Registry::built_in(gates);
        let Some(file) = &self.scheduler_config else { return Ok(registry.build(&Configuration::default())?) };
        ensure!(self.has(Role::Scheduler), "--scheduler-config needs scheduler among --roles");
        let read = || anyhow::Ok(registry.build(&Configuration::parse(&std::fs::read(file)?)?)?);
        let setup = read().with_context(|| format!("cannot use --scheduler-config {}", file.display()))?;
        setup.warnings.iter().for_each(|warning| tracing::warn!("{}: {warning}", file.display()));
        Ok(setup)
    }

    pub fn node_name(&self) -> anyhow::Result<String> {
        let host_name = || rustix::system::uname().nodename().to_string_lossy().to_lowercase();
        let name = self.node_name.clone().unwrap_or_else(host_name);
        if let Err(rule) = names::dns_subdomain(&name) {
            bail!("the node name {name:?} {rule}; choose one with --node-name");
        }
        Ok(name)
    }

    pub fn node_address(&self) -> anyhow::Result<IpAddr> {
        Ok(self.node_ip.map_or_else(keelson_network::node_address, Ok)?)
    }
}

/// Makes the file's settings the defaults of `up`, which gives them their rank and the same checks as flags.
pub fn with_defaults_from(definition: clap::Command, file: &Path) -> anyhow::Result<clap::Command> {
    let read = || {
        let mut up = definition.find_subcommand("up").context("there is no such command")?.clone();
        for document in yaml::documents(&std::fs::read(file)?)? {
            let settings: Map<String, Value> = serde_json::from_str(&document).ok().context("it must be a mapping")?;
            for (name, value) in settings {
                let flag = up.get_arguments().find(|flag| flag.get_long() == Some(&name) && name != "config");
                let id = flag.with_context(|| format!("{name:?} is not a flag of `keelson up`"))?.get_id().clone();
                let words = words(&value).with_context(|| format!("{name} must be a value or a list of values"))?;
                up = up.mut_arg(id, |flag| flag.default_values(words));
            }
        }
        up.clone().try_get_matches_from(["up"]).map_err(|error| anyhow::anyhow!(first_line(&error)))?;
        anyhow::Ok(up)
    };
    let up = read().with_context(|| format!("cannot use the config file {}", file.display()))?;
    Ok(definition.mut_subcommand("up", |_| up))
}

fn first_line(error: &clap::Error) -> String {
    error.to_string().trim_start_matches("error: ").lines().next().unwrap_or_default().to_owned()
}

/// A mapping, which suits feature gates, gives `key=value` words.
fn words(value: &Value) -> Option<Vec<String>> {
    let word = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    };
    match value {
        Value::Null => Some(Vec::new()),
        Value::Array(items) => items.iter().map(word).collect(),
        Value::Object(entries) => entries.iter().map(|(key, value)| Some(format!("{key}={}", word(value)?))).collect(),
        single => Some(vec![word(single)?]),
    }
}
