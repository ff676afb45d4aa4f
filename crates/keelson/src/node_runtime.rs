//! Opens the runtime that the settings choose, and connects its pods to the network.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fs, io, net::IpAddr};

use anyhow::{Context, ensure};
use async_trait::async_trait;
use ipnet::IpNet;
use keelson_network::{NetworkConfig, PodNetwork};
use keelson_runtime::{CriRuntime, EmbeddedRuntime, NetworkError, Runtime, SandboxNetwork};
use serde_json::{Value, json};

use crate::node_settings::NodeSettings;

/// In the data folder, links to a CRI runtime's socket and to the CNI configuration that we wrote, for `keelson reset`.
const SOCKET_LINK: &str = "cri-socket";
const CNI_LINK: &str = "cni-config";
const CNI_FILE: &str = "90-keelson.conflist";

pub struct NodeRuntime {
    pub runtime: Arc<dyn Runtime>,
    pub embedded: Option<Arc<EmbeddedRuntime>>,
    network: Arc<Network>,
    /// For a CRI runtime.
    cni_folder: Option<PathBuf>,
    data_dir: PathBuf,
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
            // `start_network` catches up.
            None => Ok(()),
        }
    }
}

fn relink(link: &Path, target: Option<&Path>) -> io::Result<()> {
    if link.is_symlink() {
        fs::remove_file(link)?;
    }
    target.map_or(Ok(()), |target| std::os::unix::fs::symlink(target, link))
}

impl NodeRuntime {
    pub async fn open(settings: &NodeSettings, data_dir: &Path, has_pods: bool) -> anyhow::Result<Self> {
        let (socket, link) = (settings.container_runtime_endpoint.as_deref(), data_dir.join(SOCKET_LINK));
        if fs::read_link(&link).ok().as_deref() != socket {
            ensure!(
                !has_pods,
                "this node's pods run on another container runtime; remove them with `keelson reset` first"
            );
            relink(&link, socket).with_context(|| format!("cannot write {}", link.display()))?;
        }
        let (network, registries) = (Arc::new(Network::default()), settings.registries()?);
        let (runtime, embedded): (Arc<dyn Runtime>, _) = match socket {
            Some(socket) => (Arc::new(CriRuntime::connect(socket).await?), None),
            None => {
                let embedded = Arc::new(EmbeddedRuntime::open(data_dir, network.clone()).await?);
                embedded.set_registries(registries);
                (embedded.clone(), Some(embedded))
            }
        };
        let cni_folder = socket.map(|_| std::path::absolute(&settings.cni_conf_dir)).transpose()?;
        Ok(Self { runtime, embedded, network, cni_folder, data_dir: data_dir.into() })
    }

    /// A CRI runtime's pods need the host's side of it too, which leads to Services and out of the cluster.
    pub async fn start_network(&self, config: NetworkConfig) -> Result<&PodNetwork, NetworkError> {
        let (ranges, network) = (config.pod_cidrs.clone(), PodNetwork::start(config).await?);
        let sandboxes = self.runtime.list_sandboxes(None).await?;
        for id in network.attached().iter().filter(|id| sandboxes.iter().all(|sandbox| sandbox.id != **id)) {
            network.detach(id).await?;
        }
        if let Some(folder) = &self.cni_folder {
            let described = self.describe_for_cni(folder, &ranges, network.mtu());
            described.map_err(|error| format!("cannot describe the pod network in {}: {error}", folder.display()))?;
        }
        Ok(self.network.0.get_or_init(|| network))
    }

    /// `ptp` routes each pod through the host, as the embedded runtime's network does.
    fn describe_for_cni(&self, folder: &Path, ranges: &[IpNet], mtu: u32) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let is_a_network = |path: &PathBuf| {
            path.extension().is_some_and(|ending| ["conf", "conflist", "json"].iter().any(|own| ending == *own))
        };
        let mut files = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
        if let Some(other) = files.find(|path| is_a_network(path) && !path.ends_with(CNI_FILE)) {
            tracing::info!("pods get the network that {} describes", other.display());
            return Ok(());
        }
        let routes: Value =
            ranges.iter().map(|own| json!({"dst": if own.addr().is_ipv4() { "0.0.0.0/0" } else { "::/0" }})).collect();
        let ranges: Value = ranges.iter().map(|own| json!([{"subnet": own}])).collect();
        let addresses =
            json!({"type": "host-local", "ranges": ranges, "routes": routes, "dataDir": self.data_dir.join("cni")});
        let network = json!({"cniVersion": "0.4.0", "name": "keelson", "plugins": [{"type": "ptp", "mtu": mtu, "ipam": addresses}]});
        relink(&self.data_dir.join(CNI_LINK), Some(&folder.join(CNI_FILE)))?;
        keelson_store::write_atomically(&folder.join(CNI_FILE), format!("{network:#}\n").as_bytes())
    }
}

/// Removes the containers of whichever runtime the node has used.
pub async fn reset(data_dir: &Path) -> anyhow::Result<()> {
    if let Ok(socket) = fs::read_link(data_dir.join(SOCKET_LINK)) {
        CriRuntime::connect(&socket)
            .await
            .context("start the runtime, so that its pods can be removed")?
            .reset()
            .await?;
    }
    if let Ok(written) = fs::read_link(data_dir.join(CNI_LINK)) {
        // Somebody may have removed it already.
        let _ = (fs::remove_file(written), fs::remove_dir_all(data_dir.join("cni")));
    }
    [SOCKET_LINK, CNI_LINK].iter().try_for_each(|link| relink(&data_dir.join(link), None))?;
    Ok(keelson_runtime::reset(data_dir)?)
}
