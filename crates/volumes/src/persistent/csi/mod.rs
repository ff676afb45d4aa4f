//! CSI drivers: their registration with the node and the cluster.

mod calls;
mod messages;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{sync::Arc, time::Duration};

use keelson_api::core::v1::Node;
use keelson_api::meta::v1::{ObjectMeta, OwnerReference};
use keelson_api::storage::v1::{CSINode, CSINodeDriver, VolumeNodeResources};
use keelson_api::{ApiResult, Str};
use keelson_grpc::{Code, Peer};
use parking_lot::Mutex;
use prost::Message;

use self::messages::{Capabilities, NodeInfo};
use super::Storage;
use crate::{Error, Result};

const PATIENCE: Duration = Duration::from_secs(120);
const RETRY: Duration = Duration::from_secs(1);
/// Older attachers read the node's ids from here.
const NODE_IDS: &str = "csi.volume.kubernetes.io/nodeid";

#[derive(Default)]
pub(super) struct Drivers(Mutex<BTreeMap<Str, Arc<Driver>>>);

struct Driver {
    name: Str,
    peer: Peer,
    /// The socket by which it registered. It has left when that is gone.
    registrar: PathBuf,
    capabilities: Vec<i32>,
    info: NodeInfo,
    /// By volume: a size that the driver has refused since a pod last mounted it, and why.
    refused_growth: Mutex<BTreeMap<Str, (i64, Error)>>,
}

impl Driver {
    async fn call<A: Message + Default>(&self, method: &str, question: impl Message) -> Result<A> {
        self.call_coded(method, question).await.map_err(|(_, error)| error)
    }

    async fn call_coded<A: Message + Default>(&self, method: &str, question: impl Message) -> Result<A, (Code, Error)> {
        let answer = self.peer.call(&format!("/csi.v1.Node/{method}"), question, PATIENCE).await;
        answer.map_err(|status| {
            let code = status.code();
            (code, Error(format!("{method} of {} failed ({code:?}): {}", self.name, status.message())))
        })
    }

    fn can(&self, capability: i32) -> bool {
        self.capabilities.contains(&capability)
    }

    fn described(&self) -> CSINodeDriver {
        let count = Some(self.info.max_volumes_per_node)
            .filter(|&most| most > 0)
            .map(|most| most.try_into().unwrap_or(i32::MAX));
        CSINodeDriver {
            name: self.name.clone(),
            node_id: self.info.node_id.as_str().into(),
            topology_keys: self
                .info
                .accessible_topology
                .iter()
                .flat_map(|own| own.segments.keys())
                .map(Str::from)
                .collect(),
            allocatable: count.map(|count| VolumeNodeResources { count: Some(count) }.into()),
        }
    }
}

impl Storage {
    /// The driver can be used at once. If the API is out of reach, the cluster hears of it later.
    pub async fn register(self: &Arc<Self>, name: &str, endpoint: &Path, registrar: &Path) -> Result<()> {
        let peer = Peer::at_socket(endpoint).map_err(|status| Error::new(status.message()))?;
        let mut driver = Driver {
            name: name.into(),
            peer,
            registrar: registrar.into(),
            capabilities: Vec::new(),
            info: NodeInfo::default(),
            refused_growth: Mutex::default(),
        };
        let Capabilities { capabilities } = driver.call("NodeGetCapabilities", ()).await?;
        driver.capabilities = capabilities.into_iter().filter_map(|own| Some(own.rpc?.kind)).collect();
        driver.info = driver.call("NodeGetInfo", ()).await?;
        self.drivers.0.lock().insert(name.into(), driver.into());
        match self.announce(name).await {
            Err(error) if error.code() < 500 && error.code() != 409 => {
                self.drivers.0.lock().remove(name);
                return Err(Error::new(error));
            }
            Err(_) => drop(tokio::spawn(self.clone().keep_announcing(name.into()))),
            Ok(()) => {}
        }
        tracing::info!("the CSI driver {name} has registered");
        Ok(())
    }

    pub fn deregister(self: &Arc<Self>, registrar: &Path) {
        for (name, _) in self.drivers.0.lock().extract_if(.., |_, driver| driver.registrar == registrar) {
            tokio::spawn(self.clone().keep_announcing(name));
        }
    }

    async fn keep_announcing(self: Arc<Self>, name: Str) {
        while self.announce(&name).await.is_err_and(|error| error.code() >= 500 || error.code() == 409) {
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Brings the Node and the CSINode in line with whether the driver is registered now.
    async fn announce(&self, name: &str) -> ApiResult<()> {
        let _alone = self.node_writes.lock().await;
        let held = self.client.get::<Node>("", &self.node).await?;
        let driver = self.drivers.0.lock().get(name).cloned();
        let mut node = Node::clone(&held);
        let mut ids: BTreeMap<String, String> =
            serde_json::from_str(node.metadata.annotations.text(NODE_IDS)).unwrap_or_default();
        ids.remove(name);
        if let Some(NodeInfo { node_id, accessible_topology, .. }) = driver.as_ref().map(|own| &own.info) {
            ids.insert(name.into(), node_id.clone());
            node.metadata.labels.extend(accessible_topology.iter().flat_map(|own| &own.segments));
        }
        node.metadata.annotations.insert(NODE_IDS, serde_json::json!(ids).to_string());
        if node != *held {
            self.client.update(node).await?;
        }

        let mut listing = match self.client.get::<CSINode>("", &self.node).await {
            Err(error) if error.is_not_found() => {
                let owner = OwnerReference {
                    controller: None,
                    block_owner_deletion: None,
                    ..OwnerReference::to_controller(&*held)
                };
                let metadata = ObjectMeta { owner_references: vec![owner], ..ObjectMeta::named("", &self.node) };
                CSINode::clone(&*self.client.create(CSINode { metadata, ..CSINode::default() }).await?)
            }
            found => CSINode::clone(&*found?),
        };
        let wanted = driver.map(|own| own.described());
        if listing.spec.drivers.iter().find(|own| own.name == name) == wanted.as_ref() {
            return Ok(());
        }
        // An entry cannot be changed, only removed and added.
        listing.spec.drivers.retain(|own| own.name != name);
        listing = CSINode::clone(&*self.client.update(listing).await?);
        listing.spec.drivers.extend(wanted);
        self.client.update(listing).await.map(drop)
    }
}
