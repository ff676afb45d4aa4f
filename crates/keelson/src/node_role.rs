//! Joins the runtime, the network and the agent into a node, and takes a node apart again.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{net::Ipv4Addr, sync::Arc};

use anyhow::{Context, anyhow, bail, ensure};
use async_trait::async_trait;
use http::{Response, request::Parts};
use keelson_api::gates::{FeatureGates, Switch};
use keelson_api::user::User;
use keelson_api::{ApiResult, Str};
use keelson_auth::{Authority, ClientCertificates};
use keelson_client::Caches;
use keelson_network::NetworkConfig;
use keelson_node::{Agent, Body, Door, NodeConfig};
use keelson_server::NodeAccess;
use keelson_store::DataFolder;
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};

use crate::connection::Connection;
use crate::node_runtime::{self, NodeRuntime};
use crate::reload::Reload;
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

struct Access(Agent);

#[async_trait]
impl NodeAccess for Access {
    async fn serve(&self, head: &Parts) -> ApiResult<Response<Body>> {
        self.0.serve(head).await
    }
}

async fn open_door(settings: &Settings, gates: &FeatureGates, authority: Arc<Authority>) -> anyhow::Result<Door> {
    let port = settings.node.kubelet_port;
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await.map_err(|error| {
        anyhow!(
            "cannot listen on port {port}: {error}; stop the program that has it, or choose another with --kubelet-port"
        )
    })?;
    let (clients, names) =
        (ClientCertificates::signed_by(&authority)?, vec![settings.node_name()?, settings.node_address()?.to_string()]);
    // One that is not renewed lasts as long as its authority.
    let seconds = if gates.is_on(Switch::RotateKubeletServerCertificate) {
        settings.access.certificate_duration
    } else {
        i32::MAX.into()
    };
    let mut tls =
        clients.clone().server_config(seconds, move |validity| authority.issue_server(names.clone(), validity))?;
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Door { listener, tls: tls.into(), clients })
}

pub async fn start(
    settings: &Settings,
    gates: FeatureGates,
    machine: Machine,
    data_dir: &Path,
    connection: &Connection,
    caches: Caches,
    tasks: &mut Tasks,
) -> anyhow::Result<()> {
    let (name, own, state_dir) = (settings.node_name()?, &settings.node, agent_state(data_dir));
    let has_pods = fs::read_dir(&state_dir).is_ok_and(|mut pods| pods.next().is_some());
    let (runtime, tuning) =
        (NodeRuntime::open(own, data_dir, has_pods).await?, watch::Sender::new(own.live.tuning(&gates)?.into()));
    let config = NodeConfig {
        name: name.clone(),
        address: settings.node_address()?,
        state_dir,
        gates: gates.clone(),
        port: own.kubelet_port,
        static_pods: own.pod_manifest_path.clone(),
        reserved_cpus: own.reserved_cpus()?,
        tuning: tuning.subscribe(),
    };
    let agent =
        Agent::new(config, runtime.runtime.clone(), connection.client(User::node(&name), "kubelet"), caches.clone())
            .await?;
    if let Some(server) = connection.server() {
        server.attach_node(&name, Arc::new(Access(agent.clone())));
    }
    if let Some(authority) = connection.authority().filter(|_| own.kubelet_port != 0) {
        tasks.spawn("the node's API", open_door(settings, &gates, authority).await?.serve(agent.clone()));
    }
    Reload { settings: settings.clone(), gates, tuning, embedded: runtime.embedded.clone() }.start()?;

    let (started, network_config) = oneshot::channel();
    let client = connection.client(User::authenticated("system:kube-proxy", &[]), "kube-proxy");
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
        runtime.start_network(config.clone()).await?;
        let _ = started.send(config);
        Ok(())
    };
    tasks.spawn_fallible("the node agent", async move {
        let _machine = machine;
        match agent.run(start_network).await? {}
    });
    Ok(())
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
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(node_runtime::reset(folder.path()))?;
    keelson_node::reset(&agent_state(folder.path()))?;
    runtime.block_on(keelson_network::reset(&network_state(folder.path())))?;
    fs::remove_file(LOCK).context(LOCK)?;
    println!("removed all containers, mounts, links and rules; objects and images stay in {}", data_dir.display());
    Ok(())
}
