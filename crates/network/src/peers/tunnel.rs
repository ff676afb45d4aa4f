//! The VXLAN link. Every MAC address follows from a node's pod range, so nothing is learnt, asked or published.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use keelson_api::addresses::Family;
use netlink_packet_route::link::{InfoData, InfoKind, InfoVxlan, LinkAttribute, LinkInfo};
use rustix::io::Errno;

use super::Peer;
use crate::config::Stack;
use crate::error::{Context, Error, allow};
use crate::host::LINK_GROUP;
use crate::netlink::route::{Neighbour, Rtnetlink, named, up};
use crate::pods::set_ipv6;
use crate::{NetworkConfig, nft};

const NAME: &str = "keelson-vx";
const NETWORK_ID: u32 = 107;
pub const PORT: u16 = 8472;
/// The IPv4, UDP, VXLAN and Ethernet headers.
pub const OVERHEAD: u32 = 50;
pub const TABLE: &str = "ip keelson-tunnel";

fn mac(gateway: Ipv4Addr) -> [u8; 6] {
    let [a, b, c, d] = gateway.octets();
    [0x0a, 0x76, a, b, c, d]
}

pub fn hop(peer: &Peer, family: Family) -> IpAddr {
    match family {
        Family::V4 => peer.gateway.into(),
        Family::V6 => Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(peer.gateway.to_bits())).into(),
    }
}

/// Whoever can send to the port can forge any pod's packets. That includes a pod, which leaves under its node's address.
pub fn admit_only(peers: &[Peer], stack: &Stack) -> Result<(), Error> {
    let Some(peers) = nft::set(peers.iter().map(|peer| peer.address).collect::<BTreeSet<_>>()) else { return Ok(()) };
    let cluster = stack.v4.cluster;
    let chains = format!(
        "    chain input {{
        type filter hook input priority -10;
        udp dport {PORT} ct direction original ip saddr != {peers} drop
        udp dport {PORT} ct direction original iifname {{ \"keelson0\", \"{NAME}\" }} drop
    }}
    chain forward {{
        type filter hook forward priority -10;
        udp dport {PORT} ct direction original ip daddr {peers} drop
        udp dport {PORT} ct direction original ip daddr {cluster} ip daddr & 0.0.0.255 == 0.0.0.1 drop
    }}
"
    );
    nft::apply(&nft::redefine_table(TABLE, &chains))
}

/// Returns the link's index.
pub fn ensure(
    netlink: &Rtnetlink,
    config: &NetworkConfig,
    stack: &Stack,
    mtu: u32,
    peers: &[Peer],
) -> Result<u32, Error> {
    let local = config.node_addresses.iter().find(|address| address.is_ipv4());
    let (Some(&IpAddr::V4(local)), IpAddr::V4(gateway)) = (local, stack.v4.gateway()) else {
        return Err(Error::NoNodeAddress(Family::V4));
    };
    // The kernel changes none of these on a link that exists, so the link says what it was made for.
    let purpose = format!("{local} {gateway} {mtu}");
    if netlink.link(NAME).is_ok_and(|link| link.alias != purpose) {
        remove_link(netlink)?;
    }
    let link = match netlink.link(NAME) {
        Ok(link) => link.index,
        Err(_) => create(netlink, stack, local, gateway, mtu, purpose)?,
    };
    netlink.change_link(up(named(NAME, []))).doing(format_args!("bring {NAME} up"))?;

    let mut wanted = BTreeSet::new();
    for peer in peers {
        wanted.insert(Neighbour::TunnelEnd(peer.address.into(), mac(peer.gateway)));
        wanted.extend(stack.iter().map(|own| Neighbour::Hop(hop(peer, own.family()), mac(peer.gateway))));
    }
    let existing: BTreeSet<_> = netlink.neighbours(link).doing("list the tunnel's ends")?.into_iter().collect();
    for old in existing.difference(&wanted) {
        allow(Errno::NOENT, netlink.delete_neighbour(link, *old)).doing("remove an end of the tunnel")?;
    }
    for new in wanted.difference(&existing) {
        netlink.add_neighbour(link, *new).doing("add an end to the tunnel")?;
    }
    Ok(link)
}

fn create(
    netlink: &Rtnetlink,
    stack: &Stack,
    local: Ipv4Addr,
    gateway: Ipv4Addr,
    mtu: u32,
    purpose: String,
) -> Result<u32, Error> {
    let options =
        vec![InfoVxlan::Id(NETWORK_ID), InfoVxlan::Local(local), InfoVxlan::Port(PORT), InfoVxlan::Learning(false)];
    let kind = LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Vxlan), LinkInfo::Data(InfoData::Vxlan(options))]);
    let own =
        [kind, LinkAttribute::Address(mac(gateway).into()), LinkAttribute::Mtu(mtu), LinkAttribute::Group(LINK_GROUP)];
    match netlink.add_link(named(NAME, own)) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::OPNOTSUPP) => {
            return Err(Error::KernelFeature { feature: "VXLAN", modules: "vxlan" });
        }
        outcome => outcome.doing("make the tunnel to other nodes")?,
    }
    set_ipv6(NAME, stack.v6.is_some())?;
    let link = netlink.link(NAME).doing("find the tunnel")?.index;
    // What is masqueraded into the tunnel takes these addresses, so that its answers return through it.
    for own in stack.iter() {
        netlink.add_address(link, own.gateway().into()).doing(format_args!("give {NAME} an address"))?;
    }
    netlink.change_link(named(NAME, [LinkAttribute::IfAlias(purpose)])).doing(format_args!("label {NAME}"))?;
    Ok(link)
}

fn remove_link(netlink: &Rtnetlink) -> Result<(), Error> {
    allow(Errno::NODEV, netlink.delete_link(NAME)).doing("remove the tunnel to other nodes")
}

pub fn remove(netlink: &Rtnetlink) -> Result<(), Error> {
    if netlink.link(NAME).is_err() {
        return Ok(());
    }
    remove_link(netlink)?;
    nft::apply(&nft::remove_table(TABLE))
}
