//! Joins the runtime, the network and the agent into a node, and takes a node apart again.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{net::Ipv4Addr, sync::Arc};

use anyhow::{Context, anyhow, bail, ensure};
use async_trait::async_trait;
use http::{Response, request::Parts};
use keelson_api::network_settings::NetworkSettings;
use keelson_api::{ApiResult, addresses::Family, gates::FeatureGates};
use keelson_auth::ClientCertificates;
use keelson_client::{Caches, Client};
use keelson_node::{Agent, Body, Door, NodeConfig};
use keelson_server::NodeAccess;
use keelson_store::DataFolder;
use rustls::server::ResolvesServerCert;
use tokio::{net::TcpListener, sync::watch};

use crate::node_network::{self, NodeNetwork};
use crate::node_runtime::{self, NodeRuntime};
use crate::reload::Reload;
use crate::service::{Service, Tasks};

/// Where a joined node keeps what it last heard from the API. It is in memory, as Secrets should be, and goes when the
/// machine stops, as the containers do.
pub const MEMENTOS: &str = "/run/keelson-caches";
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
            Err(TryLockError::WouldBlock) => bail!("another Keelson runs a node on this machine; stop it first"),
            Err(TryLockError::Error(error)) => Err(error).context(LOCK),
        }
    }
}

fn agent_state(data_dir: &Path) -> PathBuf {
    data_dir.join("pods")
}

fn storage_state(data_dir: &Path) -> PathBuf {
    data_dir.join("volumes")
}

/// What ties a node to its cluster.
pub struct Membership {
    pub agent: Client,
    pub proxy: Client,
    pub caches: Caches,
    /// A node outside the server's process has to ask for them.
    pub network: Option<NetworkSettings>,
    pub authority_pem: String,
    pub serving: Arc<dyn ResolvesServerCert>,
}

pub fn access(agent: Agent) -> Arc<dyn NodeAccess> {
    Arc::new(Access(agent))
}

struct Access(Agent);

#[async_trait]
impl NodeAccess for Access {
    async fn serve(&self, head: &Parts) -> ApiResult<Response<Body>> {
        self.0.serve(head).await
    }
}

async fn open_door(port: u16, membership: &Membership) -> anyhow::Result<Door> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await.map_err(|error| {
        anyhow!(
            "cannot listen on port {port}: {error}; stop the program that has it, or choose another with --kubelet-port"
        )
    })?;
    let clients = ClientCertificates::signed_by(&membership.authority_pem)?;
    Ok(Door { listener, tls: clients.clone().server_config(membership.serving.clone())?.into(), clients })
}

pub async fn start(
    command: Service,
    gates: FeatureGates,
    machine: Machine,
    data_dir: &Path,
    membership: Membership,
    tasks: &mut Tasks,
) -> anyhow::Result<Agent> {
    let (host, state_dir) = (command.host(), agent_state(data_dir));
    let (own, has_pods) = (&host.node, fs::read_dir(&state_dir).is_ok_and(|mut pods| pods.next().is_some()));
    let runtime = Arc::new(NodeRuntime::open(own, data_dir, has_pods).await?);
    let tuning = watch::Sender::new(own.live.tuning(&gates)?.into());
    let config = NodeConfig {
        name: host.node_name()?,
        address: host.node_address(Family::V4)?,
        sees_all_sources: matches!(command, Service::Up(_)),
        resolver_file: own.resolv_conf.clone(),
        state_dir,
        storage_dir: storage_state(data_dir),
        gates: gates.clone(),
        port: own.kubelet_port,
        static_pods: own.pod_manifest_path.clone(),
        reserved_cpus: own.reserved_cpus()?,
        tuning: tuning.subscribe(),
    };
    let network = NodeNetwork::new(host, data_dir, &membership, runtime.clone(), tasks);
    let agent =
        Agent::new(config, runtime.runtime.clone(), network, membership.agent.clone(), membership.caches.clone())
            .await?;
    if own.kubelet_port != 0 {
        tasks.spawn("the node's API", open_door(own.kubelet_port, &membership).await?.serve(agent.clone()));
    }
    Reload { command, gates, tuning, embedded: runtime.embedded.clone() }.start()?;
    let running = agent.clone();
    tasks.spawn_fallible("the node agent", async move {
        let _machine = machine;
        match running.run().await? {}
    });
    Ok(agent)
}

/// `keelson reset`.
pub async fn reset(data_dir: &Path) -> anyhow::Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "removing containers and links needs root; use sudo");
    ensure!(
        data_dir.is_dir(),
        "there is no data folder at {}; name it with --data-dir, or make it anew, empty, if you have deleted it",
        data_dir.display()
    );
    let _machine = Machine::lock().context("cannot reset")?;
    let folder = DataFolder::claim(data_dir)?;
    node_runtime::reset(folder.path()).await?;
    keelson_node::reset(&agent_state(folder.path()))?;
    keelson_node::reset_storage(&storage_state(folder.path()))?;
    keelson_network::reset(&node_network::state_dir(folder.path())).await?;
    forget_cluster()?;
    fs::remove_file(LOCK).context(LOCK)?;
    println!(
        "removed all containers, mounts, links and rules; objects, images and volumes stay in {}",
        data_dir.display()
    );
    Ok(())
}

pub fn forget_cluster() -> anyhow::Result<()> {
    if Path::new(MEMENTOS).exists() { fs::remove_dir_all(MEMENTOS).context(MEMENTOS) } else { Ok(()) }
}
