//! Pods' links and addresses.

mod bridge;
mod leases;
pub(crate) mod rules;
mod veth;

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::{Arc, Weak};

use ipnet::IpNet;
use parking_lot::Mutex;
use rustix::io::Errno;

use crate::error::{Context, Error, allow};
use crate::host::{self, Host, LINK_GROUP};
use crate::netlink::route::Rtnetlink;
use crate::{NetworkConfig, Routing, blocking, nft, peers};
pub(crate) use bridge::set_ipv6;
use leases::Leases;

/// The node's pod network. Clones share it, and dropping it leaves the pods connected.
#[derive(Clone)]
pub struct PodNetwork(Arc<Shared>);

struct Shared {
    node_name: String,
    uplink: veth::Uplink,
    leases: Mutex<Leases>,
    /// A lock for each pod that has a call under way.
    turns: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

impl PodNetwork {
    /// Sets up the bridge, routes and masquerading, or adopts those of an earlier run with its pods.
    pub async fn start(config: NetworkConfig) -> Result<Self, Error> {
        blocking(move || Shared::start(config)).await.map(|shared| Self(Arc::new(shared)))
    }

    /// Connects the network namespace at `namespace` and returns its addresses, usable at once.
    ///
    /// `id` names the pod in later calls and in errors. Attaching an id again replaces its link and
    /// keeps its address. After a failure the id holds nothing.
    pub async fn attach(&self, id: &str, namespace: &Path) -> Result<Vec<IpAddr>, Error> {
        let namespace = namespace.to_owned();
        self.in_turn(id, move |shared, id| Ok(shared.uplink.stack.addresses(shared.attach(id, &namespace)?))).await
    }

    /// Removes the pod's link and frees its address. Does nothing for an unknown id.
    ///
    /// While the namespace exists this takes tens of milliseconds, which concurrent calls share.
    pub async fn detach(&self, id: &str) -> Result<(), Error> {
        self.in_turn(id, Shared::detach).await
    }

    /// The addresses of an attached pod, also one attached before a restart.
    pub fn addresses(&self, id: &str) -> Vec<IpAddr> {
        self.0.leases.lock().address_of(id).map(|leased| self.0.uplink.stack.addresses(leased)).unwrap_or_default()
    }

    /// The ids that hold an address.
    pub fn attached(&self) -> Vec<String> {
        self.0.leases.lock().ids()
    }

    /// The host's address on the pod network.
    pub fn gateway(&self) -> IpAddr {
        self.0.uplink.stack.v4.gateway()
    }

    pub fn mtu(&self) -> u32 {
        self.0.uplink.mtu
    }

    /// Runs `work` after earlier work on the same pod, even work whose caller has stopped waiting.
    async fn in_turn<T: Send + 'static>(
        &self,
        id: &str,
        work: impl FnOnce(&Shared, &str) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (shared, id) = (self.0.clone(), id.to_owned());
        let turn = shared.turn(&id).lock_owned().await;
        blocking(move || {
            let _turn = turn;
            work(&shared, &id)
        })
        .await
    }
}

impl Shared {
    fn start(config: NetworkConfig) -> Result<Self, Error> {
        let stack = config.stack()?;
        let (IpNet::V4(range), IpAddr::V4(gateway)) = (stack.v4.pods, stack.v4.gateway()) else {
            return Err(Error::Config("the node has no IPv4 pod CIDR".into()));
        };
        host::require_privilege()?;
        let netlink = Rtnetlink::open()?;
        let host = Host::read(&netlink)?;
        stack.iter().try_for_each(|ranges| host.check_free(ranges))?;
        let in_use: BTreeSet<_> = host.links.iter().filter_map(veth::pod_address).collect();
        if let Some(stray) = in_use.iter().find(|address| !range.contains(*address)) {
            return Err(Error::Config(format!(
                "cannot move the pod network to {range}: a running pod has the address {stray}; \
                 go back to the earlier --cluster-cidr, or remove all pods with `keelson reset`"
            )));
        }
        veth::require_support(&netlink)?;
        nft::apply(&rules::script(&stack))?;
        let overhead = if config.routing == Routing::Vxlan { peers::TUNNEL_OVERHEAD } else { 0 };
        let mtu = host.mtu(&config.node_addresses).saturating_sub(overhead);
        let bridge = bridge::ensure(&netlink, &host, &stack, gateway, mtu)?;

        let folder = leases::folder(&config.state_dir);
        let leases = Leases::open(folder.clone(), range, &in_use)
            .doing(format_args!("read pods' addresses from {}", folder.display()))?;
        Ok(Self {
            node_name: config.node_name,
            uplink: veth::Uplink { bridge, stack, mtu },
            leases: Mutex::new(leases),
            turns: Mutex::default(),
        })
    }

    fn turn(&self, id: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(id).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(id.to_owned(), Arc::downgrade(&turn));
        turn
    }

    fn attach(&self, id: &str, namespace: &Path) -> Result<Ipv4Addr, Error> {
        let connect = || {
            let namespace =
                File::open(namespace).doing(format_args!("open the network namespace {}", namespace.display()))?;
            let held = self.leases.lock().address_of(id);
            let address = match held {
                Some(address) => veth::remove(address).map(|()| address)?,
                None => self.claim(id)?,
            };
            veth::create(&self.uplink, address, &namespace).map(|()| address)
        };
        connect().inspect_err(|_| {
            if let Err(error) = self.detach(id) {
                tracing::warn!(pod = id, %error, "a pod that could not be connected still holds its address");
            }
        })
    }

    fn claim(&self, id: &str) -> Result<Ipv4Addr, Error> {
        let address = self.leases.lock().claim(id).doing(format_args!("record the address of pod {id}"))?;
        address.ok_or_else(|| Error::PodCidrFull {
            pod: id.to_owned(),
            node: self.node_name.clone(),
            cidr: self.uplink.stack.v4.pods,
        })
    }

    fn detach(&self, id: &str) -> Result<(), Error> {
        let Some(address) = self.leases.lock().address_of(id) else { return Ok(()) };
        veth::remove(address)?;
        self.leases.lock().release(address).doing(format_args!("free the address of pod {id}"))
    }
}

/// Deletes our links, whose addresses and routes go with them, and the leases.
pub(crate) fn remove_all(state_dir: &Path) -> Result<(), Error> {
    allow(Errno::NODEV, Rtnetlink::open()?.delete_link_group(LINK_GROUP)).doing("delete the pod network's links")?;
    let folder = leases::folder(state_dir);
    allow(Errno::NOENT, std::fs::remove_dir_all(&folder)).doing(format_args!("remove {}", folder.display()))
}
