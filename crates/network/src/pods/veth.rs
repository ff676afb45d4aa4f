//! The pair of links that joins one pod to the bridge.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;
use std::{io, thread};

use ipnet::IpNet;
use netlink_packet_route::link::{
    InfoBridgePort, InfoData, InfoKind, InfoPortData, InfoPortKind, InfoVeth, LinkAttribute, LinkInfo,
};
use rustix::io::Errno;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::bridge::{self, mac, set_ipv6};
use crate::config::Stack;
use crate::error::{Context, Error, allow};
use crate::host::LINK_GROUP;
use crate::netlink::route::{Link, Route, Rtnetlink, named, up};

const POD_END: &str = "eth0";
/// Network managers leave links with this prefix alone.
const HOST_END_PREFIX: &str = "veth";

/// What all of a node's pod links share.
pub struct Uplink {
    pub bridge: u32,
    pub stack: Stack,
    pub mtu: u32,
}

fn host_end(address: Ipv4Addr) -> String {
    format!("{HOST_END_PREFIX}{:08x}", address.to_bits())
}

/// The address of the pod behind `link`, if it is one of ours.
pub fn pod_address(link: &Link) -> Option<Ipv4Addr> {
    let digits = link.name.strip_prefix(HOST_END_PREFIX).filter(|_| link.group == LINK_GROUP)?;
    u32::from_str_radix(digits, 16).ok().map(Ipv4Addr::from_bits)
}

/// Asks for a pair that cannot exist, which shows whether the kernel knows veth and leaves nothing to delete.
pub fn require_support(netlink: &Rtnetlink) -> Result<(), Error> {
    let kind = LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Veth)]);
    match netlink.add_link(named("keelson-probe", [kind, LinkAttribute::Address(vec![0])])) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::OPNOTSUPP) => {
            Err(Error::KernelFeature { feature: "veth links", modules: "veth" })
        }
        _ => Ok(()),
    }
}

/// Gives `namespace` a working `eth0`. After a failure the caller must [`remove`] the remains.
pub fn create(uplink: &Uplink, address: Ipv4Addr, namespace: &File) -> Result<(), Error> {
    let netlink = Rtnetlink::open()?;
    let name = host_end(address);
    // One queue each: the default is one per processor, with a sysfs folder for every one.
    let common = [LinkAttribute::Mtu(uplink.mtu), LinkAttribute::NumTxQueues(1), LinkAttribute::NumRxQueues(1)];
    let peer = [mac(address), LinkAttribute::NetNsFd(namespace.as_raw_fd())];
    let peer = InfoData::Veth(InfoVeth::Peer(named(POD_END, peer.into_iter().chain(common.clone()))));
    let own = [
        LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Veth), LinkInfo::Data(peer)]),
        LinkAttribute::Group(LINK_GROUP),
        LinkAttribute::Controller(uplink.bridge),
    ];
    netlink
        .add_link(named(&name, own.into_iter().chain(common)))
        .doing(format_args!("make the link {name} with {POD_END} in the pod's network namespace"))?;
    set_ipv6(&name, false)?;

    // With br_netfilter, a pod that reaches itself through a Service is bridged back to its own port.
    // Only the host's broadcasts reach a pod: those of other pods would go past NetworkPolicies.
    let options = InfoPortData::BridgePort(vec![
        InfoBridgePort::HairpinMode(true),
        InfoBridgePort::BroadcastFlood(false),
        InfoBridgePort::MulticastFlood(false),
    ]);
    let port = LinkAttribute::LinkInfo(vec![LinkInfo::PortKind(InfoPortKind::Bridge), LinkInfo::PortData(options)]);
    netlink.change_link(up(named(&name, [port]))).doing(format_args!("bring {name} up"))?;

    // On a thread of its own, so that no shared thread is ever in a pod's namespace.
    thread::scope(|scope| {
        let inside = thread::Builder::new().spawn_scoped(scope, || configure_pod(uplink, address, namespace));
        inside.doing("start a thread")?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    await_carrier(&netlink, &name).doing(format_args!("bring {name} up"))
}

fn configure_pod(uplink: &Uplink, address: Ipv4Addr, namespace: &File) -> Result<(), Error> {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
        .doing("enter the pod's network namespace")?;
    set_ipv6(POD_END, uplink.stack.v6.is_some())?;
    let netlink = Rtnetlink::open()?;
    let configure = || -> io::Result<()> {
        netlink.change_link(up(named("lo", [])))?;
        netlink.change_link(up(named(POD_END, [])))?;
        let link = netlink.link(POD_END)?.index;
        // A /32 sends even a neighbour's packets through the host. Replies from a Service's
        // endpoint are then translated back without br_netfilter and without masquerading.
        for address in uplink.stack.addresses(address) {
            netlink.add_address(link, address.into())?;
            let gateway = if address.is_ipv4() { uplink.stack.v4.gateway() } else { IpAddr::V6(bridge::LINK_LOCAL) };
            let to = IpNet::new_assert(address, 0).trunc();
            netlink.add_route(&Route { to, link, gateway: Some(gateway), ..Route::default() })?;
        }
        Ok(())
    };
    configure().doing(format_args!("configure {POD_END} in the pod"))
}

/// The kernel acts on a new carrier in the background and drops packets until then, which would
/// cost the pod a second's wait for ARP. Since Linux 6.8, asking about a link finishes that work at
/// once; older kernels need a moment.
fn await_carrier(netlink: &Rtnetlink, name: &str) -> io::Result<()> {
    for attempt in 0..16 {
        if netlink.link(name)?.running {
            return netlink.link(bridge::NAME).map(drop);
        }
        thread::sleep(Duration::from_micros(100 << attempt));
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// Deletes both ends, unless they went with the pod's namespace.
pub fn remove(address: Ipv4Addr) -> Result<(), Error> {
    let name = host_end(address);
    allow(Errno::NODEV, Rtnetlink::open()?.delete_link(&name)).doing(format_args!("delete the link {name}"))
}
