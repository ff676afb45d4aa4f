//! The host's side of the pod network: the bridge and its routes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use ipnet::IpNet;
use keelson_api::addresses::Family;
use netlink_packet_route::link::{InfoBridge, InfoData, InfoKind, LinkAttribute, LinkInfo};
use rustix::io::Errno;

use crate::config::{Ranges, Stack};
use crate::error::{Context, Error, allow};
use crate::host::{Host, LINK_GROUP, set_sysctl};
use crate::netlink::route::{Route, Rtnetlink, named, up};

pub const NAME: &str = "keelson0";
/// Pods' IPv6 next hop.
pub const LINK_LOCAL: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1);

/// A MAC address that follows from the IP address, so that no neighbour cache is ever wrong.
pub fn mac(address: Ipv4Addr) -> LinkAttribute {
    LinkAttribute::Address([&[0x0a, 0x6b][..], &address.octets()].concat())
}

/// Either way, the link announces nothing, believes no router, and has only the addresses that we give it. With a
/// link-local address, a pod could reach its neighbours past the host's rules.
pub fn set_ipv6(link: &str, enabled: bool) -> Result<(), Error> {
    let settings: &[(&str, &str)] = match enabled {
        true => &[("addr_gen_mode", "1"), ("accept_ra", "0"), ("accept_redirects", "0"), ("disable_ipv6", "0")],
        false if Path::new("/proc/sys/net/ipv6").exists() => &[("disable_ipv6", "1")],
        false => &[],
    };
    settings.iter().try_for_each(|(name, value)| set_sysctl(&format!("ipv6/conf/{link}/{name}"), value))
}

/// Makes the bridge, or brings the one that `host` has in line with `stack`. Returns its index.
pub fn ensure(netlink: &Rtnetlink, host: &Host, stack: &Stack, gateway: Ipv4Addr, mtu: u32) -> Result<u32, Error> {
    match host.links.iter().find(|link| link.name == NAME) {
        None => create(netlink, mtu, gateway)?,
        Some(link) if link.group == LINK_GROUP => {}
        Some(_) => return Err(Error::Config(format!("the link {NAME} was not made by Keelson; rename or delete it"))),
    }
    let index = netlink.link(NAME).doing("find the pods' bridge")?.index;
    set_ipv6(NAME, stack.v6.is_some())?;
    set_sysctl("ipv4/ip_forward", "1")?;
    // Pods' packets leave by the link they came in on, and must keep coming through the host.
    // The kernel redirects if either setting allows it, so other links keep their behaviour.
    set_sysctl("ipv4/conf/all/send_redirects", "0")?;
    set_sysctl(&format!("ipv4/conf/{NAME}/send_redirects"), "0")?;
    // A bridge without pods has no carrier, yet the host must still reach Services.
    set_sysctl(&format!("ipv4/conf/{NAME}/ignore_routes_with_linkdown"), "0")?;
    // For host ports on 127.0.0.1. A rule keeps pods from using it to reach the host's loopback.
    set_sysctl(&format!("ipv4/conf/{NAME}/route_localnet"), "1")?;
    if stack.v6.is_some() {
        forward_ipv6(host)?;
    }
    netlink.change_link(up(named(NAME, []))).doing("bring the pods' bridge up")?;

    let gateways = stack.iter().map(|ranges| IpNet::new_assert(ranges.gateway(), ranges.pods.prefix_len()));
    let wanted: Vec<_> = gateways.chain(stack.v6.map(|_| IpNet::new_assert(IpAddr::V6(LINK_LOCAL), 64))).collect();
    for old in host.addresses.iter().filter(|address| address.link == index && !wanted.contains(&address.net)) {
        allow(Errno::ADDRNOTAVAIL, netlink.delete_address(index, old.net))
            .doing(format_args!("remove {} from {NAME}", old.net))?;
    }
    for address in wanted {
        netlink.add_address(index, address).doing(format_args!("give {NAME} the address {address}"))?;
    }
    stack.iter().try_for_each(|ranges| route_services(netlink, index, ranges))?;
    Ok(index)
}

/// A host that forwards ignores routers' advertisements unless told otherwise, and would lose its default route.
fn forward_ipv6(host: &Host) -> Result<(), Error> {
    for link in host.links.iter().filter(|link| link.group != LINK_GROUP) {
        let setting = format!("ipv6/conf/{}/accept_ra", link.name);
        let is_on = |name: &str| std::fs::read(format!("/proc/sys/net/{name}")).is_ok_and(|value| value == b"1\n");
        if is_on(&setting) && !is_on("ipv6/conf/all/forwarding") {
            set_sysctl(&setting, "2")?;
        }
    }
    set_sysctl("ipv6/conf/all/forwarding", "1")
}

/// The host picks a route before nftables translates an address, so Services need one.
fn route_services(netlink: &Rtnetlink, bridge: u32, ranges: &Ranges) -> Result<(), Error> {
    let services = Route { to: ranges.services, link: bridge, source: Some(ranges.gateway()), ..Route::default() };
    let mut existing = netlink.routes().doing("list the host's routes")?;
    existing.retain(|route| route.link == bridge && Family::of(route.to.addr()) == ranges.family());
    for old in existing.iter().filter(|route| route.ours && route.to != services.to) {
        allow(Errno::SRCH, netlink.delete_route(old)).doing(format_args!("remove the route to {}", old.to))?;
    }
    if existing.iter().any(|route| route.to == services.to) {
        return Ok(());
    }
    netlink.add_route(&services).map_err(|error| {
        Error::Config(format!(
            "cannot add a route to {}: {error}; remove the host's own route to it, \
             or choose another range with --service-cluster-ip-range",
            services.to
        ))
    })
}

fn create(netlink: &Rtnetlink, mtu: u32, gateway: Ipv4Addr) -> Result<(), Error> {
    let options = InfoData::Bridge(vec![InfoBridge::MulticastSnooping(false)]);
    let kind = LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Bridge), LinkInfo::Data(options)]);
    match netlink.add_link(named(NAME, [kind, mac(gateway), LinkAttribute::Mtu(mtu), LinkAttribute::Group(LINK_GROUP)]))
    {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::OPNOTSUPP) => {
            Err(Error::KernelFeature { feature: "bridges", modules: "bridge" })
        }
        result => result.doing("make the pods' bridge"),
    }
}
