//! The host's side of the pod network: the bridge, its routes and its rules.

use std::net::Ipv4Addr;
use std::path::Path;

use ipnet::Ipv4Net;
use netlink_packet_route::link::{InfoBridge, InfoData, InfoKind, LinkAttribute, LinkInfo};
use rustix::io::Errno;

use super::TABLE;
use crate::config::Ranges;
use crate::error::{Context, Error, allow};
use crate::host::{Host, LINK_GROUP, set_sysctl};
use crate::netlink::route::{Route, Rtnetlink, named, up};

pub const NAME: &str = "keelson0";

/// A MAC address that follows from the IP address, so that no neighbour cache is ever wrong.
pub fn mac(address: Ipv4Addr) -> LinkAttribute {
    LinkAttribute::Address([&[0x0a, 0x6b][..], &address.octets()].concat())
}

/// Keeps a link from announcing itself to every pod, and from believing a pod's router advertisements.
pub fn disable_ipv6(link: &str) -> Result<(), Error> {
    if !Path::new("/proc/sys/net/ipv6").exists() {
        return Ok(());
    }
    set_sysctl(&format!("ipv6/conf/{link}/disable_ipv6"), "1")
}

/// Makes the bridge, or brings the one that `host` has in line with `ranges`. Returns its index.
pub fn ensure(netlink: &Rtnetlink, host: &Host, ranges: &Ranges) -> Result<u32, Error> {
    match host.links.iter().find(|link| link.name == NAME) {
        None => create(netlink, host.pod_mtu(), ranges.gateway())?,
        Some(link) if link.group == LINK_GROUP => {}
        Some(_) => return Err(Error::Config(format!("the link {NAME} was not made by Keelson; rename or delete it"))),
    }
    let index = netlink.link(NAME).doing("find the pods' bridge")?.index;
    disable_ipv6(NAME)?;
    set_sysctl("ipv4/ip_forward", "1")?;
    // Pods' packets leave by the link they came in on, and must keep coming through the host.
    // The kernel redirects if either setting allows it, so other links keep their behaviour.
    set_sysctl("ipv4/conf/all/send_redirects", "0")?;
    set_sysctl(&format!("ipv4/conf/{NAME}/send_redirects"), "0")?;
    // A bridge without pods has no carrier, yet the host must still reach Services.
    set_sysctl(&format!("ipv4/conf/{NAME}/ignore_routes_with_linkdown"), "0")?;
    netlink.change_link(up(named(NAME, []))).doing("bring the pods' bridge up")?;

    let gateway = Ipv4Net::new_assert(ranges.gateway(), ranges.pods.prefix_len());
    for old in host.addresses.iter().filter(|address| address.link == index && address.net != gateway) {
        netlink.delete_address(index, old.net).doing(format_args!("remove {} from {NAME}", old.net))?;
    }
    netlink.add_address(index, gateway).doing(format_args!("give {NAME} the address {gateway}"))?;

    // The host picks a route before nftables translates an address, so Services need one.
    let services = Route { to: ranges.services, link: index, source: Some(gateway.addr()), ..Route::default() };
    let routes = netlink.routes().doing("list the host's routes")?;
    let ours: Vec<_> = routes.iter().filter(|route| route.link == index && route.to != ranges.pods).collect();
    for old in ours.iter().filter(|route| route.to != services.to) {
        allow(Errno::SRCH, netlink.delete_route(old)).doing(format_args!("remove the route to {}", old.to))?;
    }
    if !ours.iter().any(|route| route.to == services.to) {
        netlink.add_route(&services).map_err(|error| {
            Error::Config(format!(
                "cannot add a route to {}: {error}; remove the host's own route to it, \
                 or choose another range with --service-cluster-ip-range",
                services.to
            ))
        })?;
    }
    Ok(index)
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

/// The transaction that sets up masquerading, and refuses what no Service has translated.
pub fn rules(Ranges { pods, cluster, services }: &Ranges) -> String {
    format!(
        "add table {TABLE}
flush table {TABLE}
table {TABLE} {{
    chain postrouting {{
        type nat hook postrouting priority 100;
        ip saddr {pods} ip daddr != {cluster} ip daddr != 224.0.0.0/4 oifname != \"lo\" masquerade fully-random
    }}
    chain refuse {{
        ct state invalid drop
        meta l4proto tcp reject with tcp reset
        reject
    }}
    chain forward {{
        type filter hook forward priority -10;
        ip daddr {services} goto refuse
    }}
    chain output {{
        type filter hook output priority -10;
        ip daddr {services} goto refuse
    }}
}}
"
    )
}
