//! Joins the runtime, the network and the agent into a node, and takes a node apart again.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{io, net::IpAddr};

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use keelson_api::core::v1::{Pod, PodLogOptions};
use keelson_api::user::User;
use keelson_api::{ApiResult, Str};
use keelson_client::{Caches, Client};
use keelson_network::{NetworkConfig, PodNetwork};
use keelson_node::{Agent, NodeConfig};
use keelson_runtime::{EmbeddedRuntime, NetworkError, Runtime, SandboxNetwork};
use keelson_server::NodeAccess;
use keelson_store::DataFolder;
use tokio::sync::oneshot;

use crate::settings::Settings;
use crate::up::Tasks;

const LOCK: &str = "/run/keelson.lock";

/// The right to this machine's bridge, rules and pod folders, of which there is one set whatever the data folder.
pub struct Machine {
    _lock: File,
}

impl Machine {
    /// Also checks that containers can run here.
    pub fn claim() -> anyhow::Result<Self> {
        keelson_runtime::preflight()?;
        Self::lock().context("cannot run a node")
    }

    fn lock() -> anyhow::Result<Self> {
        let file = File::options().append(true).create(true).mode(0o600).open(LOCK).context(LOCK)?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _lock: file }),
            Err(TryLockError::WouldBlock) => bail!("another `keelson up` runs a node on this machine; stop it first"),
            Err(TryLockError::Error(error)) => Err(error).context(LOCK),
        }
    }
}

fn agent_state(data_dir: &Path) -> PathBuf {
    data_dir.join("pods")
}

fn network_state(data_dir: &Path) -> PathBuf {
    data_dir.join("network")
}

/// The pod network, which starts later than the runtime: only once the node has its range.
#[derive(Default)]
struct Network(OnceLock<PodNetwork>);

#[async_trait]
impl SandboxNetwork for Network {
    async fn attach(&self, sandbox_id: &str, netns: &Path) -> Result<Vec<IpAddr>, NetworkError> {
        Ok(self.0.get().ok_or("the pod network has not started")?.attach(sandbox_id, netns).await?)
    }

    async fn detach(&self, sandbox_id: &str) -> Result<(), NetworkError> {
        match self.0.get() {
            Some(network) => Ok(network.detach(sandbox_id).await?),
            // `start` catches up.
            None => Ok(()),
        }
    }
}

impl Network {
    async fn start(&self, config: NetworkConfig, runtime: &dyn Runtime) -> Result<(), NetworkError> {
        let network = PodNetwork::start(config).await?;
        let sandboxes = runtime.list_sandboxes(None).await?;
        for id in network.attached().iter().filter(|id| sandboxes.iter().all(|sandbox| sandbox.id != **id)) {
            network.detach(id).await?;
        }
        self.0.get_or_init(|| network);
        Ok(())
    }
}

struct Access(Agent);

#[async_trait]
impl NodeAccess for Access {
    async fn logs(&self, pod: Arc<Pod>, options: PodLogOptions) -> ApiResult<BoxStream<'static, io::Result<Bytes>>> {
        self.0.logs(pod, options).await
    }
}

/// `connect` gives a client for a user and a field manager.
pub async fn start(
    settings: &Settings,
    machine: Machine,
    data_dir: &Path,
    connect: impl Fn(User, &str) -> Client,
    caches: Caches,
    tasks: &mut Tasks,
) -> anyhow::Result<Arc<dyn NodeAccess>> {
    let (name, network) = (settings.node_name()?, Arc::new(Network::default()));
    let runtime: Arc<dyn Runtime> = Arc::new(EmbeddedRuntime::open(data_dir, network.clone()).await?);
    let config = NodeConfig { name: name.clone(), address: settings.node_address()?, state_dir: agent_state(data_dir) };
    let client = connect(User::node(&name), "kubelet");
    let agent = Agent::new(config, runtime.clone(), client, caches.clone()).await?;

    let (started, network_config) = oneshot::channel();
    let client = connect(User::authenticated("system:kube-proxy", &[]), "kube-proxy");
    tasks.spawn_fallible("the Service proxy", async move {
        // If the network never starts, the agent has the error to tell.
        let Ok(config) = network_config.await else { return std::future::pending().await };
        match keelson_network::run_proxy(client, caches, config).await? {}
    });

    let (cluster_cidr, service_cidr) = (settings.cluster_cidr.into(), settings.service_cluster_ip_range.into());
    let state_dir = network_state(data_dir);
    let start_network = move |pod_cidr: Str| async move {
        let config =
            NetworkConfig { node_name: name, pod_cidr: pod_cidr.parse()?, cluster_cidr, service_cidr, state_dir };
        network.start(config.clone(), &*runtime).await?;
        let _ = started.send(config);
        Ok(())
    };
    let running = agent.clone();
    tasks.spawn_fallible("the node agent", async move {
        let _machine = machine;
        match running.run(start_network).await? {}
    });
    Ok(Arc::new(Access(agent)))
}

/// `keelson reset`.
pub fn reset(data_dir: &Path) -> anyhow::Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "removing containers and links needs root; use sudo");
    ensure!(
        data_dir.is_dir(),
        "there is no data folder at {}; name it with --data-dir, or make it anew, empty, if you have deleted it",
        data_dir.display()
    );
    let _machine = Machine::lock().context("cannot reset")?;
    let folder = DataFolder::claim(data_dir)?;
    keelson_runtime::reset(folder.path())?;
    keelson_node::reset(&agent_state(folder.path()))?;
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    runtime.block_on(keelson_network::reset(&network_state(folder.path())))?;
    fs::remove_file(LOCK).context(LOCK)?;
    println!("removed all containers, mounts, links and rules; objects and images stay in {}", data_dir.display());
    Ok(())
}
