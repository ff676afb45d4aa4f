//! The ways to other nodes' pods.

mod tunnel;

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use keelson_api::addresses::{Family, gateway};
use keelson_api::core::v1::Node;
use keelson_api::{ObjectKey, Str};
use keelson_client::{Cache, Recorder};
use rustix::io::Errno;

use crate::config::Stack;
use crate::error::{Context, Error, allow};
use crate::netlink::route::{Route, Rtnetlink};
use crate::upkeep::{Causes, Surroundings, Upkeep};
use crate::{NetworkConfig, Routing};
pub use tunnel::{OVERHEAD as TUNNEL_OVERHEAD, PORT as TUNNEL_PORT, TABLE};

/// Another node that has a range and an address.
#[derive(Clone, Debug, PartialEq)]
struct Peer {
    name: Str,
    address: Ipv4Addr,
    gateway: Ipv4Addr,
    /// For each family: its pods, and its own address if it has one.
    ranges: Vec<(IpNet, Option<IpAddr>)>,
}

impl Peer {
    fn of(node: &Node, stack: &Stack) -> Option<Self> {
        let is_apart = |range: &IpNet| {
            stack
                .iter()
                .any(|own| own.cluster.contains(range) && !own.pods.contains(range) && !range.contains(&own.pods))
        };
        let ranges = node.pod_ranges().into_iter().map(|range| range.trunc()).filter(is_apart);
        let ranges: Vec<_> =
            ranges.map(|range| (range, node.address("InternalIP", Family::of(range.addr())))).collect();
        let (gateway, address) = ranges.iter().find_map(|(range, address)| match (gateway(*range), address) {
            (IpAddr::V4(gateway), Some(IpAddr::V4(address))) => Some((gateway, *address)),
            _ => None,
        })?;
        Some(Self { name: node.metadata.name.clone(), address, gateway, ranges })
    }
}

pub async fn run(around: &Surroundings, upkeep: &Upkeep, mtu: u32) -> Result<Infallible, Error> {
    let (nodes, stack, woken) = (around.caches.of::<Node>(), around.stack, upkeep.clone());
    nodes.on_change(move |old, new| {
        if old.and_then(|node| Peer::of(node, &stack)) != new.and_then(|node| Peer::of(node, &stack)) {
            woken.wake();
        }
    });
    nodes.synced().await;
    let (config, recorder) = (around.config.clone(), around.recorder.clone());
    let mut peers = Peers { config, stack, mtu, nodes, recorder, known: None, faults: Vec::new() };
    upkeep.run("the routes to other nodes", move |causes| peers.sync(causes)).await
}

struct Peers {
    config: NetworkConfig,
    stack: Stack,
    mtu: u32,
    nodes: Cache<Node>,
    recorder: Recorder,
    /// Those of the last pass that succeeded.
    known: Option<Vec<Peer>>,
    /// Those that have been told.
    faults: Vec<String>,
}

impl Peers {
    fn sync(&mut self, causes: Causes) -> Result<(), Error> {
        let nodes = if self.config.routing == Routing::External { Vec::new() } else { self.nodes.all() };
        let peers: Vec<_> = nodes.iter().filter_map(|node| Peer::of(node, &self.stack)).collect();
        let is_same = self.known.as_ref() == Some(&peers);
        if is_same && peers.is_empty() {
            return Ok(());
        }
        let netlink = Rtnetlink::open()?;
        let tunnel = if self.config.routing == Routing::Vxlan && !peers.is_empty() {
            if !is_same || causes.rules_damaged {
                tunnel::admit_only(&peers, &self.stack)?;
            }
            Some(tunnel::ensure(&netlink, &self.config, &self.stack, self.mtu, &peers)?)
        } else {
            tunnel::remove(&netlink)?;
            None
        };
        let faults = self.route(&netlink, &peers, tunnel)?;
        self.tell(faults);
        self.known = Some(peers);
        Ok(())
    }

    /// A node that cannot be reached must not keep us from the others, so it only adds to the faults returned.
    fn route(&self, netlink: &Rtnetlink, peers: &[Peer], tunnel: Option<u32>) -> Result<Vec<String>, Error> {
        let (mut stale, mut missing, mut faults) = (routes_to_peers(netlink)?, Vec::new(), Vec::new());
        for (peer, &(to, address)) in peers.iter().flat_map(|peer| peer.ranges.iter().map(move |range| (peer, range))) {
            let family = Family::of(to.addr());
            let gateway = if tunnel.is_some() { Some(tunnel::hop(peer, family)) } else { address };
            // From our gateway, so that answers come back the same way.
            let source = self.stack.iter().find(|own| own.family() == family).map(|own| own.gateway());
            match stale.iter().position(|route| (route.to, route.gateway) == (to, gateway)) {
                Some(place) => drop(stale.swap_remove(place)),
                None if gateway.is_none() => faults.push(format!("node {} has no {family} address", peer.name)),
                None => {
                    missing.push((peer, Route { to, link: tunnel.unwrap_or(0), gateway, source, ..Route::default() }))
                }
            }
        }
        delete_routes(netlink, &stale)?;
        for (peer, route) in missing {
            let Err(error) = netlink.add_route(&route) else { continue };
            let remedy = match Errno::from_io_error(&error) {
                Some(Errno::NETUNREACH | Errno::HOSTUNREACH) => "; --pod-routing direct needs all nodes on one link",
                _ => "",
            };
            faults.push(format!("the route to {} on node {} was refused: {error}{remedy}", route.to, peer.name));
        }
        Ok(faults)
    }

    fn tell(&mut self, faults: Vec<String>) {
        for fault in faults.iter().filter(|fault| !self.faults.contains(fault)) {
            tracing::warn!("some pods are out of reach: {fault}");
            if let Some(node) = self.nodes.get(&ObjectKey::new("", &self.config.node_name)) {
                self.recorder.warning(&*node, "PodsOutOfReach", format!("Some pods are out of reach: {fault}"));
            }
        }
        self.faults = faults;
    }
}

fn routes_to_peers(netlink: &Rtnetlink) -> Result<Vec<Route>, Error> {
    let all = netlink.routes().doing("list the host's routes")?;
    Ok(all.into_iter().filter(|route| route.ours && route.gateway.is_some()).collect())
}

fn delete_routes(netlink: &Rtnetlink, routes: &[Route]) -> Result<(), Error> {
    routes.iter().try_for_each(|route| {
        allow(Errno::SRCH, netlink.delete_route(route)).doing(format_args!("remove the route to {}", route.to))
    })
}

/// Direct routes are on the host's own links, which stay.
pub fn remove_routes() -> Result<(), Error> {
    let netlink = Rtnetlink::open()?;
    delete_routes(&netlink, &routes_to_peers(&netlink)?)
}
