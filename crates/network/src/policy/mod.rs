//! Enforces NetworkPolicies on this node's pods.

mod plan;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use keelson_api::Served;
use keelson_api::core::v1::Pod;
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::network_policy::{PEERS_LABEL, PEERS_NAMESPACE};
use keelson_api::networking::v1::NetworkPolicy;
use keelson_client::{Cache, Caches, Index};
use parking_lot::Mutex;

use crate::upkeep::{Surroundings, Upkeep};
use crate::{Error, blocking, nft};

pub const TABLE: &str = "inet keelson-policy";

/// A node that is cut off starts pods under the policies that it last knew.
const LONGEST_WAIT_FOR_NEWS: Duration = Duration::from_secs(5);

pub struct Policies {
    caches: Caches,
    policies: Cache<NetworkPolicy>,
    pods: Cache<Pod>,
    slices: Cache<EndpointSlice>,
    groups: Index<EndpointSlice>,
    /// Who was last given each address. The API hears of it later.
    holders: Mutex<BTreeMap<IpAddr, Arc<Pod>>>,
    /// The kernel's chains, which are `Some(None)` if it has no table, and `None` if we do not know.
    installed: Mutex<Option<Option<String>>>,
}

fn group(slice: &EndpointSlice) -> Option<&keelson_api::Str> {
    slice.metadata.labels.get(PEERS_LABEL).filter(|_| slice.metadata.namespace == PEERS_NAMESPACE)
}

impl Policies {
    pub fn new(around: &Surroundings) -> Arc<Self> {
        let slices = around.caches.of::<EndpointSlice>();
        Arc::new(Self {
            caches: around.caches.clone(),
            policies: around.caches.of(),
            pods: around.pods.clone(),
            groups: slices.index("policy-peers", |slice| group(slice).into_iter().cloned().collect()),
            slices,
            holders: Mutex::default(),
            installed: Mutex::default(),
        })
    }

    pub async fn run(self: &Arc<Self>, upkeep: &Upkeep) -> Result<Infallible, Error> {
        let woken = upkeep.clone();
        self.policies.on_change(move |_, _| woken.wake());
        let woken = upkeep.clone();
        self.slices.on_change(move |old, new| {
            if old.into_iter().chain(new).any(|slice| group(slice).is_some()) {
                woken.wake();
            }
        });
        let (woken, this) = (upkeep.clone(), self.clone());
        self.pods.on_change(move |old, new| {
            let Some(pod) = new.or(old) else { return };
            if new.is_none_or(|pod| pod.is_finished()) {
                this.holders.lock().retain(|_, holder| holder.metadata.uid != pod.metadata.uid);
            }
            if !this.policies.in_namespace(&pod.metadata.namespace).is_empty() {
                woken.wake();
            }
        });
        self.synced().await;
        let this = self.clone();
        upkeep.run("NetworkPolicies", move |causes| this.sync(causes.rules_damaged)).await
    }

    /// Returns once the pod is under every policy that was made before it.
    pub async fn cover(self: &Arc<Self>, pod: Arc<Pod>, addresses: &[IpAddr]) -> Result<(), Error> {
        self.synced().await;
        let news = self.caches.catch_up(NetworkPolicy::resource(), &pod.metadata.namespace);
        let _ = tokio::time::timeout(LONGEST_WAIT_FOR_NEWS, news).await;
        self.holders.lock().extend(addresses.iter().map(|address| (*address, pod.clone())));
        if self.policies.all().is_empty() {
            return Ok(());
        }
        let this = self.clone();
        blocking(move || this.sync(false)).await
    }

    async fn synced(&self) {
        tokio::join!(self.policies.synced(), self.pods.synced(), self.slices.synced());
    }

    fn sync(&self, is_damaged: bool) -> Result<(), Error> {
        let mut installed = self.installed.lock();
        let (pods, policies) = (self.pods_by_address(), self.policies.all());
        let chains =
            plan::chains(&plan::Inputs { pods: &pods, policies: &policies, peers: &|name| self.groups.get(name) });
        if installed.take().is_none_or(|old| is_damaged || old != chains) {
            nft::apply(&chains.as_ref().map_or_else(|| nft::remove_table(TABLE), |it| nft::redefine_table(TABLE, it)))?;
        }
        *installed = Some(chains);
        Ok(())
    }

    fn pods_by_address(&self) -> BTreeMap<IpAddr, Arc<Pod>> {
        let mut pods = BTreeMap::new();
        for pod in self.pods.all() {
            pods.extend(pod.own_addresses().into_iter().map(|address| (address, pod.clone())));
        }
        let holders = self.holders.lock().clone();
        for (address, holder) in holders {
            // Its labels may have changed since.
            let latest = self.pods.get(&holder.metadata.key()).filter(|pod| pod.metadata.uid == holder.metadata.uid);
            pods.insert(address, latest.unwrap_or(holder));
        }
        pods
    }
}
